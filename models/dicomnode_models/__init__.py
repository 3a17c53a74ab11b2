"""Networks, training, export and evaluation. Only `evaluate` works without the `train` extra."""
