"""Runs any installation of dicomnode from outside, by its command line, its DICOM port and its metrics."""

import json
import os
import subprocess
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families
from pydicom import Dataset
from pydicom.uid import generate_uid

from benchmarks.measuring import family, status_field
from tests.support import needs
from tests.support.ports import free_port
from tests.support.processes import is_listening, until
from tests.support.servers import NO_DELAY

_POLL_S = 0.25
_RENEWED_UIDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID")


@dataclass(frozen=True)
class RunningNode:
    """A `dicomnode serve` process."""

    pid: int
    port: int
    web_port: int

    def wait_until_delivered(self, study_count: int) -> None:
        """Returns once this many studies are analysed, and nothing is left to send."""
        with httpx.Client(base_url=f"http://127.0.0.1:{self.web_port}", trust_env=False, timeout=60) as client:
            deadline = time.monotonic() + 900
            while _progress(client.get("/metrics").text) != (study_count, 0):
                if time.monotonic() > deadline:
                    raise TimeoutError("the node did not finish its studies")
                time.sleep(_POLL_S)

    def restart_peaks(self) -> float:
        """Sets the peak memory of each process back to what it holds now, and returns the sum in MB."""
        for pid in family(self.pid):
            Path(f"/proc/{pid}/clear_refs").write_text("5")
        return sum(status_field(pid, "VmRSS") for pid in family(self.pid)) * 1024 / 1e6


def _progress(metrics: str) -> tuple[float, float]:
    samples = [sample for metric in text_string_to_metric_families(metrics) for sample in metric.samples]

    def total(name: str, state: str) -> float:
        return sum(sample.value for sample in samples if sample.name == name and sample.labels["state"] == state)

    return total("dicomnode_studies", "analysed"), total("dicomnode_deliveries", "pending")


@dataclass(frozen=True)
class Installation:
    """dicomnode in a virtual environment."""

    name: str
    python: Path

    def command(self, *arguments: object) -> list[str]:
        """With -P, a checkout in the working folder is not taken for the installation."""
        return [str(self.python), "-P", "-m", "dicomnode", *map(str, arguments)]

    def run(self, *arguments: object) -> None:
        """Runs a command to its end."""
        done = subprocess.run(self.command(*arguments), capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{self.name} failed: {done.stdout}{done.stderr}")

    @contextmanager
    def serving(self, folder: Path, send_to: Sequence[str] = ()) -> Iterator[RunningNode]:
        """A node with default settings on a new data folder."""
        port = free_port()
        web_port = free_port()
        folder.mkdir(parents=True)
        config = folder / "node.toml"
        config.write_text(f'port = {port}\ndata_dir = "data"\nsend_to = {json.dumps(send_to)}\nweb.port = {web_port}\n')
        with (
            (folder / "log").open("w") as log,
            subprocess.Popen(self.command("serve", "--config", config), stdout=log, stderr=log) as process,
        ):
            try:
                until(lambda: process.poll() is not None or is_listening(port))
                if process.poll() is not None:
                    raise RuntimeError(f"{self.name} did not start: {(folder / 'log').read_text()}")
                yield RunningNode(process.pid, port, web_port)
            finally:
                process.kill()


@contextmanager
def discarding_storescp() -> Iterator[int]:
    """DCMTK's receiver with nothing to write, so that the sender alone sets the pace. Yields its port."""
    port = free_port()
    command = [needs.dcmtk("storescp"), "--ignore", "--max-pdu", "131072", str(port)]
    with subprocess.Popen(command, env=NO_DELAY, stderr=subprocess.DEVNULL) as process:
        try:
            until(partial(is_listening, port))
            yield port
        finally:
            process.kill()


def send_at_once(port: int, batches: Iterable[Sequence[Path]]) -> None:
    """One of DCMTK's storescu for each batch of files."""
    command = [needs.dcmtk("storescu"), "--required", "127.0.0.1", str(port)]
    senders = [subprocess.Popen([*command, *map(os.fspath, batch)], env=NO_DELAY) for batch in batches]
    failures = [sender.wait() for sender in senders]
    if any(failures):
        raise RuntimeError("storescu failed")


def write_as_new_study(datasets: Iterable[Dataset], folder: Path) -> Path:
    """Gives the data sets new UIDs, in place, and writes them."""
    folder.mkdir(parents=True)
    new_uids: dict[str, str] = {}
    for number, dataset in enumerate(datasets):
        for keyword in _RENEWED_UIDS:
            setattr(dataset, keyword, new_uids.setdefault(dataset.get(keyword), generate_uid()))
        dataset.save_as(folder / f"{number:04d}.dcm", enforce_file_format=True)
    return folder
