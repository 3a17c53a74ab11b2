"""Training of the two gland networks: a coarse one that finds the gland, and a fine one that outlines its zones."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from dicomnode.imaging.grid import Floats, bounding_box
from dicomnode_models.data.labelled import LabelledExam
from dicomnode_models.networks.unet import ResidualUNet
from dicomnode_models.recipes import GlandRecipe
from dicomnode_models.training import augment
from dicomnode_models.training.loop import Run, fit, in_full_precision
from dicomnode_prostate.analysis.gland_input import normalise_t2

_CROP_MM = 64


@dataclass(frozen=True)
class GlandSource:
    channels: Tensor
    """T2 over its gland median, inside the image, gland, peripheral zone, zone known."""
    spacing_mm: Floats
    centre_index: Floats
    whole_field: bool
    has_zones: bool


def make_gland_source(exam: LabelledExam, recipe: GlandRecipe) -> GlandSource:
    assert exam.t2 is not None
    assert exam.gland is not None
    upright = exam.t2.grid.upright()
    spacing_mm = np.array(recipe.window.spacing_mm(upright)) * (1, 0.8, 0.8)
    extent_mm = upright.shape * upright.spacing_mm
    slices, rows, columns = np.round(extent_mm / spacing_mm).astype(int).tolist()
    grid = upright.window(upright.centre_lps_mm, (slices, rows, columns), spacing_mm)
    zones = exam.zones or exam.gland.with_voxels(np.zeros(exam.gland.grid.shape, np.uint8))
    masks = (exam.gland, zones.with_voxels(zones.voxels == 1), zones.with_voxels(zones.voxels > 0))
    gland, peripheral, known = (mask.resampled(grid).voxels for mask in masks)
    t2 = exam.t2.resampled(grid).voxels
    channels = np.stack([t2 / np.median(t2[gland > 0.5]), np.ones_like(t2), gland, peripheral, known])
    centre = np.array([(axis.start + axis.stop - 1) / 2 for axis in bounding_box(gland > 0.5)])
    return GlandSource(
        torch.from_numpy(channels).half(),
        spacing_mm,
        centre,
        bool(extent_mm[1] > 1.5 * _CROP_MM),
        exam.zones is not None,
    )


def _patch(rng: Generator, source: GlandSource, recipe: GlandRecipe) -> Tensor:
    """Channels: network input, weight in the loss, gland, peripheral zone, zone known."""
    pixel_mm = recipe.window.pixel_mm
    spread_mm = recipe.off_centre_mm * (2 if source.whole_field and rng.random() < 0.15 else 1)
    centre = source.centre_index + rng.normal(0, (9, spread_mm, spread_mm)) / source.spacing_mm
    centre[0] = np.round(centre[0])
    offsets_mm = augment.random_offsets_mm(rng, recipe.patch, (source.spacing_mm[0], pixel_mm, pixel_mm))
    patch = augment.sample(source.channels.float(), source.spacing_mm, centre, offsets_mm)
    inside = patch[1] > 0.7
    patch /= patch[1].clamp(min=0.7)
    if source.whole_field and rng.random() < 0.25:
        # Otherwise a blank border would tell the network which data set, and so whose outlines, it is looking at.
        from_gland_mm = offsets_mm + torch.from_numpy((centre - source.centre_index) * source.spacing_mm)
        inside &= (from_gland_mm[..., 1:] - torch.from_numpy(rng.normal(0, 4, 2))).abs().amax(-1) < _CROP_MM / 2
    image = augment.vary_t2(rng, patch[0]).masked_fill(~inside, torch.nan)
    image = torch.from_numpy(normalise_t2(image.numpy(), pixel_mm))
    patch[0] = (image * float(np.exp(rng.normal(0, 0.12))) + rng.normal(0, 0.12)) * inside
    patch[1] = inside
    return patch


def masked_dice_loss(probability: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    """Over the whole batch, so that a patch without the structure needs no special case."""
    return 1 - (2 * (probability * target * weight).sum() + 1) / (((probability + target) * weight).sum() + 1)


def _loss(logits: Tensor, batch: Tensor) -> Tensor:
    _, inside, gland, peripheral, known = batch.unbind(1)
    gland_logit, zone_logit = logits.unbind(2)
    entropy = functional.binary_cross_entropy_with_logits
    known = known * inside
    peripheral = (peripheral / known.clamp(min=1e-3)).clamp(max=1)
    gland_dice = [masked_dice_loss(*one) for one in zip(gland_logit.sigmoid(), gland, inside, strict=True)]
    gland_loss = entropy(gland_logit, gland.clamp(max=1), inside) + torch.stack(gland_dice).mean()
    zone_entropy = entropy(zone_logit, peripheral, known, reduction="sum") / (known.sum() + 1000)
    return gland_loss + 0.3 * (zone_entropy + masked_dice_loss(zone_logit.sigmoid(), peripheral, known))


def train_gland(network: ResidualUNet, sources: Sequence[GlandSource], recipe: GlandRecipe, run: Run) -> None:
    weights = np.array([recipe.whole_field_weight if source.whole_field else 1.0 for source in sources])
    # Few exams have both zones and a whole field of view, and those are the most like what the node receives.
    weights *= [2 if source.whole_field and source.has_zones else 1 for source in sources]

    def loss_at(rng: Generator, device: torch.device) -> Tensor:
        with in_full_precision():
            drawn = rng.choice(len(sources), recipe.exams_a_step, p=weights / weights.sum())
            batch = torch.stack([_patch(rng, sources[index], recipe) for index in drawn]).to(device)
        return _loss(network(batch[:, 0, :, None]), batch)

    fit(network, loss_at, run, recipe.learning_rate)
