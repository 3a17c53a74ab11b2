"""Training of the two gland networks: a coarse one that finds the gland, and a fine one that outlines its zones."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from dicomnode.imaging.grid import Floats, bounding_box
from dicomnode.imaging.volume import Volume
from dicomnode_models.data.labelled import LabelledExam
from dicomnode_models.evaluation.statistics import dice
from dicomnode_models.networks.unet import ResidualUNet
from dicomnode_models.recipes import GlandRecipe
from dicomnode_models.training import augment
from dicomnode_models.training.loop import Batch, BatchMaker, Run, Task, fit
from dicomnode_models.training.optimiser import Rates
from dicomnode_prostate.analysis.gland_input import normalise_t2
from dicomnode_prostate.anatomy.zones import PERIPHERAL

_CROP_MM = 64
# Sources are kept a little finer than the network's pixels, as warping blurs them.
_SOURCE_PIXEL_SHARE = 0.8
# Zones that agree less than this with their own gland mask were laid beside the image.
_MIN_ZONE_AGREEMENT = 0.85
_ZONE_ENTROPY_WEIGHT = 0.5
_ZONE_DICE_WEIGHT = 0.7


@dataclass(frozen=True)
class GlandSource:
    """One exam, ready to be cut into patches."""

    channels: Tensor
    """T2 over its gland median, inside the image, gland, peripheral zone, zone known."""
    spacing_mm: Floats
    centre_index: Floats
    whole_field: bool
    has_zones: bool


def make_gland_source(exam: LabelledExam, recipe: GlandRecipe) -> GlandSource:
    """Resamples an exam that has a T2 and a gland mask."""
    assert exam.t2 is not None
    assert exam.gland is not None
    upright = exam.t2.grid.upright()
    spacing_mm = np.array(recipe.window.spacing_mm(upright)) * (1, _SOURCE_PIXEL_SHARE, _SOURCE_PIXEL_SHARE)
    extent_mm = upright.shape * upright.spacing_mm
    slices, rows, columns = np.round(extent_mm / spacing_mm).astype(int).tolist()
    grid = upright.window(upright.centre_lps_mm, (slices, rows, columns), spacing_mm)

    t2 = exam.t2.resampled(grid).voxels
    gland = exam.gland.resampled(grid).voxels
    peripheral = zone_known = np.zeros_like(gland)
    zones = _trusted_zones(exam.zones, exam.gland)
    if zones:
        peripheral = zones.with_voxels(zones.voxels == PERIPHERAL).resampled(grid).voxels
        zone_known = zones.with_voxels(zones.voxels > 0).resampled(grid).voxels
    channels = np.stack([t2 / np.median(t2[gland > 0.5]), np.ones_like(t2), gland, peripheral, zone_known])
    return GlandSource(
        torch.from_numpy(channels).half(),
        spacing_mm,
        centre_index=np.array([(axis.start + axis.stop - 1) / 2 for axis in bounding_box(gland > 0.5)]),
        whole_field=bool(extent_mm[1] > 1.5 * _CROP_MM),
        has_zones=zones is not None,
    )


def _trusted_zones(zones: Volume | None, gland: Volume) -> Volume | None:
    if zones is None or dice(zones.resampled_labels(gland.grid).voxels > 0, gland.voxels) < _MIN_ZONE_AGREEMENT:
        return None
    return zones


def _patch(rng: Generator, source: GlandSource, recipe: GlandRecipe) -> Tensor:
    """Channels: network input, weight in the loss, gland, peripheral zone, zone known."""
    pixel_mm = recipe.window.pixel_mm
    spread_mm = recipe.off_centre_mm
    if source.whole_field and rng.random() < 0.15:
        spread_mm *= 2
    centre = source.centre_index + rng.normal(0, (recipe.off_level_mm, spread_mm, spread_mm)) / source.spacing_mm
    centre[0] = np.round(centre[0])
    offsets_mm = augment.random_offsets_mm(rng, recipe.patch, (source.spacing_mm[0], pixel_mm, pixel_mm))
    patch = augment.sample(source.channels, source.spacing_mm, centre, offsets_mm)
    inside = patch[1] > 0.7
    patch /= patch[1].clamp(min=0.7)
    if source.whole_field and rng.random() < 0.25:
        # Otherwise a blank border would tell the network which data set, and so whose outlines, it is looking at.
        crop_centre_mm = ((source.centre_index - centre) * source.spacing_mm)[1:] + rng.normal(0, 4, 2)
        from_crop_centre_mm = offsets_mm[..., 1:] - torch.from_numpy(crop_centre_mm).float()
        inside &= from_crop_centre_mm.abs().amax(-1) < _CROP_MM / 2
    image = augment.vary_t2(rng, patch[0]).masked_fill(~inside, torch.nan)
    image = torch.from_numpy(normalise_t2(image.numpy(), pixel_mm))
    patch[0] = (image * float(np.exp(rng.normal(0, 0.12))) + rng.normal(0, 0.12)) * inside
    patch[1] = inside
    return patch


def masked_dice_loss(probability: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    """One loss for each patch. The added 1 lets a patch without the structure pass with no special case."""
    overlap = (probability * target * weight).flatten(1).sum(1)
    total = ((probability + target) * weight).flatten(1).sum(1)
    return 1 - (2 * overlap + 1) / (total + 1)


def _loss(logits: Tensor, patches: Tensor) -> Tensor:
    """Where an exam has zones, they are its gland, and each zone's Dice also teaches the gland's edge."""
    _, inside, gland, peripheral, zone_known = patches.unbind(1)
    gland_logit, zone_logit = logits.unbind(2)
    has_zones = (zone_known * inside).flatten(1).any(1)[:, None, None, None]
    gland = torch.where(has_zones, zone_known, gland).clamp(max=1)
    peripheral = (peripheral / zone_known.clamp(min=1e-3)).clamp(max=1)
    entropy = functional.binary_cross_entropy_with_logits
    in_gland = gland_logit.sigmoid()
    gland_loss = entropy(gland_logit, gland, inside) + masked_dice_loss(in_gland, gland, inside).mean()

    zone_known = zone_known * inside
    zone_entropy = entropy(zone_logit, peripheral, zone_known, reduction="sum") / (zone_known.sum() + 1000)
    in_peripheral = in_gland * zone_logit.sigmoid()
    peripheral_dice = masked_dice_loss(in_peripheral, gland * peripheral, inside * has_zones)
    transition_dice = masked_dice_loss(in_gland - in_peripheral, gland * (1 - peripheral), inside * has_zones)
    zone_dice = (peripheral_dice + transition_dice).mean()
    return gland_loss + _ZONE_ENTROPY_WEIGHT * zone_entropy + _ZONE_DICE_WEIGHT * zone_dice


def _batch_maker(sources: Sequence[GlandSource], recipe: GlandRecipe) -> BatchMaker:
    weights = np.array([recipe.whole_field_weight if source.whole_field else 1.0 for source in sources])
    # Few exams have both zones and a whole field of view, and those are the most like what the node receives.
    weights *= [2 if source.whole_field and source.has_zones else 1 for source in sources]

    def make_batch(rng: Generator) -> Batch:
        drawn = rng.choice(len(sources), recipe.exams_a_step, p=weights / weights.sum())
        return [torch.stack([_patch(rng, sources[index], recipe) for index in drawn])]

    return make_batch


def train_gland(
    network: ResidualUNet,
    sources: Sequence[GlandSource],
    validation: Sequence[GlandSource],
    recipe: GlandRecipe,
    run: Run,
) -> None:
    def loss(batch: Batch) -> Tensor:
        (patches,) = batch
        return _loss(network(patches[:, 0, :, None]), patches)

    task = Task(_batch_maker(sources, recipe), loss, _batch_maker(validation, recipe) if validation else None)
    fit(network, task, run, Rates(recipe.learning_rate, uses_muon=recipe.optimiser == "muon"))
