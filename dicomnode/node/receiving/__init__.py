"""From objects on the network to whole studies."""
