"""Times every way into the product, on a small and a large input: python -m benchmarks.wide DATA [PART...]

DATA is the data collection. The parts are commands, features, outputs, encodings, transports and training.
"""

import logging
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from benchmarks.measuring import large_study, seconds, study_folders
from dicomnode.imaging.files import read_studies
from dicomnode.imaging.image_files import write_volume
from dicomnode.pipeline import load_pipeline
from dicomnode.processing.processor import ProcessingRequest, Processor
from dicomnode.settings.model import Settings
from dicomnode.system.garbage import collect_seldom
from dicomnode.system.logs import configure_logging
from dicomnode.system.tables import write_table
from tests.support.processes import Node, dicomnode, until
from tests.support.rewrites import ENCODINGS, as_enhanced
from tests.support.servers import Orthanc, certificates, orthanc_tls, storescu, storescu_tls, toml_table
from tests.support.studies import as_new_study, read_folder, write_study

_REPLAYED_CASES = 40
_TRAINING_STEPS = 40
_TABLE_ROWS = (100, 50_000)


def _median(action: Callable[[], object], repeats: int = 3) -> float:
    return statistics.median(seconds(action) for _ in range(repeats))


def _show(what: str, *values: float) -> None:
    print(f"| {what} | {' | '.join(f'{value:.2f}' for value in values)} |", flush=True)


def _small_and_large(data: Path, scratch: Path) -> list[Path]:
    folders = study_folders(data / "studies")
    return [folders[4], write_study(large_study(folders[5]), scratch / "large")]


def _time_commands(what: str, *command_lines: Sequence[object], repeats: int = 3) -> None:
    _show(what, *(_median(partial(dicomnode, *arguments), repeats) for arguments in command_lines))


def commands(data: Path, scratch: Path) -> None:
    """Each command as a new process."""
    studies = _small_and_large(data, scratch)
    run = ("run", "--out", scratch / "out")
    _time_commands("`--help`", ["--help"])
    _time_commands("`inspect`", *(["inspect", study] for study in studies))
    _time_commands("`run`", *([*run, study] for study in studies))
    _time_commands("`run`, all outputs and masks", *([*run, study, "--outputs", "all", "--masks"] for study in studies))
    _time_commands("`demo --study`", *(["demo", "--study", study] for study in studies), repeats=1)

    cases = scratch / "cases"
    cases.mkdir()
    originals = study_folders(data / "studies")
    for number in range(_REPLAYED_CASES):
        (cases / str(number)).symlink_to(originals[number % len(originals)].resolve())
    replay = partial(dicomnode, "replay", cases, "--baseline", scratch / "baseline", "--update")
    _show(f"`replay`, each of {_REPLAYED_CASES} cases", seconds(replay) / _REPLAYED_CASES)

    study = read_studies(studies[0]).studies[0]
    with Orthanc(scratch) as orthanc, Node(scratch, send_to=[orthanc.address]) as node:
        storescu(node.port, studies[0])
        node.outcome(study.uid)
        audit = ["audit", "--out", scratch / "audit.xlsx"]
        for command in (["status"], ["open"], audit, ["retry", "1"], ["withdraw", "1"], ["doctor"]):
            _time_commands(f"`{command[0]}`", [*command, "--config", node.config])
        patient_id = study.series[0].header.patient.id
        _time_commands("`erase`", ["erase", patient_id, "--yes", "--config", node.config], repeats=1)
        node.kill()
        _show("`serve`, until it listens", seconds(node.start))


def features(data: Path, scratch: Path) -> None:
    """The other inputs of `run`: a reader's outlines, image files, and tables of PSA values."""
    study = study_folders(data / "studies")[0]
    first = scratch / "first"
    dicomnode("run", study, "--out", first, "--outputs", "all", "--masks")
    run = ("run", "--out", scratch / "out")
    for name in ("seg.dcm", "rtstruct.dcm", "mask-lesion_1.nii.gz"):
        _time_commands(f"`run --seg {name}`", [*run, study, "--seg", first / name])

    exam = scratch / "exam"
    exam.mkdir()
    for name, stack in load_pipeline("prostate", {}).choose(read_studies(study).studies[0]).inputs.items():
        write_volume(stack.read_volume(), exam / f"{name}.nii.gz")
    _time_commands("`run` on NIfTI files", [*run, exam])

    numbered = write_study(as_new_study(read_folder(study), AccessionNumber="A0"), scratch / "numbered")
    for suffix in (".csv", ".xlsx"):
        tables = [scratch / f"{size}{suffix}" for size in _TABLE_ROWS]
        for table, size in zip(tables, _TABLE_ROWS, strict=True):
            write_table(table, ["accession", "psa"], ({"accession": f"A{row}", "psa": 6.2} for row in range(size)))
        what = f"`run --psa-table`, {suffix} with {_TABLE_ROWS[0]} and {_TABLE_ROWS[1]} rows"
        _time_commands(what, *([*run, numbered, "--psa-table", table] for table in tables), repeats=1)


def outputs(data: Path, scratch: Path) -> None:
    """The encoding of each output: the median of the studies, and the slowest."""
    processor = Processor(Settings())
    processor.warm_up()
    requests = {"All defaults": ProcessingRequest()}
    requests |= {f"`{name}`": ProcessingRequest([name]) for name in processor.outputs}
    times: dict[str, list[float]] = {what: [] for what in requests}
    for folder in study_folders(data / "studies"):
        (study,) = read_studies(folder).studies
        result = processor.process(study)
        for what, request in requests.items():
            times[what].append(_median(partial(processor.encode, study, result.choice, result.findings, request)))
    for what, by_study in times.items():
        _show(what, statistics.median(by_study), max(by_study))


def encodings(data: Path, scratch: Path) -> None:
    """From files to encoded results, for two studies in each transfer syntax."""
    processor = Processor(Settings())
    originals = study_folders(data / "studies")

    def process(folder: Path) -> None:
        processor.process(read_studies(folder).studies[0])

    for name, rewrite in ({"Explicit VR": list, "Enhanced MR": as_enhanced} | ENCODINGS).items():
        times = []
        for original in (originals[4], originals[1]):
            folder = write_study(rewrite(read_folder(original)), scratch / "study")
            times.append(_median(partial(process, folder)))
            shutil.rmtree(folder)
        _show(name, *times)


def transports(data: Path, scratch: Path) -> None:
    """For the small and the large study: intake, and then the time until Orthanc has all outputs."""
    studies = _small_and_large(data, scratch)
    files = certificates(scratch / "tls")
    for way in ("C-STORE", "TLS", "STOW-RS"):
        uses_tls = way == "TLS"
        tls = f"tls = {toml_table(files)}\n" if uses_tls else ""
        sender_options = storescu_tls(files) if uses_tls else []
        orthanc_settings = orthanc_tls(files) if uses_tls else {}
        with Orthanc(scratch / way, way == "STOW-RS", **orthanc_settings) as orthanc:
            place = f'stow_url = "{orthanc.url}/dicom-web"' if way == "STOW-RS" else f'address = "{orthanc.address}"'
            with Node(scratch / way, f'{tls}[[destinations]]\nname = "PACS"\n{place}\n{tls}') as node:
                times = []
                for folder in studies:
                    uid = read_studies(folder).studies[0].uid
                    times.append(seconds(partial(storescu, node.port, folder, *sender_options)))
                    sent_at = time.perf_counter()
                    until(partial(orthanc.instance_ids, uid))
                    node.outcome(uid)
                    times.append(time.perf_counter() - sent_at)
                _show(way, *times)


def training(data: Path, scratch: Path) -> None:
    """Two runs that differ only in their number of steps."""
    for network in ("gland", "ucnet"):
        train = partial(dicomnode, "train", data, "--only", network, "--fold", 0)
        short = seconds(partial(train, "--steps", 1, "--out", scratch / f"{network}-short"))
        long = seconds(partial(train, "--steps", 1 + _TRAINING_STEPS, "--out", scratch / f"{network}-long"))
        _show(f"`train --only {network}`: preparing the data, and one step", short, (long - short) / _TRAINING_STEPS)


if __name__ == "__main__":
    configure_logging(logging.WARNING)
    collect_seldom()
    parts = {part.__name__: part for part in (commands, features, outputs, encodings, transports, training)}
    for part_name in sys.argv[2:] or parts:
        print(f"\n{part_name}, in s")
        with tempfile.TemporaryDirectory() as temporary:
            parts[part_name](Path(sys.argv[1]), Path(temporary))
