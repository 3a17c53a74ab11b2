"""What EPENet is fed: T2 and ADC after Nyul standardisation and a z-score over the gland. Training calls the same."""

from collections.abc import Iterable, Sequence

import numpy as np

from dicomnode.imaging.grid import Floats, Grid, Mask
from dicomnode.imaging.volume import Volume
from dicomnode_prostate.analysis.lesion_input import VOID_ADC
from dicomnode_prostate.plan import EPENetPlan

_PERCENTILES = (1, 10, 20, 30, 40, 50, 60, 70, 80, 90, 99)
_CLIP = 5.0
# Blank voxels, blurred by this much, have this value about 2 mm away from them.
_BLANK_BLUR_MM = (0, 1.5, 1.5)
_NEAR_BLANK = 0.1


def learn_landmarks(gland_intensities: Iterable[Floats]) -> tuple[float, ...]:
    """The mean histogram landmarks of a training set, on a scale from 0 to 1."""
    landmarks = np.array([np.percentile(intensities, _PERCENTILES) for intensities in gland_intensities])
    landmarks = landmarks[np.ptp(landmarks, axis=1) > 0]
    scaled = (landmarks - landmarks[:, :1]) / np.ptp(landmarks, axis=1, keepdims=True)
    return tuple(scaled.mean(axis=0).round(5).tolist())


def standardise(image: Floats, gland: Mask, landmarks: Sequence[float]) -> Floats:
    """Maps the gland's percentiles onto the landmarks piecewise linearly, and goes on linearly past the ends."""
    percentiles = np.percentile(image[gland], _PERCENTILES)
    beyond = (image - np.clip(image, percentiles[0], percentiles[-1])) / (np.ptp(percentiles) + 1e-6)
    return np.asarray(np.interp(image, percentiles, landmarks) + beyond)


def _away_from_blanks(gland: Mask, adc: Floats, pixel_mm: float) -> Mask:
    """Fat is blank on an ADC map. A sliver of it in the outline would become the lowest landmark, and hide a cancer."""
    blank = Volume((adc < VOID_ADC).astype(np.float32), Grid.axial(adc.shape, (1, pixel_mm, pixel_mm)))
    tissue: Mask = gland & (blank.smoothed(_BLANK_BLUR_MM).voxels < _NEAR_BLANK)
    return tissue if tissue.any() else gland


def epenet_channels(t2: Floats, adc: Floats, gland: Mask, plan: EPENetPlan) -> Floats:
    """(slices, 2, rows, columns)."""
    tissue = _away_from_blanks(gland, adc, plan.window.pixel_mm)
    channels = []
    for image, region, landmarks in ((t2, gland, plan.t2_landmarks), (adc, tissue, plan.adc_landmarks)):
        standard = standardise(image, region, landmarks)
        channels.append((standard - standard[region].mean()) / (standard[region].std() + 1e-6))
    return np.asarray(np.clip(np.stack(channels, axis=1), -_CLIP, _CLIP), np.float32)
