"""Talking to other systems: DICOM in both directions, STOW-RS and webhooks."""
