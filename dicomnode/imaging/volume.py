"""The one volume type: voxels that carry their geometry. SimpleITK loads only when it is needed."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dicomnode.imaging import separable
from dicomnode.imaging.grid import Box, Floats, Grid

if TYPE_CHECKING:
    import SimpleITK as sitk

# Below this ratio of pixel sizes, linear interpolation alone loses too little to matter.
_ALIASING_RATIO = 1.4
# Two grids count as parallel if that moves no voxel by more than this share of its width.
_PARALLEL_VOXELS = 2e-3


class _ParallelAxes(NamedTuple):
    """For each axis of a grid: the axis of a volume that runs the same way, and its voxels' places along that."""

    source_axes: list[int]
    positions: list[Floats]


@dataclass(frozen=True, eq=False)
class Volume:
    """A three-dimensional image, and where it lies in the patient."""

    voxels: NDArray[Any]
    """Shape (slices, rows, columns)."""
    grid: Grid

    def __post_init__(self) -> None:
        if self.voxels.shape != self.grid.shape:
            raise ValueError(f"voxels of shape {self.voxels.shape} do not fit a grid of shape {self.grid.shape}")

    @classmethod
    def from_sitk(cls, image: "sitk.Image") -> "Volume":
        """The same voxels at the same places as a SimpleITK image."""
        import SimpleITK as sitk

        voxels = sitk.GetArrayFromImage(image)
        steps = (np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()).T[::-1]
        return cls(voxels, Grid(voxels.shape, np.array(image.GetOrigin()), steps))

    def to_sitk(self) -> "sitk.Image":
        """A SimpleITK image. A mask becomes zeros and ones."""
        import SimpleITK as sitk

        image = sitk.GetImageFromArray(self.voxels.view(np.uint8) if self.voxels.dtype == bool else self.voxels)
        origin, spacing, direction = _sitk_geometry(self.grid)
        image.SetOrigin(origin)
        image.SetSpacing(spacing)
        image.SetDirection(direction)
        return image

    def with_voxels(self, voxels: NDArray[Any]) -> "Volume":
        """Other values on the same grid."""
        return Volume(voxels, self.grid)

    def cropped(self, box: Box) -> "Volume":
        """The part within a box, still at its place in the patient."""
        return Volume(self.voxels[box], self.grid.cropped(box))

    def smoothed(self, sigma_mm: ArrayLike) -> "Volume":
        """A Gaussian blur, with one width for each array axis."""
        sigmas = np.asarray(sigma_mm) / self.grid.spacing_mm
        weights = [
            separable.gaussian_weights(size, sigma) if sigma else None
            for size, sigma in zip(self.grid.shape, sigmas, strict=True)
        ]
        return self.with_voxels(separable.apply_weights(self.voxels, weights))

    def resampled(self, grid: Grid, outside: float = 0.0) -> "Volume":
        """Intensities on another grid: linear, and blurred first where its pixels are much coarser."""
        sigmas = self._blur_voxels(grid)
        parallel = self._parallel_axes(grid)
        if parallel is None:
            source = self.cropped(self.grid.box_around(grid, 1 + 3 * sigmas))
            source = source.smoothed(sigmas * self.grid.spacing_mm)
            return Volume(_resample_oblique(source, grid, outside, is_labels=False), grid)

        voxels = self.voxels.transpose(parallel.source_axes)
        box = tuple(map(separable.within, voxels.shape, parallel.positions))
        result = np.full(grid.shape, outside, np.float32)
        if result[box].size:
            inside = (positions[part] for positions, part in zip(parallel.positions, box, strict=True))
            weights = list(map(separable.linear_weights, voxels.shape, inside, sigmas[parallel.source_axes]))
            result[box] = separable.apply_weights(voxels, weights)
        return Volume(result, grid)

    def resampled_labels(self, grid: Grid) -> "Volume":
        """Labels or a mask on another grid, by nearest neighbour. Exact where voxel centres coincide."""
        result = np.zeros(grid.shape, self.voxels.dtype)
        parallel = self._parallel_axes(grid)
        if parallel is None:
            box = grid.box_around(self.grid)
            result[box] = _resample_oblique(self, grid.cropped(box), 0, is_labels=True)
            return Volume(result, grid)

        voxels = self.voxels.transpose(parallel.source_axes)
        box = tuple(map(separable.within, voxels.shape, parallel.positions))
        for axis, positions in enumerate(parallel.positions):
            voxels = voxels.take(separable.nearest(positions[box[axis]]), axis)
        result[box] = voxels
        return Volume(result, grid)

    def _blur_voxels(self, grid: Grid) -> Floats:
        """For each axis, the width of the blur that keeps fine detail from aliasing on the other grid."""
        directions = grid.steps_lps_mm / grid.spacing_mm[:, None]
        most_parallel = np.abs(self.grid.steps_lps_mm @ directions.T).argmax(axis=1)
        ratios = grid.spacing_mm[most_parallel] / self.grid.spacing_mm
        return np.where(ratios > _ALIASING_RATIO, ratios / 3, 0)

    def _parallel_axes(self, grid: Grid) -> _ParallelAxes | None:
        """None where the other grid is tilted against this one."""
        steps = grid.steps_lps_mm @ np.linalg.inv(self.grid.steps_lps_mm)
        source_axes = np.abs(steps).argmax(axis=1).tolist()
        along = steps[range(3), source_axes]
        steps[range(3), source_axes] = 0
        half_sizes = (np.array(grid.shape) - 1) / 2
        drift = half_sizes @ np.abs(steps)
        is_tilted = drift.max() > _PARALLEL_VOXELS * min(1, np.abs(along).max())
        if is_tilted or len(set(source_axes)) < 3:
            return None
        centre = self.grid.to_index(grid.centre_lps_mm)[source_axes]
        positions = [centre[axis] + along[axis] * (np.arange(grid.shape[axis]) - half_sizes[axis]) for axis in range(3)]
        return _ParallelAxes(source_axes, positions)


def _sitk_geometry(grid: Grid) -> tuple[list[float], list[float], list[float]]:
    direction = (grid.steps_lps_mm / grid.spacing_mm[:, None])[::-1].T
    return grid.origin_lps_mm.tolist(), grid.spacing_mm[::-1].tolist(), direction.ravel().tolist()


def _resample_oblique(source: Volume, grid: Grid, outside: float, is_labels: bool) -> NDArray[Any]:
    import SimpleITK as sitk

    size = [int(count) for count in grid.shape[::-1]]
    interpolator = sitk.sitkNearestNeighbor if is_labels else sitk.sitkLinear
    image = sitk.Resample(source.to_sitk(), size, sitk.Transform(), interpolator, *_sitk_geometry(grid), outside)
    return np.asarray(sitk.GetArrayFromImage(image))
