"""Resampling along each array axis by a matrix. It gives the values of nnU-Net and MONAI, without their libraries."""

from collections.abc import Sequence

import numpy as np

from dicomnode.imaging.grid import Floats
from dicomnode.imaging.separable import Weights, apply_weights, linear_weights

# SciPy repeats the edge voxels this often before it fits a spline.
_SPLINE_PADDING = 12


def interpolation_matrix(positions: Floats, size: int, order: int) -> Weights:
    """Row n holds the weights that give the value at positions[n], on an axis whose edge voxels repeat for ever."""
    if order == 3:
        return _cubic_matrix(positions, size)
    return linear_weights(size, np.floor(positions + 0.5) if order == 0 else positions)


def _cubic_matrix(positions: Floats, size: int) -> Weights:
    knots = np.arange(-_SPLINE_PADDING, size + _SPLINE_PADDING, dtype=float)
    padding = linear_weights(size, knots)
    coefficients = np.linalg.solve(_cubic_b_spline(knots[:, None] - knots), padding)
    weights = _cubic_b_spline(positions[:, None] - knots) @ coefficients
    # Without its tiny far weights, the matrix is a narrow band, which is quick to apply.
    return np.where(np.abs(weights) < 1e-9, 0, weights).astype(np.float32)


def _cubic_b_spline(offsets: Floats) -> Floats:
    distances = np.abs(offsets)
    outer = np.maximum(2 - distances, 0)
    inner = np.maximum(1 - distances, 0)
    return np.asarray((outer * outer * outer - 4 * inner * inner * inner) / 6)


def along_axes(images: Floats, matrices: Sequence[Weights | None]) -> Floats:
    """Applies one matrix along each spatial axis of images of shape (channels, *three axes). None leaves an axis."""
    return np.stack([apply_weights(image, matrices) for image in images])
