"""Trains the members of each network into a run folder."""

import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import nn

from dicomnode.errors import NodeError, UsageError
from dicomnode.system.console import warn
from dicomnode_models.data.folds import fold_of
from dicomnode_models.data.layouts import DataSet
from dicomnode_models.networks.build import build_network
from dicomnode_models.networks.onnx_files import load_weights
from dicomnode_models.recipes import Fold
from dicomnode_models.record import RunRecord, TrainingRecord, member_name
from dicomnode_models.training.epenet import learn_plan, train_epenet
from dicomnode_models.training.gland import train_gland
from dicomnode_models.training.loop import Run, is_finished, training_device
from dicomnode_models.training.prepared import Prepared, prepare
from dicomnode_models.training.samples import SampleSource
from dicomnode_models.training.simulate import Simulator
from dicomnode_models.training.ucnet import train_ucnet
from dicomnode_prostate.analysis.analyser import ProstateAnalyser


def train(
    data: DataSet, folder: Path, record: RunRecord, networks: Sequence[str], folds: Sequence[Fold] | None
) -> None:
    """Members that are finished are skipped, and one that was cut off resumes."""
    record.claim(folder)
    due = [
        (name, fold)
        for name in networks
        for fold in getattr(record.config, name).members
        if (not folds or fold in folds) and not is_finished(folder / f"{member_name(name, fold)}.pt")
    ]
    if not due:
        return

    @cache
    def analyser() -> ProstateAnalyser:
        return ProstateAnalyser(record.base_bundle())

    with tempfile.TemporaryDirectory(prefix="cache-", dir=folder) as scratch:
        prepared = prepare(
            data, record.config, {name for name, _ in due}, lambda t2: analyser().outline(t2), Path(scratch)
        )
        warn(f"Read {len(data.exams)} exams ({data.layout}). Training on the {training_device().type.upper()}.")
        trained = [train_member(prepared, folder, record, name, fold) for name, fold in due]
    if not any(trained):
        raise NodeError("the data has no labels that these networks can learn from; see docs/researcher/training.md")


def train_member(prepared: Prepared, folder: Path, record: RunRecord, name: str, fold: Fold) -> bool:
    """Returns False where the data has nothing to teach this network."""
    recipe, member = getattr(record.config, name), member_name(name, fold)
    run = Run(
        folder / f"{member}.pt",
        recipe.steps,
        record.seed + (99 if fold == "all" else fold),
        None if fold == "all" else fold,
    )

    def seen(items: Sequence[tuple[str, Any]]) -> list[Any]:
        return [item for patient, item in items if fold_of(patient) != fold]

    sources, hosts = seen(prepared.gland_sources.get(name, [])), seen(prepared.hosts)
    if not (sources if name in prepared.gland_sources else any(host.has_diffusion for host in hosts)):
        warn(f"{member}: skipped, as no training exam has what it learns from")
        return False
    torch.manual_seed(run.seed)
    network: Any = build_network(recipe)
    if record.fine_tune:
        _start_from(network, record.base_bundle(), name, member)
    if sources:
        train_gland(network, sources, recipe, run)
        return True

    findings = [one for one in prepared.findings if fold_of(one.patient) != fold and one.significant is not None]
    donors = [host for host in hosts if any(outlined for _, outlined in host.targets)]
    scenes = SampleSource.of(hosts, Simulator(seen(prepared.looks), donors), recipe.simulation)
    if name == "ucnet":
        train_ucnet(network, scenes, findings, recipe, run)
    else:
        # The members share one standardisation, so it is learned from the patients that all of them see.
        shared = [host for patient, host in prepared.hosts if fold_of(patient) not in recipe.members]
        plan = learn_plan(shared if any(host.has_diffusion for host in shared) else hosts, recipe)
        if (plan_file := folder / "epenet-plan.json").exists():
            plan = plan.model_validate_json(plan_file.read_bytes())
        plan_file.write_text(plan.model_dump_json())
        train_epenet(network, scenes, plan, recipe, run)
    return True


def _start_from(network: nn.Module, bundle: Path, name: str, member: str) -> None:
    """The member that left out the same fold, if there is one, so that out-of-fold figures stay so."""
    members = [member_name(name, fold) for fold in getattr(TrainingRecord.read(bundle).config, name).members]
    try:
        load_weights(network, bundle / f"{member if member in members else members[0]}.onnx")
    except RuntimeError as error:
        raise UsageError(
            f"the {name} of this configuration has another shape than that in {bundle}; add --fresh"
        ) from error
