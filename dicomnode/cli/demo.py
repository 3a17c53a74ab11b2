"""`dicomnode demo`."""

import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dicomnode.errors import NodeError, UsageError
from dicomnode.system.console import say, warn
from dicomnode.system.options import Device, Exit, Models

if TYPE_CHECKING:
    from pydicom import Dataset

    from dicomnode.network.outgoing import Outgoing
    from dicomnode.node.admin.status import StudySummary
    from dicomnode.pipeline import Pipeline
    from dicomnode.settings.model import Settings
    from dicomnode.settings.peers import Peer

_LOOPBACK = "127.0.0.1"
_TIMEOUT_S = 300
_POLL_S = 0.05


def demo(
    study: Annotated[
        Path | None, typer.Option(help="A real study, as a folder or zip, in place of the phantom.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Keep the received objects in this folder.", file_okay=False)] = None,
    models: Models = None,
    device: Device = None,
) -> None:
    """Start a node on loopback, send it a study over DICOM, then receive and show the results."""
    from dicomnode.network.round_trip import Inbox
    from dicomnode.network.sender import send_study
    from dicomnode.pipeline import Status, load_pipeline
    from dicomnode.processing.model_process import ModelProcess
    from dicomnode.settings.peers import Peer

    with tempfile.TemporaryDirectory(prefix="dicomnode-demo-") as scratch, Inbox("DEMO_PACS", (_LOOPBACK, 0)) as pacs:
        settings = _demo_settings(Path(scratch), pacs.peer, models, device)
        # The models load while the study is read.
        with ModelProcess.for_node(settings) as model_process:
            from dicomnode.service import running_node

            pipeline = load_pipeline(settings.pipeline, settings.analysis)
            images = _files_of(study) if study else _phantom_of(pipeline)
            with running_node(settings, model_process) as node:
                say(f"Sending {len(images)} images by C-STORE to the node on port {node.port}")
                send_study(images, Peer(ae_title=settings.ae_title, host=_LOOPBACK, port=node.port), "DEMO_SCANNER")
                sent_at = time.monotonic()
                outcome = _wait_for_outcome(settings)
                seconds = time.monotonic() - sent_at

    _list_received(pacs.received)
    if out and pacs.received:
        _save(pacs.received, out)
    findings = next(filter(None, map(pipeline.read_report, pacs.received)), None)
    if findings is None:
        say(f"Nothing was sent. The study is recorded as {outcome.state.replace('_', ' ')}: {outcome.reason}")
        raise typer.Exit(Exit.NOT_ANALYSED)
    say(f"{seconds:.1f} s after the last image. The report says:", "", *pipeline.describe(findings))
    if findings.status is not Status.ANALYSED:
        raise typer.Exit(Exit.NOT_ANALYSED)


def _demo_settings(data_dir: Path, pacs: "Peer", models: Path | None, device: str | None) -> "Settings":
    """Only the analysis is taken from the environment, so that it cannot send the demo to a real PACS or database."""
    from dicomnode.settings.model import Settings, load_settings
    from dicomnode.settings.peers import Waits

    given = load_settings(models=models, device=device)
    return Settings(
        pipeline=given.pipeline,
        models=given.models,
        device=given.device,
        analysis=given.analysis,
        port=0,
        data_dir=data_dir,
        send_to=(pacs,),
        # The whole study comes on one association, so nothing more is on its way once that has ended.
        waits=Waits(insufficient_s=2, irregular_s=2, complete_s=0.2),
        min_free_mb=0,
    )


def _files_of(study: Path) -> list["Outgoing"]:
    from dicomnode.imaging.files import read_studies
    from dicomnode.network.round_trip import files_for_sending

    contents = read_studies(study).with_studies()
    warn(*(f"Skipped {line}" for line in contents.unreadable))
    if len(contents.studies) > 1:
        raise UsageError(f"{study} holds {len(contents.studies)} studies; the demo takes one")
    return files_for_sending(contents.studies[0])


def _phantom_of(pipeline: "Pipeline[Any]") -> list["Dataset"]:
    say("The study is a drawn phantom, so its findings say nothing about accuracy.")
    return pipeline.demo_study()


def _wait_for_outcome(settings: "Settings") -> "StudySummary":
    from dicomnode.node.admin.status import read_status
    from dicomnode.node.states import StudyState
    from dicomnode.node.storage import database

    deadline = time.monotonic() + _TIMEOUT_S
    with database.existing(settings) as engine:
        while time.monotonic() < deadline:
            time.sleep(_POLL_S)
            status = read_status(engine, limit=1)
            for study in status.studies:
                if study.state is not StudyState.WAITING and not status.pending_deliveries:
                    return study
    raise NodeError(f"the node gave no result within {_TIMEOUT_S} s")


def _list_received(results: list["Dataset"]) -> None:
    counts = Counter((dataset.SOPClassUID.name, dataset.SeriesDescription) for dataset in results)
    for (kind, description), count in counts.items():
        images = f", {count} images" if count > 1 else ""
        say(f"Received {kind}: {description}{images}")


def _save(results: list["Dataset"], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for dataset in results:
        name = f"{dataset.Modality.lower()}-{dataset.get('SeriesNumber', 0)}-{dataset.get('InstanceNumber', 1):03d}.dcm"
        dataset.save_as(folder / name, enforce_file_format=True)
