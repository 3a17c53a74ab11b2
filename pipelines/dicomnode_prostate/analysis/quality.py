"""Whether the images show enough of each sextant for a low score to mean anything."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from dicomnode.errors import UnusableImagesError
from dicomnode.imaging.grid import Floats, Grid, Mask, bounding_box
from dicomnode.imaging.volume import Volume
from dicomnode_prostate.analysis.lesion_input import RESTRICTED_ADC, VOID_ADC
from dicomnode_prostate.analysis.scanner_effects import noise_floor
from dicomnode_prostate.anatomy.sextants import SEXTANTS, Sextant
from dicomnode_prostate.anatomy.zones import Anatomy
from dicomnode_prostate.selection.exam import Diffusion
from dicomnode_prostate.selection.inputs import HIGH_B

_MAX_UNCOVERED = 0.10
_NOTED_UNCOVERED = 0.01
_MAX_AREA_AT_END = 0.5
_VOID_SIGNAL = 0.2
# Eight real studies stay well under each of these three limits.
_MAX_VOID = 0.25
_MAX_ADC_NOISE = 280.0
_MAX_SIGNAL_NOISE = 0.3
# Below this, the tissue's own signal is under three quarters of the noise, and a cancer may not stand out.
_MIN_SIGNAL_OVER_FLOOR = 1.25
_NOISE_SCALE_MM = (0, 2, 2)
# In a gland, a high-b image is dark where the ADC is high. T2, low-b and ADC images are bright there.
_MAX_CORRELATION = 0.45
_PLAUSIBLE_GLAND_ADC = (550.0, 2300.0)
_ENDS = (("apex", "base"), ("front", "back"), ("right", "left"))


@dataclass(frozen=True)
class Quality:
    """The sextants that cannot be assessed, each with its reason, and sentences for the report."""

    unassessable: dict[Sextant, str]
    notes: list[str]
    restricted: list[Sextant]
    """The other sextants, where most of the tissue has restricted diffusion."""

    def after_search(self, flagged: Collection[Sextant]) -> "Quality":
        """Lesions are found by their contrast, so a cancer that fills a sextant can go unseen. It is never cleared."""
        why = "most of it has an ADC as low as that of a cancer"
        unexplained = [sextant for sextant in self.restricted if sextant not in flagged]
        notes = [*self.notes, *(_not_assessed(sextant, why) for sextant in unexplained)]
        return Quality(self.unassessable | dict.fromkeys(unexplained, why), notes, self.restricted)


@dataclass(frozen=True)
class _GlandVoxels:
    """Each array has a value for each voxel of the gland."""

    covered: Mask
    void: Mask
    adc: Floats
    signal: Floats
    noise: Floats
    """As a share of the limit."""
    floor: float


@dataclass(frozen=True)
class _T2Edges:
    reached: list[str]
    """The ends of the gland that touch an edge of the T2."""
    cut_off: set[str]
    """The levels and sides at which the T2 ends while the gland is still wide."""


def assess(anatomy: Anatomy, t2: Grid, diffusion: Diffusion) -> Quality:
    """Raises UnusableImagesError where no sextant can be assessed."""
    edges = _t2_edges(anatomy.gland, t2)
    voxels = _read_gland(anatomy.gland, diffusion)
    labels = anatomy.sextant_index[anatomy.gland.voxels]
    notes = [
        f"The gland reaches the edge of the T2 at the {end}, so its volume may be too low." for end in edges.reached
    ]
    tissue = voxels.covered & ~voxels.void
    unassessable = {}
    restricted = []
    for sextant in SEXTANTS:
        inside = labels == sextant.label
        uncovered = 1 - voxels.covered[inside].mean() if inside.any() else 1.0
        if sextant.level in edges.cut_off or sextant.side in edges.cut_off:
            unassessable[sextant] = "the T2 ends within the gland"
        elif uncovered > _MAX_UNCOVERED:
            unassessable[sextant] = f"{uncovered:.0%} of it lies outside the diffusion images"
        elif voxels.void[inside].mean() > _MAX_VOID:
            unassessable[sextant] = f"{voxels.void[inside].mean():.0%} of it has no diffusion signal"
        elif np.median(voxels.noise[inside]) > 1:
            unassessable[sextant] = "its diffusion images are too noisy"
        elif np.percentile(voxels.signal[inside], 75) < _MIN_SIGNAL_OVER_FLOOR * voxels.floor:
            unassessable[sextant] = "its high-b signal is hardly above the noise"
        elif uncovered > _NOTED_UNCOVERED:
            notes.append(f"{uncovered:.0%} of the {sextant.words} lies outside the diffusion images.")
        if sextant not in unassessable and np.median(voxels.adc[inside & tissue]) < RESTRICTED_ADC:
            restricted.append(sextant)
    if len(unassessable) == len(SEXTANTS):
        raise UnusableImagesError(f"no sextant can be assessed (left mid: {unassessable[Sextant.LEFT_MID]})")
    notes += [_not_assessed(sextant, why) for sextant, why in unassessable.items()]
    return Quality(unassessable, notes, restricted)


def _not_assessed(sextant: Sextant, why: str) -> str:
    return f"The {sextant.words} cannot be assessed: {why}."


def _read_gland(gland: Volume, diffusion: Diffusion) -> _GlandVoxels:
    """Raises UnusableImagesError for diffusion images that are not those of a prostate."""
    region = gland.grid
    gland = gland.cropped(bounding_box(gland.voxels))
    adc = diffusion.adc.resampled(gland.grid, outside=np.nan).voxels[gland.voxels]
    signal = diffusion.weighted.resampled(gland.grid, outside=np.nan).voxels[gland.voxels]
    covered = np.isfinite(adc) & np.isfinite(signal)
    if not covered.any():
        raise UnusableImagesError("the diffusion images do not cover the gland")
    median_adc = float(np.median(adc[covered]))
    if not _PLAUSIBLE_GLAND_ADC[0] <= median_adc <= _PLAUSIBLE_GLAND_ADC[1]:
        raise UnusableImagesError(f"the gland's median ADC, {median_adc:.0f} um2/s, is not that of prostate tissue")

    usual_signal = float(np.percentile(signal[covered], 75))
    void = covered & ((adc < VOID_ADC) | (signal <= _VOID_SIGNAL * usual_signal))
    tissue = covered & ~void
    if tissue.sum() < 2 or np.ptp(signal[tissue]) == 0 or np.ptp(adc[tissue]) == 0:
        raise UnusableImagesError("the diffusion images are blank over the gland")
    if diffusion.b_value >= HIGH_B and np.corrcoef(adc[tissue], signal[tissue])[0, 1] > _MAX_CORRELATION:
        raise UnusableImagesError("the high-b image does not look diffusion-weighted: it is bright where the ADC is")

    near_adc = diffusion.adc.cropped(diffusion.adc.grid.box_around(region))
    near_weighted = diffusion.weighted.cropped(diffusion.weighted.grid.box_around(region))
    adc_noise = _noise(near_adc, gland) / _MAX_ADC_NOISE
    signal_noise = _noise(near_weighted, gland) / (_MAX_SIGNAL_NOISE * usual_signal)
    upright = near_weighted.resampled(near_weighted.grid.upright())
    floor = noise_floor(upright, gland.resampled(upright.grid))
    return _GlandVoxels(covered, void, adc, np.nan_to_num(signal), np.maximum(adc_noise, signal_noise), floor)


def _noise(image: Volume, gland: Volume) -> Floats:
    """How far each voxel of the gland lies from its neighbours."""
    deviation = image.with_voxels(np.abs(image.voxels - image.smoothed(_NOISE_SCALE_MM).voxels))
    return np.asarray(deviation.resampled(gland.grid).voxels[gland.voxels])


def _t2_edges(gland: Volume, t2: Grid) -> _T2Edges:
    upright = t2.upright()
    first = np.round(upright.to_index(gland.grid.origin_lps_mm)).astype(int)
    edges = _T2Edges([], set())
    for axis, ends in enumerate(_ENDS):
        areas = gland.voxels.sum(axis=tuple(other for other in range(3) if other != axis))
        at_edges = (first[axis] == 0, first[axis] + len(areas) == upright.shape[axis])
        for end, area, at_edge in zip(ends, areas[[0, -1]], at_edges, strict=True):
            if at_edge and area:
                edges.reached.append(end)
            if at_edge and area > _MAX_AREA_AT_END * areas.max():
                edges.cut_off.update({"left", "right"} if end in ("front", "back") else {end})
    return edges
