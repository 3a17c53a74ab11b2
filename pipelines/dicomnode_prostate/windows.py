"""The grids that the networks see: upright, on an image's own slices, and in a few fixed sizes."""

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, ConfigDict

from dicomnode.imaging.grid import Grid, Shape, bounding_box
from dicomnode.imaging.volume import Volume

_USUAL_SLICE_MM = 3.0


class WindowPlan(BaseModel):
    """The pixel size and the shapes of one network's input."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    pixel_mm: float
    shapes: tuple[Shape, ...]
    """From small to large. Few sizes let a GPU reuse its tuning."""
    margin_mm: float = 0.0
    """Kept around the gland, in plane."""

    def spacing_mm(self, upright: Grid) -> tuple[float, float, float]:
        """Slices are the image's own, or every nth of them where they are thin."""
        slice_mm = float(upright.spacing_mm[0])
        every = max(1, round(_USUAL_SLICE_MM / slice_mm))
        return slice_mm * every, self.pixel_mm, self.pixel_mm

    def holding(self, grid: Grid, centre_lps_mm: ArrayLike, extent_mm: ArrayLike) -> Grid:
        """The smallest window that holds a box, or else the largest one."""
        upright = grid.upright()
        spacing_mm = self.spacing_mm(upright)
        needed = np.divide(extent_mm, spacing_mm) - 0.01
        shape = next((shape for shape in self.shapes if (needed <= shape).all()), self.shapes[-1])
        return upright.window(centre_lps_mm, shape, spacing_mm)

    def around(self, gland: Volume, grid: Grid) -> Grid:
        """The window on `grid` for a gland mask that lies on an upright grid."""
        box = gland.grid.cropped(bounding_box(gland.voxels))
        margin_mm = np.array([box.spacing_mm[0], self.margin_mm, self.margin_mm])
        return self.holding(grid, box.centre_lps_mm, box.shape * box.spacing_mm + 2 * margin_mm)
