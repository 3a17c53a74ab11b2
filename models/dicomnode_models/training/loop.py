"""One seeded, resumable optimisation loop for every network."""

import copy
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

import numpy as np
import torch
from numpy.random import Generator
from rich.progress import MofNCompleteColumn, Progress
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from dicomnode.errors import UsageError
from dicomnode.system.console import stderr
from dicomnode.system.cores import usable_cores
from dicomnode_models.training.optimiser import Optimiser, Rates

_SAVE_EVERY_S = 30
_VALIDATIONS = 20
_VALIDATION_BATCHES = 16
_MAX_BATCH_WORKERS = 12

Batch = Sequence[Tensor]
BatchMaker = Callable[[Generator], Batch]
Weights = dict[str, Tensor]


@dataclass(frozen=True)
class Run:
    """The training of one member."""

    checkpoint: Path
    steps: int
    seed: int
    held_out_fold: int | None


@dataclass(frozen=True)
class Task:
    """What a network learns from. Batches are made on the CPU, and reach `loss` on the training device."""

    make_batch: BatchMaker
    loss: Callable[[Batch], Tensor]
    make_validation_batch: BatchMaker | None = None
    """From other patients. With it, the weights with the lowest validation loss are kept, and not the last."""


class Schedule(TypedDict):
    """What a resumed run must have in common with its start."""

    steps: int
    seed: int
    held_out_fold: int | None


class Best(TypedDict):
    """The weights with the lowest validation loss so far."""

    network: Weights
    step: int
    loss: float


class Checkpoint(TypedDict):
    """A `.pt` file. It is a plain dictionary, so that torch loads it without running any code."""

    network: Weights
    optimiser: dict[str, object]
    """The state of AdamW."""
    muon: dict[str, object] | None
    recipe: Schedule
    done: int
    best: Best | None


def training_device() -> torch.device:
    """A GPU if torch finds one."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def has_fast_bfloat16(device: torch.device) -> bool:
    """Older GPUs only emulate it, which is slower than full precision."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())


def load_checkpoint(path: Path) -> Checkpoint:
    checkpoint: Checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    checkpoint.setdefault("best", None)
    return checkpoint


def is_finished(path: Path) -> bool:
    """Whether a checkpoint exists, and has done all its steps."""
    if not path.exists():
        return False
    checkpoint = load_checkpoint(path)
    return checkpoint["done"] == checkpoint["recipe"]["steps"]


def kept_weights(checkpoint: Checkpoint) -> Weights:
    """The best by validation where there was any, or else the last."""
    return (checkpoint["best"] or checkpoint)["network"]


def fit(network: nn.Module, task: Task, run: Run, rates: Rates) -> None:
    """Each step's randomness comes from the seed and the step's number, so a resumed run ends like an unbroken one."""
    device = training_device()
    network.to(device).train()
    optimiser = Optimiser(network, rates)
    state = _resume(network, optimiser, run)
    saved_at = time.monotonic()
    losses = []
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=stderr) as progress:
        bar = progress.add_task(run.checkpoint.stem, total=run.steps, completed=state["done"])
        for batch in _batches(task.make_batch, run, state["done"], device):
            loss = _loss_on(device, task, batch)
            optimiser.step(loss, state["done"], run.steps)
            losses.append(loss.detach())
            state["done"] += 1
            progress.advance(bar)

            is_last = state["done"] == run.steps
            if is_last or state["done"] % math.ceil(run.steps / _VALIDATIONS) == 0:
                _keep_if_best(network, task, device, state)
            if is_last or time.monotonic() - saved_at > _SAVE_EVERY_S:
                _save(network, optimiser, state, run.checkpoint)
                saved_at = time.monotonic()
                mean_loss = torch.stack(losses).mean()
                losses.clear()
                stderr.print(f"{run.checkpoint.stem}: step {state['done']} of {run.steps}, loss {mean_loss:.3f}")
    if state["best"]:
        stderr.print(f"{run.checkpoint.stem}: keeping step {state['best']['step']}, the best by validation")
        network.load_state_dict(state["best"]["network"])
    network.cpu().eval()


def _resume(network: nn.Module, optimiser: Optimiser, run: Run) -> Checkpoint:
    schedule = Schedule(steps=run.steps, seed=run.seed, held_out_fold=run.held_out_fold)
    if not run.checkpoint.exists():
        return Checkpoint(network={}, optimiser={}, muon=None, recipe=schedule, done=0, best=None)
    state = load_checkpoint(run.checkpoint)
    if state["recipe"] != schedule:
        raise UsageError(f"{run.checkpoint} was started with {state['recipe']}; use those, or another folder")
    network.load_state_dict(state["network"])
    optimiser.adamw.load_state_dict(state["optimiser"])
    if optimiser.muon and state["muon"]:
        optimiser.muon.load_state_dict(state["muon"])
    return state


def _save(network: nn.Module, optimiser: Optimiser, state: Checkpoint, path: Path) -> None:
    state["network"] = network.state_dict()
    state["optimiser"] = optimiser.adamw.state_dict()
    state["muon"] = optimiser.muon.state_dict() if optimiser.muon else None
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    torch.save(state, partial)
    partial.replace(path)


def _loss_on(device: torch.device, task: Task, batch: Batch) -> Tensor:
    with torch.autocast(device.type, torch.bfloat16, enabled=has_fast_bfloat16(device)):
        return task.loss([tensor.to(device, non_blocking=True) for tensor in batch])


def _keep_if_best(network: nn.Module, task: Task, device: torch.device, state: Checkpoint) -> None:
    """The validation batches are the same each time, so that their losses can be compared."""
    if task.make_validation_batch is None:
        return
    network.eval()
    with torch.no_grad():
        batches = (task.make_validation_batch(np.random.default_rng(seed)) for seed in range(_VALIDATION_BATCHES))
        loss = float(np.mean([_loss_on(device, task, batch).item() for batch in batches]))
    network.train()
    if state["best"] is None or loss < state["best"]["loss"]:
        state["best"] = Best(network=copy.deepcopy(network.state_dict()), step=state["done"], loss=loss)


class _BatchesByStep(Dataset[Batch]):
    def __init__(self, make_batch: BatchMaker, seed: int) -> None:
        self._make_batch = make_batch
        self._seed = seed

    def __getitem__(self, step: int) -> Batch:
        return list(self._make_batch(np.random.default_rng([self._seed, step])))


def _batches(make_batch: BatchMaker, run: Run, first_step: int, device: torch.device) -> Iterator[Batch]:
    """A GPU would mostly wait for its batches, so the other cores then make them ahead."""
    can_fork = "fork" in torch.multiprocessing.get_all_start_methods()
    workers = min(usable_cores() - 1, _MAX_BATCH_WORKERS) if device.type == "cuda" and can_fork else 0
    loader = DataLoader(
        _BatchesByStep(make_batch, run.seed),
        batch_size=None,
        sampler=range(first_step, run.steps),
        num_workers=workers,
        pin_memory=workers > 0,
        multiprocessing_context="fork" if workers else None,
    )
    return iter(loader)
