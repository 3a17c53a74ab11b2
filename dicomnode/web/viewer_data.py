"""The images of an analysis, in the form that the browser's viewer reads."""

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from dicomnode.imaging.grid import Grid
from dicomnode.review import Viewer, ViewerImage

_HIGHEST_STORED = 65535


class ImageDescription(BaseModel):
    """One series. Its voxels come apart, as little-endian 16-bit numbers."""

    key: str
    label: str
    unit: str
    window: tuple[float, float]
    series_number: int | None
    image_numbers: tuple[int | None, ...]
    shape: tuple[int, int, int]
    from_grid: list[list[float]]
    """3 x 4. It takes (slice, row, column, 1) of the viewer's grid to this series' own indices."""
    slope: float
    intercept: float
    """A true value is `stored * slope + intercept`."""


class ViewerDescription(BaseModel):
    """All of a viewer but its voxels. Points are (slice, row, column) on the first series' grid."""

    images: list[ImageDescription]
    spacing_mm: list[float]
    first_voxel: tuple[int, int, int]
    centre: list[float]
    field_mm: float
    can_add: bool


def describe_viewer(viewer: Viewer) -> ViewerDescription:
    """What the browser needs to place and scale the voxels of each series."""
    return ViewerDescription(
        images=[_describe_image(image, viewer.grid) for image in viewer.images],
        spacing_mm=viewer.grid.spacing_mm.tolist(),
        first_voxel=viewer.first_voxel,
        centre=viewer.grid.to_index(viewer.centre_lps_mm).tolist(),
        field_mm=viewer.field_mm,
        can_add=viewer.can_add,
    )


def stored_voxels(image: ViewerImage) -> bytes:
    """Half the size of floats, and still finer than any scanner's own steps."""
    slope, intercept = _scale(image)
    stored = np.rint((_finite_voxels(image) - intercept) / slope)
    return bytes(stored.clip(0, _HIGHEST_STORED).astype("<u2").tobytes())


def _describe_image(image: ViewerImage, grid: Grid) -> ImageDescription:
    own_grid = image.volume.grid
    steps = grid.steps_lps_mm @ np.linalg.inv(own_grid.steps_lps_mm)
    origin = own_grid.to_index(grid.origin_lps_mm)
    slope, intercept = _scale(image)
    return ImageDescription(
        key=image.key,
        label=image.label,
        unit=image.unit,
        window=image.window,
        series_number=image.series_number,
        image_numbers=image.image_numbers,
        shape=own_grid.shape,
        from_grid=np.column_stack([steps.T, origin]).tolist(),
        slope=slope,
        intercept=intercept,
    )


def _finite_voxels(image: ViewerImage) -> NDArray[np.float32]:
    return np.nan_to_num(image.volume.voxels.astype(np.float32), copy=False, posinf=0, neginf=0)


def _scale(image: ViewerImage) -> tuple[float, float]:
    voxels = _finite_voxels(image)
    lowest = float(voxels.min())
    span = float(voxels.max()) - lowest
    return span / _HIGHEST_STORED or 1.0, lowest
