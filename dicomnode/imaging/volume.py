"""The one volume type: voxels that carry their geometry."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike, NDArray

from dicomnode.imaging.grid import Box, Grid

# Below this ratio of pixel sizes, linear interpolation alone loses too little to matter.
_ALIASING_RATIO = 1.4


@dataclass(frozen=True, eq=False)
class Volume:
    voxels: NDArray[Any]
    """Shape (slices, rows, columns)."""
    grid: Grid

    def __post_init__(self) -> None:
        if self.voxels.shape != self.grid.shape:
            raise ValueError(f"voxels of shape {self.voxels.shape} do not fit a grid of shape {self.grid.shape}")

    @classmethod
    def from_sitk(cls, image: sitk.Image) -> "Volume":
        voxels = sitk.GetArrayFromImage(image)
        steps = (np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()).T[::-1]
        return cls(voxels, Grid(voxels.shape, np.array(image.GetOrigin()), steps))

    def to_sitk(self) -> sitk.Image:
        image = sitk.GetImageFromArray(self.voxels.view(np.uint8) if self.voxels.dtype == bool else self.voxels)
        origin, spacing, direction = _sitk_geometry(self.grid)
        image.SetOrigin(origin)
        image.SetSpacing(spacing)
        image.SetDirection(direction)
        return image

    def with_voxels(self, voxels: NDArray[Any]) -> "Volume":
        return Volume(voxels, self.grid)

    def cropped(self, box: Box) -> "Volume":
        return Volume(self.voxels[box], self.grid.cropped(box))

    def smoothed(self, sigma_mm: ArrayLike) -> "Volume":
        """A Gaussian blur, with one width for each array axis."""
        variance = np.broadcast_to(np.square(sigma_mm), 3)[::-1].astype(float).tolist()
        image = self.with_voxels(self.voxels.astype(np.float32, copy=False)).to_sitk()
        return self.with_voxels(sitk.GetArrayFromImage(sitk.DiscreteGaussian(image, variance, 64)))

    def resampled(self, grid: Grid, outside: float = 0.0) -> "Volume":
        """Intensities on another grid: linear, and blurred first where its pixels are much coarser."""
        ratio = grid.spacing_mm / self.grid.spacing_mm
        sigma_voxels = np.where(ratio > _ALIASING_RATIO, ratio / 3, 0)
        source = self.cropped(self.grid.box_around(grid, 1 + 3 * sigma_voxels))
        if sigma_voxels.any():
            source = source.smoothed(sigma_voxels * self.grid.spacing_mm)
        return Volume(_resample(source, grid, sitk.sitkLinear, outside, sitk.sitkFloat32), grid)

    def resampled_labels(self, grid: Grid) -> "Volume":
        """Labels or a mask on another grid, by nearest neighbour. Exact where voxel centres coincide."""
        box = grid.box_around(self.grid)
        voxels = np.zeros(grid.shape, self.voxels.dtype)
        voxels[box] = _resample(self, grid.cropped(box), sitk.sitkNearestNeighbor, 0, sitk.sitkUnknown)
        return Volume(voxels, grid)


def _sitk_geometry(grid: Grid) -> tuple[list[float], list[float], list[float]]:
    direction = (grid.steps_lps_mm / grid.spacing_mm[:, None])[::-1].T
    return grid.origin_lps_mm.tolist(), grid.spacing_mm[::-1].tolist(), direction.ravel().tolist()


def _resample(source: Volume, grid: Grid, interpolator: int, outside: float, pixel_type: int) -> NDArray[Any]:
    size = [int(count) for count in grid.shape[::-1]]
    image = sitk.Resample(
        source.to_sitk(), size, sitk.Transform(), interpolator, *_sitk_geometry(grid), outside, pixel_type
    )
    return np.asarray(sitk.GetArrayFromImage(image))
