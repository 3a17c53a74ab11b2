"""The commands that act on a node's studies. The node may be running."""

import getpass
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dicomnode.cli.options import Config, DataDir, Models
from dicomnode.errors import UsageError
from dicomnode.system.console import say, show_table

if TYPE_CHECKING:
    from dicomnode.node.admin.actions import Actions
    from dicomnode.node.context import NodeContext

_STUDY_HELP = "Its number in `status`, its accession number or its Study Instance UID."
StudyName = Annotated[str, typer.Argument(metavar="STUDY", help=_STUDY_HELP)]


def operator() -> str:
    try:
        return f"{os.environ.get('SUDO_USER') or getpass.getuser()} (command line)"
    except (KeyError, OSError):  # A container's user may have no name.
        return f"user {os.getuid()} (command line)"


@contextmanager
def _node(config: Path | None, data_dir: Path | None) -> Iterator["NodeContext"]:
    from dicomnode.node.context import NodeContext
    from dicomnode.node.jobs.runner import Queue
    from dicomnode.node.storage import database
    from dicomnode.node.storage.recorded_settings import with_nodes_destinations
    from dicomnode.pipeline import load_pipeline
    from dicomnode.settings.model import load_settings

    settings = load_settings(config, data_dir=data_dir)
    with database.existing(settings) as engine:
        database.require_current_format(engine)
        settings = with_nodes_destinations(settings)
        yield NodeContext(settings, load_pipeline(settings.pipeline, settings.analysis), engine, Queue(engine))


def _actions(node: "NodeContext", study: str) -> "Actions":
    from dicomnode.node.admin.actions import Actions, find_study

    with node.engine.connect() as connection:
        return Actions(node, find_study(connection, study), operator())


def retry(
    study: Annotated[str | None, typer.Argument(metavar="[STUDY]", help=_STUDY_HELP)] = None,
    resend: Annotated[bool, typer.Option("--resend", help="Send its whole result again.")] = False,
    rerun: Annotated[bool, typer.Option("--rerun", help="Analyse it again, as a new revision.")] = False,
    config: Config = None,
    data_dir: DataDir = None,
    models: Models = None,
) -> None:
    """Try again what failed for a study: its analysis or its deliveries. With no study, try all pending deliveries."""
    from dicomnode.node.admin.actions import retry_deliveries

    if (resend and rerun) or (study is None and (resend or rerun)):
        raise UsageError("give a study, and at most one of --resend and --rerun")
    with _node(config, data_dir) as node:
        if study is None:
            say(f"Pending deliveries that are tried now: {retry_deliveries(node)}.")
        else:
            actions = _actions(node, study)
            step = actions.rerun if rerun else actions.resend if resend else actions.retry
            say(f"Study {actions.study_id}: {step()}")


def withdraw(study: StudyName, config: Config = None, data_dir: DataDir = None, models: Models = None) -> None:
    """Cancel a study's pending and held deliveries, and list what was already sent where."""
    with _node(config, data_dir) as node:
        actions = _actions(node, study)
        sent = actions.withdraw()
    advice = "Remove these at their destinations:" if sent else "Nothing was sent."
    say(f"Study {actions.study_id} is withdrawn. {advice}")
    if sent:
        rows = [[value or "" for value in one.values()] for one in sent]
        show_table(("Destination", "Revision", "Output", "Objects", "Series Instance UID"), rows)


def confirm(study: StudyName, config: Config = None, data_dir: DataDir = None, models: Models = None) -> None:
    """Confirm that a study's changed Patient ID is right, so that its result may be sent."""
    with _node(config, data_dir) as node:
        say(_actions(node, study).confirm_patient())


def audit(
    out: Annotated[
        Path | None, typer.Option(help="A CSV file.", show_default="standard output", dir_okay=False)
    ] = None,
    decisions: Annotated[bool, typer.Option("--decisions", help="Only what readers accepted and rejected.")] = False,
    config: Config = None,
    data_dir: DataDir = None,
    models: Models = None,
) -> None:
    """Export the audit record: what came from and went to whom, and who did what."""
    from dicomnode.node.admin import audit
    from dicomnode.node.storage import database
    from dicomnode.settings.model import load_settings
    from dicomnode.system.tables import ENCODING

    write = audit.write_decisions if decisions else audit.write_audit
    os.umask(0o077)
    with database.existing(load_settings(config, data_dir=data_dir)) as engine:
        if out is None:
            write(engine, sys.stdout)
        else:
            with out.open("w", encoding=ENCODING, newline="") as file:
                write(engine, file)
