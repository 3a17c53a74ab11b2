"""Losses, augmentation and the training of each network."""
