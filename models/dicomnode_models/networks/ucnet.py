"""UCNet (Rajagopal et al.): a residual U-Net with a lesion head, a grade head, regional histograms and RegionNet."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dicomnode_models.networks.unet import ResidualUNet
from dicomnode_prostate.analysis.lesion_input import CHANNEL_COUNTS
from dicomnode_prostate.plan import UCNetPlan

_TINY = 1e-6


class RegionNet(nn.Module):
    """ReLU(h + bias) with a frozen identity matrix. The bias is minus a learned threshold for each bin."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.log_threshold = nn.Parameter(torch.full((classes,), -3.0))
        self.sharpness = nn.Parameter(torch.ones(()))

    def forward(self, histograms: Tensor) -> Tensor:
        return torch.relu(histograms - self.log_threshold.exp())

    def logits(self, histograms: Tensor) -> Tensor:
        """Positive exactly where `forward` is, but with a gradient on both sides of the threshold."""
        return self.sharpness.abs() * ((histograms + _TINY).log() - self.log_threshold)


def highest_class(presence: Tensor) -> Tensor:
    """The highest bin left above zero, which need not be the largest."""
    return ((presence > 0) * torch.arange(presence.shape[-1], device=presence.device)).amax(-1)


def regional_histograms(grades: Tensor, regions: Tensor) -> Tensor:
    """Mean of (exams, slices, K, rows, columns) over each of (exams, R, slices, rows, columns): (exams, R, K)."""
    with torch.autocast(grades.device.type, enabled=False):
        weights = regions.flatten(2)
        return weights @ grades.movedim(2, -1).flatten(1, 3) / (weights.sum(2, keepdim=True) + _TINY)


class Prediction(NamedTuple):
    lesion_logit: Tensor
    """(exams, slices, rows, columns). Its sigmoid is the paper's tanh output, mapped to [0, 1]."""
    grade_logits: Tensor
    """(exams, slices, K, rows, columns)."""
    histograms: Tensor
    """(exams, R, K)."""
    region_logits: Tensor
    """(exams, R, K)."""


class UCNet(nn.Module):
    def __init__(self, plan: UCNetPlan, widths: Sequence[int]) -> None:
        super().__init__()
        channels, reaches = CHANNEL_COUNTS[plan.normalisation], (0, *(1 for _ in widths[1:]))
        # Whole exams and single slices pass through in turn, so batch statistics would fit neither.
        self.backbone = ResidualUNet(channels, 1 + plan.classes, widths, reaches, batch_norm=False)
        self.region_net = RegionNet(plan.classes)

    def forward(self, images: Tensor, regions: Tensor) -> Prediction:
        logits = self.backbone(images)
        histograms = regional_histograms(logits[:, :, 1:].softmax(2), regions)
        return Prediction(logits[:, :, 0], logits[:, :, 1:], histograms, self.region_net.logits(histograms))
