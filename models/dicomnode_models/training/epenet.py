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
from dicomnode_models.training.loop import Batch, BatchMaker, Run, Task, fit
from dicomnode_models.training.optimiser import Rates
from dicomnode_models.training.samples import SampleSource, outline_known
from dicomnode_prostate.analysis.extension_input import epenet_channels, learn_landmarks
from dicomnode_prostate.plan import SIGNIFICANT_GRADE, EPENetPlan

_CORRNET_STEPS = 500


def learn_plan(exams: Sequence[TrainingExam], recipe: EPENetRecipe) -> EPENetPlan:
    """The landmarks of the Nyul standardisation."""

    def landmarks(channel: int, having: Sequence[TrainingExam]) -> tuple[float, ...]:
        if not having:
            raise NodeError("EPENet needs at least one training exam with T2, ADC and high-b images")
        return learn_landmarks(exam.channels[channel][exam.channels[3] > 0.5].float().numpy() for exam in having)

    return EPENetPlan(
        window=recipe.window,
        t2_landmarks=landmarks(0, [exam for exam in exams if exam.has_t2]),
        adc_landmarks=landmarks(1, [exam for exam in exams if exam.has_diffusion]),
    )


def balanced_cross_entropy(logits: Tensor, shares: Tensor, balance: float) -> Tensor:
    """`shares` is each voxel's share in each class, all zero where unknown. Classes are on axis 2."""
    counts = shares.sum((0, 1, 3, 4))
    weights = counts.clamp(min=1) ** -balance
    losses = -(logits.log_softmax(2) * shares).sum((0, 1, 3, 4))
    return (weights * losses).sum() / (weights * counts).sum().clamp(min=1e-6)


def _images(sample: Sample, plan: EPENetPlan) -> Tensor:
    gland = (sample.gland > 0.5).numpy()
    return torch.from_numpy(
        epenet_channels(sample.t2.numpy(), sample.adc.numpy(), gland if gland.any() else ~gland, plan)
    )


def _class_shares(sample: Sample) -> Tensor:
    shares = torch.zeros(CLASS_COUNT, *sample.gland.shape)
    for lesion in sample.lesions:
        if lesion.outlined:
            # A lesion that a reader outlined without a grade is taken for a significant one.
            shares[1 + (lesion.grade is None or lesion.grade >= SIGNIFICANT_GRADE)] += lesion.mask
    shares[0] = (1 - shares.sum(0)).clamp(min=0)
    return (shares * outline_known(sample, reach_mm=12)).movedim(0, 1)


def train_corrnet(
    corrnet: CorrNet, exams: Sequence[TrainingExam], plan: EPENetPlan, recipe: EPENetRecipe, run: Run
) -> None:
    stained = [exam for exam in exams if exam.has_histology and exam.has_diffusion]
    if not stained:
        raise NodeError("the three-branch EPENet needs exams with a registered histology.nii.gz; none has one")

    def make_batch(rng: Generator) -> Batch:
        samples = [
            warp(rng, stained[index], recipe.patch, plan.window.pixel_mm, 0.5, whole_gland=False)
            for index in rng.integers(len(stained), size=recipe.exams_a_step)
        ]
        mri = torch.cat([_images(sample, plan) for sample in samples])
        colours = torch.cat([sample.histology.movedim(0, 1) for sample in samples])
        tissue = (torch.cat([sample.gland for sample in samples]) > 0.5) & colours.any(1)
        return mri, colours, tissue

    def loss(batch: Batch) -> Tensor:
        mri, colours, tissue = batch
        if tissue.sum() < 2:
            return 0 * corrnet.from_mri.bias.sum()
        within = colours.movedim(1, -1)[tissue]
        colours = (colours - within.mean(0)[:, None, None]) / (within.std(0)[:, None, None] + 1e-6)
        with torch.autocast(mri.device.type, enabled=False):
            return corrnet.loss(corrnet.features(mri)[tissue], corrnet.features(colours)[tissue])

    fit(corrnet, Task(make_batch, loss), run, Rates(1e-2, weight_decay=0))


def _batch_maker(samples: SampleSource, plan: EPENetPlan, recipe: EPENetRecipe) -> BatchMaker:
    def make_batch(rng: Generator) -> Batch:
        drawn = list(samples.draw(rng, recipe.exams_a_step, recipe.patch, plan.window.pixel_mm, 1, whole_gland=False))
        images = torch.stack([_images(sample, plan) for sample in drawn])
        return images, torch.stack([_class_shares(sample) for sample in drawn])

    return make_batch


def train_epenet(
    network: CorrSigNIA | UNetEPE,
    samples: SampleSource,
    validation: SampleSource,
    plan: EPENetPlan,
    recipe: EPENetRecipe,
    run: Run,
) -> None:
    """The three-branch network first learns its CorrNet, which then stays fixed."""
    if isinstance(network, CorrSigNIA) and network.corrnet:
        exams = list({id(exam): exam for group in samples.groups for exam in group}.values())
        checkpoint = run.checkpoint.with_stem(f"corrnet-for-{run.checkpoint.stem}")
        corrnet_run = replace(run, checkpoint=checkpoint, steps=min(run.steps, _CORRNET_STEPS))
        train_corrnet(network.corrnet, exams, plan, recipe, corrnet_run)
        network.corrnet.requires_grad_(False)

    def loss(batch: Batch) -> Tensor:
        images, shares = batch
        fused, *sides = (balanced_cross_entropy(logits, shares, recipe.class_balance) for logits in network(images))
        return fused + (0.5 * torch.stack(sides).mean() if sides else 0)

    make_validation_batch = _batch_maker(validation, plan, recipe) if validation.groups else None
    task = Task(_batch_maker(samples, plan, recipe), loss, make_validation_batch)
    fit(network, task, run, Rates(recipe.learning_rate))
