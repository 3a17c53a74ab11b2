"""Paints a small cancer at the capsule of a real slice. Real ones of that kind are few, and most often missed."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from dicomnode.imaging.grid import Floats, Grid, Mask
from dicomnode.imaging.volume import Volume
from dicomnode_prostate.analysis.lesion_input import LesionInput, Sequences

_PERIPHERAL_SHARE = 0.75
_HALF_WIDTH_MM = (2.0, 4.5)
_ELONGATION = (1.0, 2.0)
# At its centre, relative to the gland's medians. These span the real peripheral cancers.
_HIGH_B_CONTRAST = (1.6, 2.6)
_ADC_SHARE = (0.5, 0.75)
_BLUR_MM = (0, 1.3, 1.3)
_MIN_AREA_MM2 = 8.0
_MIN_TISSUE_ADC = 700


class Painted(NamedTuple):
    """An exam with one lesion more. It has no T2, which would not show that lesion."""

    exam: LesionInput
    lesion: Mask


def paint_small_lesion(rng: Generator, exam: LesionInput, allowed: Mask) -> Painted | None:
    """An ellipse along the capsule, within one slice. None where the chosen place has no room for it."""
    grid = Grid.axial(exam.gland.shape, (3, exam.pixel_mm, exam.pixel_mm))

    def blurred(image: Floats | Mask, sigma_mm: tuple[float, float, float]) -> Floats:
        return Volume(image.astype(np.float32), grid).smoothed(sigma_mm).voxels

    images = exam.sequences
    depth = blurred(exam.gland, (0, 3, 3))
    tissue = (exam.gland > 0.5) & (images.adc > _MIN_TISSUE_ADC)
    places = allowed & tissue & (depth < 0.94)
    if rng.random() < _PERIPHERAL_SHARE:
        places &= exam.peripheral > 0.5
    if not places.any():
        return None
    plane, row, column = rng.choice(np.argwhere(places))

    inwards = np.arctan2(*(slope[row, column] for slope in np.gradient(depth[plane]))) + rng.normal(0, 0.4)
    rows_mm, columns_mm = (np.indices(grid.shape[1:]) - np.array([row, column])[:, None, None]) * exam.pixel_mm
    across_mm = rows_mm * np.sin(inwards) + columns_mm * np.cos(inwards)
    along_mm = columns_mm * np.sin(inwards) - rows_mm * np.cos(inwards)
    radius = np.hypot(across_mm, along_mm / rng.uniform(*_ELONGATION)) / rng.uniform(*_HALF_WIDTH_MM)
    grain = blurred(rng.standard_normal(grid.shape), _BLUR_MM)
    grain /= grain.std()
    lesion = np.zeros(grid.shape, bool)
    lesion[plane] = (radius + 0.15 * grain[plane] < 1) & (depth[plane] > 0.3)
    if lesion.sum() * exam.pixel_mm**2 < _MIN_AREA_MM2:
        return None

    weight = blurred(lesion, _BLUR_MM)
    weight /= weight.max()
    peak = np.median(images.high_b[tissue]) * rng.uniform(*_HIGH_B_CONTRAST) * (1 + 0.07 * grain)
    high_b = images.high_b + weight * np.maximum(peak - images.high_b, 0)
    adc = images.adc + weight * (np.median(images.adc[tissue]) * rng.uniform(*_ADC_SHARE) - images.adc)
    return Painted(replace(exam, sequences=Sequences(np.zeros_like(adc), adc, high_b)), lesion)
