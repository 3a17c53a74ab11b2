"""Time and memory from files to encoded results, by stage: python -m benchmarks.stages STUDIES [REPEATS]

STUDIES has a subfolder for each study. The models are loaded once; each figure is the median of the repeats.
"""

import logging
import resource
import statistics
import sys
import time
from itertools import pairwise
from pathlib import Path

from benchmarks.measuring import study_folders
from dicomnode.choice import decide
from dicomnode.imaging.files import read_studies
from dicomnode.processing.processor import ProcessingRequest, Processor
from dicomnode.settings.model import load_settings
from dicomnode.system.garbage import collect_seldom
from dicomnode.system.logs import configure_logging

STAGES = ("Read headers", "Choose", "Networks", "Rest of analysis", "Encode", "Total")


def time_once(processor: Processor, folder: Path) -> list[float]:
    """The seconds of each of the STAGES."""
    before = processor.analyser.network_seconds
    marks = [time.perf_counter()]
    (study,) = read_studies(folder).studies
    marks.append(time.perf_counter())
    choice = decide(processor.pipeline, study)
    marks.append(time.perf_counter())
    findings = processor.find(choice)
    marks.append(time.perf_counter())
    processor.encode(study, choice, findings, ProcessingRequest())
    marks.append(time.perf_counter())
    read, choose, analyse, encode = (end - start for start, end in pairwise(marks))
    in_networks = processor.analyser.network_seconds - before
    return [read, choose, in_networks, analyse - in_networks, encode, marks[-1] - marks[0]]


def main(studies: Path, repeats: int) -> None:
    """Print a row for each study."""
    configure_logging(logging.INFO, timestamps=False)
    collect_seldom()
    processor = Processor(load_settings())
    folders = study_folders(studies)
    time_once(processor, folders[0])
    print(f"| Study | Files | {' | '.join(STAGES)} | Slowest |\n{'| --- ' * (len(STAGES) + 3)}|")
    for folder in folders:
        runs = [time_once(processor, folder) for _ in range(repeats)]
        seconds = [*map(statistics.median, zip(*runs, strict=True)), max(run[-1] for run in runs)]
        files = sum(path.is_file() for path in folder.rglob("*"))
        print(f"| {folder.name} | {files} | {' | '.join(f'{value:.2f}' for value in seconds)} |")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"Peak memory: {peak / 1e6:.0f} MB")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 5)
