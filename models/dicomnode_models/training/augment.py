"""Random changes of geometry and intensity. Tensors are (channels, slices, rows, columns)."""

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from dicomnode.imaging.grid import Shape


def noise(rng: Generator, *shape: int) -> Tensor:
    """Standard normal values."""
    return torch.from_numpy(rng.standard_normal(shape, dtype=np.float32))


def smooth_field(rng: Generator, channels: int, knots: Shape, shape: tuple[int, ...]) -> Tensor:
    """Unit-scale noise that varies over about `knots` points along each axis."""
    return functional.interpolate(noise(rng, 1, channels, *knots), shape, mode="trilinear", align_corners=True)[0]


def random_offsets_mm(rng: Generator, shape: Shape, spacing_mm: ArrayLike, strength: float = 1.0) -> Tensor:
    """Where each voxel of a patch is taken from, relative to its centre: (slices, rows, columns, 3), in mm.

    Most patches keep their slices whole, as serving does. The others are tilted and stretched along the stack.
    """
    axes = [(torch.arange(size) - size // 2) * step for size, step in zip(shape, np.asarray(spacing_mm), strict=True)]
    offsets = torch.stack(torch.meshgrid(*axes, indexing="ij"), dim=-1).float()
    scale = np.exp(strength * (rng.uniform(-0.25, 0.25) + rng.uniform(-0.1, 0.1, 2)))
    transform = np.diag([1, scale[0], scale[1] * rng.choice([-1, 1])]) @ _rotation(1, 2, rng.normal(0, 8 * strength))
    transform[0, 1] = rng.normal(0, 0.1 * strength)
    if shape[0] > 1 and rng.random() < 0.3:
        transform = np.diag([rng.uniform(0.75, 1.3), 1, 1]) @ transform @ _rotation(0, 1, rng.normal(0, 9))
    offsets = offsets @ torch.from_numpy(transform).float()
    if rng.random() < 0.6:
        bend_mm = strength * rng.uniform(0.5, 2.5)
        offsets[..., 1:] += bend_mm * smooth_field(rng, 2, (3, 6, 6), shape).permute(1, 2, 3, 0)
    return offsets


def _rotation(first: int, second: int, degrees: float) -> np.ndarray:
    matrix = np.eye(3)
    angle = np.radians(degrees)
    matrix[first, first] = matrix[second, second] = np.cos(angle)
    matrix[first, second] = np.sin(angle)
    matrix[second, first] = -np.sin(angle)
    return matrix


def sample(channels: Tensor, spacing_mm: ArrayLike, centre_index: ArrayLike, offsets_mm: Tensor) -> Tensor:
    """Linear samples around a voxel of `channels`. Outside it they are zero."""
    indices = offsets_mm / torch.tensor(spacing_mm).float() + torch.tensor(centre_index).float()
    planes = indices[:, :1, :1, 0].round()
    if (indices[..., 0] - planes).abs().max() < 1e-3:
        return _sample_whole_slices(channels, planes.flatten().long(), indices[..., 1:])
    # Sources are large and kept in half precision, so only the part that is needed is converted.
    last = torch.tensor(channels.shape[1:]) - 1
    along_axes = indices.movedim(-1, 0).flatten(1).contiguous()
    low = along_axes.amin(1).floor().long().clamp(min=0).minimum(last)
    high = along_axes.amax(1).ceil().long().clamp(min=0).minimum(last) + 1
    part = channels[:, low[0] : high[0], low[1] : high[1], low[2] : high[2]].float()
    unit = (2 * (indices - low) + 1) / (high - low) - 1
    return functional.grid_sample(part[None], unit.flip(-1)[None], align_corners=False)[0]


def _sample_whole_slices(channels: Tensor, planes: Tensor, indices: Tensor) -> Tensor:
    """The same samples, several times faster, where each slice of the patch lies in one slice of the source."""
    present = (planes >= 0) & (planes < channels.shape[1])
    slices = channels[:, planes.clamp(0, channels.shape[1] - 1)].movedim(0, 1).float()
    unit = (2 * indices + 1) / torch.tensor(channels.shape[2:]) - 1
    return functional.grid_sample(slices, unit.flip(-1), align_corners=False).movedim(0, 1) * present[:, None, None]


def blurred(image: Tensor, sigma_pixels: float) -> Tensor:
    """An in-plane Gaussian blur over the last two axes."""

    def matrix(size: int) -> Tensor:
        places = torch.arange(size)
        weights = torch.exp(-0.5 * ((places[:, None] - places) / sigma_pixels) ** 2)
        # Denormal numbers would slow the products down many times.
        weights[weights < 1e-4] = 0
        return weights / weights.sum(1, keepdim=True)

    return matrix(image.shape[-2]) @ image @ matrix(image.shape[-1]).T


def vary_t2(rng: Generator, image: Tensor) -> Tensor:
    """Another coil, contrast, sharpness and noise level. `image` is (slices, rows, columns) with tissue near 1."""
    image = image.clamp(min=0) ** float(np.exp(rng.normal(0, 0.22)))
    if rng.random() < 0.7:
        image = image * torch.exp(rng.uniform(0.05, 0.3) * smooth_field(rng, 1, (2, 4, 4), image.shape)[0])
    if rng.random() < 0.25:
        image = image * (1 + 0.05 * noise(rng, len(image), 1, 1))
    if rng.random() < 0.4:
        image = torch.lerp(image, blurred(image, rng.uniform(0.5, 1.2)), rng.uniform(-0.8, 1))
    if rng.random() < 0.4:
        image = image + rng.uniform(0.02, 0.15) * noise(rng, *image.shape)
    return image
