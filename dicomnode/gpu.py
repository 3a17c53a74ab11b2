"""What is known of the machine's GPU without loading onnxruntime or CUDA, and where networks run."""

import os
import subprocess
from dataclasses import dataclass

# What to keep free for one model process with the shipped bundle. docs/administrator/gpu.md gives the sum.
MEMORY_PER_PROCESS_MIB = 3072
# Processes take turns on a card, so more than this only use up its memory.
_MAX_PROCESSES = 4
# The CUDA 13 wheel of onnxruntime holds machine code for compute capabilities 7.5, 8.0, 8.6, 8.9, 9.0 and 12.0, and
# no PTX that a driver could compile for others. Code also runs on later cards of the same major number.
_LOWEST_MINOR_BY_MAJOR = {7: 5, 8: 0, 9: 0, 12: 0}
_LOWEST_DRIVER = 580
_QUERY = ("nvidia-smi", "--query-gpu=name,compute_cap,driver_version,memory.free", "--format=csv,noheader,nounits")
_QUERY_TIMEOUT_S = 20


@dataclass(frozen=True)
class Placement:
    """Where a pipeline's networks run. As text, it completes the sentence "Networks run on"."""

    on_gpu: bool
    why_cpu: str = "as configured"

    def __str__(self) -> str:
        if self.on_gpu:
            return "the GPU (CUDAExecutionProvider)"
        return f"the CPU (CPUExecutionProvider; {self.why_cpu})"


@dataclass(frozen=True)
class Card:
    """An NVIDIA GPU, as its driver describes it."""

    name: str
    compute_capability: tuple[int, int]
    driver: int
    """The first part of the driver's version."""
    free_mib: int | None
    """None where the card shares the machine's memory, or is divided."""

    @property
    def fault(self) -> str | None:
        """Why onnxruntime cannot use this card, if it cannot."""
        major, minor = self.compute_capability
        if major not in _LOWEST_MINOR_BY_MAJOR or minor < _LOWEST_MINOR_BY_MAJOR[major]:
            return (
                f"onnxruntime has no code for the {self.name}, whose compute capability is {major}.{minor}; "
                "it has code for 7.5, 8.x, 9.0 and 12.x"
            )
        if self.driver < _LOWEST_DRIVER:
            return f"the driver of the {self.name} has version {self.driver}, and {_LOWEST_DRIVER} or newer is needed"
        return None


def find_card() -> Card | None:
    """The card that the networks would use. None if there is none, or if `nvidia-smi` cannot describe it."""
    first_visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
    if first_visible in ("", "-1"):
        return None
    try:
        answer = subprocess.run(
            [*_QUERY, f"--id={first_visible}"], capture_output=True, text=True, check=True, timeout=_QUERY_TIMEOUT_S
        )
        name, capability, driver, free_mib = answer.stdout.strip().rsplit(", ", maxsplit=3)
        major, minor = capability.split(".")
        return Card(
            name=name,
            compute_capability=(int(major), int(minor)),
            driver=int(driver.split(".")[0]),
            free_mib=int(free_mib) if free_mib.isdigit() else None,
        )
    except (OSError, subprocess.SubprocessError, ValueError):
        return None


def processes_that_fit(device: str) -> int | None:
    """How many model processes may share the GPU. None if no GPU will be used."""
    if device == "cpu":
        return None
    card = find_card()
    if card is None and device == "cuda":
        return 1
    if card is None or card.fault:
        return None
    fitting = (card.free_mib or 0) // MEMORY_PER_PROCESS_MIB
    return min(max(fitting, 1), _MAX_PROCESSES)
