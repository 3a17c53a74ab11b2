"""The voxels behind the findings: masks, and the images that they are shown on."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dicomnode.imaging.grid import Box, Floats, Grid, Mask
from dicomnode.imaging.volume import Volume
from dicomnode_prostate.anatomy.zones import Anatomy

ADC_WINDOW = (300.0, 2200.0)


@dataclass(frozen=True)
class ShownImage:
    """An image around the gland, with all of its slices."""

    volume: Volume
    """Upright, and in true units."""
    label: str
    window: tuple[float, float]
    """The values that are shown as black and as white."""
    series_number: int | None = None
    image_numbers: tuple[int | None, ...] = ()
    """For each slice. Empty where the image was computed, or did not come as DICOM."""
    approximate: bool = False
    """Release 0.1.0 kept only 256 grey levels within the window."""

    def image_number_at(self, point_lps_mm: ArrayLike) -> int | None:
        """The number of the image that holds a point."""
        if not self.image_numbers:
            return None
        return self.image_numbers[round(float(self.volume.grid.to_index(point_lps_mm)[0]))]


@dataclass(frozen=True)
class Maps:
    """Arrays lie on the grid of `zones`, which is the T2's own voxels around the gland, upright."""

    zones: Volume
    t2_grid: Grid
    """Of the whole T2, in its stored order."""
    lesions: tuple[Mask, ...] = ()
    """In the order of `Findings.lesions`."""
    lesion_extensions: tuple[Mask, ...] = ()
    """The part of `extension` that belongs to each lesion."""
    extension: Mask | None = None
    sextant_index: NDArray[np.uint8] | None = None
    suspicion: NDArray[np.uint8] | None = None
    """The model's probability of significant cancer at each voxel, in whole per cent, rounded down."""
    images: dict[str, ShownImage] = field(default_factory=dict)
    """`t2`, and where there is diffusion also `adc` and `high_b`."""

    def on_t2(self, voxels: NDArray[Any]) -> Volume:
        """An array of these maps on the whole T2."""
        return self.zones.with_voxels(voxels).resampled_labels(self.t2_grid)

    @property
    def canvas(self) -> Grid:
        """The grid on which a reader draws. The grid of `zones` is a part of it."""
        return self.images["t2"].volume.grid

    @cached_property
    def box_on_canvas(self) -> Box:
        """Where the arrays lie on the canvas."""
        first = np.rint(self.canvas.to_index(self.zones.grid.origin_lps_mm)).astype(int).tolist()
        return tuple(slice(start, start + size) for start, size in zip(first, self.zones.grid.shape, strict=True))

    def on_canvas(self, voxels: NDArray[Any]) -> NDArray[Any]:
        """An array of these maps on the canvas."""
        whole = np.zeros(self.canvas.shape, voxels.dtype)
        whole[self.box_on_canvas] = voxels
        return whole

    @cached_property
    def anatomy(self) -> Anatomy:
        """The zones, with what follows from them."""
        return Anatomy(self.zones)

    @cached_property
    def adc_on_canvas(self) -> Floats | None:
        """The ADC at each voxel of the canvas."""
        if "adc" not in self.images:
            return None
        return adc_on(self.images["adc"].volume, self.canvas)


def adc_on(adc: Volume, grid: Grid) -> Floats:
    """The ADC on another grid. Zero marks where nothing was measured, and must not pull down the values beside it."""
    values = adc.resampled(grid).voxels
    measured_share = adc.with_voxels((adc.voxels > 0).astype(np.float32)).resampled(grid).voxels
    return np.asarray(np.divide(values, measured_share, out=np.zeros_like(values), where=measured_share > 0.5))


def upright(volume: Volume) -> Volume:
    """The same voxels in the order of `Grid.upright`."""
    grid = volume.grid.upright()
    turn = np.rint(grid.steps_lps_mm @ np.linalg.inv(volume.grid.steps_lps_mm))
    voxels = volume.voxels.transpose(np.abs(turn).argmax(axis=1))
    backwards = tuple(np.flatnonzero(turn.sum(axis=1) < 0).tolist())
    return Volume(np.ascontiguousarray(np.flip(voxels, backwards)), grid)
