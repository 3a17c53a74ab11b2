"""Applies a reader's work to an analysis."""
