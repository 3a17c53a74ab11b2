"""Training of UCNet on whole exams and on single slices through findings."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from dicomnode_models.data.finding_slices import FindingSlice
from dicomnode_models.networks.ucnet import UCNet
from dicomnode_models.recipes import UCNetRecipe
from dicomnode_models.training import augment
from dicomnode_models.training.exams import Sample
from dicomnode_models.training.loop import Run, fit, in_full_precision
from dicomnode_models.training.samples import SampleSource, outline_known
from dicomnode_models.training.simulate import vary_diffusion
from dicomnode_models.training.ucnet_losses import UNKNOWN, Supervision, Weights, strong_histogram_loss, ucnet_loss
from dicomnode_prostate.analysis.lesion_input import (
    SCORE_WINDOW_MM,
    Sequences,
    score_inputs,
    sequences_on,
    ucnet_channels,
)
from dicomnode_prostate.anatomy.sextants import SEXTANT_SHARE, SEXTANTS
from dicomnode_prostate.plan import UCNetPlan

_MAX_TARGETS = 4
_MIN_REGION_VOXELS = 2


def scene_images(scene: Sample, plan: UCNetPlan, with_t2: bool = True) -> Tensor:
    sequences = Sequences(scene.t2.numpy() * with_t2, scene.adc.numpy(), scene.high_b.numpy())
    return torch.from_numpy(ucnet_channels(sequences, (scene.gland > 0.5).numpy(), plan.normalisation))


def scene_supervision(scene: Sample, plan: UCNetPlan) -> Supervision:
    """For one exam, without the batch axis. Regions are the six sextants, then the targets."""
    host, sextants = scene.host, scene.sextant_masks()
    lesions = [lesion for lesion in scene.lesions if (lesion.mask > 0.5).sum() >= _MIN_REGION_VOXELS]
    grades = [0 if grade is None and host.targets_complete else grade for grade in host.sextant_grades]
    if host.grade is not None and plan.class_of(host.grade) == 0:
        grades = [grade or 0 for grade in grades]

    outline = torch.zeros_like(scene.gland)
    for lesion in lesions:
        if lesion.outlined:
            outline = torch.maximum(outline, lesion.mask)
        shares = (sextants * lesion.mask).sum((1, 2, 3)) / (scene.gland * lesion.mask).sum().clamp(min=1)
        for index in np.flatnonzero(shares.numpy() > 0.02).tolist():
            own = grades[index]
            if lesion.grade is None or (shares[index] < SEXTANT_SHARE and lesion.grade > (own or 0)):
                grades[index] = host.sextant_grades[index] if lesion.grade is None else None
            elif own is not None or plan.class_of(lesion.grade) == plan.classes - 1:
                grades[index] = max(own or 0, lesion.grade)

    lesions = lesions[:_MAX_TARGETS]
    padding = _MAX_TARGETS - len(lesions)
    grades = [grade if mask.any() else None for grade, mask in zip(grades, sextants, strict=True)]
    grades += [lesion.grade for lesion in lesions] + [None] * padding
    masks = [(lesion.mask > 0.5).float() for lesion in lesions] + [torch.zeros_like(outline)] * padding
    return Supervision(
        lesion=outline,
        lesion_known=outline_known(scene, reach_mm=6),
        regions=torch.cat([sextants, torch.stack(masks)]),
        classes=torch.tensor([UNKNOWN if grade is None else plan.class_of(grade) for grade in grades]),
        is_target=torch.arange(len(grades)) >= len(SEXTANTS),
        is_outlined=torch.tensor([False] * len(SEXTANTS) + [one.outlined for one in lesions] + [False] * padding),
    )


class SliceSource:
    """Warped finding slices, significant and other ones in turn."""

    def __init__(self, findings: Sequence[FindingSlice], recipe: UCNetRecipe) -> None:
        self._recipe = recipe
        self._by_label = [[_slice_channels(f) for f in findings if f.significant == label] for label in (False, True)]

    def __bool__(self) -> bool:
        return all(self._by_label) and self._recipe.slices_a_step > 0

    def draw(self, rng: Generator) -> tuple[Tensor, Tensor, Tensor]:
        """Images, discs and labels."""
        plan, strength = self._recipe.plan, self._recipe.augmentation
        pixel_mm = plan.window.pixel_mm
        size = round(SCORE_WINDOW_MM / pixel_mm)
        labels = np.arange(self._recipe.slices_a_step) % 2
        images, discs = [], []
        for label in labels:
            channels = self._by_label[label][rng.integers(len(self._by_label[label]))]
            offsets_mm = augment.random_offsets_mm(rng, (1, size, size), (1, pixel_mm, pixel_mm), strength)
            # The mark stays at the centre of the window, give or take a radiologist's aim.
            offsets_mm -= offsets_mm[0, size // 2 - 1 : size // 2 + 1, size // 2 - 1 : size // 2 + 1].mean((0, 1))
            offsets_mm[..., 0] = 0
            centre = [0, *(32 + rng.normal(0, 0.7 * strength, 2))]
            adc, high_b = augment.sample(channels, (1, 1, 1), centre, offsets_mm)
            if strength:
                adc, high_b = vary_diffusion(rng, adc, high_b, pixel_mm)
            sequences = Sequences(np.zeros_like(adc.numpy()), adc.numpy(), high_b.numpy())
            image, disc, _ = score_inputs(sequences, pixel_mm, plan.normalisation)
            images.append(image)
            discs.append(disc[None])
        return torch.from_numpy(np.stack(images)), torch.from_numpy(np.stack(discs)), torch.from_numpy(labels)[:, None]


def _slice_channels(finding: FindingSlice) -> Tensor:
    upright = finding.diffusion.adc.grid.upright()
    grid = upright.window(finding.position_lps_mm, (1, 65, 65), (upright.spacing_mm[0], 1, 1))
    sequences = sequences_on(grid, None, finding.diffusion)
    signal = sequences.high_b[sequences.high_b > min(0.5, 0.05 * sequences.high_b.max())]
    return torch.from_numpy(
        np.stack([sequences.adc, sequences.high_b / (np.percentile(signal, 60) if signal.size else 1)])
    )


def train_ucnet(
    network: UCNet, scenes: SampleSource, findings: Sequence[FindingSlice], recipe: UCNetRecipe, run: Run
) -> None:
    plan, weights, slices = recipe.plan, Weights.of_experiment(recipe.experiment), SliceSource(findings, recipe)

    def exam_loss(rng: Generator, device: torch.device) -> Tensor:
        with in_full_precision():
            drawn = list(scenes.draw(rng, recipe.exams_a_step, recipe.patch, plan.window.pixel_mm, recipe.augmentation))
            images = torch.stack([scene_images(scene, plan, rng.random() >= recipe.t2_dropout) for scene in drawn])
            each = [scene_supervision(scene, plan) for scene in drawn]
            truth = Supervision(*map(torch.stack, zip(*each, strict=True))).to(device)
        return ucnet_loss(network(images.to(device), truth.regions), truth, weights, recipe.region_net_on_targets)

    def slice_loss(rng: Generator, device: torch.device) -> Tensor:
        with in_full_precision():
            images, discs, labels = (tensor.to(device) for tensor in slices.draw(rng))
        prediction = network(images, discs)
        # The slices say only whether a finding is significant, whatever K is.
        split = prediction.histograms.tensor_split([plan.first_significant_class], dim=-1)
        two_bins = torch.stack([part.sum(-1) for part in split], dim=-1)
        loss = strong_histogram_loss(two_bins, labels, torch.ones_like(labels, dtype=torch.bool))
        # A cancer has a lesion at its spot. The rest of the slice is unlabelled.
        peak = prediction.lesion_logit.masked_fill(discs[:, 0] < 0.5, -20).flatten(1).amax(1)
        return loss + 0.2 * weights.segmentation * (functional.softplus(-peak) * labels[:, 0]).mean()

    def loss_at(rng: Generator, device: torch.device) -> Tensor:
        losses = [exam_loss(rng, device)] if scenes.groups and recipe.exams_a_step else []
        losses += [recipe.slice_weight * slice_loss(rng, device)] if slices else []
        return torch.stack(losses).sum()

    fit(network, loss_at, run, recipe.learning_rate)
