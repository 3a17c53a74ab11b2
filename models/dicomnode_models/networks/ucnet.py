"""UCNet (Rajagopal et al.): a residual U-Net with a lesion head, a grade head, regional histograms and RegionNet."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from dicomnode_models.networks.unet import ResidualUNet, SliceMixer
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
    """The outputs of UCNet's heads."""

    lesion_logit: Tensor
    """(exams, slices, rows, columns). Its sigmoid is the paper's tanh output, mapped to [0, 1]."""
    grade_logits: Tensor
    """(exams, slices, K, rows, columns)."""
    histograms: Tensor
    """(exams, R, K)."""
    region_logits: Tensor
    """(exams, R, K)."""


class ScaleSpace(nn.Module):
    """A learned mix of the input channels, each blurred by a few fixed widths.

    It has so few weights that fifty cancers are enough to learn them. A U-Net alone learns those cancers by heart.
    """

    blurs: Tensor

    def __init__(self, inputs: int, outputs: int, sigmas_pixels: Sequence[float]) -> None:
        super().__init__()
        self.scales = len(sigmas_pixels)
        self.radius = math.ceil(2 * max(sigmas_pixels))
        self.mix = nn.Conv2d(inputs, outputs * self.scales, 1)
        offsets = torch.arange(-self.radius, self.radius + 1)
        bells = torch.exp(-0.5 * (offsets / torch.tensor(sigmas_pixels)[:, None]) ** 2)
        # Denormal numbers would slow the convolutions down many times.
        bells = bells * (bells > 1e-4)
        self.register_buffer("blurs", (bells / bells.sum(1, keepdim=True)).repeat(outputs, 1))

    def forward(self, images: Tensor) -> Tensor:
        with torch.autocast(images.device.type, enabled=False):
            mixed = functional.pad(self.mix(images.flatten(0, 1)), [self.radius] * 4, mode="replicate")
            along_rows = functional.conv2d(mixed, self.blurs[:, None, None], groups=len(self.blurs))
            blurred = functional.conv2d(along_rows, self.blurs[:, None, :, None], groups=len(self.blurs))
        logits: Tensor = blurred.unflatten(1, (-1, self.scales)).sum(2).unflatten(0, (images.shape[0], -1))
        return logits


class UCNet(nn.Module):
    """With `scales_mm`, a scale space runs beside the U-Net, which then starts silent and learns only what is left."""

    def __init__(self, plan: UCNetPlan, widths: Sequence[int], scales_mm: Sequence[float] = ()) -> None:
        super().__init__()
        channels = CHANNEL_COUNTS[plan.normalisation]
        reaches = (0, *(1 for _ in widths[1:]))
        # Whole exams and single slices pass through in turn, so batch statistics would fit neither.
        self.backbone = ResidualUNet(channels, 1 + plan.classes, widths, reaches, batch_norm=False)
        self.region_net = RegionNet(plan.classes)
        self.scale_space = None
        if scales_mm:
            self.scale_space = ScaleSpace(channels, 1 + plan.classes, [mm / plan.window.pixel_mm for mm in scales_mm])
            self._silence_backbone()

    def _silence_backbone(self) -> None:
        """Single slices teach nothing about neighbours, so the mixers must not start with an opinion either."""
        mixers = [module for module in self.backbone.modules() if isinstance(module, SliceMixer)]
        for module in (self.backbone.head, *mixers):
            for parameter in module.parameters():
                nn.init.zeros_(parameter)

    def forward(self, images: Tensor, regions: Tensor) -> Prediction:
        logits = self.backbone(images)
        if self.scale_space:
            logits = logits + self.scale_space(images)
        histograms = regional_histograms(logits[:, :, 1:].softmax(2), regions)
        return Prediction(logits[:, :, 0], logits[:, :, 1:], histograms, self.region_net.logits(histograms))
