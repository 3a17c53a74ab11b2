"""Times every way into the product, on a small and a large input: python -m benchmarks.wide DATA [PART...]

DATA is the data collection. The parts are commands, outputs, encodings, transports and training.
"""

import logging
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.measuring import large_study, seconds, study_folders
from dicomnode.imaging.files import read_studies
from dicomnode.processing.processor import ProcessingRequest, Processor
from dicomnode.settings.model import Settings
from dicomnode.system.garbage import collect_seldom
from dicomnode.system.logs import configure_logging
from tests.support.processes import Node, dicomnode, until
from tests.support.rewrites import ENCODINGS, as_enhanced
from tests.support.servers import Orthanc, certificates, orthanc_tls, storescu, storescu_tls, toml_table
from tests.support.studies import read_folder, write_study

_REPLAYED_CASES = 40
_TRAINING_STEPS = 40


def _median(action: Callable[[], object], repeats: int = 3) -> float:
    return statistics.median(seconds(action) for _ in range(repeats))


def _show(what: str, *values: float) -> None:
    print(f"| {what} | {' | '.join(f'{value:.2f}' for value in values)} |", flush=True)


def _small_and_large(data: Path, scratch: Path) -> list[Path]:
    folders = study_folders(data / "studies")
    return [folders[4], write_study(large_study(folders[5]), scratch / "large")]


def commands(data: Path, scratch: Path) -> None:
    inputs = _small_and_large(data, scratch)
    _show("`--help`", _median(partial(dicomnode, "--help")))
    for name, more in (
        ("inspect", ()),
        ("run", ("--out", scratch / "out")),
        ("run", ("--out", scratch / "out", "--outputs", "all", "--masks")),
    ):
        _show(
            f"`{name}`{', all outputs and masks' * (len(more) > 2)}",
            *(_median(partial(dicomnode, name, one, *more)) for one in inputs),
        )
    _show("`demo --study`", *(seconds(partial(dicomnode, "demo", "--study", one)) for one in inputs))
    (cases := scratch / "cases").mkdir()
    studies = study_folders(data / "studies")
    for number in range(_REPLAYED_CASES):
        (cases / str(number)).symlink_to(studies[number % len(studies)].resolve())
    replay = partial(dicomnode, "replay", cases, "--baseline", scratch / "baseline", "--update")
    _show(f"`replay`, each of {_REPLAYED_CASES} cases", seconds(replay) / _REPLAYED_CASES)
    with Orthanc(scratch) as orthanc, Node(scratch, send_to=[orthanc.address]) as node:
        storescu(node.port, inputs[0])
        node.outcome(read_studies(inputs[0]).studies[0].uid)
        for command in (["status"], ["audit"], ["retry", "1"], ["withdraw", "1"], ["doctor"]):
            _show(f"`{command[0]}`", _median(partial(node.command, *command)))
        node.kill()
        _show("`serve`, until it listens", seconds(node.start))


def outputs(data: Path, scratch: Path) -> None:
    processor = Processor(Settings())
    times: dict[str | None, list[float]] = {}
    processor.warm_up()
    for folder in study_folders(data / "studies"):
        (study,) = read_studies(folder).studies
        result = processor.process(study)
        for name in (None, *processor.outputs):
            order = ProcessingRequest([name] if name else None)
            times.setdefault(name, []).append(
                _median(partial(processor.encode, study, result.choice, result.findings, order))
            )
    for name, own in times.items():
        _show(f"`{name}`" if name else "All defaults", statistics.median(own), max(own))


def encodings(data: Path, scratch: Path) -> None:
    processor = Processor(Settings())
    for name, rewrite in ({"Explicit VR": list, "Enhanced MR": as_enhanced} | ENCODINGS).items():
        times = []
        for source in study_folders(data / "studies")[4:0:-3]:
            folder = write_study(rewrite(read_folder(source)), scratch / "study")
            times.append(_median(lambda: processor.process(read_studies(folder).studies[0])))  # noqa: B023
            shutil.rmtree(folder)
        _show(name, *times)


def transports(data: Path, scratch: Path) -> None:
    small, large = _small_and_large(data, scratch)
    files = certificates(scratch / "tls")
    for way in ("C-STORE", "TLS", "STOW-RS"):
        tls = f"tls = {toml_table(files)}\n" if way == "TLS" else ""
        options = storescu_tls(files) if tls else []
        with Orthanc(scratch / way, way == "STOW-RS", **(orthanc_tls(files) if tls else {})) as orthanc:
            place = f'stow_url = "{orthanc.url}/dicom-web"' if way == "STOW-RS" else f'address = "{orthanc.address}"'
            with Node(scratch / way, f'{tls}[[destinations]]\nname = "PACS"\n{place}\n{tls}') as node:
                times = []
                for folder in (small, large):
                    uid = read_studies(folder).studies[0].uid
                    times.append(seconds(partial(storescu, node.port, folder, *options)))
                    sent_at = time.perf_counter()
                    until(partial(orthanc.instance_ids, uid))
                    node.outcome(uid)
                    times.append(time.perf_counter() - sent_at)
                _show(way, *times)


def training(data: Path, scratch: Path) -> None:
    """Two runs that differ only in their number of steps."""
    for network in ("gland", "ucnet"):
        train = partial(dicomnode, "train", data, "--only", network, "--fold", 0)
        short, long = (
            seconds(partial(train, "--steps", n, "--out", scratch / f"{network}{n}")) for n in (1, 1 + _TRAINING_STEPS)
        )
        _show(f"`train --only {network}`: preparing the data, and one step", short, (long - short) / _TRAINING_STEPS)


if __name__ == "__main__":
    configure_logging(logging.WARNING)
    collect_seldom()
    parts = {one.__name__: one for one in (commands, outputs, encodings, transports, training)}
    for part in sys.argv[2:] or parts:
        print(f"\n{part}, in s")
        with tempfile.TemporaryDirectory() as temporary:
            parts[part](Path(sys.argv[1]), Path(temporary))
