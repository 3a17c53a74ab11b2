"""`dicomnode demo`."""

import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dicomnode.cli.options import Device, Exit, Models, say, warn
from dicomnode.errors import NodeError, UsageError

if TYPE_CHECKING:
    from dicomnode.node.data_folder import DataFolder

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
    from dicomnode.node.data_folder import DataFolder
    from dicomnode.node.service import running_node
    from dicomnode.pipeline import Status, load_pipeline
    from dicomnode.round_trip import Inbox, read_for_sending, send_study
    from dicomnode.settings import Destination, Waits, load_settings

    with tempfile.TemporaryDirectory(prefix="dicomnode-demo-") as scratch, Inbox("DEMO_PACS", ("127.0.0.1", 0)) as pacs:
        # Every address is set here, so that a configured node's environment cannot send the demo to a real PACS.
        settings = load_settings(
            models=models,
            device=device,
            bind="127.0.0.1",
            port=0,
            data_dir=scratch,
            send_to=[f"DEMO_PACS@127.0.0.1:{pacs.port}"],
        ).model_copy(update={"waits": Waits(insufficient_s=2, irregular_s=2), "callers": ()})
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
        with running_node(settings) as node:
            say(f"Sending {len(datasets)} images by C-STORE to the node on port {node.port}")
            send_study(
                datasets, Destination(ae_title=settings.ae_title, host="127.0.0.1", port=node.port), "DEMO_SCANNER"
            )
            sent_at = time.monotonic()
            outcome = _wait_for_outcome(DataFolder(Path(scratch)))
            seconds = time.monotonic() - sent_at

    for dataset in pacs.received:
        say(f"Received {dataset.SOPClassUID.name}: {dataset.SeriesDescription}")
        if out:
            out.mkdir(parents=True, exist_ok=True)
            dataset.save_as(out / f"{dataset.Modality.lower()}.dcm", enforce_file_format=True)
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


def _wait_for_outcome(folder: "DataFolder") -> dict[str, Any]:
    from dicomnode.node.index import StudyState
    from dicomnode.node.status import read_status

    deadline = time.monotonic() + _TIMEOUT_S
    while time.monotonic() < deadline:
        time.sleep(0.1)
        found = read_status(folder, limit=1)
        if found["studies"] and found["studies"][0]["state"] != StudyState.WAITING and not found["pending_deliveries"]:
            return dict(found["studies"][0])
    raise NodeError(f"the node gave no result within {_TIMEOUT_S} s")
