"""Each real study in other forms, against the plain one: python -m benchmarks.forms STUDIES

Prints the time from files to encoded results, and how far the findings move when an image has to be derived.
"""

import logging
import math
import statistics
import sys
import tempfile
import time
import tracemalloc
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

from dicomnode.imaging.files import read_studies
from dicomnode.processing.processor import Processor
from dicomnode.settings.model import load_settings
from dicomnode.system.logs import configure_logging
from tests.support.rewrites import ENCODINGS, HEADERS, lacking, tenfold
from tests.support.studies import read_folder, write_study

DERIVED = {"no ADC": partial(lacking, "adc"), "no high-b": partial(lacking, "high_b")}


def timed(processor: Processor, folder: Path) -> tuple[float, Any]:
    seconds = []
    for _ in range(2):
        started = time.perf_counter()
        findings = processor.process(read_studies(folder).studies[0]).findings
        seconds.append(time.perf_counter() - started)
    return min(seconds), findings


def movement(pairs: list[tuple[Any, Any]]) -> str:
    kept, gone, new = [], 0, 0
    for plain, derived in pairs:
        twins = [
            (a, b)
            for a in plain.lesions
            for b in derived.lesions
            if math.dist(a.centroid_lps_mm, b.centroid_lps_mm) < 5
        ]
        kept += twins
        gone, new = gone + len(plain.lesions) - len(twins), new + len(derived.lesions) - len(twins)
    moved_mm = max(math.dist(a.centroid_lps_mm, b.centroid_lps_mm) for a, b in kept)
    shift = max(abs(a.probability - b.probability) for a, b in kept)
    same = sum(plain.category == derived.category for plain, derived in pairs)
    return f"{len(kept)} | {gone} | {new} | {moved_mm:.1f} mm | {shift:.2f} | {same} of {len(pairs)}"


def main(studies: Path) -> None:
    configure_logging(logging.WARNING)
    processor, ratios, pairs = Processor(load_settings()), defaultdict(list), defaultdict(list)
    folders = sorted(studies.iterdir())
    for folder in folders:
        plain_s, plain = timed(processor, folder)
        for name, rewrite in (HEADERS | ENCODINGS | DERIVED).items():
            with tempfile.TemporaryDirectory() as scratch:
                seconds, findings = timed(processor, write_study(rewrite(read_folder(folder)), Path(scratch)))
            ratios[name].append(seconds / plain_s)
            pairs[name].append((plain, findings))
    print("| Form | Median time, of plain | Worst | Same findings |\n| --- | --- | --- | --- |")
    for name, found in ratios.items():
        same = sum(
            not [change for change in processor.pipeline.compare(*pair) if not change.what.startswith("series")]
            for pair in pairs[name]
        )
        print(f"| {name} | {statistics.median(found):.2f} | {max(found):.2f} | {same} of {len(found)} |")
    print("\n| Form | Lesions kept | Lost | New | Largest move | Largest change of probability | Same study category |")
    print("| --- " * 7 + "|")
    print(*(f"| {name} | {movement(pairs[name])} |" for name in DERIVED), sep="\n")

    with tempfile.TemporaryDirectory() as scratch:
        for folder in (folders[0], write_study(tenfold(read_folder(folders[0])), Path(scratch))):
            seconds, _ = timed(processor, folder)
            tracemalloc.start()
            (study,) = read_studies(folder).studies
            processor.process(study)
            peak_mb = tracemalloc.get_traced_memory()[1] / 1e6
            print(f"{len(study.instances)} images: {seconds:.2f} s, {peak_mb:.0f} MB in Python")
            tracemalloc.stop()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
