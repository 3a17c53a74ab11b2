"""The node beside an earlier release, Orthanc and TAPS, on loopback.

    python -m benchmarks.peers STUDIES [PART...] [--baseline VENV] [--taps VENV]

STUDIES has a subfolder for each real study. The baseline is a virtual environment with another release of dicomnode,
and the other one has lavlab-taps. All settings are the defaults. Times are medians in seconds, with their range.
"""

import argparse
import io
import logging
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from pydicom.uid import MRImageStorage

from benchmarks.measuring import large_study, peak_mb, seconds, spread, study_folders, three_series
from benchmarks.network_rig import Installation, discarding_storescp, send_at_once, write_as_new_study
from dicomnode import __version__
from dicomnode.imaging.files import read_studies
from dicomnode.imaging.image_files import write_volume
from dicomnode.network.answers import Outcome
from dicomnode.network.round_trip import renewed_for_sending
from dicomnode.network.sender import send_study
from dicomnode.network.transports import open_transport
from dicomnode.pipeline import load_pipeline
from dicomnode.settings.peers import Destination, Peer
from dicomnode.system.logs import configure_logging
from tests.support.processes import until
from tests.support.servers import Orthanc
from tests.support.studies import read_folder, write_study

_SENDER_COUNTS = (1, 8)
_LARGE_OBJECTS_AT_ONCE = 4
_FRAME_SIDE = 1024
# For the headers of large objects, which the node reads after it has answered.
_SETTLING_S = 4


@dataclass(frozen=True)
class Run:
    """The inputs and sizes of one run."""

    studies: list[Path]
    scratch: Path
    installations: list[Installation]
    """This one, and then any baseline."""
    taps: Path | None
    rounds: int
    image_count: int
    study_count: int
    object_mib: int

    @cached_property
    def large_study(self) -> Path:
        """A real study, filled up with repeated series."""
        folder = self.scratch / "large"
        write_study(large_study(self.studies[0], self.image_count), folder)
        return folder

    @contextmanager
    def folder(self) -> Iterator[Path]:
        """A path that does not exist yet. It is deleted afterwards, and the disk is left idle."""
        with tempfile.TemporaryDirectory(dir=self.scratch) as parent:
            os.sync()
            yield Path(parent) / "work"


def _show_times(title: str, times: dict[str, list[float]]) -> None:
    """The first entry is ours, and each other line says how many times faster ours is."""
    print(title)
    ours = statistics.median(next(iter(times.values())))
    for position, (name, own_times) in enumerate(times.items()):
        ratio = f"; ours is {statistics.median(own_times) / ours:.2f}x as fast" if position else ""
        print(f"  {name}: {spread(own_times)} s{ratio}", flush=True)


def cohort(run: Run) -> None:
    """Files to encoded results, and a cohort's rate, both by `dicomnode run`."""
    with run.folder() as folder:
        sources = [run.studies[number % len(run.studies)] for number in range(run.study_count)]
        warm_up_count = 2
        sizes = {"few": sources[:warm_up_count], "more": sources[:warm_up_count] + run.studies, "all": sources}
        for size, members in sizes.items():
            for number, source in enumerate(members):
                write_as_new_study(read_folder(source), folder / size / f"{number:03d}")

        def run_seconds(installation: Installation, size: str, *options: object) -> float:
            out = folder / f"{size} of {installation.name}"
            return seconds(partial(installation.run, "run", folder / size, "--out", out, *options))

        each = {}
        whole = {}
        for installation in run.installations:
            extra_s = run_seconds(installation, "more", "--jobs", 1) - run_seconds(installation, "few", "--jobs", 1)
            each[installation.name] = [extra_s / len(run.studies)]
            whole[installation.name] = [run_seconds(installation, "all") / run.study_count]
    _show_times(f"Files to encoded results, warm, one at a time: the mean of {len(run.studies)} studies", each)
    _show_times(f"A cohort of {run.study_count}, with its start: the time for each study", whole)


def sustained(run: Run) -> None:
    """Studies of three series, from the first image in to the last result in Orthanc, and the node's peak memory."""
    originals = [three_series(source) for source in run.studies]
    times = {}
    with run.folder() as folder:
        batches = []
        for number in range(run.study_count):
            study = write_as_new_study(originals[number % len(originals)], folder / str(number))
            batches.append(sorted(study.iterdir()))
        for installation in run.installations:
            with (
                run.folder() as work,
                Orthanc(work) as orthanc,
                installation.serving(work / "node", [orthanc.address]) as node,
            ):
                started = time.perf_counter()
                for batch in batches:
                    send_at_once(node.port, [batch])
                node.wait_until_delivered(run.study_count)
                each_s = (time.perf_counter() - started) / run.study_count
                name = f"{installation.name}, {3600 / each_s:.0f} an hour, peak memory {peak_mb(node.pid):.0f} MB"
                times[name] = [each_s]
    _show_times(f"Sustained over {run.study_count} studies: the time for each", times)


def cold(run: Run) -> None:
    """One study by a new process. TAPS reads NIfTI only, and is not charged for the conversion."""
    times = defaultdict(list)
    pipeline = load_pipeline("prostate", {})
    for source in run.studies[: run.rounds]:
        with run.folder() as folder:
            folder.mkdir()
            for installation in run.installations:
                command = partial(installation.run, "run", source, "--out", folder / installation.name)
                times[installation.name].append(seconds(command))
            if run.taps:
                t2 = pipeline.choose(read_studies(source).studies[0]).inputs["t2"]
                write_volume(t2.read_volume(), folder / "t2.nii.gz")
                segment = [run.taps / "bin" / "taps", "segment", folder / "t2.nii.gz", folder / "mask.nii.gz"]
                times["TAPS"].append(seconds(partial(subprocess.run, segment, capture_output=True, check=True)))
    _show_times("Cold `dicomnode run`", times)


def intake(run: Run) -> None:
    """From the first image to the last acknowledgement, by DCMTK's storescu, into a new store each time."""
    files = sorted(run.large_study.iterdir())
    megabytes = sum(path.stat().st_size for path in files) / 1e6

    @contextmanager
    def receiver(installation: Installation | None) -> Iterator[int]:
        with run.folder() as folder:
            if installation:
                with installation.serving(folder) as node:
                    yield node.port
            else:
                with Orthanc(folder) as orthanc:
                    yield orthanc.dicom_port

    for sender_count in _SENDER_COUNTS:
        size = -(-len(files) // sender_count)
        batches = [files[start : start + size] for start in range(0, len(files), size)]
        times = defaultdict(list)
        for installation in [*run.installations, None] * run.rounds:
            with receiver(installation) as port:
                elapsed_s = seconds(partial(send_at_once, port, batches))
            times[installation.name if installation else "Orthanc"].append(elapsed_s)
        _show_times(f"Intake of {len(files)} images, {megabytes:.0f} MB; senders: {sender_count}", times)


def sending(run: Run) -> None:
    """From stored files to DCMTK's storescp, which discards them."""
    files = sorted(run.large_study.iterdir())
    (study,) = read_studies(run.large_study).studies
    with run.folder() as folder, discarding_storescp() as port, Orthanc(folder) as orthanc:
        peer = Peer(ae_title="SINK", host="127.0.0.1", port=port)
        send_at_once(orthanc.dicom_port, [files])
        orthanc.http.put("/modalities/sink", json={"AET": peer.ae_title, "Host": peer.host, "Port": port})
        request = {"Resources": orthanc.http.get("/studies").json(), "Synchronous": True}

        def as_a_delivery() -> None:
            with open_transport(Destination.automatic(peer), "NODE", [MRImageStorage]) as send:
                outcomes = {send(path.read_bytes()).outcome for path in files}
            assert outcomes == {Outcome.STORED}

        senders: dict[str, Callable[[], object]] = {
            "as a delivery and `demo` do": as_a_delivery,
            "under new UIDs, as `replay --via` does": lambda: send_study(renewed_for_sending(study)[0], peer, "NODE"),
            "Orthanc": lambda: orthanc.http.post("/modalities/sink/store", json=request).raise_for_status(),
        }
        times = {name: [seconds(send) for _ in range(run.rounds)] for name, send in senders.items()}
    _show_times(f"Sending {len(files)} images by C-STORE", times)


def demo(run: Run) -> None:
    """The whole command, on the large study."""
    times = {
        installation.name: [seconds(partial(installation.run, "demo", "--study", run.large_study))]
        for installation in run.installations
    }
    _show_times(f"`dicomnode demo` with {run.image_count} images", times)


def memory(run: Run) -> None:
    """The peak over idle, summed over the node's processes, while it takes large MR objects."""
    image = read_folder(run.studies[0])[0]
    image.Rows = image.Columns = _FRAME_SIDE
    image.NumberOfFrames = (run.object_mib << 20) // (2 * _FRAME_SIDE**2)
    print(f"Receiving objects of {run.object_mib} MiB: MB above idle")
    with run.folder() as folder:
        batches = []
        for number in range(_LARGE_OBJECTS_AT_ONCE):
            image.PixelData = io.BytesIO(bytes(run.object_mib << 20))
            batches.append(list(write_as_new_study([image], folder / str(number)).iterdir()))
        for installation in run.installations:
            figures = []
            with installation.serving(folder / "node") as node:
                idle_mb = node.restart_peaks()
                for count in (1, _LARGE_OBJECTS_AT_ONCE):
                    send_at_once(node.port, batches[:count])
                    time.sleep(_SETTLING_S)
                    figures.append(f"{count} at once {peak_mb(node.pid) - idle_mb:.0f}")
            shutil.rmtree(folder / "node")
            print(f"  {installation.name}: {'; '.join(figures)}; idle is {idle_mb:.0f}", flush=True)


def latency(run: Run) -> None:
    """From the last image to the results in Orthanc, with the quiet wait. It runs only when it is named."""
    first = defaultdict(list)
    everything = defaultdict(list)
    for installation in run.installations:
        with (
            run.folder() as work,
            Orthanc(work) as orthanc,
            installation.serving(work / "node", [orthanc.address]) as node,
        ):
            for count, source in enumerate([*run.studies, run.large_study], 1):
                name = installation.name + (", the large study" if source == run.large_study else "")
                has_arrived = partial(_has_seg_and_sr, orthanc, read_studies(source).studies[0].uid)
                send_at_once(node.port, [sorted(path for path in source.rglob("*") if path.is_file())])
                sent_at = time.perf_counter()
                until(has_arrived)
                first[name].append(time.perf_counter() - sent_at)
                node.wait_until_delivered(count)
                everything[name].append(time.perf_counter() - sent_at)
    _show_times("Last image to SEG and SR in Orthanc", first)
    _show_times("Last image to all default outputs", everything)


def _has_seg_and_sr(orthanc: Orthanc, study_uid: str) -> bool:
    return len(orthanc.instance_ids(study_uid)) >= 2


def main() -> None:
    """Runs the parts that are named, or all but `latency`."""
    usual = {part.__name__: part for part in (cohort, sustained, cold, intake, sending, demo, memory)}
    parts = usual | {"latency": latency}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("studies", type=Path)
    parser.add_argument("parts", nargs="*", default=list(usual), help=f"of {', '.join(parts)}")
    parser.add_argument("--baseline", type=Path, metavar="VENV")
    parser.add_argument("--taps", type=Path, metavar="VENV")
    parser.add_argument("--rounds", type=int, default=3, help="of cold, intake and sending")
    parser.add_argument("--images", type=int, default=2000, help="in the large study")
    parser.add_argument("--study-count", type=int, default=24, help="in cohort and sustained")
    parser.add_argument("--object-mib", type=int, default=500, help="of each large object")
    options = parser.parse_args()
    unknown = sorted(set(options.parts) - set(parts))
    if unknown:
        parser.error(f"there is no part named {unknown[0]}")
    configure_logging(logging.WARNING)
    installations = [Installation(f"dicomnode {__version__}", Path(sys.executable))]
    if options.baseline:
        installations.append(Installation("the baseline", options.baseline.absolute() / "bin" / "python"))
    with tempfile.TemporaryDirectory() as scratch:
        run = Run(
            studies=study_folders(options.studies.absolute()),
            scratch=Path(scratch),
            installations=installations,
            taps=options.taps,
            rounds=options.rounds,
            image_count=options.images,
            study_count=options.study_count,
            object_mib=options.object_mib,
        )
        for name in options.parts:
            parts[name](run)


if __name__ == "__main__":
    main()
