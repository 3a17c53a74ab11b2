"""`dicomnode demo`."""

import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dicomnode.cli.options import Device, Exit, Models
from dicomnode.errors import NodeError, UsageError
from dicomnode.system.console import say, warn

if TYPE_CHECKING:
    from dicomnode.settings.model import Settings

_TIMEOUT_S = 300


def demo(
    study: Annotated[
        Path | None, typer.Option(help="A real study, as a folder or zip, in place of the phantom.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Keep the received objects in this folder.", file_okay=False)] = None,
    models: Models = None,
    device: Device = None,
) -> None:
    """Start a node on loopback, send it a study over DICOM, then receive and show the results."""
    from dicomnode.imaging.files import read_studies
    from dicomnode.network.round_trip import Inbox, read_for_sending
    from dicomnode.network.sender import send_study
    from dicomnode.pipeline import Status, load_pipeline
    from dicomnode.processing.model_process import ModelProcess
    from dicomnode.service import running_node
    from dicomnode.settings.model import Settings, load_settings
    from dicomnode.settings.peers import Peer, Waits
    from dicomnode.settings.web import Web

    with tempfile.TemporaryDirectory(prefix="dicomnode-demo-") as scratch, Inbox("DEMO_PACS", ("127.0.0.1", 0)) as pacs:
        # Only the analysis is taken from the environment, so that it cannot send the demo to a real PACS or database.
        analysis = load_settings(models=models, device=device)
        settings = Settings(
            **{key: getattr(analysis, key) for key in ("pipeline", "models", "device", "analysis")},
            port=0,
            data_dir=Path(scratch),
            send_to=(Peer(ae_title="DEMO_PACS", host="127.0.0.1", port=pacs.port),),
            waits=Waits(insufficient_s=2, irregular_s=2),
            min_free_mb=0,
            web=Web(enabled=False),
        )
        pipeline = load_pipeline(settings.pipeline, settings.analysis)
        if study:
            contents = read_studies(study).with_studies()
            warn(*(f"Skipped {line}" for line in contents.unreadable))
            if len(contents.studies) > 1:
                raise UsageError(f"{study} holds {len(contents.studies)} studies; the demo takes one")
            datasets = read_for_sending(contents.studies[0])
        else:
            say("The study is a drawn phantom, so its findings say nothing about accuracy.")
            datasets = pipeline.demo_study()
        with ModelProcess.for_node(settings) as child, running_node(settings, child) as node:
            say(f"Sending {len(datasets)} images by C-STORE to the node on port {node.port}")
            send_study(datasets, Peer(ae_title=settings.ae_title, host="127.0.0.1", port=node.port), "DEMO_SCANNER")
            sent_at = time.monotonic()
            outcome = _wait_for_outcome(settings)
            seconds = time.monotonic() - sent_at

    for (kind, description), count in Counter(
        (one.SOPClassUID.name, one.SeriesDescription) for one in pacs.received
    ).items():
        say(f"Received {kind}: {description}" + (f", {count} images" if count > 1 else ""))
    if out and pacs.received:
        out.mkdir(parents=True, exist_ok=True)
        for one in pacs.received:
            name = f"{one.Modality.lower()}-{one.get('SeriesNumber', 0)}-{one.get('InstanceNumber', 1):03d}.dcm"
            one.save_as(out / name, enforce_file_format=True)
    findings = next(filter(None, map(pipeline.read_report, pacs.received)), None)
    if findings is None:
        say(f"Nothing was sent. The study is recorded as {outcome['state'].replace('_', ' ')}: {outcome['reason']}")
    else:
        say(
            f"{seconds:.1f} s after the last image, with the quiet wait. The report says:",
            "",
            *pipeline.describe(findings),
        )
    if findings is None or findings.status is not Status.ANALYSED:
        raise typer.Exit(Exit.NOT_ANALYSED)


def _wait_for_outcome(settings: "Settings") -> dict[str, Any]:
    from dicomnode.node.admin.status import read_status
    from dicomnode.node.storage import database
    from dicomnode.node.storage.tables import StudyState

    deadline = time.monotonic() + _TIMEOUT_S
    while time.monotonic() < deadline:
        time.sleep(0.1)
        with database.existing(settings) as engine:
            found = read_status(engine, limit=1)
        if found["studies"] and found["studies"][0]["state"] != StudyState.WAITING and not found["pending_deliveries"]:
            return dict(found["studies"][0])
    raise NodeError(f"the node gave no result within {_TIMEOUT_S} s")
