"""`dicomnode doctor` and `dicomnode password`."""

import contextlib
import logging
import sys
from typing import Annotated

import typer

from dicomnode.cli.options import Config, DataDir, Device, Exit, Models
from dicomnode.errors import NodeError, UsageError
from dicomnode.system.console import say

_MIN_PASSWORD_LENGTH = 12


def doctor(
    config: Config = None,
    data_dir: DataDir = None,
    port: Annotated[int | None, typer.Option(help="The DICOM port.", show_default="11112")] = None,
    send_to: Annotated[list[str] | None, typer.Option(metavar="AE@HOST:PORT", help="As for serve.")] = None,
    models: Models = None,
    device: Device = None,
) -> None:
    """Check the settings, disk, database, models, GPU and each destination, and say how to fix each fault."""
    from dicomnode.node.admin.doctor import checks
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
    faults = 0
    for check in checks(settings):
        try:
            say(f"ok     {check.name}: {check.run()}")
        except (NodeError, OSError) as error:
            say(f"FAULT  {check.name}: {error}", f"       Fix: {check.fix}")
            faults += 1
    if faults:
        raise typer.Exit(Exit.FAULT)


def password(name: Annotated[str, typer.Argument(help="The login, as it will stand in reports.")]) -> None:
    """Ask for a password, and print the line for [web.users]."""
    import json

    from argon2 import PasswordHasher

    if sys.stdin.isatty():
        secret = typer.prompt("Password", hide_input=True, confirmation_prompt=True, err=True)
    else:
        secret = sys.stdin.readline().rstrip("\r\n")
    if len(secret) < _MIN_PASSWORD_LENGTH:
        raise UsageError(f"a password has at least {_MIN_PASSWORD_LENGTH} characters")
    say(f'{json.dumps(name, ensure_ascii=False)} = "{PasswordHasher().hash(secret)}"')
