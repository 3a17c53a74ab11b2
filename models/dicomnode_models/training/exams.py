"""Exams cut down to the tissue around the gland, ready to be warped into training scenes."""

from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from dicomnode.imaging.grid import Floats, Shape, bounding_box
from dicomnode.imaging.volume import Volume
from dicomnode_models.data.labelled import LabelledExam
from dicomnode_models.training import augment
from dicomnode_prostate.analysis.lesion_input import SCORE_RADIUS_MM, sequences_on
from dicomnode_prostate.anatomy.sextants import SEXTANTS, SextantFrame
from dicomnode_prostate.windows import WindowPlan

_MARGIN_MM = np.array([6.0, 20.0, 20.0])
_FIXED_CHANNELS = 5


@dataclass(frozen=True)
class TrainingExam:
    channels: Tensor
    """T2 over its gland median, ADC, high-b over its gland median, gland, peripheral zone, targets, histology."""
    spacing_mm: Floats
    gland_size_mm: Floats
    """Of the gland's box, whose centre is the centre of `channels`."""
    sextant_planes_mm: tuple[float, float, float]
    """Relative to that centre: the midline, and the two levels."""
    has_t2: bool
    has_diffusion: bool
    targets: tuple[tuple[int | None, bool], ...]
    """Grade, and whether the target is outlined."""
    targets_complete: bool
    sextant_grades: tuple[int | None, ...]
    grade: int | None

    @property
    def has_histology(self) -> bool:
        return len(self.channels) > _FIXED_CHANNELS + len(self.targets)


@dataclass
class SampleLesion:
    mask: Tensor
    grade: int | None
    outlined: bool = True


@dataclass
class Sample:
    """One training exam. Tensors are (slices, rows, columns)."""

    host: TrainingExam
    pixel_mm: float
    offsets_mm: Tensor
    """Where in the host each voxel came from, relative to the gland's centre."""
    t2: Tensor
    adc: Tensor
    high_b: Tensor
    gland: Tensor
    peripheral: Tensor
    histology: Tensor
    lesions: list[SampleLesion] = field(default_factory=list)

    def sextant_masks(self) -> Tensor:
        midline, lower, upper = self.host.sextant_planes_mm
        height, across = self.offsets_mm[..., 0], self.offsets_mm[..., 2]
        index = (height >= lower).long() + (height >= upper) + 3 * (across < midline)
        return (index == torch.arange(len(SEXTANTS))[:, None, None, None]) * (self.gland > 0.5).float()


def make_host(exam: LabelledExam, pixel_mm: float) -> TrainingExam:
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

    frame, centre = SextantFrame.of(Volume(gland.voxels, upright)), grid.centre_lps_mm
    lower, upper = (float(boundary - centre @ frame.axis) for boundary in frame.boundaries_mm)
    return TrainingExam(
        torch.from_numpy(channels).half(),
        spacing_mm,
        size_mm,
        (float(frame.midline_x_mm - centre[0]), lower, upper),
        has_t2=exam.t2 is not None,
        has_diffusion=diffusion is not None,
        targets=tuple((target.grade, target.outline is not None) for target in exam.targets),
        targets_complete=exam.targets_complete,
        sextant_grades=tuple(exam.sextant_grades.get(sextant) for sextant in SEXTANTS),
        grade=exam.grade,
    )


def warp(
    rng: Generator, host: TrainingExam, shape: Shape, pixel_mm: float, strength: float, whole_gland: bool = True
) -> Sample:
    """A random view of the host. For a whole gland, slices are spread out where it would not fit otherwise."""
    slice_mm = max(host.spacing_mm[0], host.gland_size_mm[0] / shape[0] if whole_gland else 0)
    offsets_mm = augment.random_offsets_mm(rng, shape, (slice_mm, pixel_mm, pixel_mm), strength)
    spare_slices = 0 if whole_gland else max(0, round(host.gland_size_mm[0] / slice_mm - shape[0]) // 2 + 1)
    shift_mm = [rng.integers(-spare_slices, spare_slices + 1) * slice_mm, *rng.normal(0, 2 * strength, 2)]
    offsets_mm += torch.tensor(shift_mm, dtype=torch.float32)
    centre = (np.array(host.channels.shape[1:]) - 1) / 2
    channels = augment.sample(host.channels.float(), host.spacing_mm, centre, offsets_mm)
    t2, adc, high_b, gland, peripheral = channels[:_FIXED_CHANNELS]
    masks, histology = channels[_FIXED_CHANNELS:].tensor_split([len(host.targets)])
    lesions = [SampleLesion(mask, *target) for mask, target in zip(masks, host.targets, strict=True)]
    return Sample(host, pixel_mm, offsets_mm, t2, adc, high_b, gland, peripheral, histology, lesions)
