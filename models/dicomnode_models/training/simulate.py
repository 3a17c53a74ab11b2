"""Supplies what a sample lacks: images for bare shapes, diffusion for a T2, and lesions for a real gland.

Lesion shapes and places come from real outlines, and their contrasts from real findings. The tissue model is written
by hand, from the usual ADC and T2 values of each zone.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from dicomnode_models.contrast_rule import NEARBY_MM, nearby_median
from dicomnode_models.training import augment
from dicomnode_models.training.exams import FIXED_CHANNELS, Sample, SampleLesion, TrainingExam
from dicomnode_prostate.plan import SIGNIFICANT_GRADE
from dicomnode_prostate.selection.inputs import TARGET_B

# Fainter findings cannot be told from normal tissue, so painting them would only add label noise.
_VISIBLE_CONTRAST = 1.35
_MIN_VISIBLE_VOXELS = 4


class LesionAppearance(NamedTuple):
    """How one real finding appears."""

    contrast: float
    adc: float
    significant: bool


# Typical values, for a data set that has no marked findings to measure.
_TYPICAL_APPEARANCES = (
    LesionAppearance(2.0, 900, True),
    LesionAppearance(2.8, 750, True),
    LesionAppearance(1.4, 1100, False),
    LesionAppearance(1.6, 1000, False),
)


@dataclass(frozen=True)
class Simulator:
    """Paints lesions that appear as the real findings of the training folds do."""

    appearances: Sequence[LesionAppearance]
    shapes: Sequence[TrainingExam]
    """Exams with outlined lesions to borrow."""

    def complete(self, rng: Generator, sample: Sample, added_lesions: int) -> None:
        """Draws the images that the sample lacks, and then some lesions more."""
        if not sample.exam.has_t2:
            sample.t2 = _simulated_t2(rng, sample)
        if not sample.exam.has_diffusion:
            sample.adc, sample.high_b = _simulated_diffusion(rng, sample)
            sample.lesions = [lesion for lesion in sample.lesions if lesion.outlined]
            for lesion in sample.lesions:
                appearance = self._appearance(rng, (lesion.grade or 0) >= SIGNIFICANT_GRADE)
                _paint(rng, sample, lesion.mask, appearance, on_t2=not sample.exam.has_t2)
        for _ in range(added_lesions):
            mask = self._borrowed_shape(rng, sample) if self.shapes else _random_blob(rng, sample)
            crowded = any((mask * other.mask).sum() > 0.5 for other in sample.lesions)
            if (mask > 0.5).sum() >= _MIN_VISIBLE_VOXELS and not crowded:
                appearance = self._appearance(rng, significant=rng.random() < 0.5)
                _paint(rng, sample, mask, appearance, on_t2=True)
                grade = (
                    SIGNIFICANT_GRADE + (appearance.contrast > 2.5)
                    if appearance.significant
                    else int(appearance.contrast > 1.6)
                )
                sample.lesions.append(SampleLesion(mask, grade))

    def _appearance(self, rng: Generator, significant: bool) -> LesionAppearance:
        def fitting(appearances: Sequence[LesionAppearance]) -> list[LesionAppearance]:
            return [
                appearance
                for appearance in appearances
                if appearance.significant == significant and appearance.contrast > _VISIBLE_CONTRAST
            ]

        appearances = fitting(self.appearances) or fitting(_TYPICAL_APPEARANCES)
        contrast, adc, _ = appearances[rng.integers(len(appearances))]
        return LesionAppearance(
            contrast * float(np.exp(rng.normal(0, 0.06))), max(adc, 600) + rng.normal(0, 50), significant
        )

    def _borrowed_shape(self, rng: Generator, sample: Sample) -> Tensor:
        """A real outline, at the same place within this gland's box as it had in its own."""
        donor = self.shapes[int(rng.integers(len(self.shapes)))]
        outlined = [index for index, target in enumerate(donor.targets) if target.is_true_outline]
        stretch = donor.gland_size_mm / sample.exam.gland_size_mm * (1, 1, rng.choice([-1, 1]))
        outline = donor.channels[FIXED_CHANNELS + int(rng.choice(outlined))][None].float()
        centre = (np.array(outline.shape[1:]) - 1) / 2
        mask = augment.sample(outline, donor.spacing_mm, centre, sample.offsets_mm * torch.tensor(stretch).float())[0]
        return mask if rng.random() < 0.3 else mask * sample.gland


def _random_blob(rng: Generator, sample: Sample) -> Tensor:
    """For a data set without outlines to borrow."""
    centre = sample.offsets_mm.flatten(0, 2)[(sample.gland + 0.1 * augment.noise(rng, *sample.gland.shape)).argmax()]
    radii_mm = torch.tensor(np.exp(rng.normal(1.7, 0.3) + rng.normal(0, 0.2, 3))).float()
    distance = ((sample.offsets_mm - centre) / radii_mm).norm(dim=-1) + 0.15 * _texture(rng, sample, 6)
    return torch.clamp(4 * (1 - distance) + 0.5, 0, 1) * sample.gland


def _texture(rng: Generator, sample: Sample, grain_mm: float) -> Tensor:
    slices, rows, columns = sample.gland.shape
    knots = [
        max(2, round(extent / grain_mm)) for extent in (3 * slices, rows * sample.pixel_mm, columns * sample.pixel_mm)
    ]
    return 1.6 * augment.smooth_field(rng, 1, (min(knots[0], slices), knots[1], knots[2]), sample.gland.shape)[0]


def _blurred(sample: Sample, image: Tensor, sigma_mm: float) -> Tensor:
    return augment.blurred(image, sigma_mm / sample.pixel_mm)


def _simulated_t2(rng: Generator, sample: Sample) -> Tensor:
    transition = 0.9 * torch.exp(0.17 * _texture(rng, sample, 6) + 0.14 * _texture(rng, sample, 2.5))
    peripheral = rng.uniform(1.0, 1.8) * torch.exp(0.14 * _texture(rng, sample, 6) + 0.08 * _texture(rng, sample, 2.5))
    fat_or_muscle = 0.3 + rng.uniform(0.9, 1.6) * torch.sigmoid(
        3 * _texture(rng, sample, 14) + _texture(rng, sample, 3)
    )
    image = torch.lerp(fat_or_muscle, torch.lerp(transition, peripheral, sample.peripheral), sample.gland)
    capsules = sum(
        4 * soft * (1 - soft) for soft in (_blurred(sample, m, 0.7) for m in (sample.gland, sample.peripheral))
    )
    return image * torch.exp(-rng.uniform(0.1, 0.35) * torch.as_tensor(capsules))


def _simulated_diffusion(rng: Generator, sample: Sample) -> tuple[Tensor, Tensor]:
    """Tissue that is bright on T2 diffuses freely. Fat is suppressed, and scanners blank the map where it lies."""
    t2 = _blurred(sample, sample.t2, 1.3).clamp(min=0.1)
    adc = rng.normal(1330, 100) + rng.normal(250, 120) * sample.peripheral + 380 * t2.log()
    adc = adc + rng.uniform(40, 120) * _texture(rng, sample, 7)
    signal = t2**0.75 * torch.exp(0.06 * _texture(rng, sample, 8))
    organ = (1.7 * _blurred(sample, sample.gland, 1.6)).clamp(max=1)
    other_tissue = (
        (t2 < 1.1) & (_texture(rng, sample, 12) + 0.5 * _texture(rng, sample, 3) > rng.normal(0, 0.5))
    ).float()
    other_adc = (1150 + 300 * _texture(rng, sample, 8) + 150 * _texture(rng, sample, 2)) * other_tissue
    adc = torch.lerp(other_adc, adc, organ).clamp(min=0)
    high_b = torch.lerp(0.42 * other_tissue, signal, organ) * torch.exp(-TARGET_B * 1e-6 * (adc.clamp(min=700) - 1330))
    grain = _texture(rng, sample, 2) * rng.uniform(0.03, 0.1)
    return _blurred(sample, adc - 500 * grain * organ, 0.8), _blurred(sample, high_b * (1 + grain), 0.8)


def _paint(rng: Generator, sample: Sample, mask: Tensor, appearance: LesionAppearance, on_t2: bool) -> None:
    if on_t2:
        dark = rng.uniform(0.55, 0.9) * torch.exp(0.08 * _texture(rng, sample, 2.5))
        weight = _blurred(sample, mask, 0.7) * rng.uniform(0.6, 1)
        sample.t2 = torch.lerp(sample.t2, torch.minimum(dark, 1.1 * sample.t2), weight)
    # Diffusion is blurred, and seldom lies exactly on the T2.
    moved = torch.roll(mask, tuple(np.round(rng.normal(0, 0.7, 2) / sample.pixel_mm).astype(int).tolist()), (1, 2))
    weight = _blurred(sample, moved, rng.uniform(1, 1.8)) * torch.exp(0.12 * _texture(rng, sample, 6))
    weight = (weight / _blurred(sample, weight, 1.4).max().clamp(min=1e-3)).clamp(max=1.25)
    grain = _texture(rng, sample, 2)
    peak = appearance.contrast * _nearby_signal(sample, weight) * (1 + 0.05 * grain)
    sample.high_b = torch.lerp(sample.high_b, torch.maximum(peak, sample.high_b), weight)
    sample.adc = torch.lerp(sample.adc, appearance.adc - 45 * grain, weight.clamp(max=1.05)).clamp(min=0)


def _nearby_signal(sample: Sample, lesion: Tensor) -> float:
    """The reference that the real contrasts were measured against."""
    plane, row, column = np.unravel_index(int(lesion.argmax()), lesion.shape)
    rows, columns = np.indices(lesion.shape[1:])
    nearby = np.hypot(rows - row, columns - column) * sample.pixel_mm < NEARBY_MM
    return nearby_median(sample.adc[plane].numpy(), sample.high_b[plane].numpy(), nearby)


def vary_diffusion(rng: Generator, adc: Tensor, high_b: Tensor, pixel_mm: float) -> tuple[Tensor, Tensor]:
    """Another scanner's diffusion. `high_b` has normal tissue near 1."""
    adc = adc * float(np.exp(rng.normal(-0.02, 0.06)))
    high_b = high_b.clamp(min=0) ** float(np.exp(rng.normal(0, 0.08)))
    if rng.random() < 0.4:
        first, second, third = 2 * augment.blurred(augment.noise(rng, 3, *adc.shape), 0.9 / pixel_mm)
        level = rng.uniform(0.02, 0.2)
        if rng.random() < 0.5:
            # Most vendors leave noise where Siemens blanks the map.
            adc = adc + (1 - adc / 400).clamp(min=0) * (350 + 300 * third).clamp(min=0)
            high_b = torch.hypot(high_b, 0.3 * (1 + 0.4 * second))
        adc = (adc + 400 * level * second).clamp(min=0)
        high_b = (high_b + level * first).abs()
    return adc, high_b
