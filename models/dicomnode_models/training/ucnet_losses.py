"""UCNet's objective, equations 2 to 9 of its paper. Each exam gives only the terms that its labels support."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from dicomnode_models.networks.ucnet import Prediction, regional_histograms

UNKNOWN = -1
_GUARD = 1e-6


class Supervision(NamedTuple):
    """The labels of a batch of exams."""

    lesion: Tensor
    """(exams, slices, rows, columns)."""
    lesion_known: Tensor
    """Same shape. Zero where nobody said whether there is a lesion."""
    regions: Tensor
    """(exams, R, slices, rows, columns)."""
    classes: Tensor
    """(exams, R). The biopsy's class, or UNKNOWN."""
    is_target: Tensor
    """(exams, R). A targeted biopsy stands for all its region; a sextant's gives only the highest grade."""
    is_outlined: Tensor
    """(exams, R). A target with a real outline, not just a point."""


class Weights(NamedTuple):
    """Alpha times lambda in equation 9, in the order of the digits of an experiment's name."""

    region: float = 1.0
    histogram: float = 0.5
    grade_map: float = 1.0
    segmentation: float = 1.0

    @classmethod
    def of_experiment(cls, name: str) -> "Weights":
        return cls(*(int(digit) * weight for digit, weight in zip(name, cls(), strict=True)))


def _mean_over(losses: Tensor, available: Tensor) -> Tensor:
    return (losses * available).sum() / available.sum().clamp(min=1)


def _at_class(values: Tensor, classes: Tensor) -> Tensor:
    return values.gather(-1, classes.clamp(min=0)[..., None])[..., 0]


def _above_class(classes: Tensor, count: int) -> Tensor:
    return torch.arange(count, device=classes.device) > classes[..., None]


def segmentation_loss(logit: Tensor, target: Tensor, known: Tensor) -> Tensor:
    """Equations 2-4: Dice plus a cross-entropy in which lesion and background weigh the same."""
    logit = logit.flatten(1)
    target = target.flatten(1)
    known = known.flatten(1)
    predicted = logit.sigmoid() * known
    lesion = target * known
    background = (1 - target) * known
    dice = 1 - 2 * (predicted * target).sum(1) / (predicted.sum(1) + lesion.sum(1) + _GUARD)
    entropy = (functional.softplus(-logit) * lesion).sum(1) / lesion.sum(1).clamp(min=1)
    entropy = entropy + (functional.softplus(logit) * background).sum(1) / background.sum(1).clamp(min=1)
    # Without a lesion Dice is 1 whatever is predicted, so it is left out.
    return _mean_over(dice * (lesion.sum(1) > 0) + entropy / 2, known.any(1))


def grade_map_loss(grade_logits: Tensor, regions: Tensor, classes: Tensor, is_outlined: Tensor) -> Tensor:
    """Equation 5: the cross-entropy of each voxel of a graded lesion."""
    mean_log_probability = regional_histograms(grade_logits.log_softmax(2), regions)
    return _mean_over(-_at_class(mean_log_probability, classes), is_outlined & (classes != UNKNOWN))


def strong_histogram_loss(histograms: Tensor, classes: Tensor, is_target: Tensor) -> Tensor:
    """Equation 6: a target's histogram belongs in the bin of its biopsy."""
    return _mean_over(-(_at_class(histograms, classes) + _GUARD).log(), is_target & (classes != UNKNOWN))


def high_histogram_loss(histograms: Tensor, classes: Tensor, is_target: Tensor) -> Tensor:
    """Equation 7 as its text means it: a sextant's histogram has no mass above the bin of its biopsy."""
    penalties = -(1 - histograms).clamp(min=_GUARD).log() * _above_class(classes, histograms.shape[-1])
    return _mean_over(penalties.sum(-1), ~is_target & (classes != UNKNOWN))


def region_loss(region_logits: Tensor, classes: Tensor, included: Tensor) -> Tensor:
    """Equation 8: the biopsy's bin is present, and the bins above it are not.

    The paper prints only the first half, which a large bias satisfies by calling every bin present.
    """
    higher = functional.softplus(region_logits) * _above_class(classes, region_logits.shape[-1])
    losses = functional.softplus(-_at_class(region_logits, classes)) + higher.sum(-1)
    return _mean_over(losses, included & (classes != UNKNOWN))


def ucnet_loss(prediction: Prediction, truth: Supervision, weights: Weights, region_net_on_targets: bool) -> Tensor:
    """Equation 9."""
    graded = (truth.classes, truth.is_target)
    return (
        weights.region * region_loss(prediction.region_logits, truth.classes, ~truth.is_target | region_net_on_targets)
        + weights.histogram * strong_histogram_loss(prediction.histograms, *graded)
        + weights.histogram * high_histogram_loss(prediction.histograms, *graded)
        + weights.grade_map * grade_map_loss(prediction.grade_logits, truth.regions, truth.classes, truth.is_outlined)
        + weights.segmentation * segmentation_loss(prediction.lesion_logit, truth.lesion, truth.lesion_known)
    )
