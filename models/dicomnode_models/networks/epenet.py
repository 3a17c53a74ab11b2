"""The cancer-probability networks of Moroianu et al.: CorrSigNIA for EPENet, and the U-Net of its baseline.

Both read three adjacent slices of T2 and ADC, and give logits of normal, indolent and aggressive for the middle one:
a list of (exams, slices, 3, rows, columns), with the prediction first and any side outputs after it.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from dicomnode_models.networks.corrnet import CorrNet
from dicomnode_models.networks.unet import ResidualUNet, convolution

CLASS_COUNT = 3


def with_neighbours(images: Tensor) -> Tensor:
    """Adds the slices below and above as channels. The end slices stand in for their own missing neighbours."""
    padded = torch.cat([images[:, :1], images, images[:, -1:]], dim=1)
    return torch.cat([padded[:, :-2], images, padded[:, 2:]], dim=2)


def _block(inputs: int, outputs: int, depth: int) -> nn.Sequential:
    layers = (convolution(outputs if index else inputs, outputs) for index in range(depth))
    return nn.Sequential(*(part for layer in layers for part in (layer, nn.ReLU(inplace=True))))


class _Branch(nn.Module):
    """Blocks at halving resolution, each with a side output at full resolution."""

    def __init__(self, inputs: int, widths: Sequence[int], depths: Sequence[int], first_level: int) -> None:
        super().__init__()
        self.first_level = first_level
        self.blocks = nn.ModuleList(map(_block, (inputs, *widths[:-1]), widths, depths))
        self.sides = nn.ModuleList(nn.Conv2d(width, CLASS_COUNT, 1) for width in widths)

    def forward(self, features: Tensor) -> tuple[Tensor, list[Tensor]]:
        sides = []
        for level, (block, side) in enumerate(zip(self.blocks, self.sides, strict=True), self.first_level):
            features = block(functional.max_pool2d(features, 2) if level else features)
            logits = side(features).float()
            sides.append(functional.interpolate(logits, scale_factor=2.0**level, mode="bilinear") if level else logits)
        return features, sides


class CorrSigNIA(nn.Module):
    """A holistically nested edge detector with a branch for T2, one for ADC and, given a CorrNet, one for that."""

    def __init__(self, widths: Sequence[int], corrnet: CorrNet | None) -> None:
        super().__init__()
        self.corrnet = corrnet
        inputs = [1, 1, *([corrnet.from_mri.out_features] if corrnet else [])]
        self.branches = nn.ModuleList(_Branch(3 * count, widths[:3], (2, 2, 3), 0) for count in inputs)
        self.shared = _Branch(len(inputs) * widths[2], widths[3:], (3, 3), 3)
        self.fuse = nn.Conv2d((3 * len(inputs) + 2) * CLASS_COUNT, CLASS_COUNT, 1)

    def forward(self, images: Tensor) -> list[Tensor]:
        exams = images.shape[0]
        inputs = [images[:, :, :1], images[:, :, 1:]]
        if self.corrnet:
            inputs.append(self.corrnet(images.flatten(0, 1)).detach().unflatten(0, (exams, -1)))
        deepest = []
        sides = []
        for branch, branch_input in zip(self.branches, inputs, strict=True):
            slices = with_neighbours(branch_input).flatten(0, 1)
            features, outputs = branch(slices.contiguous(memory_format=torch.channels_last))
            deepest.append(features)
            sides += outputs
        sides += self.shared(torch.cat(deepest, dim=1))[1]
        return [logits.float().unflatten(0, (exams, -1)) for logits in (self.fuse(torch.cat(sides, dim=1)), *sides)]


class UNetEPE(nn.Module):
    """The paper's baseline: a U-Net on three adjacent slices."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.unet = ResidualUNet(6, CLASS_COUNT, widths, reaches=[0] * len(widths))

    def forward(self, images: Tensor) -> list[Tensor]:
        return [self.unet(with_neighbours(images))]
