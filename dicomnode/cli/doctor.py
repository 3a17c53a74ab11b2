"""`dicomnode doctor`."""

import contextlib
import logging
from typing import Annotated

import typer

from dicomnode.errors import NodeError
from dicomnode.system.console import say
from dicomnode.system.options import Config, DataDir, Device, Exit, Models


def doctor(
    config: Config = None,
    data_dir: DataDir = None,
    port: Annotated[int | None, typer.Option(help="The DICOM port.", show_default="11112")] = None,
    send_to: Annotated[list[str] | None, typer.Option(metavar="AE@HOST:PORT", help="As for serve.")] = None,
    models: Models = None,
    device: Device = None,
) -> None:
    """Check the settings, disk, database, models, GPU and each destination, and say how to fix each fault."""
    from dicomnode.node.admin.doctor import Verdict, examine
    from dicomnode.node.storage.recorded_settings import with_nodes_destinations
    from dicomnode.settings.model import load_settings

    logging.getLogger("dicomnode").setLevel(logging.WARNING)
    settings = load_settings(
        config, data_dir=data_dir, port=port, send_to=send_to or None, models=models, device=device
    )
    if not settings.all_destinations:
        # The node may have been started with --send-to.
        with contextlib.suppress(NodeError, OSError):
            recorded = with_nodes_destinations(settings)
            settings = settings.model_copy(update={"send_to": recorded.send_to, "ae_title": recorded.ae_title})
    has_fault = False
    for finding in examine(settings):
        say(f"{finding.verdict:<6} {finding.subject}: {finding.text}")
        if finding.fix:
            say(f"       Fix: {finding.fix}")
        has_fault |= finding.verdict is Verdict.FAULT
    if has_fault:
        raise typer.Exit(Exit.FAULT)
