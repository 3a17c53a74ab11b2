"""Training of EPENet's cancer-probability network. Algorithm 1, which turns it into extension, has no weights."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from numpy.random import Generator
from torch import Tensor

from dicomnode.errors import NodeError
from dicomnode_models.networks.corrnet import CorrNet
from dicomnode_models.networks.epenet import CLASS_COUNT, CorrSigNIA, UNetEPE
from dicomnode_models.recipes import EPENetRecipe
from dicomnode_models.training.exams import Sample, TrainingExam, warp
from dicomnode_models.training.loop import Run, fit, in_full_precision
from dicomnode_models.training.samples import SampleSource, outline_known
from dicomnode_prostate.analysis.extension_input import epenet_channels, learn_landmarks
from dicomnode_prostate.plan import SIGNIFICANT_GRADE, EPENetPlan


def learn_plan(hosts: Sequence[TrainingExam], recipe: EPENetRecipe) -> EPENetPlan:
    def landmarks(channel: int, having: Sequence[TrainingExam]) -> tuple[float, ...]:
        if not having:
            raise NodeError("EPENet needs at least one training exam with T2, ADC and high-b images")
        return learn_landmarks(host.channels[channel][host.channels[3] > 0.5].float().numpy() for host in having)

    return EPENetPlan(
        window=recipe.window,
        t2_landmarks=landmarks(0, [host for host in hosts if host.has_t2]),
        adc_landmarks=landmarks(1, [host for host in hosts if host.has_diffusion]),
    )


def balanced_cross_entropy(logits: Tensor, shares: Tensor, balance: float) -> Tensor:
    """`shares` is each voxel's share in each class, all zero where unknown. Classes are on axis 2."""
    counts = shares.sum((0, 1, 3, 4))
    weights = counts.clamp(min=1) ** -balance
    losses = -(logits.log_softmax(2) * shares).sum((0, 1, 3, 4))
    return (weights * losses).sum() / (weights * counts).sum().clamp(min=1e-6)


def _images(scene: Sample, plan: EPENetPlan) -> Tensor:
    gland = (scene.gland > 0.5).numpy()
    return torch.from_numpy(
        epenet_channels(scene.t2.numpy(), scene.adc.numpy(), gland if gland.any() else ~gland, plan)
    )


def _class_shares(scene: Sample) -> Tensor:
    shares = torch.zeros(CLASS_COUNT, *scene.gland.shape)
    for lesion in scene.lesions:
        if lesion.outlined:
            # A lesion that a reader outlined without a grade is taken for a significant one.
            shares[1 + (lesion.grade is None or lesion.grade >= SIGNIFICANT_GRADE)] += lesion.mask
    shares[0] = (1 - shares.sum(0)).clamp(min=0)
    return (shares * outline_known(scene, reach_mm=12)).movedim(0, 1)


def train_corrnet(
    corrnet: CorrNet, hosts: Sequence[TrainingExam], plan: EPENetPlan, recipe: EPENetRecipe, run: Run
) -> None:
    stained = [host for host in hosts if host.has_histology and host.has_diffusion]
    if not stained:
        raise NodeError("the three-branch EPENet needs exams with a registered histology.nii.gz; none has one")

    def loss_at(rng: Generator, device: torch.device) -> Tensor:
        with in_full_precision():
            scenes = [
                warp(rng, stained[index], recipe.patch, plan.window.pixel_mm, 0.5, whole_gland=False)
                for index in rng.integers(len(stained), size=recipe.exams_a_step)
            ]
            colours = torch.cat([scene.histology.movedim(0, 1) for scene in scenes]).to(device)
            tissue = (torch.cat([scene.gland for scene in scenes]).to(device) > 0.5) & colours.any(1)
            if tissue.sum() < 2:
                return 0 * corrnet.from_mri.bias.sum()
            within = colours.movedim(1, -1)[tissue]
            colours = (colours - within.mean(0)[:, None, None]) / (within.std(0)[:, None, None] + 1e-6)
            mri = torch.cat([_images(scene, plan) for scene in scenes]).to(device)
            return corrnet.loss(corrnet.features(mri)[tissue], corrnet.features(colours)[tissue])

    fit(corrnet, loss_at, run, learning_rate=1e-2, weight_decay=0)


def train_epenet(
    network: CorrSigNIA | UNetEPE, scenes: SampleSource, plan: EPENetPlan, recipe: EPENetRecipe, run: Run
) -> None:
    if isinstance(network, CorrSigNIA) and network.corrnet:
        hosts = list({id(host): host for group in scenes.groups for host in group}.values())
        first = replace(
            run, checkpoint=run.checkpoint.with_stem(f"corrnet-for-{run.checkpoint.stem}"), steps=min(run.steps, 500)
        )
        train_corrnet(network.corrnet, hosts, plan, recipe, first)
        network.corrnet.requires_grad_(False)

    def loss_at(rng: Generator, device: torch.device) -> Tensor:
        with in_full_precision():
            drawn = list(
                scenes.draw(rng, recipe.exams_a_step, recipe.patch, plan.window.pixel_mm, 1, whole_gland=False)
            )
            images = torch.stack([_images(scene, plan) for scene in drawn]).to(device)
            shares = torch.stack([_class_shares(scene) for scene in drawn]).to(device)
        fused, *sides = (balanced_cross_entropy(logits, shares, recipe.class_balance) for logits in network(images))
        return fused + (0.5 * torch.stack(sides).mean() if sides else 0)

    fit(network, loss_at, run, recipe.learning_rate)
