"""Measures a bundle through the node's own code. Nothing here needs torch."""
