"""Exams cut down to the tissue around the gland, ready to be warped into training samples."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from dicomnode.imaging.grid import Floats, Shape, bounding_box
from dicomnode.imaging.volume import Volume
from dicomnode_models.data.labelled import LabelledExam, Target
from dicomnode_models.training import augment
from dicomnode_prostate.analysis.lesion_input import SCORE_RADIUS_MM, sequences_on
from dicomnode_prostate.anatomy.sextants import SEXTANTS, SextantFrame
from dicomnode_prostate.plan import SIGNIFICANT_GRADE
from dicomnode_prostate.windows import WindowPlan

_MARGIN_MM = np.array([6.0, 20.0, 20.0])
FIXED_CHANNELS = 5


class TargetLabel(NamedTuple):
    """What is known of the target in one of an exam's channels."""

    grade: int | None
    outlined: bool
    """False for a point, which becomes a ball."""
    is_box: bool = False

    @property
    def is_true_outline(self) -> bool:
        return self.outlined and not self.is_box


@dataclass(frozen=True)
class TrainingExam:
    """One exam on a grid that is centred on its gland."""

    channels: Tensor
    """T2 over its gland median, ADC, high-b over its gland median, gland, peripheral zone, targets, histology."""
    spacing_mm: Floats
    gland_size_mm: Floats
    """Of the gland's box, whose centre is the centre of `channels`."""
    sextant_planes_mm: tuple[float, float, float]
    """Relative to that centre: the midline, and the two levels."""
    has_t2: bool
    has_diffusion: bool
    targets: tuple[TargetLabel, ...]
    targets_complete: bool
    sextant_grades: tuple[int | None, ...]
    grade: int | None

    @property
    def has_histology(self) -> bool:
        return len(self.channels) > FIXED_CHANNELS + len(self.targets)


@dataclass
class SampleLesion:
    """A real or painted lesion of a sample."""

    mask: Tensor
    grade: int | None
    outlined: bool = True


@dataclass
class Sample:
    """A warped view of a training exam. Tensors are (slices, rows, columns)."""

    exam: TrainingExam
    pixel_mm: float
    offsets_mm: Tensor
    """Where in the exam each voxel came from, relative to the gland's centre."""
    t2: Tensor
    adc: Tensor
    high_b: Tensor
    gland: Tensor
    peripheral: Tensor
    histology: Tensor
    lesions: list[SampleLesion] = field(default_factory=list)

    def sextant_masks(self) -> Tensor:
        """(6, slices, rows, columns), in the order of SEXTANTS."""
        midline, lower, upper = self.exam.sextant_planes_mm
        height = self.offsets_mm[..., 0]
        across = self.offsets_mm[..., 2]
        index = (height >= lower).long() + (height >= upper) + 3 * (across < midline)
        return (index == torch.arange(len(SEXTANTS))[:, None, None, None]) * (self.gland > 0.5).float()


def make_training_exam(exam: LabelledExam, pixel_mm: float) -> TrainingExam:
    """Resamples an exam around its gland."""
    assert exam.gland is not None
    upright = exam.gland.grid.upright()
    gland = exam.gland.resampled_labels(upright)
    box = upright.cropped(bounding_box(gland.voxels))
    size_mm = box.shape * box.spacing_mm
    spacing_mm = np.array(WindowPlan(pixel_mm=pixel_mm, shapes=()).spacing_mm(upright))
    slices, rows, columns = (np.round((size_mm + 2 * _MARGIN_MM) / spacing_mm).astype(int) // 2 * 2 + 1).tolist()
    grid = upright.window(box.centre_lps_mm, (slices, rows, columns), spacing_mm)

    inside = gland.resampled(grid).voxels
    blank = np.zeros(grid.shape, np.float32)
    t2 = exam.t2.resampled(grid).voxels if exam.t2 else blank
    diffusion = sequences_on(grid, None, exam.diffusion) if exam.diffusion else None
    adc, high_b = (diffusion.adc, diffusion.high_b) if diffusion else (blank, blank)
    t2, high_b = (image / max(float(np.median(image[inside > 0.5])), 1e-6) for image in (t2, high_b))
    peripheral = exam.zones.with_voxels(exam.zones.voxels == 1).resampled(grid).voxels if exam.zones else blank
    points = grid.to_lps(np.moveaxis(np.indices(grid.shape), 0, -1))
    targets = [
        target.outline.resampled(grid).voxels
        if target.outline
        else np.linalg.norm(points - target.position_lps_mm, axis=-1) < SCORE_RADIUS_MM
        for target in exam.targets
    ]
    histology = [colour.resampled(grid).voxels / 255 for colour in exam.histology]
    channels = np.stack([t2, adc, high_b, inside, peripheral, *targets, *histology]).clip(0, 6e4)

    frame = SextantFrame.of(Volume(gland.voxels, upright))
    centre = grid.centre_lps_mm
    lower, upper = (float(boundary - centre @ frame.axis) for boundary in frame.boundaries_mm)
    return TrainingExam(
        torch.from_numpy(channels).half(),
        spacing_mm,
        size_mm,
        (float(frame.midline_x_mm - centre[0]), lower, upper),
        has_t2=exam.t2 is not None,
        has_diffusion=diffusion is not None,
        targets=tuple(map(_label_of, exam.targets)),
        targets_complete=exam.targets_complete,
        sextant_grades=tuple(exam.sextant_grades.get(sextant) for sextant in SEXTANTS),
        grade=exam.grade,
    )


def _label_of(target: Target) -> TargetLabel:
    grade = SIGNIFICANT_GRADE if target.grade is None and target.is_ungraded_cancer else target.grade
    return TargetLabel(grade, target.outline is not None, target.is_box)


def warp(
    rng: Generator, exam: TrainingExam, shape: Shape, pixel_mm: float, strength: float, whole_gland: bool = True
) -> Sample:
    """A random view of the exam. For a whole gland, slices are spread out where it would not fit otherwise."""
    slice_mm = max(exam.spacing_mm[0], exam.gland_size_mm[0] / shape[0] if whole_gland else 0)
    offsets_mm = augment.random_offsets_mm(rng, shape, (slice_mm, pixel_mm, pixel_mm), strength)
    spare_slices = 0 if whole_gland else max(0, round(exam.gland_size_mm[0] / slice_mm - shape[0]) // 2 + 1)
    shift_mm = [rng.integers(-spare_slices, spare_slices + 1) * slice_mm, *rng.normal(0, 2 * strength, 2)]
    offsets_mm += torch.tensor(shift_mm, dtype=torch.float32)
    centre = (np.array(exam.channels.shape[1:]) - 1) / 2
    channels = augment.sample(exam.channels, exam.spacing_mm, centre, offsets_mm)
    t2, adc, high_b, gland, peripheral = channels[:FIXED_CHANNELS]
    masks, histology = channels[FIXED_CHANNELS:].tensor_split([len(exam.targets)])
    lesions = [
        SampleLesion(mask, target.grade, target.outlined) for mask, target in zip(masks, exam.targets, strict=True)
    ]
    return Sample(exam, pixel_mm, offsets_mm, t2, adc, high_b, gland, peripheral, histology, lesions)
