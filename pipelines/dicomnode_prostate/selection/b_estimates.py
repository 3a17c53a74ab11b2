"""The b-value of a diffusion image that states none, from its signal and the ADC. Signal falls by exp(-b ADC)."""

import numpy as np

from dicomnode.imaging.grid import Floats, Mask
from dicomnode.imaging.volume import Volume

_USUAL_B = np.array([800, 1000, 1400, 1600, 2000, 2500, 3000])
_DETAIL_MM = (0, 2, 2)
_BRIGHTEST_PERCENT = 85
_MIN_VOXELS = 500
# From pixel to pixel, an ADC map's noise is that of the images it was fitted from. It lowers the slope by about their
# mean b-value. The figure was measured on eight Siemens studies, with maps from b=50, 400 and 800.
_SLOPE_OFFSET = 480
_LEAST_SLOPE = 200


def b_from_reference(image: Volume, reference: Volume, reference_b: float, adc: Volume) -> float | None:
    """Beside an image of the same acquisition whose b-value is known. Only bright tissue is above the noise floor."""
    known = reference.resampled(image.grid).voxels
    rate = adc.resampled(image.grid).voxels * 1e-6
    tissue = (rate > 7e-4) & (rate < 1.8e-3) & (image.voxels > 0) & (known > 0.25 * np.percentile(known, 99.5))
    if not tissue.any():
        return None
    return reference_b + float(np.median(np.log(known[tissue] / image.voxels[tissue]) / rate[tissue]))


def b_from_detail(image: Volume, adc: Volume, t2: Volume | None) -> float | None:
    """The usual b-value that best explains how the log signal follows the ADC's fine detail, with the T2 held fixed.

    None where it does not follow, as when the two come from separate acquisitions.
    """
    rate = adc.resampled(image.grid).voxels * 1e-6
    t2_signal = t2.resampled(image.grid).voxels if t2 else np.ones(image.grid.shape)
    valid = (rate > 1e-4) & (image.voxels > 0) & (t2_signal > 0)
    if np.count_nonzero(valid) < _MIN_VOXELS:
        return None
    weight = np.maximum(image.with_voxels(valid).smoothed(_DETAIL_MM).voxels, 1e-3)

    def local_mean(values: Floats) -> Floats:
        return np.asarray(image.with_voxels(values * valid).smoothed(_DETAIL_MM).voxels / weight)

    log_signal = np.log(np.where(valid, image.voxels, 1))
    log_t2 = np.log(np.where(valid, t2_signal, 1))
    unweighted = local_mean(log_signal + 1200 * rate)
    tissue: Mask = valid & (rate > 1e-3) & (unweighted > np.percentile(unweighted[valid], _BRIGHTEST_PERCENT))
    if np.count_nonzero(tissue) < _MIN_VOXELS:
        return None
    signal_detail, *explaining = ((values - local_mean(values))[tissue] for values in (log_signal, rate, log_t2))
    slope = -_robust_fit(signal_detail, explaining)[0]
    if slope < _LEAST_SLOPE:
        return None
    return float(_USUAL_B[np.abs(_USUAL_B - slope - _SLOPE_OFFSET).argmin()])


def _robust_fit(measured: Floats, explaining: list[Floats]) -> Floats:
    """Least squares, with less weight on edges and other outliers in each round."""
    design = np.stack([*explaining, np.ones(len(measured))], axis=1)
    weights = np.ones(len(measured))
    for _ in range(5):
        coefficients = np.linalg.lstsq(design * weights[:, None], measured * weights)[0]
        residuals = measured - design @ coefficients
        weights = 1 / np.hypot(1, residuals / (1.5 * np.median(np.abs(residuals)) + 1e-9))
    return np.asarray(coefficients)
