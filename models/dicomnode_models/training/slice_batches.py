"""Batches of warped patches from slice stacks, and the loss that teaches UCNet to find the cancers in them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from dicomnode_models.networks.ucnet import Prediction, UCNet
from dicomnode_models.recipes import UCNetRecipe
from dicomnode_models.training.augment import noise
from dicomnode_models.training.slice_stacks import Origin, SliceStack, SliceSummary, VoxelLabels
from dicomnode_models.training.ucnet_losses import strong_histogram_loss
from dicomnode_prostate.analysis.lesion_input import DIFFUSION_CHANNELS, T2_CHANNELS
from dicomnode_prostate.plan import log_relative_volume

_LABELS = len(VoxelLabels._fields)
_CLEAR = VoxelLabels._fields.index("clear") - _LABELS
_PATCH_MM = 42
_CANCER_SHARE = 0.37
_WHOLE_EXAM_SHARE = 0.22
_PAINTED_WEIGHT = 0.5
_ON_MARK_SHARE = 0.6
# Nearly all men with a T2 had cancer. So slices with and without cancer keep theirs equally often.
_T2_SHARE = 0.35
_INTENSITY_JITTER = 0.2
_SOFT_MAX_LOGITS = 0.1


class SliceBatch(NamedTuple):
    """Patches of single slices. Each tensor has a row for each patch."""

    images: Tensor
    labels: Tensor
    """The channels of VoxelLabels."""
    log_volume: Tensor
    cancer_weight: Tensor


class _Slice(NamedTuple):
    stack: SliceStack
    summary: SliceSummary


class SliceSource:
    """Draws cancers, painted cancers, benign findings and ordinary slices in fixed shares."""

    def __init__(self, stacks: Sequence[SliceStack], recipe: UCNetRecipe) -> None:
        self._recipe = recipe
        slices = [_Slice(stack, summary) for stack in stacks for summary in stack.slices]
        real = [plane for plane in slices if plane.stack.origin is not Origin.PAINTED]
        cancers = [plane for plane in real if plane.summary.has_cancer]
        others = [plane for plane in real if not plane.summary.has_cancer]
        painted = [plane for plane in slices if plane.stack.origin is Origin.PAINTED]
        marked = [plane for plane in others if plane.summary.focus]
        ordinary = [plane for plane in others if plane.stack.origin is Origin.WHOLE_EXAM]
        cancer_count = round(_CANCER_SHARE * recipe.slices_a_step)
        ordinary_count = round(_WHOLE_EXAM_SHARE * recipe.slices_a_step)
        groups = [
            (cancers, cancer_count),
            (painted, recipe.painted_a_step),
            (marked or others, recipe.slices_a_step - cancer_count - ordinary_count),
            (ordinary or others, ordinary_count),
        ]
        self._groups = [(group, count) for group, count in groups if group and count]
        self.can_teach = bool(cancers and others and recipe.slices_a_step)

    def draw(self, rng: Generator) -> SliceBatch:
        drawn = [group[index] for group, count in self._groups for index in rng.integers(len(group), size=count)]
        size = 8 * round(_PATCH_MM / self._recipe.plan.window.pixel_mm / 8)
        patches = torch.stack([self._patch(rng, plane, size) for plane in drawn])
        images = patches[:, :-_LABELS]
        if self._recipe.plan.normalisation == "contrast":
            _jitter(rng, images[:, DIFFUSION_CHANNELS], self._recipe.augmentation)
            images[:, T2_CHANNELS] *= _keeps_t2(drawn)[:, None, None, None]
        log_volumes = [log_relative_volume(plane.stack.gland_ml) for plane in drawn]
        weights = [_PAINTED_WEIGHT if plane.stack.origin is Origin.PAINTED else 1.0 for plane in drawn]
        return SliceBatch(images, patches[:, -_LABELS:], torch.tensor(log_volumes), torch.tensor(weights))

    def _patch(self, rng: Generator, plane: _Slice, size: int) -> Tensor:
        """A finding may lie anywhere in its patch, also at the edge, so that its place says nothing."""
        channels = plane.stack.channels[plane.summary.place].float()
        if plane.summary.has_cancer or (plane.summary.focus and rng.random() < _ON_MARK_SHARE):
            centre = np.add(plane.summary.focus or 0, rng.uniform(-0.38, 0.38, 2) * size)
        else:
            centre = rng.choice(np.argwhere(channels[_CLEAR].numpy()))
        strength = self._recipe.augmentation
        angle = rng.normal(0, 0.2 * strength)
        stretch = np.exp(strength * (rng.normal(0, 0.12) + rng.normal(0, 0.06, 2))) * (1, rng.choice([-1, 1]))
        turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        offsets = np.moveaxis(np.indices((size, size)), 0, -1) - size // 2
        indices = centre + (offsets * stretch) @ turn
        unit = torch.from_numpy((2 * indices + 1) / channels.shape[1:] - 1).float().flip(-1)
        patch = functional.grid_sample(channels[None], unit[None], padding_mode="border", align_corners=False)[0]
        patch[-_LABELS:] *= unit.abs().amax(-1) <= 1
        return patch


def _jitter(rng: Generator, images: Tensor, strength: float) -> None:
    """A random offset in each channel teaches the network to go by a spot's contrast with its surroundings."""
    count, channels = images.shape[:2]
    images *= torch.exp(strength * _INTENSITY_JITTER * noise(rng, count, 1, 1, 1))
    images += strength * _INTENSITY_JITTER * noise(rng, count, channels, 1, 1)


def _keeps_t2(drawn: Sequence[_Slice]) -> Tensor:
    keeps = torch.zeros(len(drawn))
    is_scarce = not all(plane.summary.has_t2 for plane in drawn if plane.stack.origin is not Origin.PAINTED)
    for has_cancer in (False, True):
        alike = [row for row, plane in enumerate(drawn) if plane.summary.has_cancer == has_cancer]
        with_t2 = [row for row in alike if drawn[row].summary.has_t2]
        keeps[with_t2[: round(len(alike) * (_T2_SHARE if is_scarce else 2 * _T2_SHARE))]] = 1
    return keeps


def cancer_logit(prediction: Prediction, first_significant_class: int) -> Tensor:
    """The map that the node serves: the logit of being a lesion, and of a significant grade."""
    log_significant = prediction.grade_logits.log_softmax(2)[:, :, first_significant_class:].logsumexp(2)
    log_probability = (functional.logsigmoid(prediction.lesion_logit) + log_significant).clamp(max=-1e-6)
    return log_probability - (-log_probability.expm1()).log()


def detection_loss(network: UCNet, batch: SliceBatch, recipe: UCNetRecipe) -> Tensor:
    """Each cancer weighs the same whatever its size, and its highest voxel must beat the highest false one."""
    cancer, holds_cancer, clear, benign_mark = batch.labels.unbind(1)
    plan = recipe.plan
    prediction = network(batch.images[:, None], torch.stack([benign_mark, cancer], 1)[:, :, None])
    logit = cancer_logit(prediction, plan.first_significant_class)[:, 0]
    logit = logit + plan.lesion_calibration.volume_slope * batch.log_volume[:, None, None]
    clear = clear > 0.9
    holds_cancer = holds_cancer > 0.5

    cancer_area = cancer.sum((1, 2))
    missed_voxels = (functional.softplus(-logit) * cancer).sum((1, 2)) / cancer_area.clamp(min=1)
    false_voxels = (functional.softplus(logit) * clear).sum() / clear.sum().clamp(min=1)
    voxel_loss = _weighted_mean(missed_voxels, batch.cancer_weight * (cancer_area > 1)) + 3 * false_voxels

    missed_peaks = functional.softplus(-_highest(logit, holds_cancer))
    false_peaks = functional.softplus(_highest(logit, clear)).mean()
    peak_loss = _weighted_mean(missed_peaks, batch.cancer_weight * holds_cancer.any(2).any(1)) + 1.5 * false_peaks

    # Equation 6 of the paper, on two bins: a slice says only whether a finding is significant, whatever K is.
    bins = prediction.histograms.tensor_split([plan.first_significant_class], dim=-1)
    histograms = torch.stack([part.sum(-1) for part in bins], dim=-1)
    classes = torch.arange(2, device=logit.device).expand(len(logit), 2)
    present = torch.stack([benign_mark.sum((1, 2)), cancer_area], 1) > 1
    return (
        0.5 * voxel_loss + peak_loss + recipe.slice_grade_weight * strong_histogram_loss(histograms, classes, present)
    )


def _highest(logit: Tensor, where: Tensor) -> Tensor:
    """A slightly soft maximum over each patch, so that more than one voxel learns from it."""
    return _SOFT_MAX_LOGITS * (logit / _SOFT_MAX_LOGITS).masked_fill(~where, -300).flatten(1).logsumexp(1)


def _weighted_mean(losses: Tensor, weights: Tensor) -> Tensor:
    return (losses * weights).sum() / weights.sum().clamp(min=1e-6)
