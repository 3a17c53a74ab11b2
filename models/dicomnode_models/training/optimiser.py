"""How gradients become changes of the weights."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

_WARM_UP_SHARE = 0.03
_MAX_GRADIENT_NORM = 2.0
# The first and the last layer of a network are narrower than this, and Muon suits only those between.
_MIN_MUON_CHANNELS = 16


@dataclass(frozen=True)
class Rates:
    """How fast a network learns."""

    peak: float
    weight_decay: float = 0.05
    of_parts: Mapping[nn.Module, float] = field(default_factory=dict)
    """Some parts of the network may have a peak of their own."""
    uses_muon: bool = False


class Optimiser:
    """AdamW, and where the rates ask for it Muon for the inner kernels, both on one schedule."""

    def __init__(self, network: nn.Module, rates: Rates) -> None:
        self._network = network
        in_parts = {weight for part in rates.of_parts for weight in part.parameters()}
        others = [weight for weight in network.parameters() if weight not in in_parts]
        inner = [weight for weight in others if rates.uses_muon and _is_inner_kernel(weight)]
        # torch's Muon takes only matrices. These views share their memory with the kernels.
        self._matrices = {kernel: kernel.detach().view(len(kernel), -1) for kernel in inner}
        kernels = [weight for weight in others if weight.ndim > 1 and weight not in self._matrices]
        biases = [weight for weight in others if weight.ndim <= 1]

        groups = [
            {"params": kernels, "weight_decay": rates.weight_decay, "peak_rate": rates.peak},
            {"params": biases, "weight_decay": 0.0, "peak_rate": rates.peak},
        ]
        for part, rate in rates.of_parts.items():
            groups.append({"params": list(part.parameters()), "weight_decay": rates.weight_decay, "peak_rate": rate})
        self.adamw = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)
        self.muon = None
        if inner:
            group = {"params": list(self._matrices.values()), "peak_rate": rates.peak}
            self.muon = torch.optim.Muon([group], weight_decay=rates.weight_decay, adjust_lr_fn="match_rms_adamw")

    def step(self, loss: Tensor, done: int, steps: int) -> None:
        """Takes the step that follows `done` of all the steps."""
        self._network.zero_grad()
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(self._network.parameters(), _MAX_GRADIENT_NORM)
        for kernel, matrix in self._matrices.items():
            matrix.grad = None if kernel.grad is None else kernel.grad.reshape(matrix.shape)
        for optimiser in filter(None, (self.adamw, self.muon)):
            for group in optimiser.param_groups:
                group["lr"] = group["peak_rate"] * _rate_factor(done, steps)
            optimiser.step()


def _is_inner_kernel(weight: Tensor) -> bool:
    return weight.ndim > 1 and min(weight.shape[:2]) >= _MIN_MUON_CHANNELS


def _rate_factor(step: int, steps: int) -> float:
    """A short linear warm-up, then half a cosine down to zero."""
    warm_up = min(1.0, (step + 1) / (_WARM_UP_SHARE * steps))
    return warm_up * (1 + math.cos(math.pi * step / steps)) / 2
