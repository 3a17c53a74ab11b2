"""Training of UCNet on whole exams and on single slices."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from dicomnode_models.networks.ucnet import UCNet
from dicomnode_models.recipes import UCNetRecipe
from dicomnode_models.training.exams import Sample, SampleLesion
from dicomnode_models.training.loop import Batch, BatchMaker, Run, Task, fit
from dicomnode_models.training.optimiser import Rates
from dicomnode_models.training.samples import SampleSource, outline_known
from dicomnode_models.training.slice_batches import SliceBatch, SliceSource, detection_loss
from dicomnode_models.training.ucnet_losses import UNKNOWN, Supervision, Weights, ucnet_loss
from dicomnode_prostate.analysis.lesion_input import LesionInput, Sequences, ucnet_channels
from dicomnode_prostate.anatomy.sextants import SEXTANT_SHARE, SEXTANTS
from dicomnode_prostate.plan import UCNetPlan

_MAX_TARGETS = 4
_MIN_REGION_VOXELS = 2
_TOUCHED_SHARE = 0.02
_EXAM_TENSORS = 1 + len(Supervision._fields)


def sample_images(sample: Sample, plan: UCNetPlan, with_t2: bool = True) -> Tensor:
    """UCNet's input, by the function that the node calls."""
    sequences = Sequences(sample.t2.clamp(min=1e-3).numpy() * with_t2, sample.adc.numpy(), sample.high_b.numpy())
    images = LesionInput(sequences, sample.gland.numpy(), sample.peripheral.numpy(), sample.pixel_mm)
    return torch.from_numpy(ucnet_channels(images, plan.normalisation))


def _sextant_grades(sample: Sample, lesions: list[SampleLesion], sextants: Tensor, plan: UCNetPlan) -> list[int | None]:
    """Each sextant's biopsy, raised by the lesions in it. None where that leaves its highest grade unknown."""
    exam = sample.exam
    grades = [0 if grade is None and exam.targets_complete else grade for grade in exam.sextant_grades]
    if exam.grade is not None and plan.class_of(exam.grade) == 0:
        grades = [grade or 0 for grade in grades]
    for lesion in lesions:
        shares = (sextants * lesion.mask).sum((1, 2, 3)) / (sample.gland * lesion.mask).sum().clamp(min=1)
        for index in np.flatnonzero(shares.numpy() > _TOUCHED_SHARE).tolist():
            grade = grades[index]
            if lesion.grade is None:
                grades[index] = exam.sextant_grades[index]
            elif shares[index] < SEXTANT_SHARE and lesion.grade > (grade or 0):
                grades[index] = None
            elif grade is not None or plan.class_of(lesion.grade) == plan.classes - 1:
                grades[index] = max(grade or 0, lesion.grade)
    return [grade if mask.any() else None for grade, mask in zip(grades, sextants, strict=True)]


def sample_supervision(sample: Sample, plan: UCNetPlan) -> Supervision:
    """For one exam, without the batch axis. Regions are the six sextants, then the targets."""
    sextants = sample.sextant_masks()
    lesions = [lesion for lesion in sample.lesions if (lesion.mask > 0.5).sum() >= _MIN_REGION_VOXELS]
    grades = _sextant_grades(sample, lesions, sextants, plan)
    outline = torch.zeros_like(sample.gland)
    for lesion in lesions:
        if lesion.outlined:
            outline = torch.maximum(outline, lesion.mask)

    lesions = lesions[:_MAX_TARGETS]
    padding = _MAX_TARGETS - len(lesions)
    grades += [lesion.grade for lesion in lesions] + [None] * padding
    outlined = [lesion.outlined for lesion in lesions]
    masks = [(lesion.mask > 0.5).float() for lesion in lesions] + [torch.zeros_like(outline)] * padding
    return Supervision(
        lesion=outline,
        lesion_known=outline_known(sample, reach_mm=6),
        regions=torch.cat([sextants, torch.stack(masks)]),
        classes=torch.tensor([UNKNOWN if grade is None else plan.class_of(grade) for grade in grades]),
        is_target=torch.arange(len(grades)) >= len(SEXTANTS),
        is_outlined=torch.tensor([False] * len(SEXTANTS) + outlined + [False] * padding),
    )


class Lessons(NamedTuple):
    """Whole exams teach the paper's losses, and single slices teach the finding of cancers."""

    exams: SampleSource
    slices: SliceSource

    def batch_maker(self, recipe: UCNetRecipe) -> BatchMaker | None:
        """A batch holds the tensors of the exams, and then those of the slices. None where there are neither."""
        has_exams = bool(self.exams.groups and recipe.exams_a_step)

        def make_batch(rng: Generator) -> Batch:
            of_exams = self._draw_exams(rng, recipe) if has_exams else [torch.empty(0)] * _EXAM_TENSORS
            return [*of_exams, *(self.slices.draw(rng) if self.slices.can_teach else ())]

        return make_batch if has_exams or self.slices.can_teach else None

    def _draw_exams(self, rng: Generator, recipe: UCNetRecipe) -> Batch:
        plan = recipe.plan
        drawn = list(self.exams.draw(rng, recipe.exams_a_step, recipe.patch, plan.window.pixel_mm, recipe.augmentation))
        images = torch.stack([sample_images(sample, plan, rng.random() >= recipe.t2_dropout) for sample in drawn])
        supervisions = [sample_supervision(sample, plan) for sample in drawn]
        return [images, *map(torch.stack, zip(*supervisions, strict=True))]


def train_ucnet(network: UCNet, training: Lessons, validation: Lessons | None, recipe: UCNetRecipe, run: Run) -> None:
    weights = Weights.of_experiment(recipe.experiment)

    def loss(batch: Batch) -> Tensor:
        images, *supervision = batch[:_EXAM_TENSORS]
        losses = []
        if len(images):
            truth = Supervision(*supervision)
            losses.append(ucnet_loss(network(images, truth.regions), truth, weights, recipe.region_net_on_targets))
        if batch[_EXAM_TENSORS:]:
            losses.append(recipe.slice_weight * detection_loss(network, SliceBatch(*batch[_EXAM_TENSORS:]), recipe))
        return torch.stack(losses).sum()

    make_batch = training.batch_maker(recipe)
    assert make_batch is not None
    task = Task(make_batch, loss, validation.batch_maker(recipe) if validation else None)
    part_rates: dict[nn.Module, float] = {}
    if network.scale_space:
        part_rates[network.scale_space] = recipe.scale_space_speed * recipe.learning_rate
    fit(network, task, run, Rates(recipe.learning_rate, of_parts=part_rates))
