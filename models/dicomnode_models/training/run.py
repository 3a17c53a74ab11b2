"""Trains the members of each network into a run folder."""

import hashlib
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Generic, NamedTuple

import torch
from torch import nn

from dicomnode.bundle import Bundle
from dicomnode.errors import NodeError, UsageError
from dicomnode.imaging.volume import Volume
from dicomnode.system.console import warn
from dicomnode_models.data.folds import fold_of
from dicomnode_models.data.layouts import DataSet
from dicomnode_models.networks.build import build_epenet, build_gland_network, build_ucnet
from dicomnode_models.networks.onnx_files import WeightsMisfitError, load_weights
from dicomnode_models.networks.ucnet import UCNet
from dicomnode_models.recipes import Fold, GlandRecipe, LesionRecipe, Recipe
from dicomnode_models.record import EPENET_PLAN, RunRecord, member_name
from dicomnode_models.training.epenet import learn_plan, train_epenet
from dicomnode_models.training.exams import TrainingExam
from dicomnode_models.training.gland import train_gland
from dicomnode_models.training.loop import Run, is_finished, training_device
from dicomnode_models.training.prepared import Item, OfPatient, Prepared, prepare
from dicomnode_models.training.samples import SampleSource
from dicomnode_models.training.simulate import Simulator
from dicomnode_models.training.slice_batches import SliceSource
from dicomnode_models.training.ucnet import Lessons, train_ucnet
from dicomnode_prostate.analysis.analyser import ProstateAnalyser
from dicomnode_prostate.anatomy.zones import Anatomy
from dicomnode_prostate.plan import EPENetPlan, Plan

_SEED_OF_ALL = 99


class Split(NamedTuple, Generic[Item]):
    """What a member learns from, and what chooses its best checkpoint. Its own fold is in neither."""

    training: list[Item]
    validation: list[Item]


def split(items: Sequence[OfPatient[Item]], fold: Fold, recipe: Recipe) -> Split[Item]:
    """By patient. With too few men for validation, all of them teach."""
    allowed = [item for item in items if fold_of(item.patient) != fold]
    validating = {item.patient for item in allowed if _lot(item.patient) < recipe.validation_share}
    if len(validating) < recipe.min_validation_patients:
        validating = set()
    return Split(
        [item.item for item in allowed if item.patient not in validating],
        [item.item for item in allowed if item.patient in validating],
    )


def _lot(patient: str) -> float:
    """From 0 to 1. It depends on the name alone, and not on the man's fold."""
    return int.from_bytes(hashlib.sha256(f"validation {patient.lower()}".encode()).digest()[:4]) / 2**32


def train(
    data: DataSet, folder: Path, record: RunRecord, networks: Sequence[str], folds: Sequence[Fold] | None
) -> None:
    """Members that are finished are skipped, and one that was cut off resumes."""
    record.claim(folder)
    members = [(name, fold) for name in networks for fold in record.config.recipe(name).members]
    wanted = [(name, fold) for name, fold in members if not folds or fold in folds]
    due = [(name, fold) for name, fold in wanted if not is_finished(folder / f"{member_name(name, fold)}.pt")]
    if not due:
        return

    @cache
    def analyser() -> ProstateAnalyser:
        base = ProstateAnalyser(record.base_bundle())
        if base.plan.outside_gland and base.plan.outside_gland.needs_diffusion:
            # Many training exams have only a T2.
            base.plan = base.plan.model_copy(update={"outside_gland": None})
        return base

    def outline(t2: Volume) -> Anatomy:
        return analyser().outline(t2).anatomy

    with tempfile.TemporaryDirectory(prefix="cache-", dir=folder) as scratch:
        prepared = prepare(data, record.config, {name for name, _ in due}, outline, Path(scratch))
        warn(f"Read {len(data.exams)} exams ({data.layout}). Training on the {training_device().type.upper()}.")
        trained = [Member(prepared, folder, record, name, fold).train() for name, fold in due]
    has_finished_before = len(due) < len(wanted)
    if not any(trained) and not has_finished_before:
        raise NodeError("the data has no labels that these networks can learn from; see docs/researcher/training.md")


class Member:
    """One member of an ensemble, to be trained."""

    def __init__(self, prepared: Prepared, folder: Path, record: RunRecord, network: str, fold: Fold) -> None:
        self._prepared = prepared
        self._folder = folder
        self._record = record
        self._network = network
        self._fold = fold
        self._name = member_name(network, fold)
        held_out = None if fold == "all" else fold
        seed = record.seed + (_SEED_OF_ALL if held_out is None else held_out)
        self._run = Run(folder / f"{self._name}.pt", record.config.recipe(network).steps, seed, held_out)

    def train(self) -> bool:
        """Returns False where the data has nothing to teach this network."""
        torch.manual_seed(self._run.seed)
        recipe = self._record.config.recipe(self._network)
        if isinstance(recipe, GlandRecipe):
            is_trained = self._train_gland(recipe)
        elif self._network == "ucnet":
            is_trained = self._train_ucnet()
        else:
            is_trained = self._train_epenet()
        if not is_trained:
            warn(f"{self._name}: skipped, as no training exam has what it learns from")
        return is_trained

    def _train_gland(self, recipe: GlandRecipe) -> bool:
        sources = split(self._prepared.gland_sources[self._network], self._fold, recipe)
        if not sources.training:
            return False
        network = build_gland_network(recipe)
        self._start(network)
        train_gland(network, sources.training, sources.validation, recipe, self._run)
        return True

    def _train_ucnet(self) -> bool:
        recipe = self._record.config.ucnet
        exams = split(self._prepared.exams if recipe.exams_a_step else [], self._fold, recipe)
        stacks = split(self._prepared.stacks, self._fold, recipe)
        training = Lessons(self._samples(exams.training, recipe), SliceSource(stacks.training, recipe))
        validation = Lessons(SampleSource.of(exams.validation, None, "none"), SliceSource(stacks.validation, recipe))
        if not (training.slices.can_teach or any(exam.has_diffusion for exam in exams.training)):
            return False
        network = build_ucnet(recipe)
        self._start_ucnet(network)
        train_ucnet(network, training, validation, recipe, self._run)
        return True

    def _train_epenet(self) -> bool:
        recipe = self._record.config.epenet
        exams = split(self._prepared.exams, self._fold, recipe)
        if not any(exam.has_diffusion for exam in exams.training):
            return False
        network = build_epenet(recipe)
        self._start(network)
        validation = SampleSource.of(exams.validation, None, "none")
        plan = self._epenet_plan(exams.training)
        train_epenet(network, self._samples(exams.training, recipe), validation, plan, recipe, self._run)
        return True

    def _epenet_plan(self, exams: Sequence[TrainingExam]) -> EPENetPlan:
        """The members share one standardisation, so it is learned once, from the patients that all of them see."""
        path = self._folder / EPENET_PLAN
        if not path.exists():
            recipe = self._record.config.epenet
            shared = [exam.item for exam in self._prepared.exams if fold_of(exam.patient) not in recipe.members]
            plan = learn_plan(shared if any(exam.has_diffusion for exam in shared) else exams, recipe)
            path.write_text(plan.model_dump_json())
        return EPENetPlan.model_validate_json(path.read_bytes())

    def _samples(self, exams: Sequence[TrainingExam], recipe: LesionRecipe) -> SampleSource:
        appearances = split(self._prepared.appearances, self._fold, recipe).training
        donors = [exam for exam in exams if any(target.is_true_outline for target in exam.targets)]
        return SampleSource.of(exams, Simulator(appearances, donors), recipe.simulation)

    def _base_file(self) -> Path:
        """The member that left out the same fold, if there is one, so that out-of-fold figures stay so."""
        bundle = Bundle.open(self._record.base_bundle())
        members = bundle.read_plan(Plan).members[self._network]
        return bundle.network_path(self._name if self._name in members else members[0])

    def _start(self, network: nn.Module) -> None:
        if not self._record.fine_tune:
            return
        try:
            load_weights(network, self._base_file())
        except WeightsMisfitError as error:
            raise UsageError(
                f"the {self._network} of this configuration has another shape than that in "
                f"{self._record.base_bundle()}; add --fresh"
            ) from error

    def _start_ucnet(self, network: UCNet) -> None:
        """A U-Net of another size starts silent, so the bundle's scale space alone is a good start for it."""
        if not (self._record.fine_tune and network.scale_space):
            self._start(network)
            return
        for part in ("", "scale_space."):
            try:
                load_weights(network, self._base_file(), part)
            except WeightsMisfitError:
                continue
            return
        warn(f"{self._name}: the bundle's UCNet reads other channels, so this one starts from fresh weights")
