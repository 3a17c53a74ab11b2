"""What the benchmarks share: inputs, timing, and the memory of a process with its children."""

import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from itertools import count, islice
from pathlib import Path

from pydicom import Dataset

from dicomnode.imaging.files import read_studies
from dicomnode.pipeline import load_pipeline
from tests.support.studies import as_new_study, read_folder, repeated, series


def seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def spread(values: Iterable[float]) -> str:
    """The median, and the range."""
    ordered = sorted(values)
    return f"{statistics.median(ordered):.2f} ({ordered[0]:.2f}-{ordered[-1]:.2f})"


def study_folders(studies: Path) -> list[Path]:
    return sorted(path for path in studies.iterdir() if path.is_dir())


def chosen_series(folder: Path) -> dict[str, int]:
    choice = load_pipeline("prostate", {}).choose(read_studies(folder).studies[0])
    return {name: stack.header.series_number for name, stack in choice.inputs.items()}


def three_series(folder: Path) -> list[Dataset]:
    datasets = read_folder(folder)
    return [one for number in set(chosen_series(folder).values()) for one in series(datasets, number)]


def large_study(folder: Path, size: int = 2000) -> Sequence[Dataset]:
    """A real study, with its series other than the axial T2 repeated under new UIDs."""
    datasets, t2 = as_new_study(read_folder(folder)), chosen_series(folder)["t2"]
    others = sorted({one.SeriesNumber for one in datasets} - {t2})
    copies = (one for n in count(1) for own in others for one in repeated(series(datasets, own), 100 * n + own))
    return [*datasets, *islice(copies, size - len(datasets))]


def family(pid: int) -> list[int]:
    children = (child for task in Path(f"/proc/{pid}/task").glob("*/children") for child in task.read_text().split())
    return [pid, *(one for child in children for one in family(int(child)))]


def status_field(pid: int, name: str) -> int:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))


def peak_mb(pid: int) -> float:
    """The sum of each process's own peak, with shared libraries counted in each."""
    return sum(status_field(one, "VmHWM") for one in family(pid)) * 1024 / 1e6
