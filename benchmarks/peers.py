"""The node beside its peers, on loopback: python -m benchmarks.peers STUDIES [MEASURE...] [--taps VENV]

STUDIES has a subfolder for each real study. The measures are intake, latency, sustained, analysis and cold; the last
two need a virtual environment with lavlab-taps. All settings are the defaults. Figures are medians, with the range.
"""

import argparse
import json
import logging
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks.measuring import large_study, peak_mb, seconds, spread, study_folders, three_series
from dicomnode.imaging.files import read_studies
from dicomnode.imaging.image_files import write_volume
from dicomnode.processing.processor import ProcessingRequest, Processor
from dicomnode.settings.model import Settings
from dicomnode.system.garbage import collect_seldom
from dicomnode.system.logs import configure_logging
from tests.support import needs
from tests.support.processes import COMMAND, Node, free_port, is_listening, until
from tests.support.servers import NO_DELAY, Orthanc, storescu
from tests.support.studies import as_new_study, write_study

_ROUNDS = 5
_SUSTAINED_STUDIES = 48
_TAPS_TIMER = """
import json, sys, time
from taps.inference import segment
def timed(image):
    started = time.perf_counter()
    segment(image, image + ".out.nii.gz", None, exact=True)
    return time.perf_counter() - started
print(json.dumps([timed(image) for image in sys.argv[1:]][1:]))
"""


@contextmanager
def _storescp(command: list[str], folder: Path) -> Iterator[int]:
    port = free_port()
    with subprocess.Popen(
        [*command, "--output-directory", str(folder), str(port)], env=NO_DELAY, stderr=subprocess.DEVNULL
    ) as process:
        until(partial(is_listening, port))
        yield port
        process.kill()


@contextmanager
def _receiver(name: str, folder: Path) -> Iterator[int]:
    folder.mkdir()
    if name == "dicomnode":
        with Node(folder) as node:
            yield node.port
    elif name == "Orthanc":
        with Orthanc(folder) as orthanc:
            yield orthanc.dicom_port
    else:
        is_dcmtk = name.startswith("DCMTK")
        with _storescp(
            [needs.dcmtk("storescp")] if is_dcmtk else [sys.executable, "-m", "pynetdicom", "storescp"], folder
        ) as port:
            yield port
    shutil.rmtree(folder)


def intake(studies: list[Path], scratch: Path, options: argparse.Namespace) -> None:
    for source in (studies[0], studies[-1]):
        study, times = write_study(large_study(source), scratch / "large"), defaultdict(list)
        for name in options.receivers * options.rounds:
            with _receiver(name, scratch / "receiver") as port:
                os.sync()
                times[name].append(seconds(partial(storescu, port, study)))
        megabytes = sum(path.stat().st_size for path in study.iterdir()) / 1e6
        print(f"Intake of 2,000 images made from {source.name}, {megabytes:.0f} MB, in s")
        orthanc_s = statistics.median(times["Orthanc"])
        for name, own in times.items():
            print(f"  {name}: {spread(own)}, {orthanc_s / statistics.median(own):.2f}x Orthanc's rate")


def latency(studies: list[Path], scratch: Path, options: argparse.Namespace) -> None:
    large = write_study(large_study(studies[0]), scratch / "large")
    with Orthanc(scratch) as orthanc, Node(scratch, send_to=[orthanc.address]) as node:
        first, everything = [], []
        for folder in (*studies, large):
            uid = read_studies(folder).studies[0].uid
            storescu(node.port, folder)
            sent_at = time.perf_counter()
            until(lambda uid=uid: len(orthanc.instance_ids(uid)) >= 2)
            first.append(time.perf_counter() - sent_at)
            node.outcome(uid)
            everything.append(time.perf_counter() - sent_at)
        print(f"Last image to SEG and SR in Orthanc: {spread(first[:-1])} s; for 2,000 images {first[-1]:.2f} s")
        print(f"To all default outputs: {spread(everything)} s. Peak memory {peak_mb(node.process.pid):.0f} MB")


def sustained(studies: list[Path], scratch: Path, options: argparse.Namespace) -> None:
    originals = [three_series(folder) for folder in studies]
    folders = [
        write_study(as_new_study(originals[n % len(originals)]), scratch / "in" / str(n))
        for n in range(_SUSTAINED_STUDIES)
    ]
    with Orthanc(scratch) as orthanc, Node(scratch, send_to=[orthanc.address]) as node:
        os.sync()
        started = time.perf_counter()
        for folder in folders:
            storescu(node.port, folder)
        while (found := node.status(1))["counts"] != {"analysed": len(folders)} or found["pending_deliveries"]:
            time.sleep(0.5)
        rate = len(folders) * 3600 / (time.perf_counter() - started)
        print(
            f"Sustained: {rate:.0f} studies an hour over {len(folders)}. Peak memory {peak_mb(node.process.pid):.0f} MB"
        )


def _t2_files(studies: list[Path], scratch: Path, processor: Processor) -> list[str]:
    """TAPS reads NIfTI only. It is not charged for the conversion."""
    for folder in studies:
        t2 = processor.pipeline.choose(read_studies(folder).studies[0]).inputs["t2"]
        write_volume(t2.read_volume(), scratch / f"{folder.name}.nii.gz")
    return [str(scratch / f"{folder.name}.nii.gz") for folder in studies]


def _compare(what: str, ours: list[float], theirs: list[float]) -> None:
    print(
        f"{what}: {spread(ours)} s, TAPS {spread(theirs)} s, {statistics.median(theirs) / statistics.median(ours):.1f}x"
    )


def analysis(studies: list[Path], scratch: Path, options: argparse.Namespace) -> None:
    processor = Processor(Settings())

    def find(folder: Path) -> None:
        processor.process(read_studies(folder).studies[0], ProcessingRequest(outputs=()))

    ours = [seconds(partial(find, folder)) for folder in (studies[0], *studies)][1:]
    images = _t2_files(studies, scratch, processor)
    done = subprocess.run(
        [options.taps / "bin" / "python", "-c", _TAPS_TIMER, images[0], *images], capture_output=True, check=True
    )
    _compare("Warm analysis", ours, json.loads(done.stdout.splitlines()[-1]))


def cold(studies: list[Path], scratch: Path, options: argparse.Namespace) -> None:
    ours, theirs, run = [], [], partial(subprocess.run, capture_output=True, check=True)
    for folder, image in zip(studies, _t2_files(studies, scratch, Processor(Settings())), strict=True):
        ours.append(seconds(partial(run, [*COMMAND, "run", folder, "--out", scratch / "out"])))
        theirs.append(seconds(partial(run, [options.taps / "bin" / "taps", "segment", image, scratch / "mask.nii.gz"])))
    _compare("Cold command", ours, theirs)


def main() -> None:
    measures = {one.__name__: one for one in (intake, latency, sustained, analysis, cold)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", type=Path)
    parser.add_argument("measures", nargs="*", default=list(measures))
    parser.add_argument("--taps", type=Path)
    parser.add_argument("--rounds", type=int, default=_ROUNDS)
    parser.add_argument(
        "--receivers", nargs="+", default=["dicomnode", "Orthanc", "pynetdicom's storescp", "DCMTK's storescp"]
    )
    options = parser.parse_args()
    configure_logging(logging.WARNING)
    collect_seldom()
    for name in options.measures:
        if name in ("analysis", "cold") and not options.taps:
            print(f"Left out {name}, which needs --taps")
            continue
        with tempfile.TemporaryDirectory() as scratch:
            measures[name](study_folders(options.studies), Path(scratch), options)


if __name__ == "__main__":
    main()
