"""The 3D residual U-Net behind the gland networks and UCNet.

Each 3D convolution is factored into one in plane and one across slices, and both run as 2D convolutions:
on a CPU, onnxruntime has fast kernels only for those.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional


class SliceMixer(nn.Module):
    """Adds a learned map of each slice's differences from its neighbours. On a single slice it does nothing."""

    def __init__(self, channels: int, reach: int) -> None:
        super().__init__()
        self.reach = reach
        self.below = nn.Parameter(torch.randn(channels, channels) * 0.3 / channels**0.5)
        self.above = nn.Parameter(torch.randn(channels, channels) * 0.3 / channels**0.5)

    def forward(self, features: Tensor, exams: int) -> Tensor:
        _, channels, rows, columns = features.shape
        same_slice = torch.eye(channels, device=features.device) - self.below - self.above
        kernel = torch.stack([self.below, same_slice, self.above], dim=2)[..., None]
        # With channels last, these reshapes and permutations copy nothing.
        stack = features.permute(0, 2, 3, 1).reshape(exams, -1, rows * columns, channels)
        padded = torch.cat([stack[:, :1]] * self.reach + [stack] + [stack[:, -1:]] * self.reach, dim=1)
        mixed = functional.conv2d(padded.permute(0, 3, 1, 2), kernel, dilation=(self.reach, 1))
        return mixed.permute(0, 2, 3, 1).reshape(-1, rows, columns, channels).permute(0, 3, 1, 2)


def convolution(inputs: int, outputs: int, batch_norm: bool = True) -> nn.Sequential:
    """3 x 3 within a slice."""
    layer = nn.Conv2d(inputs, outputs, 3, padding=1, bias=not batch_norm)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs)) if batch_norm else nn.Sequential(layer)


class ResidualBlock(nn.Module):
    """Two convolutions in plane, with any mixing across slices between them."""

    def __init__(self, inputs: int, outputs: int, reach: int, batch_norm: bool) -> None:
        super().__init__()
        self.first = convolution(inputs, outputs, batch_norm)
        self.mixer = SliceMixer(outputs, reach) if reach else None
        self.second = convolution(outputs, outputs, batch_norm)
        self.shortcut = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1, bias=False)

    def forward(self, features: Tensor, exams: int) -> Tensor:
        inner = self.first(features).relu_()
        if self.mixer:
            inner = self.mixer(inner, exams)
        summed: Tensor = self.second(inner) + self.shortcut(features)
        return summed.relu_()


class ResidualUNet(nn.Module):
    """Takes and gives (exams, slices, channels, rows, columns). It halves rows and columns, never slices."""

    def __init__(
        self, inputs: int, outputs: int, widths: Sequence[int], reaches: Sequence[int], batch_norm: bool = True
    ) -> None:
        """`reaches` gives, for each level, how many slices away its neighbours are. 0 keeps a level in plane."""
        super().__init__()
        levels = zip((inputs, *widths[:-1]), widths, reaches, strict=True)
        self.encoder = nn.ModuleList(ResidualBlock(*level, batch_norm) for level in levels)
        self.narrow = nn.ModuleList(nn.Conv2d(deep, shallow, 1) for shallow, deep in pairwise(widths))
        self.decoder = nn.ModuleList(
            ResidualBlock(width, width, reach, batch_norm)
            for width, reach in zip(widths[:-1], reaches[:-1], strict=True)
        )
        self.head = nn.Conv2d(widths[0], outputs, 1)

    def forward(self, images: Tensor) -> Tensor:
        exams = images.shape[0]
        features = images.flatten(0, 1).contiguous(memory_format=torch.channels_last)
        skips = []
        for level, block in enumerate(self.encoder):
            features = block(functional.max_pool2d(features, 2) if level else features, exams)
            skips.append(features)
        for level in reversed(range(len(self.decoder))):
            enlarged = functional.interpolate(self.narrow[level](features), scale_factor=2.0)
            features = self.decoder[level](enlarged + skips[level], exams)
        logits: Tensor = self.head(features).float().unflatten(0, (exams, -1))
        return logits


class StridedUNet(ResidualUNet):
    """Reads and labels every pixel, but works on blocks of 2 x 2. That suits smooth outlines, and is far quicker."""

    def __init__(self, inputs: int, outputs: int, widths: Sequence[int], reaches: Sequence[int]) -> None:
        super().__init__(widths[0], 4 * outputs, widths, reaches)
        self.stem = nn.Conv2d(inputs, widths[0], 4, stride=2, padding=1)

    def forward(self, images: Tensor) -> Tensor:
        exams = images.shape[0]
        blocks = self.stem(images.flatten(0, 1).contiguous(memory_format=torch.channels_last))
        block_logits = super().forward(blocks.unflatten(0, (exams, -1)))
        logits: Tensor = functional.pixel_shuffle(block_logits.flatten(0, 1), 2).unflatten(0, (exams, -1))
        return logits
