"""Divides the gland at its own midline, and into thirds of its length."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from dicomnode.imaging.grid import Floats, Grid
from dicomnode.imaging.volume import Volume
from dicomnode_prostate.anatomy.shapes import patient_axes


class Sextant(StrEnum):
    LEFT_APEX = "left_apex"
    LEFT_MID = "left_mid"
    LEFT_BASE = "left_base"
    RIGHT_APEX = "right_apex"
    RIGHT_MID = "right_mid"
    RIGHT_BASE = "right_base"

    @property
    def side(self) -> str:
        return self.value.partition("_")[0]

    @property
    def level(self) -> str:
        return self.value.partition("_")[2]

    @property
    def words(self) -> str:
        return f"{self.side} {self.level}"


SEXTANTS = tuple(Sextant)
SEXTANT_SHARE = 0.15
"""A lesion belongs to each sextant that holds this share of it."""


@dataclass(frozen=True)
class SextantFrame:
    """The dividing planes. They reach past the capsule, so that extension belongs to a sextant too."""

    midline_x_mm: float
    axis: Floats
    """From apex to base: the normal of the axial slices, which are planned across the gland."""
    boundaries_mm: tuple[float, float]

    @classmethod
    def of(cls, gland: Volume) -> "SextantFrame":
        """`gland` is a mask on an upright grid."""
        steps, axis = gland.grid.steps_lps_mm, patient_axes(gland.grid)[0]
        points = gland.grid.to_lps(np.argwhere(gland.voxels))
        heights, slice_mm = points @ axis, float(steps[0] @ axis)
        apex_mm, length_mm = heights.min() - slice_mm / 2, np.ptp(heights) + slice_mm
        return cls(float(points[:, 0].mean()), axis, (apex_mm + length_mm / 3, apex_mm + 2 * length_mm / 3))

    def index_at(self, points_lps_mm: Floats) -> NDArray[np.uint8]:
        """Places in SEXTANTS. In LPS, x grows towards the patient's left."""
        return self._index(points_lps_mm @ self.axis, points_lps_mm[..., 0])

    def index_map(self, grid: Grid) -> NDArray[np.uint8]:
        return self._index(grid.along(self.axis), grid.along((1, 0, 0)))

    def _index(self, height_mm: Floats, x_mm: Floats) -> NDArray[np.uint8]:
        level = (height_mm >= self.boundaries_mm[0]).astype(np.uint8) + (height_mm >= self.boundaries_mm[1])
        return np.asarray(level + np.uint8(3) * (x_mm < self.midline_x_mm))
