"""`dicomnode serve` and `dicomnode worker`."""

import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from dicomnode.system.logs import configure_logging
from dicomnode.system.options import Config, DataDir, Device, Exit, Models

if TYPE_CHECKING:
    from dicomnode.service import Page, Running
    from dicomnode.settings.model import Settings

log = logging.getLogger(__name__)

DatabaseUrl = Annotated[
    str | None, typer.Option(help="A PostgreSQL URL. One with a password belongs in DICOMNODE_DATABASE_URL.")
]


def serve(
    config: Config = None,
    port: Annotated[int | None, typer.Option(help="The DICOM port.", show_default="11112")] = None,
    ae_title: Annotated[str | None, typer.Option(help="The node's AE title.", show_default="DICOMNODE")] = None,
    bind: Annotated[
        str | None,
        typer.Option(help="The address to listen on. Off loopback, senders must be listed.", show_default="127.0.0.1"),
    ] = None,
    web_port: Annotated[int | None, typer.Option(help="The port of the web page.", show_default="8112")] = None,
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    send_to: Annotated[
        list[str] | None, typer.Option(metavar="AE@HOST:PORT", help="Where results go, without review. Repeatable.")
    ] = None,
    replay_to: Annotated[
        str | None,
        typer.Option(metavar="AE@HOST:PORT", help="Where the results of `replay --via` go, and nothing else."),
    ] = None,
    models: Models = None,
    device: Device = None,
) -> None:
    """Run the node: receive studies by C-STORE, analyse them, and send the results on."""
    from dicomnode.processing.model_process import ModelProcess
    from dicomnode.settings.model import load_settings

    settings = load_settings(
        config,
        port=port,
        ae_title=ae_title,
        bind=bind,
        web=None if web_port is None else {"port": web_port},
        data_dir=data_dir,
        database_url=database_url,
        send_to=send_to or None,
        replay_to=replay_to,
        models=models,
        device=device,
    )
    # The child loads the models while this process loads the rest.
    with _as_service(), ModelProcess.for_node(settings) as child:
        from dicomnode.service import running_node

        with running_node(settings, child, _page(settings)) as node:
            _introduce(settings, node)
            node.stop.wait()


def worker(
    config: Config = None,
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    models: Models = None,
    device: Device = None,
) -> None:
    """Take analyses from a node that uses PostgreSQL. It needs the node's settings and its data folder."""
    from dicomnode.processing.model_process import ModelProcess
    from dicomnode.settings.model import load_settings

    settings = load_settings(config, data_dir=data_dir, database_url=database_url, models=models, device=device)
    with _as_service(), ModelProcess.for_node(settings) as child:
        from dicomnode.service import running_worker

        with running_worker(settings, child) as running:
            running.stop.wait()


def _page(settings: "Settings") -> "Page | None":
    if not settings.web.enabled:
        return None
    from dicomnode.web.server import serving

    return serving


@contextmanager
def _as_service() -> Iterator[None]:
    configure_logging(logging.INFO)
    os.umask(0o077)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
        code = int(Exit.FAULT)
    except KeyboardInterrupt:
        log.info("Stopped")
        code = 0
    sys.stderr.flush()
    # Everything is closed. A thread that still waits on a silent peer would hold up the exit for a minute.
    os._exit(code)


def _introduce(settings: "Settings", node: "Running") -> None:
    from dicomnode.settings.peers import Release

    if settings.bind.is_loopback:
        log.info("Only this machine can connect. To open the node, set bind and [[callers]] in --config.")
    for name, release in node.destinations.items():
        log.info("Destination %s: %s", name, release)
    if not node.destinations:
        log.warning("No --send-to or [[destinations]] is set, so results are only kept in %s", settings.data_dir)
    if node.web_address:
        log.info("The web page is at %s", node.web_address)
        if not settings.web.users:
            log.info("Run `dicomnode open` for a link that lets you in.")
    elif Release.HELD in node.destinations.values():
        log.warning("Without the web page, nobody can release what is held for review")
    log.info("Listening as %s on %s port %d. For research, not diagnosis.", settings.ae_title, settings.bind, node.port)
