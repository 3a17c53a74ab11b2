"""Whether the images show enough of each sextant for a low score to mean anything."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dicomnode.errors import UnusableImagesError
from dicomnode.imaging.grid import Floats, Grid, bounding_box
from dicomnode.imaging.volume import Volume
from dicomnode_prostate.anatomy.sextants import SEXTANTS, Sextant
from dicomnode_prostate.selection.exam import Diffusion
from dicomnode_prostate.selection.series import HIGH_B

_MAX_UNCOVERED = 0.10
_NOTED_UNCOVERED = 0.01
_MAX_AREA_AT_END = 0.5
_VOID_ADC = 150.0
_VOID_SIGNAL = 0.2
# Eight real studies stay well under each of these three limits.
_MAX_VOID = 0.25
_MAX_ADC_NOISE = 280.0
_MAX_SIGNAL_NOISE = 0.3
_NOISE_SCALE_MM = (0, 2, 2)
# In a gland, a high-b image is dark where the ADC is high. T2, low-b and ADC images are bright there.
_MAX_CORRELATION = 0.45
_PLAUSIBLE_GLAND_ADC = (550.0, 2300.0)


@dataclass(frozen=True)
class Quality:
    unassessable: dict[Sextant, str]
    notes: list[str]


def assess(gland: Volume, sextant_index: NDArray[np.uint8], t2: Grid, diffusion: Diffusion) -> Quality:
    """`sextant_index` is on the gland's grid. Raises UnusableImagesError where no sextant can be assessed."""
    notes: list[str] = []
    cut_levels = _levels_cut_off(gland, t2, notes)
    sextants, region, gland = sextant_index[gland.voxels], gland.grid, gland.cropped(bounding_box(gland.voxels))
    points = gland.grid.to_lps(np.argwhere(gland.voxels))
    covered = _inside(diffusion.adc.grid, points) & _inside(diffusion.weighted.grid, points)
    if not covered.any():
        raise UnusableImagesError("the diffusion images do not cover the gland")
    adc, signal = (image.resampled(gland.grid).voxels[gland.voxels] for image in (diffusion.adc, diffusion.weighted))
    median_adc = float(np.median(adc[covered]))
    if not _PLAUSIBLE_GLAND_ADC[0] <= median_adc <= _PLAUSIBLE_GLAND_ADC[1]:
        raise UnusableImagesError(f"the gland's median ADC, {median_adc:.0f} um2/s, is not that of prostate tissue")
    usual_signal = float(np.percentile(signal[covered], 75))
    void = covered & ((adc < _VOID_ADC) | (signal <= _VOID_SIGNAL * usual_signal))
    tissue = covered & ~void
    if tissue.sum() < 2 or np.ptp(signal[tissue]) == 0 or np.ptp(adc[tissue]) == 0:
        raise UnusableImagesError("the diffusion images are blank over the gland")
    if diffusion.b_value >= HIGH_B and np.corrcoef(adc[tissue], signal[tissue])[0, 1] > _MAX_CORRELATION:
        raise UnusableImagesError("the high-b image does not look diffusion-weighted: it is bright where the ADC is")
    adc_noise, signal_noise = (_noise(image, gland, region) for image in (diffusion.adc, diffusion.weighted))
    noise = np.maximum(adc_noise / _MAX_ADC_NOISE, signal_noise / (_MAX_SIGNAL_NOISE * usual_signal))

    unassessable = {}
    for index, sextant in enumerate(SEXTANTS):
        own = sextants == index
        uncovered = 1 - covered[own].mean() if own.any() else 1.0
        if sextant.level in cut_levels or sextant.side in cut_levels:
            unassessable[sextant] = "the T2 ends within the gland"
        elif uncovered > _MAX_UNCOVERED:
            unassessable[sextant] = f"{uncovered:.0%} of it lies outside the diffusion images"
        elif void[own].mean() > _MAX_VOID:
            unassessable[sextant] = f"{void[own].mean():.0%} of it has no diffusion signal"
        elif np.median(noise[own]) > 1:
            unassessable[sextant] = "its diffusion images are too noisy"
        elif uncovered > _NOTED_UNCOVERED:
            notes.append(f"{uncovered:.0%} of the {sextant.words} lies outside the diffusion images.")
    if len(unassessable) == len(SEXTANTS):
        raise UnusableImagesError(f"no sextant can be assessed (left mid: {unassessable[Sextant.LEFT_MID]})")
    notes += [f"The {sextant.words} cannot be assessed: {why}." for sextant, why in unassessable.items()]
    return Quality(unassessable, notes)


def _noise(image: Volume, gland: Volume, region: Grid) -> Floats:
    """How far each voxel of the gland lies from its neighbours."""
    near = image.cropped(image.grid.box_around(region))
    deviation = near.with_voxels(np.abs(near.voxels - near.smoothed(_NOISE_SCALE_MM).voxels))
    return np.asarray(deviation.resampled(gland.grid).voxels[gland.voxels])


def _inside(grid: Grid, points_lps_mm: Floats) -> NDArray[np.bool_]:
    indices = grid.to_index(points_lps_mm)
    return np.asarray(((indices >= -0.5) & (indices <= np.array(grid.shape) - 0.5)).all(axis=1))


def _levels_cut_off(gland: Volume, t2: Grid, notes: list[str]) -> set[str]:
    """The levels and sides at which the T2 ends while the gland is still wide."""
    upright = t2.upright()
    first = np.round(upright.to_index(gland.grid.origin_lps_mm)).astype(int)
    ends = (("apex", "base"), ("front", "back"), ("right", "left"))
    cut = set()
    for axis, names in enumerate(ends):
        areas = gland.voxels.sum(axis=tuple(other for other in range(3) if other != axis))
        at_edges = (first[axis] == 0, first[axis] + len(areas) == upright.shape[axis])
        for name, area, at_edge in zip(names, areas[[0, -1]], at_edges, strict=True):
            if at_edge and area > _MAX_AREA_AT_END * areas.max():
                cut |= {"left", "right"} if axis == 1 else {name}
            if at_edge and area:
                notes.append(f"The gland reaches the edge of the T2 at the {name}, so its volume may be too low.")
    return cut
