"""Outlined slices and whole exams as UCNet's own input channels, with what is known about each voxel."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from dicomnode.imaging.grid import Floats, Grid, Mask, bounding_box
from dicomnode.imaging.volume import Volume
from dicomnode_models.data.finding_slices import FindingSlice
from dicomnode_models.data.labelled import LabelledExam
from dicomnode_models.data.spots import Spot, spots_of
from dicomnode_models.recipes import UCNetRecipe
from dicomnode_models.training.small_lesions import paint_small_lesion
from dicomnode_prostate.analysis.detection import SearchedExam
from dicomnode_prostate.analysis.lesion_input import (
    SCORE_RADIUS_MM,
    LesionInput,
    lesion_window,
    read_window,
    ucnet_channels,
)
from dicomnode_prostate.anatomy.shapes import distance_outside_mm
from dicomnode_prostate.plan import SIGNIFICANT_GRADE, UCNetPlan

# Outlines are drawn on the T2, and diffusion often lies 1-3 mm away from it.
_NEAR_CANCER_MM = 2.0
_UNSURE_MM = 3.0
_AROUND_GLAND_MM = 4.0
_MIN_CANCER_MM2 = 6.0
_PAINTED_COPIES = 3
_LIKELY_CANCER_CATEGORY = 4


class Origin(Enum):
    """Where a stack's slices come from."""

    MARKED_SLICE = auto()
    WHOLE_EXAM = auto()
    PAINTED = auto()


class VoxelLabels(NamedTuple):
    """What is known about each voxel. They are the last channels of a stack, in this order."""

    cancer: Mask
    """Inside the outline of a significant cancer."""
    holds_cancer: Mask
    """A significant cancer shows somewhere in here."""
    clear: Mask
    """In or at the gland, and free of significant cancer."""
    benign_mark: Mask
    """A finding that looked like a cancer, and was not a significant one."""


class SliceSummary(NamedTuple):
    """What a batch needs to know about a slice without reading it."""

    place: int
    has_cancer: bool
    has_t2: bool
    focus: tuple[float, float] | None
    """The row and column of its cancer or its mark."""


@dataclass(frozen=True)
class SliceStack:
    """The slices of one exam that have anything to teach."""

    channels: Tensor
    """(slices, UCNet's channels and then VoxelLabels, rows, columns)."""
    slices: tuple[SliceSummary, ...]
    gland_ml: float
    origin: Origin


class _Truth(NamedTuple):
    outlines: Sequence[Volume]
    rough_outlines: Sequence[Volume]
    """Boxes and discs, which hold a cancer but are not its edge."""
    spots: Sequence[Spot]
    cleared_sextants: Sequence[int] | None
    """The labels of the sextants without another cancer. None where that holds for the whole gland."""


def stacks_of_slice(rng: Generator, finding: FindingSlice, t2: Volume | None, recipe: UCNetRecipe) -> list[SliceStack]:
    """`t2` is the same man's, where the data has it. A slice without masks teaches nothing."""
    if finding.zones is None or finding.cancers is None or not finding.zones.voxels.any():
        return []
    searched = finding.as_exam()
    spots = [] if finding.significant else [Spot(finding.position_lps_mm, False)]
    truth = _Truth([finding.cancers.with_voxels(finding.cancers.voxels > 0)], [], spots, None)
    exam = SearchedExam(t2, searched.diffusion, searched.anatomy, searched.gland_ml)
    return _stacks(rng, exam, truth, Origin.MARKED_SLICE, recipe)


def stacks_of_exam(rng: Generator, exam: LabelledExam, searched: SearchedExam, recipe: UCNetRecipe) -> list[SliceStack]:
    """`searched` is the exam as the node would search it. Without any biopsy, the reader's word stands in for one."""
    cancers = [target for target in exam.targets if target.is_cancer]
    is_only_read = exam.pirads is not None and exam.grade is None and not cancers
    if is_only_read:
        cancers = [target for target in exam.targets if (target.pirads or 0) >= _LIKELY_CANCER_CATEGORY]
    outlined = [target.position_lps_mm for target in cancers if target.outline]
    is_cancer_free = exam.grade is not None and exam.grade < SIGNIFICANT_GRADE and not cancers
    benign_sextants = [sextant.label for sextant, grade in exam.sextant_grades.items() if grade < SIGNIFICANT_GRADE]
    truth = _Truth(
        outlines=[target.outline for target in cancers if target.outline and not target.is_box],
        rough_outlines=[target.outline for target in cancers if target.outline and target.is_box],
        spots=[spot for spot in spots_of(exam) if not any(spot.position_lps_mm is place for place in outlined)],
        cleared_sextants=None if exam.targets_complete or is_cancer_free or is_only_read else benign_sextants,
    )
    return _stacks(rng, searched, truth, Origin.WHOLE_EXAM, recipe)


def _stacks(rng: Generator, exam: SearchedExam, truth: _Truth, origin: Origin, recipe: UCNetRecipe) -> list[SliceStack]:
    window = lesion_window(recipe.plan.window, exam.anatomy.gland, exam.diffusion)
    images = read_window(window, exam.t2, exam.diffusion, exam.anatomy.zones)
    cancer = _union(truth.outlines, window)
    rough = _union(truth.rough_outlines, window) | _discs([spot for spot in truth.spots if spot.significant], window)
    clear = _within(images.gland > 0.5, _AROUND_GLAND_MM, window) & ~_within(cancer | rough, _UNSURE_MM, window, 1)
    benign_mark = _discs([spot for spot in truth.spots if not spot.significant], window) & clear
    if truth.cleared_sextants is not None:
        clear &= benign_mark | np.isin(exam.anatomy.frame.index_map(window), truth.cleared_sextants)
    labels = VoxelLabels(cancer, _within(cancer, _NEAR_CANCER_MM, window) | rough, clear, benign_mark)
    stacks = [_stack(images, labels, slice(None), exam.gland_ml, origin, recipe.plan)]

    has_room = recipe.painted_a_step and recipe.simulation != "none" and not labels.holds_cancer.any()
    for _ in range(_PAINTED_COPIES if has_room else 0):
        painted = paint_small_lesion(rng, images, clear)
        if painted:
            lesion = painted.lesion
            away = ~_within(lesion, _UNSURE_MM, window)
            new_labels = VoxelLabels(lesion, _within(lesion, _NEAR_CANCER_MM, window), clear & away, benign_mark & away)
            painted_slice = bounding_box(lesion)[0]
            stacks.append(_stack(painted.exam, new_labels, painted_slice, exam.gland_ml, Origin.PAINTED, recipe.plan))
    return [stack for stack in stacks if stack.slices]


def _stack(
    images: LesionInput, labels: VoxelLabels, kept: slice, gland_ml: float, origin: Origin, plan: UCNetPlan
) -> SliceStack:
    channels = np.concatenate([ucnet_channels(images, plan.normalisation), np.stack(labels, axis=1)], axis=1)
    summaries = []
    for index, plane in enumerate(range(len(channels))[kept]):
        cancer_mm2 = labels.cancer[plane].sum() * images.pixel_mm**2
        is_sliver = 0 < cancer_mm2 < _MIN_CANCER_MM2
        has_cancer = bool(labels.holds_cancer[plane].any())
        focus = labels.holds_cancer[plane] if has_cancer else labels.benign_mark[plane]
        if not is_sliver and (has_cancer or labels.clear[plane].any()):
            summaries.append(SliceSummary(index, has_cancer, bool(images.sequences.t2[plane].any()), _middle(focus)))
    return SliceStack(torch.from_numpy(channels[kept]).half(), tuple(summaries), gland_ml, origin)


def _middle(mask: Mask) -> tuple[float, float] | None:
    """The mask's pixel that is nearest to its centre, which lies in one of them where there are two lesions."""
    pixels = np.argwhere(mask)
    if not len(pixels):
        return None
    row, column = pixels[np.linalg.norm(pixels - pixels.mean(axis=0), axis=1).argmin()]
    return float(row), float(column)


def _union(masks: Sequence[Volume], window: Grid) -> Mask:
    union = np.zeros(window.shape, bool)
    for mask in masks:
        union |= mask.resampled(window).voxels > 0.4
    return union


def _discs(spots: Sequence[Spot], window: Grid) -> Mask:
    """Around each spot, in its own slice."""
    discs = np.zeros(window.shape, bool)
    pixels = np.moveaxis(np.indices(window.shape[1:]), 0, -1)
    for spot in spots:
        index: Floats = window.to_index(spot.position_lps_mm)
        plane = int(np.clip(round(index[0]), 0, len(discs) - 1))
        discs[plane] |= np.linalg.norm((pixels - index[1:]) * window.spacing_mm[1:], axis=-1) < SCORE_RADIUS_MM
    return discs


def _within(mask: Mask, distance_mm: float, window: Grid, slices: int = 0) -> Mask:
    """The mask, grown within each slice, and then by some slices."""
    if not mask.any():
        return mask
    grown: Mask = distance_outside_mm(Volume(mask, window), in_plane=True) <= distance_mm + 0.01
    for _ in range(slices):
        padded = np.pad(grown, ((1, 1), (0, 0), (0, 0)))
        grown = grown | padded[2:] | padded[:-2]
    return grown
