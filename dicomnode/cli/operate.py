"""The commands that act on a node's studies. The node may be running."""

import getpass
import os
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dicomnode.errors import UsageError
from dicomnode.system.console import say, show_table
from dicomnode.system.options import Config, DataDir

if TYPE_CHECKING:
    from dicomnode.node.admin.actions import Actions
    from dicomnode.node.context import NodeContext
    from dicomnode.node.dispatch import SentSeries

_STUDY_HELP = "Its number in `status`, its accession number or its Study Instance UID."
_SENT_HEADINGS = ("Destination", "Revision", "Output", "Objects", "Series Instance UID", "Patient ID", "Accession")
StudyName = Annotated[str, typer.Argument(metavar="STUDY", help=_STUDY_HELP)]


def operator() -> str:
    """Who is running the command, for the audit record."""
    try:
        return f"{os.environ.get('SUDO_USER') or getpass.getuser()} (command line)"
    except (KeyError, OSError):  # A container's user may have no name.
        return f"user {os.getuid()} (command line)"


def existing_node(config: Path | None, data_dir: Path | None) -> AbstractContextManager["NodeContext"]:
    """The node that a command's options name."""
    from dicomnode.node.admin import existing
    from dicomnode.settings.model import load_settings

    return existing.existing_node(load_settings(config, data_dir=data_dir))


def show_sent(sent: Sequence["SentSeries"]) -> None:
    """Lists series under the identity that they carry, which is where their destination has filed them."""
    rows = []
    for series in sent:
        objects = f"{series.objects}, and perhaps 1 more" if series.unconfirmed else series.objects
        place = (series.destination, series.revision, series.output)
        rows.append((*place, objects, series.series_uid or "", series.patient_id, series.accession_number))
    show_table(_SENT_HEADINGS, rows)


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
) -> None:
    """Try again what failed for a study: its analysis or its deliveries. With no study, try all pending deliveries."""
    from dicomnode.node.admin.actions import retry_deliveries

    if (resend and rerun) or (study is None and (resend or rerun)):
        raise UsageError("give a study, and at most one of --resend and --rerun")
    with existing_node(config, data_dir) as node:
        if study is None:
            say(f"Pending deliveries that are tried now: {retry_deliveries(node)}.")
            return
        actions = _actions(node, study)
        if rerun:
            done = actions.rerun()
        elif resend:
            done = actions.resend()
        else:
            done = actions.retry()
    say(f"Study {actions.study_id}: {done}")


def withdraw(study: StudyName, config: Config = None, data_dir: DataDir = None) -> None:
    """Cancel a study's pending and held deliveries, and list what was already sent where."""
    with existing_node(config, data_dir) as node:
        actions = _actions(node, study)
        sent = actions.withdraw()
    if not sent:
        say(f"Study {actions.study_id} is withdrawn. Nothing was sent.")
        return
    say(f"Study {actions.study_id} is withdrawn. Remove these at their destinations:")
    show_sent(sent)
    if any(series.unconfirmed for series in sent):
        say("An object has left the node, and no answer has come yet. It may still arrive.")


def confirm(study: StudyName, config: Config = None, data_dir: DataDir = None) -> None:
    """Confirm a study's changed Patient ID, or its correction after a withdrawal, so that its result may be sent."""
    with existing_node(config, data_dir) as node:
        say(_actions(node, study).confirm())


def audit(
    out: Annotated[
        Path | None,
        typer.Option(help="A .csv or .xlsx file. Use .xlsx for a spreadsheet.", show_default="CSV on standard output"),
    ] = None,
    decisions: Annotated[bool, typer.Option("--decisions", help="Only the readers' standing decisions.")] = False,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Export the audit record: what came from and went to whom, and who did what."""
    from dicomnode.node.admin.audit import audit_table, decisions_table
    from dicomnode.node.storage import database
    from dicomnode.node.storage.data_folder import DataFolder
    from dicomnode.node.storage.recorded_settings import with_nodes_destinations
    from dicomnode.pipeline import load_pipeline
    from dicomnode.settings.model import load_settings
    from dicomnode.system.tables import TableWriter, write_table

    os.umask(0o077)
    settings = load_settings(config, data_dir=data_dir)
    with database.existing(settings) as engine:
        database.require_current_format(engine)
        if decisions:
            if DataFolder(settings.data_dir).is_set_up():
                settings = with_nodes_destinations(settings)
            table = decisions_table(engine, load_pipeline(settings.pipeline, settings.analysis))
        else:
            table = audit_table(engine)
        if out is None:
            TableWriter(sys.stdout, table.columns).write(table.rows)
        else:
            write_table(out, table.columns, table.rows)
