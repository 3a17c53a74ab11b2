"""Corrects the patient's movement between T2 and diffusion, by a bounded shift found around the gland."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk

from dicomnode.errors import UnusableImagesError
from dicomnode.imaging.grid import Floats, bounding_box
from dicomnode.imaging.volume import Volume
from dicomnode_prostate.selection.exam import Diffusion

MAX_SHIFT_MM = 15.0
LARGE_SHIFT_MM = 4.0
_MARGIN_MM = 6.0
_PIXEL_MM = 2.0
_BINS = 16
_MAX_ADC = 2500
# Distortion alone moves the best match by about this much, so a smaller shift is no evidence of movement.
_MIN_SHIFT_MM = 1.2
_MIN_GAIN = 0.03
# A large shift that is real improves the match far more than this.
_CONVINCING_GAIN = 0.15
# Ten real exams match with 0.20 or more. With the ADC of another man, none passes this.
_POOR_MATCH = 0.17
DOUBTFUL_MATCH = "Diffusion and T2 may not line up. Check each outline against the diffusion images."


class Shift(NamedTuple):
    """Where the ADC's anatomy lies relative to the T2's."""

    lps_mm: Floats
    match: float
    """The mutual information of the two images after the shift."""
    gain: float
    """The share by which the shift raises it."""


@dataclass(frozen=True)
class Alignment:
    """Diffusion images at their place on the T2, and what the reader must be told about that."""

    diffusion: Diffusion
    warnings: tuple[str, ...] = ()


def align(t2: Volume, diffusion: Diffusion, gland: Volume) -> Alignment:
    """Moves the diffusion images onto the T2, where that clearly improves their match."""
    shift = estimate_shift(t2, diffusion.adc, gland)
    if shift is None:
        return Alignment(diffusion, (DOUBTFUL_MATCH,))
    distance_mm = float(np.linalg.norm(shift.lps_mm))
    is_large = distance_mm >= LARGE_SHIFT_MM
    is_doubtful = shift.match < _POOR_MATCH or (is_large and shift.gain < _CONVINCING_GAIN)
    warnings = [DOUBTFUL_MATCH] if is_doubtful else []
    if distance_mm < _MIN_SHIFT_MM or shift.gain < _MIN_GAIN:
        return Alignment(diffusion, tuple(warnings))
    if distance_mm > MAX_SHIFT_MM:
        raise UnusableImagesError(f"the diffusion images do not match the T2 within {MAX_SHIFT_MM:g} mm")

    move_mm = -shift.lps_mm
    if is_large:
        warnings.insert(
            0,
            f"The gland moved between the scans, so diffusion was shifted {distance_mm:.0f} mm "
            f"{_direction(move_mm)} to match the T2.",
        )
    x, y, z = move_mm
    note = f"Diffusion was moved by {distance_mm:.1f} mm to match the T2 (LPS {x:+.1f}, {y:+.1f}, {z:+.1f})."
    moved = replace(
        diffusion,
        adc=_moved(diffusion.adc, move_mm),
        weighted=_moved(diffusion.weighted, move_mm),
        notes=(*diffusion.notes, note),
    )
    return Alignment(moved, tuple(warnings))


def _moved(image: Volume, by_lps_mm: Floats) -> Volume:
    return Volume(image.voxels, replace(image.grid, origin_lps_mm=image.grid.origin_lps_mm + by_lps_mm))


def _direction(move_lps_mm: Floats) -> str:
    """The main direction of a move, in the patient's own terms."""
    axis = int(np.abs(move_lps_mm).argmax())
    if move_lps_mm[axis] > 0:
        return ("to the patient's left", "towards the back", "towards the head")[axis]
    return ("to the patient's right", "towards the front", "towards the feet")[axis]


def estimate_shift(t2: Volume, adc: Volume, gland: Volume) -> Shift | None:
    """None where the images overlap too little to be matched."""
    box = gland.grid.cropped(bounding_box(gland.voxels))
    spacing_mm = np.array([max(box.spacing_mm[0], _PIXEL_MM), _PIXEL_MM, _PIXEL_MM])
    size_mm = box.shape * box.spacing_mm + (0, 2 * _MARGIN_MM, 2 * _MARGIN_MM)
    slices, rows, columns = np.maximum(size_mm // spacing_mm, 4).astype(int).tolist()
    fixed = t2.resampled(box.window(box.centre_lps_mm, (slices, rows, columns), spacing_mm))
    fixed_image = fixed.with_voxels(np.minimum(fixed.voxels, np.percentile(fixed.voxels, 99))).to_sitk()
    # Interpolation blurs, and so flatters shifts of half a voxel unless the image is smooth already.
    moving = adc.cropped(adc.grid.box_around(fixed.grid, MAX_SHIFT_MM / adc.grid.spacing_mm)).smoothed((1.5, 1, 1))
    moving_image = moving.with_voxels(np.minimum(moving.voxels, _MAX_ADC)).to_sitk()

    method = sitk.ImageRegistrationMethod()
    method.SetMetricAsMattesMutualInformation(_BINS)
    method.SetInterpolator(sitk.sitkLinear)
    method.SetMetricUseFixedImageGradientFilter(False)
    method.SetMetricUseMovingImageGradientFilter(False)
    method.SetOptimizerAsRegularStepGradientDescent(2.0, 0.1, 30, gradientMagnitudeTolerance=1e-8)
    method.SetNumberOfWorkUnits(1)  # Sums then come in one order, so the result repeats exactly.

    def match(shift_mm: Floats) -> float:
        method.SetInitialTransform(sitk.TranslationTransform(3, shift_mm.tolist()))
        return -float(method.MetricEvaluate(fixed_image, moving_image))

    try:
        unmoved = match(np.zeros(3))
        method.SetInitialTransform(sitk.TranslationTransform(3))
        shift_mm = np.array(method.Execute(fixed_image, moving_image).GetParameters())
        best = match(shift_mm)
    except RuntimeError:
        return None
    return Shift(shift_mm, best, best / max(unmoved, 1e-3) - 1)
