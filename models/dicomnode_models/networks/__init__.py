"""Torch modules. Tensors are (exams, slices, channels, rows, columns)."""
