"""`dicomnode erase`."""

import sys
from typing import Annotated

import typer

from dicomnode.cli.operate import existing_node, operator, show_sent
from dicomnode.errors import NodeError, UsageError
from dicomnode.system.console import say, show_table
from dicomnode.system.options import Config, DataDir


def erase(
    patient_id: Annotated[str, typer.Argument(metavar="PATIENT_ID", help="The exact Patient ID.")],
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Erase one patient for good: images, results, drafts, records and audit rows. The node may be running."""
    from dicomnode.node.admin import erasure
    from dicomnode.node.storage import database

    patient_id = patient_id.strip()
    if not patient_id:
        raise UsageError("give a Patient ID")
    with existing_node(config, data_dir) as node:
        with node.engine.connect() as connection:
            traces = erasure.find_traces(connection, patient_id)
        if not traces and not erasure.find_result_folders(node, patient_id):
            # An earlier run may have been cut off after it deleted the rows.
            database.remove_deleted_rows(node.engine)
            raise NodeError(f"the node holds nothing under the Patient ID '{patient_id}'")
        rows = [
            (
                trace.study.id,
                trace.study.accession_number,
                trace.study.patient_name if trace.is_own else "another patient",
                trace.study.state.replace("_", " "),
                "all of it" if trace.is_own else "only what was misfiled under this ID",
            )
            for trace in traces
        ]
        show_table(("No.", "Accession", "Name", "State", "To be erased"), rows)
        if not yes:
            _ask()
        erasure.erase_patient(node, patient_id, operator())
    say("The patient is erased from this node. Backups are not changed.")
    sent = [series for trace in traces for series in trace.sent]
    if sent:
        say("These were sent, and only their destinations can delete them. The node has no record of them now:")
        show_sent(sent)


def _ask() -> None:
    if not sys.stdin.isatty():
        raise UsageError("nothing was erased; add --yes to erase without being asked")
    if not typer.confirm("Erase this for good?"):
        raise NodeError("nothing was erased")
