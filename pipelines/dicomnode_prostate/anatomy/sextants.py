"""Divides the gland at its own midline, and into thirds of its length."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from dicomnode.imaging.grid import Floats, Grid, Mask
from dicomnode.imaging.volume import Volume
from dicomnode_prostate.anatomy.shapes import centre_voxel, patient_axes

LEVELS = ("apex", "mid", "base")


class Sextant(StrEnum):
    """One side of one third of the gland. Left is the patient's left."""

    LEFT_APEX = "left_apex"
    LEFT_MID = "left_mid"
    LEFT_BASE = "left_base"
    RIGHT_APEX = "right_apex"
    RIGHT_MID = "right_mid"
    RIGHT_BASE = "right_base"

    @classmethod
    def at(cls, side: str, level: str) -> "Sextant":
        """The sextant on this side and at this level."""
        return cls(f"{side}_{level}")

    @property
    def side(self) -> str:
        """Left or right."""
        return self.value.partition("_")[0]

    @property
    def level(self) -> str:
        """One of LEVELS."""
        return self.value.partition("_")[2]

    @property
    def words(self) -> str:
        """Its name in a sentence."""
        return f"{self.side} {self.level}"

    @property
    def label(self) -> int:
        """Its value in a map of sextants, which is its place in SEXTANTS."""
        return SEXTANTS.index(self)


SEXTANTS = tuple(Sextant)
SEXTANT_SHARE = 0.15
"""A lesion belongs to each sextant that holds this share of it."""


def sextants_holding(mask: Mask, sextant_index: NDArray[np.uint8], share: float = SEXTANT_SHARE) -> tuple[Sextant, ...]:
    """The sextants that hold at least this share of a mask, and at least one voxel. The largest share comes first."""
    counts = np.bincount(sextant_index[mask], minlength=len(SEXTANTS))
    fewest = max(share * counts.sum(), 1)
    return tuple(SEXTANTS[label] for label in np.argsort(-counts, kind="stable") if counts[label] >= fewest)


@dataclass(frozen=True)
class SextantFrame:
    """The dividing planes. They reach past the capsule, so that extension belongs to a sextant too."""

    midline_x_mm: float
    axis: Floats
    """From apex to base: the normal of the axial slices, which are planned across the gland."""
    boundaries_mm: tuple[float, float]

    @classmethod
    def of(cls, gland: Volume) -> "SextantFrame":
        """The planes of a gland, which is a mask on an upright grid."""
        grid = gland.grid
        axis = patient_axes(grid)[0]
        slice_mm = float(grid.steps_lps_mm[0] @ axis)
        slices = np.flatnonzero(gland.voxels.any(axis=(1, 2)))
        apex_mm = float(grid.origin_lps_mm @ axis + (slices[0] - 0.5) * slice_mm)
        length_mm = float(np.ptp(slices) + 1) * slice_mm
        midline_x_mm = float(grid.to_lps(centre_voxel(gland.voxels))[0])
        return cls(midline_x_mm, axis, (apex_mm + length_mm / 3, apex_mm + 2 * length_mm / 3))

    def index_map(self, grid: Grid) -> NDArray[np.uint8]:
        """The `Sextant.label` of each voxel."""
        height_mm = grid.along(self.axis)
        level = (height_mm >= self.boundaries_mm[0]).astype(np.uint8) + (height_mm >= self.boundaries_mm[1])
        # In LPS, x grows towards the patient's left.
        on_the_right = grid.along((1, 0, 0)) < self.midline_x_mm
        return np.asarray(level + np.uint8(Sextant.RIGHT_APEX.label) * on_the_right)
