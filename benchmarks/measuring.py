"""What the benchmarks share: inputs, timing, and the memory of a process with its children."""

import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from itertools import count
from pathlib import Path

from pydicom import Dataset

from dicomnode.imaging.files import read_studies
from dicomnode.pipeline import load_pipeline
from tests.support.studies import as_new_study, read_folder, repeated, series


def seconds(action: Callable[[], object]) -> float:
    """The wall-clock time of one call."""
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def spread(values: Iterable[float]) -> str:
    """The median, and the range."""
    ordered = sorted(values)
    return f"{statistics.median(ordered):.2f} ({ordered[0]:.2f}-{ordered[-1]:.2f})"


def study_folders(studies: Path) -> list[Path]:
    """The subfolders, each of which holds one study."""
    return sorted(path for path in studies.iterdir() if path.is_dir())


def chosen_series(folder: Path) -> dict[str, int]:
    """The series number of each input of the analysis."""
    choice = load_pipeline("prostate", {}).choose(read_studies(folder).studies[0])
    return {name: stack.header.series_number for name, stack in choice.inputs.items()}


def three_series(folder: Path) -> list[Dataset]:
    """Only the images of the series that the analysis uses."""
    datasets = read_folder(folder)
    return [image for number in set(chosen_series(folder).values()) for image in series(datasets, number)]


def large_study(folder: Path, size: int = 2000) -> Sequence[Dataset]:
    """A real study, with its series other than the axial T2 repeated under new UIDs."""
    originals = as_new_study(read_folder(folder))
    numbers = sorted({image.SeriesNumber for image in originals} - {chosen_series(folder)["t2"]})
    images = list(originals)
    for copy in count(1):
        for number in numbers:
            images += repeated(series(originals, number), 100 * copy + number)
        if len(images) >= size:
            break
    return images[: max(size, len(originals))]


def family(pid: int) -> list[int]:
    """A process and all its descendants."""
    members = [pid]
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in children.read_text().split():
            members += family(int(child))
    return members


def status_field(pid: int, name: str) -> int:
    """A number from Linux's status file of a process."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))


def peak_mb(pid: int) -> float:
    """The sum of each process's own peak, with shared libraries counted in each."""
    return sum(status_field(member, "VmHWM") for member in family(pid)) * 1024 / 1e6
