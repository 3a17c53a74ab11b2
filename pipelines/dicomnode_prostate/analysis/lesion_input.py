"""What UCNet is fed. Training calls the same functions."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dicomnode.imaging.grid import Floats, Grid, Mask
from dicomnode.imaging.volume import Volume
from dicomnode_prostate.plan import Normalisation
from dicomnode_prostate.selection.exam import Diffusion
from dicomnode_prostate.selection.series import TARGET_B

CHANNEL_COUNTS = {"physical": 4, "paper": 3}
_CONTRAST_CHANNELS = slice(2, 4)

SCORE_WINDOW_MM = 48.0
# Lesions lie 1-2 mm from the point that a radiologist marks.
SCORE_RADIUS_MM = 4.5
_SPOT_SIGMA_MM = 1.2
_SCORE_REFERENCE_RADIUS_MM = 24.0
_NORMAL_TISSUE_ADC = 800.0
_MIN_REFERENCE_VOXELS = 10


@dataclass(frozen=True)
class Sequences:
    """The three images on one grid."""

    t2: Floats
    adc: Floats
    high_b: Floats
    """At b=1400."""


def at_target_b(diffusion: Diffusion) -> Volume:
    """The weighted image as it would be at b=1400, by way of the ADC, so that all protocols look alike."""
    weighted = diffusion.weighted
    if diffusion.b_value == TARGET_B:
        return weighted
    adc = diffusion.adc.resampled(weighted.grid).voxels
    return weighted.with_voxels(weighted.voxels * np.exp((diffusion.b_value - TARGET_B) * 1e-6 * adc))


def sequences_on(grid: Grid, t2: Volume | None, diffusion: Diffusion) -> Sequences:
    return Sequences(
        t2.resampled(grid).voxels if t2 else np.zeros(grid.shape, np.float32),
        diffusion.adc.resampled(grid).voxels,
        at_target_b(diffusion).resampled(grid).voxels,
    )


def high_b_reference(sequences: Sequences, region: Mask) -> tuple[float, float]:
    """The median and spread of the high-b signal in the unrestricted tissue of a region."""
    with_signal = region & (sequences.high_b > 0)
    for tissue in (with_signal & (sequences.adc > _NORMAL_TISSUE_ADC), with_signal):
        if tissue.sum() >= _MIN_REFERENCE_VOXELS:
            median = float(np.median(sequences.high_b[tissue]))
            return median, float(sequences.high_b[tissue].std()) + 0.08 * median
    return 1.0, 1.0


def ucnet_channels(sequences: Sequences, region: Mask, normalisation: Normalisation) -> Floats:
    """(slices, channels, rows, columns). `region` is the tissue that sets each image's scale."""
    if normalisation == "paper":
        channels = [_paper_normalised(image, region) for image in (sequences.t2, sequences.adc, sequences.high_b)]
    else:
        t2_median = np.median(sequences.t2[region])
        median, spread = high_b_reference(sequences, region)
        channels = [
            np.clip(sequences.t2 / t2_median - 1, -1, 2) if t2_median > 0 else np.zeros_like(sequences.t2),
            np.clip(sequences.adc, 0, 2500) / 600 - 2,
            2 * np.log(np.clip(sequences.high_b / median, 0.4, 8)),
            np.clip((sequences.high_b - median) / spread, -2, 8) / 2,
        ]
    return np.stack(channels, axis=1).astype(np.float32)


def _paper_normalised(image: Floats, region: Mask) -> Floats:
    """The paper's equation 1 over the gland, with outliers clipped, then a z-score."""
    low, high = np.percentile(image[region], (1, 99))
    scaled = np.clip((image - low) / (high - low + 1e-6), 0, 1)
    return np.asarray((scaled - scaled[region].mean()) / (scaled[region].std() + 1e-6))


def score_window(grid: Grid, point_lps_mm: ArrayLike, pixel_mm: float) -> Grid:
    """The single slice of `grid` through a point, centred on it."""
    upright, size = grid.upright(), round(SCORE_WINDOW_MM / pixel_mm)
    return upright.window(point_lps_mm, (1, size, size), (upright.spacing_mm[0], pixel_mm, pixel_mm))


class ScoreInputs(NamedTuple):
    images: Floats
    region: Floats
    """A small spot at the brightest high-b point near the window's centre."""
    contrast: float
    """The high-b contrast of that spot. Nothing in it is learned."""


def score_inputs(sequences: Sequences, pixel_mm: float, normalisation: Normalisation) -> ScoreInputs:
    size = sequences.adc.shape[-1]
    places_mm = (np.arange(size) - (size - 1) / 2) * pixel_mm
    distance_mm = np.hypot(places_mm[:, None], places_mm)[None]
    bells = np.exp(-0.5 * ((places_mm[:, None] - places_mm) / _SPOT_SIGMA_MM) ** 2)
    bells = np.where(bells > 0.01, bells, 0).astype(np.float32)
    smoothed = np.where(distance_mm <= SCORE_RADIUS_MM, bells @ sequences.high_b @ bells, -np.inf)
    _, row, column = np.unravel_index(smoothed.argmax(), smoothed.shape)
    spot = np.outer(bells[row], bells[column])[None]
    nearby = distance_mm < _SCORE_REFERENCE_RADIUS_MM
    physical = ucnet_channels(sequences, nearby, "physical")
    contrast = float((physical[:, _CONTRAST_CHANNELS].mean(axis=1) * spot).sum() / spot.sum())
    images = physical if normalisation == "physical" else ucnet_channels(sequences, nearby, normalisation)
    return ScoreInputs(images, spot, contrast)
