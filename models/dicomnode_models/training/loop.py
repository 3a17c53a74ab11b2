"""One seeded, resumable optimisation loop for every network."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from rich.progress import MofNCompleteColumn, Progress
from torch import Tensor, nn

from dicomnode.errors import UsageError
from dicomnode.system.console import stderr

_SAVE_EVERY_S = 30


@dataclass(frozen=True)
class Run:
    checkpoint: Path
    steps: int
    seed: int
    held_out_fold: int | None


def training_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def _has_fast_bfloat16(device: torch.device) -> bool:
    return torch.cuda.is_bf16_supported() if device.type == "cuda" else bool(torch.cpu._is_avx512_bf16_supported())


def load_checkpoint(path: Path) -> dict[str, Any]:
    state: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
    return state


def is_finished(checkpoint: Path) -> bool:
    return checkpoint.exists() and (state := load_checkpoint(checkpoint))["done"] == state["recipe"]["steps"]


def fit(
    network: nn.Module,
    loss_at: Callable[[Generator, torch.device], Tensor],
    run: Run,
    learning_rate: float,
    weight_decay: float = 0.05,
) -> None:
    """Each step's randomness comes from the seed and the step's number, so a resumed run ends like an unbroken one."""
    device = training_device()
    network.to(device).train()
    groups = [
        {"params": [p for p in network.parameters() if p.ndim > 1], "weight_decay": weight_decay},
        {"params": [p for p in network.parameters() if p.ndim <= 1], "weight_decay": 0.0},
    ]
    optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)
    recipe = {"steps": run.steps, "seed": run.seed, "held_out_fold": run.held_out_fold}
    done = 0
    if run.checkpoint.exists():
        state = load_checkpoint(run.checkpoint)
        if state["recipe"] != recipe:
            raise UsageError(f"{run.checkpoint} was started with {state['recipe']}; use those, or another folder")
        network.load_state_dict(state["network"])
        optimiser.load_state_dict(state["optimiser"])
        done = state["done"]

    run.checkpoint.parent.mkdir(parents=True, exist_ok=True)
    saved_at, mean_loss = time.monotonic(), None
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=stderr) as progress:
        task = progress.add_task(run.checkpoint.stem, total=run.steps, completed=done)
        for step in range(done, run.steps):
            warm_up = min(1.0, (step + 1) / (0.03 * run.steps))
            for group in optimiser.param_groups:
                group["lr"] = learning_rate * warm_up * (1 + math.cos(math.pi * step / run.steps)) / 2
            with torch.autocast(device.type, torch.bfloat16, enabled=_has_fast_bfloat16(device)):
                loss = loss_at(np.random.default_rng([run.seed, step]), device)
            optimiser.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(network.parameters(), 2.0)
            optimiser.step()
            mean_loss = loss.item() if mean_loss is None else 0.98 * mean_loss + 0.02 * loss.item()
            progress.update(task, advance=1, description=f"{run.checkpoint.stem}: loss {mean_loss:.3f}")
            if step + 1 == run.steps or time.monotonic() - saved_at > _SAVE_EVERY_S:
                state = {"network": network.state_dict(), "optimiser": optimiser.state_dict()}
                partial = run.checkpoint.with_suffix(".partial")
                torch.save(state | {"recipe": recipe, "done": step + 1, "loss": mean_loss}, partial)
                partial.replace(run.checkpoint)
                saved_at = time.monotonic()
                if not stderr.is_terminal:
                    stderr.print(f"{run.checkpoint.stem}: step {step + 1} of {run.steps}, loss {mean_loss:.3f}")
    network.cpu().eval()


def in_full_precision() -> torch.autocast:
    """Batches are made inside the loop's mixed-precision region, where coordinates would lose their digits."""
    return torch.autocast("cpu", enabled=False)
