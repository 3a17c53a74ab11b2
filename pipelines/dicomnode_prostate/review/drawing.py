"""An analysis's maps, with the outlines that a reader has drawn over them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dicomnode.imaging.grid import Box, Floats, Grid, Mask, bounding_box
from dicomnode.imaging.volume import Volume
from dicomnode.review import Outline
from dicomnode_prostate.anatomy.shapes import distance_outside_mm
from dicomnode_prostate.anatomy.zones import PERIPHERAL, TRANSITION, Anatomy
from dicomnode_prostate.maps import Maps

GLAND_KEY = "gland"
PERIPHERAL_ZONE_KEY = "peripheral_zone"
MIN_GLAND_ML = 1.0
# Which zone is nearer is decided on pixels of about this size, which is quick.
_COARSE_PIXEL_MM = 2.0


class Drawing:
    """Every array here lies on `grid`: the analysed region, enlarged to hold what the reader drew outside it."""

    def __init__(self, maps: Maps, outlines: Mapping[str, Outline]) -> None:
        self.maps = maps
        on_canvas = {key: outline.mask(maps.canvas.shape) for key, outline in outlines.items()}
        self.box = maps.box_on_canvas
        for mask in on_canvas.values():
            if np.count_nonzero(mask[self.box]) < np.count_nonzero(mask):
                self.box = _around_both(self.box, bounding_box(mask, (0, 2, 2)))
        self.masks: dict[str, Mask] = {key: np.ascontiguousarray(mask[self.box]) for key, mask in on_canvas.items()}
        self.is_enlarged = self.box != maps.box_on_canvas
        self.grid = maps.canvas.cropped(self.box) if self.is_enlarged else maps.zones.grid

        gland = self.masks.get(GLAND_KEY)
        self.gland_is_erased = gland is not None and np.count_nonzero(gland) * self.grid.voxel_ml < MIN_GLAND_ML
        self.gland_is_redrawn = not self.gland_is_erased and (gland is not None or PERIPHERAL_ZONE_KEY in self.masks)
        self.anatomy = self._anatomy()

    @property
    def adc(self) -> Floats | None:
        """The ADC at each voxel."""
        adc = self.maps.adc_on_canvas
        return None if adc is None else adc[self.box]

    def taken_over(self, voxels: NDArray[Any]) -> NDArray[Any]:
        """An array of the analysis on this grid."""
        return self.maps.on_canvas(voxels)[self.box] if self.is_enlarged else voxels

    def outline_of(self, mask: Mask) -> Outline:
        """A mask of this grid as the viewer takes it."""
        whole = np.zeros(self.maps.canvas.shape, bool)
        whole[self.box] = mask
        return Outline.of(whole)

    def _anatomy(self) -> Anatomy:
        if not self.gland_is_redrawn and not self.is_enlarged:
            return self.maps.anatomy
        zones = self.taken_over(self.maps.zones.voxels)
        if self.gland_is_redrawn:
            zones = self._redrawn_zones(zones)
        return Anatomy(Volume(zones, self.grid))

    def _redrawn_zones(self, zones: NDArray[np.uint8]) -> NDArray[np.uint8]:
        if PERIPHERAL_ZONE_KEY in self.masks:
            zones = (zones > 0) * np.uint8(TRANSITION)
            zones[self.masks[PERIPHERAL_ZONE_KEY]] = PERIPHERAL
        gland = self.masks.get(GLAND_KEY, zones > 0)
        added = np.flatnonzero(gland & (zones == 0))
        redrawn = zones * gland
        if added.size:
            redrawn.ravel()[added] = _nearer_zone(zones, self.grid, added)
        return np.asarray(redrawn)


def _around_both(first: Box, second: Box) -> Box:
    return tuple(slice(min(a.start, b.start), max(a.stop, b.stop)) for a, b in zip(first, second, strict=True))


def _nearer_zone(zones: NDArray[np.uint8], grid: Grid, flat_indices: NDArray[np.intp]) -> NDArray[np.intp]:
    """Gland that the reader added joins the zone that is nearer to it."""
    strides = np.maximum(np.rint(_COARSE_PIXEL_MM / grid.spacing_mm), 1).astype(int)
    coarse = zones[:: strides[0], :: strides[1], :: strides[2]]
    coarse_grid = Grid(coarse.shape, grid.origin_lps_mm, grid.steps_lps_mm * strides[:, None])
    to_peripheral = distance_outside_mm(Volume(coarse == PERIPHERAL, coarse_grid))
    to_transition = distance_outside_mm(Volume(coarse == TRANSITION, coarse_grid))
    voxels = tuple(np.array(np.unravel_index(flat_indices, zones.shape)) // strides[:, None])
    return np.where(to_peripheral[voxels] < to_transition[voxels], PERIPHERAL, TRANSITION)
