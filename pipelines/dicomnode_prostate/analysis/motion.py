"""Corrects the patient's movement between T2 and diffusion, by a bounded shift found around the gland."""

from dataclasses import replace

import numpy as np
import SimpleITK as sitk

from dicomnode.errors import UnusableImagesError
from dicomnode.imaging.grid import Floats, bounding_box
from dicomnode.imaging.volume import Volume
from dicomnode_prostate.selection.exam import Diffusion

MAX_SHIFT_MM = 15.0
_MARGIN_MM = 6.0
_PIXEL_MM = 2.0
_BINS = 16
# Distortion alone moves the best match by about this much, so a smaller shift is no evidence of movement.
_MIN_SHIFT_MM = 1.2
_MIN_GAIN = 0.03


def aligned(t2: Volume, diffusion: Diffusion, gland: Volume) -> Diffusion:
    """The diffusion images moved onto the T2, where that clearly improves their match."""
    shift, gain = estimate_shift(t2, diffusion.adc, gland)
    distance_mm = float(np.linalg.norm(shift))
    if distance_mm < _MIN_SHIFT_MM or gain < _MIN_GAIN:
        return diffusion
    if distance_mm > MAX_SHIFT_MM:
        raise UnusableImagesError(f"the diffusion images do not match the T2 within {MAX_SHIFT_MM:g} mm")

    def moved(image: Volume) -> Volume:
        return Volume(image.voxels, replace(image.grid, origin_lps_mm=image.grid.origin_lps_mm - shift))

    x, y, z = -shift
    note = f"Diffusion was moved by {distance_mm:.1f} mm to match the T2 (LPS {x:+.1f}, {y:+.1f}, {z:+.1f})."
    return Diffusion(moved(diffusion.adc), moved(diffusion.weighted), diffusion.b_value, (*diffusion.notes, note))


def estimate_shift(t2: Volume, adc: Volume, gland: Volume) -> tuple[Floats, float]:
    """Where the ADC's anatomy lies relative to the T2's, in LPS mm, and the relative gain in mutual information."""
    box = gland.grid.cropped(bounding_box(gland.voxels))
    spacing_mm = np.array([max(box.spacing_mm[0], _PIXEL_MM), _PIXEL_MM, _PIXEL_MM])
    size_mm = box.shape * box.spacing_mm + (0, 2 * _MARGIN_MM, 2 * _MARGIN_MM)
    slices, rows, columns = np.maximum(size_mm // spacing_mm, 4).astype(int).tolist()
    fixed = t2.resampled(box.window(box.centre_lps_mm, (slices, rows, columns), spacing_mm))
    fixed = fixed.with_voxels(np.minimum(fixed.voxels, np.percentile(fixed.voxels, 99)))
    # Interpolation blurs, and so flatters shifts of half a voxel unless the image is smooth already.
    moving = adc.cropped(adc.grid.box_around(fixed.grid, MAX_SHIFT_MM / adc.grid.spacing_mm)).smoothed((1.5, 1, 1))
    images = fixed.to_sitk(), moving.with_voxels(np.minimum(moving.voxels, 2500)).to_sitk()

    method = sitk.ImageRegistrationMethod()
    method.SetMetricAsMattesMutualInformation(_BINS)
    method.SetInterpolator(sitk.sitkLinear)
    method.SetMetricUseFixedImageGradientFilter(False)
    method.SetMetricUseMovingImageGradientFilter(False)
    method.SetOptimizerAsRegularStepGradientDescent(2.0, 0.1, 30, gradientMagnitudeTolerance=1e-8)
    method.SetNumberOfWorkUnits(1)  # Sums then come in one order, so the result repeats exactly.

    def match(shift: Floats) -> float:
        method.SetInitialTransform(sitk.TranslationTransform(3, shift.tolist()))
        return -float(method.MetricEvaluate(*images))

    try:
        unmoved = match(np.zeros(3))
        method.SetInitialTransform(sitk.TranslationTransform(3))
        shift = np.array(method.Execute(*images).GetParameters())
        return shift, match(shift) / max(unmoved, 1e-3) - 1
    except RuntimeError:  # The images barely overlap, which the checks of coverage go on to report.
        return np.zeros(3), 0.0
