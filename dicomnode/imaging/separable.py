"""Blurring and interpolation along one array axis at a time, as products with matrices of weights.

The weights are those of ITK's discrete Gaussian and linear interpolator. Applied this way, they take a fraction of
ITK's time, as a blur and the resampling after it become one pass.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Weights = NDArray[np.float32]
"""A row for each output position, and a column for each input position."""

_KERNEL_MASS = 0.99
_MAX_KERNEL_RADIUS = 64
_ROWS_AT_ONCE = 32
# Settles exact halves the same way, whatever the rounding noise in the positions.
_BIAS = 1e-6


def gaussian_weights(size: int, sigma_voxels: float) -> Weights:
    """A blur that repeats the edge values."""
    # The discrete Gaussian has the Fourier transform exp(t (cos w - 1)), where t is its variance.
    frequencies = np.linspace(0, np.pi, 4 * _MAX_KERNEL_RADIUS + 1)
    half = np.fft.irfft(np.exp(sigma_voxels**2 * (np.cos(frequencies) - 1)))[: _MAX_KERNEL_RADIUS + 1]
    mass = 2 * np.cumsum(half) - half[0]
    radius = int(np.clip(np.searchsorted(mass, _KERNEL_MASS), 1, _MAX_KERNEL_RADIUS))
    weights = np.zeros((size, size), np.float32)
    rows = np.arange(size)
    for offset in range(-radius, radius + 1):
        weights[rows, np.clip(rows + offset, 0, size - 1)] += half[abs(offset)] / mass[radius]
    return weights


def linear_weights(size: int, positions: NDArray[Any], sigma_voxels: float = 0.0) -> Weights:
    """Linear interpolation at the positions, after a blur if one is asked for."""
    blur = gaussian_weights(size, sigma_voxels) if sigma_voxels else np.eye(size, dtype=np.float32)
    clipped = np.clip(positions, 0, size - 1)
    below = np.floor(clipped + _BIAS).astype(int)
    above = np.minimum(below + 1, size - 1)
    share = np.where(clipped - below > _BIAS, clipped - below, 0).astype(np.float32)[:, None]
    return np.asarray((1 - share) * blur[below] + share * blur[above], np.float32)


def nearest(positions: NDArray[Any]) -> NDArray[np.intp]:
    """The index of the voxel in which each position lies."""
    return np.asarray(np.floor(positions + 0.5 + _BIAS), np.intp)


def within(size: int, positions: NDArray[Any]) -> slice:
    """The run of evenly spaced positions that lie in one of `size` voxels."""
    indices = nearest(positions)
    inside = np.flatnonzero((indices >= 0) & (indices < size))
    return slice(int(inside[0]), int(inside[-1]) + 1) if inside.size else slice(0, 0)


def apply_weights(voxels: NDArray[Any], weights: Sequence[Weights | None]) -> NDArray[np.float32]:
    """One matrix for each of the three axes. None leaves an axis as it is."""
    box = [slice(None)] * 3
    matrices = {}
    for axis, matrix in enumerate(weights):
        if matrix is not None:
            box[axis] = _columns_in_use(matrix)
            matrices[axis] = matrix[:, box[axis]]
    result = np.array(voxels[tuple(box)], np.float32, order="C", copy=None if matrices else True)
    # The axis that shrinks most goes first, which leaves the least work for the others.
    for axis in sorted(matrices, key=lambda axis: len(matrices[axis]) / result.shape[axis]):
        result = _along(result, matrices[axis], axis)
    return result


def _along(voxels: NDArray[np.float32], matrix: Weights, axis: int) -> NDArray[np.float32]:
    """The matrix is zero away from a narrow band, so it is applied in blocks along that band."""
    shape = list(voxels.shape)
    shape[axis] = len(matrix)
    result = np.empty(shape, np.float32)
    for start in range(0, len(matrix), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        columns = _columns_in_use(matrix[rows])
        block = matrix[rows, columns]
        if axis == 0:
            np.matmul(block, voxels[columns].swapaxes(0, 1), out=result[rows].swapaxes(0, 1))
        elif axis == 1:
            np.matmul(block, voxels[:, columns], out=result[:, rows])
        else:
            np.matmul(voxels[:, :, columns], np.ascontiguousarray(block.T), out=result[:, :, rows])
    return result


def _columns_in_use(matrix: Weights) -> slice:
    used = np.flatnonzero(matrix.any(axis=0))
    return slice(int(used[0]), int(used[-1]) + 1)
