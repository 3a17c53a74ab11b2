"""Finds the separate peaks of a map of logits, and outlines each."""

from typing import NamedTuple

import cc3d
import numpy as np

from dicomnode.imaging.grid import Floats, Grid, Mask, bounding_box
from dicomnode.imaging.volume import Volume
from dicomnode_prostate.analysis.detection import MAX_CANDIDATES

# A tumour can bulge past the gland's outline, but most bright spots out there are rectum, nerves or artefacts.
# The gland's mask, blurred by this much, has these values about 3 mm and 4 mm outside it.
_REACH_BLUR_MM = (0, 2, 2)
_PEAK_REACH = 0.07
_OUTLINE_REACH = 0.02
# A lower peak this near to a lesion is its shoulder, if their outlines would run into each other.
_SHOULDER_MM = 12.0
# A slice belongs to a lesion only if it rises this share of the way from the lesion's edge to its peak.
_SLICE_HEIGHT = 0.4
_USUAL_PERCENTILE = 75
# Where a cancer fills much of the gland, that percentile is the cancer's own value.
_HIGHEST_USUAL_LOGIT = -4.0
_LOWEST_EDGE_LOGIT = -2.8
_MIN_DEPTH_LOGITS = 1.4
_MAX_PEAKS_TRIED = 64
_EDGE_LOGITS = 0.5

Index = tuple[int, ...]


class Peak(NamedTuple):
    """A local maximum of the map, with the lesion around it."""

    lps_mm: Floats
    height: float
    mask: Mask


class Peaks(NamedTuple):
    """The peaks of a map, the highest first."""

    found: list[Peak]
    searched: Mask
    """On the map's grid: the gland, and the rim around it in which a peak may lie."""


def outline_peaks(logit: Volume, gland: Volume, has_adc: Mask, region: Grid, outline_height: float) -> Peaks:
    """`gland` is the share of each voxel of the map that lies in the gland. The masks are drawn on `region`.

    Outside the gland, a bright spot without a measured ADC is an artefact.
    """
    nearness = gland.smoothed(_REACH_BLUR_MM).voxels
    searched = (has_adc & (nearness > _PEAK_REACH)) | (gland.voxels >= min(0.5, gland.voxels.max()))
    reachable = searched | (nearness > _OUTLINE_REACH)
    usual = min(float(np.percentile(logit.voxels[searched], _USUAL_PERCENTILE)), _HIGHEST_USUAL_LOGIT)
    taken = np.zeros(logit.grid.shape, bool)
    reachable_logit = np.where(reachable, logit.voxels, -np.inf)
    drawn = np.zeros(region.shape, bool)
    peaks: list[Peak] = []
    for index in _local_maxima(logit.voxels, searched)[:_MAX_PEAKS_TRIED]:
        height = float(logit.voxels[index])
        if height <= usual and peaks:
            break
        if taken[index]:
            continue
        edge = _edge_of(height, usual, outline_height)
        lesion = _lesion_around(index, reachable_logit, edge)
        if (lesion & taken).any():
            if _distance_mm(index, taken, logit.grid) <= _SHOULDER_MM:
                continue
            lesion = _part_holding(index, lesion & ~taken)
        taken |= lesion
        mask = _smooth_outline(logit, edge, lesion, region) & ~drawn
        if mask.any():
            drawn |= mask
            peaks.append(Peak(logit.grid.to_lps(index), height, mask))
        if len(peaks) == MAX_CANDIDATES:
            break
    return Peaks(peaks, searched)


def _edge_of(height: float, usual: float, outline_height: float) -> float:
    """A faint lesion is outlined more tightly, or it would spread into the normal tissue around it."""
    part_way = min(usual + outline_height * (height - usual), height)
    return max(part_way, min(_LOWEST_EDGE_LOGIT, height - _MIN_DEPTH_LOGITS))


def _local_maxima(values: Floats, allowed: Mask) -> list[Index]:
    """The voxels that no allowed neighbour exceeds, the highest first."""
    values = np.where(allowed, values, -np.inf)
    maxima = np.argwhere(allowed & (values == _highest_neighbour(values)))
    order = np.argsort(-values[tuple(maxima.T)], kind="stable")
    return [tuple(index) for index in maxima[order].tolist()]


def _highest_neighbour(values: Floats) -> Floats:
    """The maximum over each voxel and those that touch it."""
    for axis in range(values.ndim):
        along = np.moveaxis(values, axis, 0)
        highest = along.copy()
        highest[1:] = np.maximum(highest[1:], along[:-1])
        highest[:-1] = np.maximum(highest[:-1], along[1:])
        values = np.moveaxis(highest, 0, axis)
    return values


def _part_holding(index: Index, mask: Mask) -> Mask:
    parts = cc3d.connected_components(mask, connectivity=6)
    return np.asarray(parts == parts[index])


def _lesion_around(index: Index, logit: Floats, edge: float) -> Mask:
    """Faint slices are left off, or normal tissue that runs through many slices would join the lesion."""
    part = _part_holding(index, logit >= edge)
    highest_in_slice = np.where(part, logit, -np.inf).max(axis=(1, 2), keepdims=True)
    return _part_holding(index, part & (highest_in_slice >= edge + _SLICE_HEIGHT * (logit[index] - edge)))


def _distance_mm(index: Index, mask: Mask, grid: Grid) -> float:
    return float(np.linalg.norm((np.argwhere(mask) - index) * grid.spacing_mm, axis=1).min())


def _smooth_outline(logit: Volume, edge: float, lesion: Mask, region: Grid) -> Mask:
    """Within a slice, the outline follows the map between its pixels. Across slices, it ends halfway to the next."""
    box = bounding_box(lesion, 1)
    inside = np.clip((logit.voxels[box] - edge) / _EDGE_LOGITS, -1, 1)
    inside = np.where(lesion[box], np.maximum(inside, 0.1), np.where(inside < 0, inside, -0.5))
    coarse = logit.grid.cropped(box)
    # First finer within the map's own slices, then to the nearest slice, so that no slice is dimmed by its neighbour.
    finer = np.ceil(coarse.spacing_mm / region.spacing_mm).astype(int)
    finer[0] = 1
    slices, rows, columns = np.multiply(coarse.shape, finer).tolist()
    fine = coarse.window(coarse.centre_lps_mm, (slices, rows, columns), coarse.spacing_mm / finer)
    outline = Volume(inside, coarse).resampled(fine, outside=-1).voxels >= 0
    mask: Mask = Volume(outline, fine).resampled_labels(region).voxels
    if not mask.any():
        # The region's slices are thicker than the map's, and none lies in the lesion's own.
        indices = np.rint(region.to_index(fine.to_lps(np.argwhere(outline)))).astype(int)
        mask[tuple(np.clip(indices, 0, np.subtract(region.shape, 1)).T)] = True
    return mask
