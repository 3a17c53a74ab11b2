"""`run` and its parts, beside release 0.1.0: python -m benchmarks.files STUDIES [MEASURE...] [--rounds N] [--cohort N]

STUDIES has a subfolder for each real study. All settings are the defaults, and the two releases take turns.

  warm    From files to encoded results, with the models loaded
  cold    One `dicomnode run`, from its start to its end
  cohort  `dicomnode run` on a tenth of the cohort and on all of it: the time for each study, and the peak memory
"""

import argparse
import compileall
import contextlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from benchmarks.measuring import family, seconds, spread, status_field, study_folders
from dicomnode import __version__
from tests.support import release
from tests.support.studies import as_new_study, read_folder, write_study

_ROOT = Path(__file__).parents[1]
_PACKAGES = ("dicomnode", "pipelines", "models")
_POLL_S = 0.2
_IMPORTS = {
    release.VERSION: """
from dicomnode.garbage import collect_seldom, keep_what_is_loaded
from dicomnode.processing import Processor
from dicomnode.settings import Settings
""",
    __version__: """
from dicomnode.processing.processor import Processor
from dicomnode.settings.model import Settings
from dicomnode.system.garbage import collect_seldom, keep_what_is_loaded
""",
}
_WARM_TIMER = """
import json, sys, time
from pathlib import Path
from dicomnode.imaging.files import read_studies
collect_seldom()
processor = Processor(Settings())
processor.warm_up()
keep_what_is_loaded()
times = []
for folder in [sys.argv[1], *sys.argv[1:]]:
    started = time.perf_counter()
    assert processor.process(read_studies(Path(folder)).studies[0]).objects
    times.append(time.perf_counter() - started)
print(json.dumps(times[1:]))
"""


def _environments() -> dict[str, Mapping[str, str]]:
    """For each release, the first one first. Both are compiled, as an installed wheel is."""
    for tree in (release.source(), _ROOT):
        for package in _PACKAGES:
            compileall.compile_dir(tree / package, quiet=1)
    return {release.VERSION: release.environment(), __version__: os.environ}


def _compare(what: str, times: Mapping[str, list[float]]) -> None:
    first, current = (statistics.median(values) for values in times.values())
    figures = ", ".join(f"{version}: {spread(values)} s" for version, values in times.items())
    print(f"{what}. {figures}. Ratio {first / current:.2f}", flush=True)


def warm(studies: list[Path], scratch: Path, options: argparse.Namespace) -> None:
    """From files to encoded results, with the models loaded."""
    environments = _environments()
    times: dict[str, list[float]] = {version: [] for version in environments}
    for _ in range(options.rounds):
        for version, environment in environments.items():
            command = [sys.executable, "-W", "ignore", "-c", _IMPORTS[version] + _WARM_TIMER, *map(str, studies)]
            times[version] += json.loads(subprocess.check_output(command, env=environment))
    _compare("Files to encoded results", times)


def cold(studies: list[Path], scratch: Path, options: argparse.Namespace) -> None:
    """One `dicomnode run`, from its start to its end."""
    environments = _environments()
    times: dict[str, list[float]] = {version: [] for version in environments}
    for study in studies * options.rounds:
        for version, environment in environments.items():
            command = [*release.COMMAND, "run", study, "--out", scratch / "out"]
            run = partial(subprocess.run, command, env=environment, capture_output=True, check=True)
            times[version].append(seconds(run))
            shutil.rmtree(scratch / "out")
    _compare("Cold `dicomnode run`", times)


def cohort(studies: list[Path], scratch: Path, options: argparse.Namespace) -> None:
    """The rate and the memory of a small and a large cohort."""
    environments = _environments()
    written = 0
    for size in (max(2, options.cohort // 10), options.cohort):
        for number in range(written, size):
            images = as_new_study(read_folder(studies[number % len(studies)]))
            write_study(images, scratch / "cohort" / f"{number:04d}")
        written = size
        times = {}
        for version, environment in environments.items():
            started = time.perf_counter()
            peaks_mb = _peaks_of_run(
                [*release.COMMAND, "run", scratch / "cohort", "--out", scratch / "out"], environment
            )
            times[version] = [(time.perf_counter() - started) / size]
            shutil.rmtree(scratch / "out")
            print(
                f"{size} studies, {version}: peak memory {sum(peaks_mb):.0f} MB in all processes, "
                f"{peaks_mb[0]:.0f} MB in the command, and {max(peaks_mb[1:]):.0f} MB in the largest model process"
            )
        _compare(f"A cohort of {size}, for each study", times)


def _peaks_of_run(command: list[str | Path], environment: Mapping[str, str]) -> list[float]:
    """Run a command to its end. Returns the peak memory in MB of the command itself, and then of each child."""
    process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    peaks_mb = {}
    while process.poll() is None:
        with contextlib.suppress(OSError, StopIteration):  # A process has just ended.
            for pid in family(process.pid):
                peaks_mb[pid] = status_field(pid, "VmHWM") * 1024 / 1e6
        time.sleep(_POLL_S)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return list(peaks_mb.values())


def main() -> None:
    """Take the measures that the command line names, or all of them."""
    measures = {measure.__name__: measure for measure in (warm, cold, cohort)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("studies", type=Path)
    parser.add_argument("measures", nargs="*", metavar="MEASURE")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--cohort", type=int, default=200, help="the number of studies in the large cohort")
    options = parser.parse_args()
    for name in options.measures or measures:
        with tempfile.TemporaryDirectory() as scratch:
            measures[name](study_folders(options.studies.resolve()), Path(scratch), options)


if __name__ == "__main__":
    main()
