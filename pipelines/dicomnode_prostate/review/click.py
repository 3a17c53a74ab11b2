"""Outlines a target from one click, as a start for the brush. It is a rule on the images; nothing in it is learned."""

from dataclasses import dataclass

import cc3d
import numpy as np

from dicomnode.errors import UsageError
from dicomnode.imaging.grid import Box, Floats, Grid, Mask
from dicomnode.imaging.volume import Volume
from dicomnode.review import Outline
from dicomnode_prostate.anatomy.shapes import distance_outside_mm, filled
from dicomnode_prostate.findings import Findings
from dicomnode_prostate.maps import Maps

Voxel = tuple[int, ...]

_RADII_MM = (3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 10.0, 12.0)
_SHELL_MM = 4.0
_REACH_MM = _RADII_MM[-1] + _SHELL_MM
_PLAIN_RADIUS_MM = 4.0
_CORE_RADIUS_MM = 2.0
_BEYOND_GLAND_MM = 1.5
_SMOOTHING_MM = 1.0
_MIN_CONTRAST = 0.1
# How strongly the outline keeps to the ball. A free region leaks along the dark bands of a healthy gland.
_ROUNDNESS = 3.0
# Cancer is dark on T2 and ADC, and bright at high b. The image that was clicked counts most.
_SIGNS = {"t2": -1.0, "adc": -1.0, "high_b": 1.0}
_CLICKED_WEIGHT = 2.0


@dataclass(frozen=True)
class _Ball:
    """A ball around the click, with the mean suspicion in it and in the shell around it."""

    radius_mm: float
    inside: float
    around: float

    @property
    def contrast(self) -> float:
        return self.inside - self.around


def outline_at(analysis: Findings, voxel: tuple[int, int, int], clicked_image: str | None) -> Outline:
    """Finds the ball around the click that stands out most, and lets its edge follow the images."""
    maps = analysis.maps
    if maps is None:
        raise UsageError("this analysis has no images to draw on")
    canvas = maps.canvas
    if not all(0 <= index < size for index, size in zip(voxel, canvas.shape, strict=True)):
        raise UsageError("the point lies outside the images")
    box = _box_around(voxel, canvas)
    grid = canvas.cropped(box)
    seed = tuple(index - axis.start for index, axis in zip(voxel, box, strict=True))
    distance_mm = _distances_mm(seed, grid)
    core = distance_mm <= _CORE_RADIUS_MM
    tissue = _tissue_around(seed, maps.on_canvas(maps.anatomy.gland.voxels)[box], grid) | core
    suspicion = _suspicion(maps, grid, tissue & (distance_mm <= _REACH_MM), clicked_image)

    ball = _clearest_ball(suspicion[tissue], distance_mm[tissue])
    if ball is None:
        region = distance_mm <= _PLAIN_RADIUS_MM
    else:
        likeness = (suspicion - (ball.inside + ball.around) / 2) / ball.contrast
        region = np.minimum(likeness, 1) + _ROUNDNESS * (1 - distance_mm / ball.radius_mm) > 0
    components = cc3d.connected_components((region & tissue) | core, connectivity=6)
    whole = np.zeros(canvas.shape, bool)
    whole[box] = filled(components == components[seed])
    return Outline.of(whole)


def _box_around(voxel: Voxel, canvas: Grid) -> Box:
    margins = np.ceil(_REACH_MM / canvas.spacing_mm).astype(int).tolist()
    axes = zip(voxel, margins, canvas.shape, strict=True)
    return tuple(slice(max(index - margin, 0), min(index + margin + 1, size)) for index, margin, size in axes)


def _distances_mm(seed: Voxel, grid: Grid) -> Floats:
    axes = zip(np.indices(grid.shape, sparse=True), seed, grid.spacing_mm, strict=True)
    return np.asarray(np.sqrt(sum(((indices - index) * step_mm) ** 2 for indices, index, step_mm in axes)))


def _tissue_around(seed: Voxel, gland: Mask, grid: Grid) -> Mask:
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


def _clearest_ball(suspicion: Floats, distance_mm: Floats) -> _Ball | None:
    """None where nothing stands out. A larger ball has more evidence behind it, so it needs less contrast."""
    balls = []
    for radius_mm in _RADII_MM:
        inside = distance_mm <= radius_mm
        shell = ~inside & (distance_mm <= radius_mm + _SHELL_MM)
        if shell.any():
            balls.append(_Ball(radius_mm, float(suspicion[inside].mean()), float(suspicion[shell].mean())))
    clear = [ball for ball in balls if ball.contrast >= _MIN_CONTRAST]
    return max(clear, key=lambda ball: ball.contrast * ball.radius_mm**0.5, default=None)
