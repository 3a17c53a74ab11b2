"""What UCNet is fed. Training calls the same functions."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from dicomnode.errors import UnusableImagesError
from dicomnode.imaging.grid import Floats, Grid, Mask, bounding_box
from dicomnode.imaging.volume import Volume
from dicomnode_prostate.analysis.scanner_effects import noise_floor, without_coil_gradient, without_noise_floor
from dicomnode_prostate.anatomy.zones import PERIPHERAL
from dicomnode_prostate.plan import Normalisation
from dicomnode_prostate.selection.exam import Diffusion
from dicomnode_prostate.selection.inputs import TARGET_B
from dicomnode_prostate.windows import WindowPlan

CHANNEL_COUNTS: dict[Normalisation, int] = {"contrast": 7, "physical": 4, "paper": 3}
DIFFUSION_CHANNELS = slice(0, 3)
T2_CHANNELS = slice(5, 7)
"""Of the "contrast" channels. Both are zero where there is no T2."""

VOID_ADC = 150.0
"""Below this, the scanner measured no tissue."""
RESTRICTED_ADC = 850.0
"""Most cancers lie below this, and little of a normal gland does."""
SCORE_WINDOW_MM = 48.0
# Lesions lie 1-2 mm from the point that a radiologist marks.
SCORE_RADIUS_MM = 4.5
_NORMAL_TISSUE_ADC = 800.0
_NORMAL_TISSUE_ADC_SHARE = 0.62
_MIN_REFERENCE_VOXELS = 10
_MAX_RESTRICTED_SHARE = 0.2
_MIN_REFERENCE_SHARE = 0.15
# An end slice that holds this share of a voxel of gland is still searched.
_SOME_GLAND = 0.3


@dataclass(frozen=True)
class Sequences:
    """The three images on one grid."""

    t2: Floats
    """Zero where there is none."""
    adc: Floats
    high_b: Floats
    """At b=1400."""


@dataclass(frozen=True)
class LesionInput:
    """The images and masks from which UCNet's channels are made."""

    sequences: Sequences
    gland: Floats
    """The share of each voxel that lies in the gland."""
    peripheral: Floats
    pixel_mm: float


def _at_target_b(weighted: Floats, adc: Floats, b_value: float) -> Floats:
    """The weighted image as it would be at b=1400, by way of the ADC, so that all protocols look alike."""
    return np.asarray(weighted * np.exp((b_value - TARGET_B) * 1e-6 * adc), np.float32)


def _t2_on(grid: Grid, t2: Volume | None) -> Floats:
    return t2.resampled(grid).voxels if t2 else np.zeros(grid.shape, np.float32)


def sequences_on(grid: Grid, t2: Volume | None, diffusion: Diffusion) -> Sequences:
    """The images on any grid, with nothing corrected but the b-value."""
    weighted = diffusion.weighted
    if diffusion.b_value != TARGET_B:
        adc = diffusion.adc.resampled(weighted.grid).voxels
        weighted = weighted.with_voxels(_at_target_b(weighted.voxels, adc, diffusion.b_value))
    return Sequences(_t2_on(grid, t2), diffusion.adc.resampled(grid).voxels, weighted.resampled(grid).voxels)


def lesion_window(plan: WindowPlan, gland: Volume, diffusion: Diffusion) -> Grid:
    """The part of the diffusion's own slices that holds the gland. Interpolated slices would dim a small lesion."""
    window = plan.around(gland, diffusion.weighted.grid)
    imaged = np.isfinite(diffusion.weighted.resampled(window, outside=np.nan).voxels)
    searched = imaged & (gland.resampled(window).voxels > _SOME_GLAND)
    if not searched.any():
        raise UnusableImagesError("the diffusion images do not cover the gland")
    return window.cropped((bounding_box(searched)[0], *bounding_box(imaged)[1:]))


def read_window(window: Grid, t2: Volume | None, diffusion: Diffusion, zones: Volume) -> LesionInput:
    """An exam on a window, without the noise floor of its high-b image."""
    gland = zones.with_voxels(zones.voxels > 0).resampled(window)
    peripheral = zones.with_voxels(zones.voxels == PERIPHERAL).resampled(window)
    adc = diffusion.adc.resampled(window).voxels
    weighted = diffusion.weighted.resampled(window)
    floor = noise_floor(weighted, gland)
    high_b = _at_target_b(without_noise_floor(weighted.voxels, floor), adc, diffusion.b_value)
    sequences = Sequences(_t2_on(window, t2), adc, high_b)
    return LesionInput(sequences, gland.voxels, peripheral.voxels, float(window.spacing_mm[1]))


def ucnet_channels(exam: LesionInput, normalisation: Normalisation) -> Floats:
    """(slices, channels, rows, columns)."""
    gland = exam.gland >= min(0.5, exam.gland.max())
    if normalisation == "contrast":
        return _stacked(_contrast_channels(exam, gland))
    return image_channels(exam.sequences, gland, normalisation)


def _stacked(channels: list[Floats]) -> Floats:
    return np.stack(channels, axis=1).astype(np.float32)


def _contrast_channels(exam: LesionInput, gland: Mask) -> list[Floats]:
    """Each image relative to the man's own gland, so that no scanner's units or coil can shift a result."""
    sequences = exam.sequences
    tissue = _first_large(gland & (sequences.adc > VOID_ADC) & (sequences.high_b > 0), gland)
    tissue = _without_large_cancer(tissue, sequences.adc)
    relative_adc = sequences.adc / max(float(np.median(sequences.adc[tissue])), VOID_ADC)
    high_b = without_coil_gradient(sequences.high_b, relative_adc, tissue, exam.pixel_mm)
    normal = _first_large(tissue & (relative_adc > _NORMAL_TISSUE_ADC_SHARE), tissue)
    relative_high_b = high_b / (np.median(high_b[normal]) or 1)
    spread = relative_high_b[normal].std() + 0.08

    has_t2 = sequences.t2 > 0
    relative_t2 = np.ones_like(sequences.t2)
    if (has_t2 & gland).any():
        relative_t2[has_t2] = sequences.t2[has_t2] / np.median(sequences.t2[has_t2 & gland])
    return [
        # The lower limit keeps the blank fat at the capsule from looking more restricted than any cancer.
        2.3 * (np.clip(relative_adc, 0.45, 1.8) - 1),
        2 * np.log(np.clip(relative_high_b, 0.4, 8)),
        np.clip((relative_high_b - 1) / spread, -2, 8) / 2,
        exam.gland,
        exam.peripheral,
        2 * np.log(np.clip(relative_t2, 0.3, 3)),
        has_t2.astype(np.float32),
    ]


def _without_large_cancer(tissue: Mask, adc: Floats) -> Mask:
    """A cancer that fills much of the gland would become the reference, and then look normal.

    So the voxels with the lowest ADC are left out, until restricted ones are a small share of the rest.
    """
    restricted_share = float(np.mean(adc[tissue] < RESTRICTED_ADC))
    if restricted_share <= _MAX_RESTRICTED_SHARE:
        return tissue
    kept_share = max((1 - restricted_share) / (1 - _MAX_RESTRICTED_SHARE), _MIN_REFERENCE_SHARE)
    return np.asarray(tissue & (adc >= np.quantile(adc[tissue], 1 - kept_share)))


def _first_large(preferred: Mask, fallback: Mask) -> Mask:
    return preferred if preferred.sum() >= _MIN_REFERENCE_VOXELS else fallback


def image_channels(sequences: Sequences, region: Mask, normalisation: Normalisation) -> Floats:
    """The "paper" or "physical" channels, which hold no masks. `region` is the tissue that sets each image's scale."""
    if normalisation == "paper":
        return _stacked([_paper_normalised(image, region) for image in (sequences.t2, sequences.adc, sequences.high_b)])
    t2_median = np.median(sequences.t2[region])
    relative_t2 = sequences.t2 / t2_median if t2_median > 0 else np.ones_like(sequences.t2)
    median, spread = _high_b_reference(sequences, region)
    channels = [
        np.clip(relative_t2 - 1, -1, 2),
        np.clip(sequences.adc, 0, 2500) / 600 - 2,
        2 * np.log(np.clip(sequences.high_b / median, 0.4, 8)),
        np.clip((sequences.high_b - median) / spread, -2, 8) / 2,
    ]
    return _stacked(channels)


def _high_b_reference(sequences: Sequences, region: Mask) -> tuple[float, float]:
    """The median and spread of the high-b signal in the unrestricted tissue of a region."""
    with_signal = region & (sequences.high_b > 0)
    tissue = _first_large(with_signal & (sequences.adc > _NORMAL_TISSUE_ADC), with_signal)
    if tissue.sum() < _MIN_REFERENCE_VOXELS:
        return 1.0, 1.0
    median = float(np.median(sequences.high_b[tissue]))
    return median, float(sequences.high_b[tissue].std()) + 0.08 * median


def _paper_normalised(image: Floats, region: Mask) -> Floats:
    """The paper's equation 1 over the gland, with outliers clipped, then a z-score."""
    low, high = np.percentile(image[region], (1, 99))
    scaled = np.clip((image - low) / (high - low + 1e-6), 0, 1)
    return np.asarray((scaled - scaled[region].mean()) / (scaled[region].std() + 1e-6))


def score_window(grid: Grid, point_lps_mm: ArrayLike, pixel_mm: float) -> Grid:
    """The single slice of `grid` through a point, centred on it."""
    upright = grid.upright()
    size = round(SCORE_WINDOW_MM / pixel_mm)
    return upright.window(point_lps_mm, (1, size, size), (upright.spacing_mm[0], pixel_mm, pixel_mm))
