"""Memory, time and disk of `dicomnode train` as a data set grows, on generated exams.

    python -m benchmarks.training_scale WORK [COUNT ...]

The exams are small simulated ones, so the figures show how the cost grows and say nothing of accuracy. It needs Linux.
"""

import os
import re
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dicomnode.imaging.grid import Grid
from dicomnode.imaging.image_files import write_volume
from dicomnode.imaging.volume import Volume
from tests.support import cohorts

_COUNTS = (100, 1000)
_STEPS = 30
_SHAPE = (16, 44, 44)
_SPACING_MM = (3.0, 1.5, 1.5)
_NOISE_SHARE = 0.03
_SAMPLE_EVERY_S = 0.1
_PREPARED = "Read "
"""How the line begins that `train` prints between preparing and training."""


@dataclass
class Cost:
    """Of one run. Own memory leaves out mapped files, whose pages the system takes back when it needs them."""

    preparing_s: float = 0.0
    training_s: float = 0.0
    preparing_own_mb: float = 0.0
    training_own_mb: float = 0.0
    resident_mb: float = 0.0
    disk_mb: float = 0.0
    mappings: int = 0
    """Linux allows a process 65,530 by default."""


def write_exams(folder: Path, count: int) -> None:
    """Every third has a cancer. Each has its own size and noise. Exams that are already there stay."""
    for number in range(count):
        exam = folder / f"exam-{number:04d}"
        if exam.exists():
            continue
        exam.mkdir(parents=True)
        rng = np.random.default_rng(number)
        grid = Grid.axial(_SHAPE, _SPACING_MM)
        grid = Grid(_SHAPE, -grid.centre_lps_mm, grid.steps_lps_mm)
        stretched = Grid(_SHAPE, grid.origin_lps_mm, grid.steps_lps_mm * rng.uniform(0.9, 1.2))
        for name, volume in cohorts.volumes(number % 3 == 0).items():
            if name in cohorts.IMAGES:
                voxels = volume.resampled(grid).voxels * rng.normal(1, _NOISE_SHARE, _SHAPE).astype(np.float32)
            else:
                voxels = volume.resampled_labels(grid).voxels
            write_volume(Volume(voxels, stretched), exam / f"{name}.nii.gz")


def _status_mb(pid: int, name: str) -> float:
    """0 once the process has ended."""
    found = re.search(rf"{name}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) * 1024 / 1e6 if found else 0.0


def _cache_mb(pid: int, run: Path) -> float:
    """The prepared exams: files in the run's cache, and those that only a mapping still keeps."""
    size = sum(path.stat().st_size for path in run.glob("cache*/**/*") if path.is_file())
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        if str(run) in line and line.endswith("(deleted)"):
            start, end = (int(address, 16) for address in line.split()[0].split("-"))
            size += end - start
    return size / 1e6


def train(data: Path, run: Path) -> Cost:
    """One member of UCNet, for a few steps."""
    shutil.rmtree(run, ignore_errors=True)
    options = ["--out", str(run), "--only", "ucnet", "--fold", "0", "--steps", str(_STEPS), "--b-value", "1400"]
    log = run.with_suffix(".log")
    cost = Cost()
    with log.open("w") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", "dicomnode", "train", str(data), *options], stdout=output, stderr=output
        )
    started = time.perf_counter()
    while process.poll() is None:
        own_mb = _status_mb(process.pid, "RssAnon")
        cost.resident_mb = max(cost.resident_mb, _status_mb(process.pid, "VmHWM"))
        if cost.preparing_s:
            cost.training_own_mb = max(cost.training_own_mb, own_mb)
        else:
            cost.preparing_own_mb = max(cost.preparing_own_mb, own_mb)
            if any(line.startswith(_PREPARED) for line in log.read_text().splitlines()):
                cost.preparing_s = time.perf_counter() - started
                cost.disk_mb = _cache_mb(process.pid, run)
                cost.mappings = len(Path(f"/proc/{process.pid}/maps").read_text().splitlines())
        time.sleep(_SAMPLE_EVERY_S)
    if process.returncode:
        sys.exit(log.read_text())
    cost.training_s = time.perf_counter() - started - cost.preparing_s
    return cost


def main(work: Path, counts: list[int]) -> None:
    """Prints a row for each count, and what each further exam costs."""
    print(f"{os.cpu_count()} cores; exams of {_SHAPE} voxels; {_STEPS} steps")
    print("| Exams | Prepare, s | Train, s | Own MB, prepare | Own MB, train | Resident MB | Disk MB | Mappings |")
    print("| --- " * 8 + "|")
    costs = []
    for count in counts:
        data = work / f"exams-{count}"
        write_exams(data, count)
        cost = train(data, work / f"run-{count}")
        costs.append(cost)
        print(f"| {count} | " + " | ".join(f"{value:.0f}" for value in vars(cost).values()) + " |", flush=True)
    if len(counts) > 1:
        first, last = costs[0], costs[-1]
        added = counts[-1] - counts[0]
        print(
            f"Each further exam: {(last.preparing_s - first.preparing_s) / added:.3f} s to prepare, "
            f"{(last.disk_mb - first.disk_mb) / added:.2f} MB of disk, and "
            f"{1000 * (last.training_own_mb - first.training_own_mb) / added:.0f} kB of own memory in training."
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sorted(map(int, sys.argv[2:] or _COUNTS)))
