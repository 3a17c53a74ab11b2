"""Outlines a target from one click. It is a rule that grows a region on the images; nothing in it is learned."""

import cc3d
import numpy as np

from dicomnode.errors import UsageError
from dicomnode.imaging.grid import Box, Floats, Grid, Mask
from dicomnode.imaging.volume import Volume
from dicomnode.review import Outline
from dicomnode_prostate.anatomy.shapes import distance_outside_mm, filled
from dicomnode_prostate.findings import Findings
from dicomnode_prostate.maps import Maps

_REACH_MM = 16.0
_SEED_RADIUS_MM = 2.0
_SURROUNDINGS_MM = 14.0
_BEYOND_GLAND_MM = 1.5
_SMOOTHING_MM = 0.8
# A voxel joins if it has this share of the seed's contrast. The share rises with distance, which stops leaks.
_SHARE_AT_SEED = 0.4
_SHARE_PER_MM = 0.025
_MIN_CONTRAST = 0.2
# Cancer is dark on T2 and ADC, and bright at high b. The image that was clicked counts most.
_SIGNS = {"t2": -1.0, "adc": -1.0, "high_b": 1.0}
_CLICKED_WEIGHT = 2.0


def outline_at(analysis: Findings, voxel: tuple[int, int, int], clicked_image: str | None) -> Outline:
    """What looks like the clicked place and is joined to it. Where nothing stands out, it is a disc 4 mm wide."""
    maps = analysis.maps
    if maps is None:
        raise UsageError("this analysis has no images to draw on")
    canvas = maps.canvas
    if not all(0 <= index < size for index, size in zip(voxel, canvas.shape, strict=True)):
        raise UsageError("the point lies outside the images")
    box = _box_around(voxel, canvas)
    grid = canvas.cropped(box)
    seed = tuple(index - axis.start for index, axis in zip(voxel, box, strict=True))
    offsets = zip(np.indices(grid.shape, sparse=True), seed, grid.spacing_mm, strict=True)
    distance_mm = np.sqrt(sum(((indices - index) * step_mm) ** 2 for indices, index, step_mm in offsets))
    disc = distance_mm <= _SEED_RADIUS_MM

    tissue = _tissue_around(seed, maps.on_canvas(maps.anatomy.gland.voxels)[box], grid)
    surroundings = (tissue & (distance_mm <= _SURROUNDINGS_MM)) | disc
    suspicion = _suspicion(maps, grid, surroundings, clicked_image)
    contrast = float(np.percentile(suspicion[disc], 75))
    grown = disc
    if contrast >= _MIN_CONTRAST:
        alike = suspicion >= contrast * (_SHARE_AT_SEED + _SHARE_PER_MM * distance_mm)
        components = cc3d.connected_components((alike & tissue & (distance_mm <= _REACH_MM)) | disc, connectivity=6)
        grown = filled(components == components[seed])
    whole = np.zeros(canvas.shape, bool)
    whole[box] = grown
    return Outline.of(whole)


def _box_around(voxel: tuple[int, int, int], canvas: Grid) -> Box:
    margins = np.ceil(_REACH_MM / canvas.spacing_mm).astype(int).tolist()
    axes = zip(voxel, margins, canvas.shape, strict=True)
    return tuple(slice(max(index - margin, 0), min(index + margin + 1, size)) for index, margin, size in axes)


def _tissue_around(seed: tuple[int, ...], gland: Mask, grid: Grid) -> Mask:
    """A click in the gland stays in the gland, as the muscle and rectum beside it are dark too."""
    near_gland = distance_outside_mm(Volume(gland, grid), in_plane=True) <= _BEYOND_GLAND_MM
    return near_gland if gland.any() and near_gland[seed] else np.ones_like(gland)


def _suspicion(maps: Maps, grid: Grid, surroundings: Mask, clicked_image: str | None) -> Floats:
    """How much each voxel looks like cancer, in standard deviations from the median of the surroundings."""
    total = np.zeros(grid.shape, np.float32)
    weights = {key: _CLICKED_WEIGHT if key == clicked_image else 1.0 for key in maps.images}
    for key, image in maps.images.items():
        voxels = image.volume.resampled(grid).voxels
        usual = voxels[surroundings]
        total += weights[key] * _SIGNS[key] * (voxels - np.median(usual)) / max(usual.std(), 1e-12)
    return Volume(total / sum(weights.values()), grid).smoothed((0, _SMOOTHING_MM, _SMOOTHING_MM)).voxels
