"""Resampling along each array axis by a matrix. It gives the values of nnU-Net and MONAI, without their libraries."""

from collections.abc import Sequence

import numpy as np

from dicomnode.imaging.grid import Floats

# SciPy repeats the edge voxels this often before it fits a spline.
_SPLINE_PADDING = 12


def interpolation_matrix(positions: Floats, size: int, order: int) -> Floats:
    """Row n holds the weights that give the value at positions[n], on an axis whose edge voxels repeat for ever."""
    if order == 3:
        return _cubic_matrix(positions, size)
    if order == 0:
        positions = np.floor(positions + 0.5)
    distances = np.abs(np.clip(positions, 0, size - 1)[:, None] - np.arange(size))
    return np.asarray(np.maximum(1 - distances, 0), np.float32)


def _cubic_matrix(positions: Floats, size: int) -> Floats:
    knots = np.arange(-_SPLINE_PADDING, size + _SPLINE_PADDING)
    padding = interpolation_matrix(knots.astype(float), size, order=0)
    coefficients = np.linalg.solve(_cubic_b_spline(knots[:, None] - knots), padding)
    weights = _cubic_b_spline(positions[:, None] - knots) @ coefficients
    # The far weights would be denormal numbers, with which processors are very slow.
    return np.where(np.abs(weights) < 1e-9, 0, weights).astype(np.float32)


def _cubic_b_spline(offsets: Floats) -> Floats:
    distances = np.abs(offsets)
    outer = np.maximum(2 - distances, 0)
    inner = np.maximum(1 - distances, 0)
    return np.asarray((outer * outer * outer - 4 * inner * inner * inner) / 6)


def along_axis(images: Floats, matrix: Floats, axis: int) -> Floats:
    """Applies a matrix along one spatial axis of images of shape (channels, *three axes)."""
    if axis == 2:
        return images @ matrix.T
    if axis == 1:
        return matrix @ images
    channels, slices, rows, columns = images.shape
    return (matrix @ images.reshape(channels, slices, -1)).reshape(channels, -1, rows, columns)


def along_axes(images: Floats, matrices: Sequence[Floats]) -> Floats:
    """Applies one matrix along each spatial axis."""
    for axis, matrix in enumerate(matrices):
        images = along_axis(images, matrix, axis)
    return images
