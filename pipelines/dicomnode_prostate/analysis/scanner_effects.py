"""Measures what a scanner adds to a high-b image, so that it can be taken out: a noise floor and a coil's gradient."""

import numpy as np

from dicomnode.imaging.grid import Floats, Mask
from dicomnode.imaging.volume import Volume

# The gland's mask, blurred by this much, lies between these values from about 3 to 12 mm outside the gland.
_RING_BLUR_MM = (0, 5, 5)
_RING_VALUES = (0.008, 0.27)
_FLOOR_BLUR_MM = (0, 2, 2)
_FLOOR_PERCENTILE = 10
_MIN_VOXELS = 30

# In real glands at b=1400, the log of the signal falls by this much as the ADC rises by its own median.
_FALL_WITH_ADC = 1.15
_UNRESTRICTED_ADC_SHARE = 0.75
_OUTLIER_LOG_SIGNAL = 0.15
# Anatomy alone gives a whole gland a gradient of up to about this much a millimetre, and a single slice more.
_NATURAL_GRADIENT = 0.006
_WHOLE_GLAND_MM2 = 8000.0
_MAX_LOG_GAIN = 1.0


def noise_floor(weighted: Volume, gland: Volume) -> float:
    """The signal that noise alone gives. It is read in the fat around the gland, which diffusion images suppress."""
    nearness = gland.smoothed(_RING_BLUR_MM).voxels
    ring = (nearness > _RING_VALUES[0]) & (nearness < _RING_VALUES[1])
    if ring.sum() < _MIN_VOXELS:
        return 0.0
    power = weighted.with_voxels(np.square(weighted.voxels)).smoothed(_FLOOR_BLUR_MM).voxels
    return float(np.sqrt(np.percentile(power[ring], _FLOOR_PERCENTILE)))


def without_noise_floor(signal: Floats, floor: float) -> Floats:
    """In a magnitude image, signal and noise add as squares."""
    return np.asarray(np.sqrt(np.maximum(np.square(signal) - floor**2, 0)))


def without_coil_gradient(high_b: Floats, relative_adc: Floats, tissue: Mask, pixel_mm: float) -> Floats:
    """Levels a high-b image that grows brighter towards one side. `relative_adc` is 1 at the gland's median."""
    normal = tissue & (relative_adc > _UNRESTRICTED_ADC_SHARE)
    if normal.sum() < _MIN_VOXELS:
        return high_b
    places_mm = np.argwhere(normal)[:, 1:] * pixel_mm
    centre_mm = places_mm.mean(axis=0)
    signal = np.maximum(high_b[normal], 0.1 * np.median(high_b[normal]))
    unexplained = np.log(signal) + _FALL_WITH_ADC * relative_adc[normal]
    gradient = _robust_slopes(places_mm - centre_mm, unexplained)

    # A weak gradient is left alone, since levelling it would also dim a large cancer. A strong one goes almost whole.
    natural_squared = _NATURAL_GRADIENT**2 * max(1, _WHOLE_GLAND_MM2 / (normal.sum() * pixel_mm**2))
    gradient *= max(0.0, 1 - float(natural_squared / (gradient @ gradient + 1e-12)))
    rows, columns = np.indices(high_b.shape[1:]) * pixel_mm - centre_mm[:, None, None]
    log_gain = np.clip(gradient[0] * rows + gradient[1] * columns, -_MAX_LOG_GAIN, _MAX_LOG_GAIN)
    return np.asarray(high_b * np.exp(-log_gain), np.float32)


def _robust_slopes(places_mm: Floats, values: Floats) -> Floats:
    """The slopes of a plane through the values, by least squares that gives little weight to outliers."""
    design = np.column_stack([places_mm, np.ones(len(values))])
    weights = np.ones(len(values))
    for _ in range(3):
        weighted = design.T * weights
        plane = np.linalg.lstsq(weighted @ design, weighted @ values)[0]
        weights = 1 / (1 + ((values - design @ plane) / _OUTLIER_LOG_SIGNAL) ** 2)
    return np.asarray(plane[:2])
