"""Reading real studies, in their own and in other forms: python -m benchmarks.forms STUDIES [reading] [forms]

`reading` prints the CPU time of each step from files to volumes. `forms` prints the time and the findings of every
study under other vendors' headers and encodings, and how far the findings move when an image has to be derived.
"""

import logging
import math
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from dicomnode.imaging.files import read_studies
from dicomnode.processing.processor import Processor
from dicomnode.settings.model import load_settings
from dicomnode.system.logs import configure_logging
from dicomnode_prostate.findings import Findings
from dicomnode_prostate.selection.exam import read_diffusion, read_t2
from dicomnode_prostate.selection.series import choose
from tests.support.rewrites import ENCODINGS, HEADERS, lacking
from tests.support.studies import read_folder, write_study

DERIVED = {"no ADC": partial(lacking, "adc"), "no high-b": partial(lacking, "high_b")}
_SAME_LESION_MM = 5

Value = TypeVar("Value")


class Trial(NamedTuple):
    """One study in one form, beside the plain study."""

    plain: Findings
    rewritten: Findings
    time_ratio: float


def timed(step: Callable[[], Value]) -> tuple[float, Value]:
    """CPU seconds, and the step's value."""
    started = time.process_time()
    value = step()
    return time.process_time() - started, value


def print_reading(folders: list[Path]) -> None:
    """The mean over the studies, after a first round that fills the disk's cache."""
    seconds: dict[str, list[float]] = defaultdict(list)
    for folder in folders * 2:
        headers_s, contents = timed(partial(read_studies, folder))
        choice_s, choice = timed(partial(choose, contents.studies[0]))
        t2_s, _ = timed(partial(read_t2, choice))
        diffusion_s, _ = timed(partial(read_diffusion, choice))
        seconds["Headers"].append(headers_s)
        seconds["Choice of series"].append(choice_s)
        seconds["Volumes"].append(t2_s + diffusion_s)
    print("| Step | CPU ms a study |\n| --- | --- |")
    for step, times in seconds.items():
        print(f"| {step} | {1000 * statistics.fmean(times[len(folders) :]):.0f} |")


def print_forms(folders: list[Path]) -> None:
    """Every form of every study, through the whole analysis."""
    processor = Processor(load_settings())
    processor.warm_up()

    def findings_in(folder: Path) -> Findings:
        findings = processor.process(read_studies(folder).studies[0]).findings
        assert isinstance(findings, Findings)
        return findings

    trials: dict[str, list[Trial]] = defaultdict(list)
    for folder in folders:
        plain_s, plain = timed(partial(findings_in, folder))
        for name, rewrite in (HEADERS | ENCODINGS | DERIVED).items():
            with tempfile.TemporaryDirectory() as scratch:
                rewritten = write_study(rewrite(read_folder(folder)), Path(scratch))
                seconds, findings = timed(partial(findings_in, rewritten))
            trials[name].append(Trial(plain, findings, seconds / plain_s))
    print("| Form | Median time, of plain | Same findings |\n| --- | --- | --- |")
    for name, of_form in trials.items():
        changes = (processor.pipeline.compare(trial.plain, trial.rewritten) for trial in of_form)
        same = sum(all(change.what.startswith("series") for change in found) for found in changes)
        print(f"| {name} | {statistics.median(trial.time_ratio for trial in of_form):.2f} | {same} of {len(of_form)} |")
    print("\n| Form | Lesions kept | Lost | New | Largest move | Largest change of probability | Same study category |")
    print("| --- " * 7 + "|")
    for name in DERIVED:
        print(f"| {name} | {_movement(trials[name])} |")


def _movement(trials: list[Trial]) -> str:
    pairs = [
        (before, after)
        for trial in trials
        for before in trial.plain.lesions or ()
        for after in trial.rewritten.lesions or ()
        if math.dist(before.centroid_lps_mm, after.centroid_lps_mm) < _SAME_LESION_MM
    ]
    lost = sum(len(trial.plain.lesions or ()) for trial in trials) - len(pairs)
    new = sum(len(trial.rewritten.lesions or ()) for trial in trials) - len(pairs)
    moved_mm = max((math.dist(before.centroid_lps_mm, after.centroid_lps_mm) for before, after in pairs), default=0)
    shift = max((abs((before.probability or 0) - (after.probability or 0)) for before, after in pairs), default=0)
    same = sum(trial.plain.category == trial.rewritten.category for trial in trials)
    return f"{len(pairs)} | {lost} | {new} | {moved_mm:.1f} mm | {shift:.2f} | {same} of {len(trials)}"


def main(studies: Path, parts: list[str]) -> None:
    """With no part named, both run."""
    configure_logging(logging.WARNING)
    measures = {"reading": print_reading, "forms": print_forms}
    for part in parts or measures:
        measures[part](sorted(studies.iterdir()))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
