"""The baseline that any lesion network has to beat: the peak of smoothed high-b signal over its local median."""

import numpy as np
from numpy.typing import ArrayLike

from dicomnode.imaging.grid import Floats, Mask
from dicomnode.imaging.volume import Volume
from dicomnode_prostate.analysis.lesion_input import SCORE_RADIUS_MM, score_window, sequences_on
from dicomnode_prostate.selection.exam import Diffusion

_SMOOTHING_MM = (0, 1.4, 1.4)
_NORMAL_TISSUE_ADC = 1000
NEARBY_MM = 24


def nearby_median(adc: Floats, high_b: Floats, nearby: Mask) -> float:
    """The high-b signal of the unrestricted tissue in a region."""
    tissue = nearby & (adc > _NORMAL_TISSUE_ADC)
    return max(float(np.median(high_b[tissue if tissue.any() else nearby])), 1e-6 + 0.01 * float(high_b.max()))


def contrast_map(adc: Floats, high_b: Volume, nearby: Mask) -> Floats:
    """The smoothed high-b signal over that of the tissue nearby."""
    return np.asarray(high_b.smoothed(_SMOOTHING_MM).voxels / nearby_median(adc, high_b.voxels, nearby))


def gland_contrast(diffusion: Diffusion, gland: Volume) -> Volume:
    """The rule over a whole gland, on its grid."""
    sequences = sequences_on(gland.grid, None, diffusion)
    return gland.with_voxels(contrast_map(sequences.adc, gland.with_voxels(sequences.high_b), gland.voxels))


def measure_at(diffusion: Diffusion, point_lps_mm: ArrayLike) -> tuple[float, float]:
    """The rule's contrast near a point, and the ADC where it peaks."""
    window = score_window(diffusion.adc.grid, point_lps_mm, 1.0)
    sequences = sequences_on(window, None, diffusion)
    distance_mm = np.hypot(*(np.indices(window.shape)[1:] - (window.shape[1] - 1) / 2))
    contrast = contrast_map(sequences.adc, Volume(sequences.high_b, window), distance_mm < NEARBY_MM)
    peak = np.argmax(np.where(distance_mm <= SCORE_RADIUS_MM, contrast, -1))
    return float(contrast.flat[peak]), float(sequences.adc.flat[peak])


def log_rule_at(diffusion: Diffusion, point_lps_mm: ArrayLike) -> float:
    """The rule's score of a marked point."""
    return float(np.log(max(measure_at(diffusion, point_lps_mm)[0], 0.1)))
