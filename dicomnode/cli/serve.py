"""`dicomnode serve`."""

import logging
import os
import signal
from typing import Annotated

import typer

from dicomnode.cli.options import Config, DataDir, Device, Exit, Models
from dicomnode.logs import configure_logging

log = logging.getLogger(__name__)


def serve(
    config: Config = None,
    port: Annotated[int | None, typer.Option(help="The DICOM port.", show_default="11112")] = None,
    ae_title: Annotated[str | None, typer.Option(help="The node's AE title.", show_default="DICOMNODE")] = None,
    bind: Annotated[
        str | None,
        typer.Option(help="The address to listen on. Off loopback, senders must be listed.", show_default="127.0.0.1"),
    ] = None,
    data_dir: DataDir = None,
    send_to: Annotated[
        list[str] | None, typer.Option(metavar="AE@HOST:PORT", help="Where results go. Repeatable.")
    ] = None,
    replay_to: Annotated[
        str | None,
        typer.Option(metavar="AE@HOST:PORT", help="Where the results of `replay --via` go, and nothing else."),
    ] = None,
    models: Models = None,
    device: Device = None,
) -> None:
    """Run the node: receive studies by C-STORE, analyse them, and send the results on."""
    from dicomnode.settings import load_settings

    flags = {"port": port, "ae_title": ae_title, "bind": bind, "data_dir": data_dir, "replay_to": replay_to}
    settings = load_settings(config, **flags, send_to=send_to or None, models=models, device=device)
    configure_logging(logging.INFO)
    os.umask(0o077)
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    from dicomnode.node.service import running_node

    try:
        with running_node(settings) as node:
            log.info(
                "Listening as %s on %s port %d. For research, not diagnosis.",
                settings.ae_title,
                settings.bind,
                node.port,
            )
            if settings.bind.is_loopback:
                log.info("Only this machine can connect. To open the node, set bind and [[callers]] in --config.")
            if settings.send_to:
                log.info("Results go to %s", ", ".join(map(str, settings.send_to)))
            else:
                log.warning("No --send-to is set, so results are only kept in %s", settings.data_dir / "results")
            node.stop.wait()
    except KeyboardInterrupt:
        log.info("Stopped")
    else:
        raise typer.Exit(Exit.FAULT)
