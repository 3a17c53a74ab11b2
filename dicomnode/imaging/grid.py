"""Where voxels lie in the patient. Indices are (slice, row, column); points are LPS millimetres."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations, product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]
Shape = tuple[int, int, int]
Box = tuple[slice, ...]

# The patient axis that each array axis of an upright grid follows: superior, posterior, left.
_UPRIGHT_AXES = (2, 1, 0)


@dataclass(frozen=True, eq=False)
class Grid:
    """A regular array of voxels, placed in the patient. It may be tilted or mirrored."""

    shape: Shape
    origin_lps_mm: Floats
    """Centre of the first voxel."""
    steps_lps_mm: Floats
    """3 x 3. Row n is the move from one voxel to the next along array axis n."""

    @classmethod
    def axial(cls, shape: Sequence[int], spacing_mm: Sequence[float]) -> "Grid":
        """An untilted upright grid that starts at the patient origin."""
        slices, rows, columns = shape
        return cls((slices, rows, columns), np.zeros(3), np.diag(spacing_mm)[:, ::-1].astype(float))

    @property
    def spacing_mm(self) -> Floats:
        """Between slices, rows and columns."""
        return np.asarray(np.linalg.norm(self.steps_lps_mm, axis=1))

    @property
    def voxel_ml(self) -> float:
        """The volume of one voxel."""
        return abs(float(np.linalg.det(self.steps_lps_mm))) / 1000

    @property
    def centre_lps_mm(self) -> Floats:
        """The middle of the grid."""
        return self.to_lps((np.array(self.shape) - 1) / 2)

    def to_lps(self, indices: ArrayLike) -> Floats:
        """The points at indices, which need not be whole."""
        return np.asarray(np.asarray(indices) @ self.steps_lps_mm + self.origin_lps_mm)

    def to_index(self, points_lps_mm: ArrayLike) -> Floats:
        """The indices of points, not rounded."""
        return np.asarray((np.asarray(points_lps_mm) - self.origin_lps_mm) @ np.linalg.inv(self.steps_lps_mm))

    def along(self, direction: ArrayLike) -> Floats:
        """Each voxel's coordinate in one direction."""
        slices, rows, columns = np.indices(self.shape, sparse=True)
        steps = self.steps_lps_mm @ np.asarray(direction)
        start = self.origin_lps_mm @ np.asarray(direction)
        return np.asarray(start + slices * steps[0] + rows * steps[1] + columns * steps[2])

    def cropped(self, box: Box) -> "Grid":
        """The part within a box."""
        slices, rows, columns = (axis.stop - axis.start for axis in box)
        return Grid((slices, rows, columns), self.to_lps([axis.start for axis in box]), self.steps_lps_mm)

    def box_around(self, other: "Grid", margin_voxels: ArrayLike = 1) -> Box:
        """The part of this grid that holds another. It keeps one voxel even where the two do not meet."""
        edges = [(-0.5, size - 0.5) for size in other.shape]
        corners = self.to_index(other.to_lps(list(product(*edges))))
        last = np.array(self.shape) - 1
        low = np.clip(np.floor(corners.min(axis=0) - margin_voxels), 0, last).astype(int)
        high = np.clip(np.ceil(corners.max(axis=0) + margin_voxels), 0, last).astype(int)
        return tuple(slice(int(start), int(stop) + 1) for start, stop in zip(low, high, strict=True))

    def upright(self) -> "Grid":
        """The same voxels, ordered so that slices run to the head, rows to the back and columns to the left."""
        directions = self.steps_lps_mm / self.spacing_mm[:, None]
        order = list(max(permutations(range(3)), key=lambda axes: abs(directions[axes, _UPRIGHT_AXES]).sum()))
        steps = self.steps_lps_mm[order]
        slices, rows, columns = (self.shape[axis] for axis in order)
        shape = (slices, rows, columns)
        backwards = steps[range(3), _UPRIGHT_AXES] < 0
        origin = self.origin_lps_mm + (backwards * (np.array(shape) - 1)) @ steps
        return Grid(shape, origin, np.where(backwards[:, None], -steps, steps))

    def window(self, centre_lps_mm: ArrayLike, shape: Shape, spacing_mm: ArrayLike) -> "Grid":
        """A grid with these axes around a point, moved along the stack so that a slice falls on one of ours."""
        scale = np.asarray(spacing_mm) / self.spacing_mm
        first = self.to_index(centre_lps_mm) - (np.array(shape) - 1) / 2 * scale
        # The small bias settles exact halves the same way whatever the rounding noise in the headers.
        first[0] = np.floor(first[0] + 0.501)
        return Grid(shape, self.to_lps(first), self.steps_lps_mm * scale[:, None])


def bounding_box(mask: Mask, margin_voxels: ArrayLike = 0) -> Box:
    """The box around a mask that is not empty."""
    box = []
    margins = np.broadcast_to(np.ceil(margin_voxels), mask.ndim).astype(int)
    for axis, margin in enumerate(margins):
        other_axes = tuple(other for other in range(mask.ndim) if other != axis)
        present = np.flatnonzero(mask.any(axis=other_axes))
        start = max(present[0] - margin, 0)
        stop = min(present[-1] + 1 + margin, mask.shape[axis])
        box.append(slice(int(start), int(stop)))
    return tuple(box)
