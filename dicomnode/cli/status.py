"""`dicomnode status`."""

import json
from itertools import groupby
from typing import TYPE_CHECKING, Annotated

import typer

from dicomnode.system.console import say, show_table
from dicomnode.system.options import AsJson, Config, DataDir

if TYPE_CHECKING:
    from dicomnode.node.admin.status import DeliverySummary, NodeStatus, StudySummary

_HEADINGS = ("No.", "Last image", "From", "Accession", "Study UID", "Images", "State", "Deliveries")


def status(
    config: Config = None,
    data_dir: DataDir = None,
    limit: Annotated[int, typer.Option(min=1, max=10_000, help="How many of the latest studies to list.")] = 20,
    search: Annotated[str, typer.Option(help="Part of an accession number, Patient ID or name.")] = "",
    problems: Annotated[bool, typer.Option("--problems", help="Only studies that need attention.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show the node's studies, their outcomes and their deliveries. The node may be running."""
    from dicomnode.node.admin.status import Shown, read_status
    from dicomnode.node.storage import database
    from dicomnode.settings.model import load_settings

    with database.existing(load_settings(config, data_dir=data_dir)) as engine:
        database.require_current_format(engine)
        found = read_status(engine, limit, Shown.PROBLEMS if problems else Shown.ALL, search)
    if as_json:
        print(json.dumps(found.as_json(), indent=2))
        return
    say(_headline(found))
    if found.studies:
        show_table(_HEADINGS, [_row(study) for study in found.studies])


def _headline(found: "NodeStatus") -> str:
    counts = ", ".join(f"{count} {state.replace('_', ' ')}" for state, count in found.counts.items())
    sentences = [
        f"Studies: {counts or 'none'}.",
        f"Held for review: {found.held_studies}.",
        f"Deliveries pending: {found.pending_deliveries}.",
    ]
    if found.workers:
        sentences.append(f"Workers: {', '.join(found.workers)}.")
    return " ".join(sentences)


def _row(study: "StudySummary") -> tuple[object, ...]:
    state = study.state.replace("_", " ")
    # The column of deliveries says what is wrong with those.
    is_said_elsewhere = study.state.sends and any(delivery.detail for delivery in study.deliveries)
    remarks = dict.fromkeys(filter(None, (study.reason, None if is_said_elsewhere else study.problem)))
    if remarks:
        state += f": {'; '.join(remarks)}"
    fates = [
        f"{', '.join(delivery.output for delivery in alike)} {fate}" for fate, alike in groupby(study.deliveries, _fate)
    ]
    if study.silent:
        fates.append("none, as it was pulled without --deliver")
    earlier = [
        f"rev {series.revision} to {series.destination}" for series in study.sent if series.revision != study.revision
    ]
    if earlier:
        fates.append(f"sent earlier: {', '.join(dict.fromkeys(earlier))}")
    about = (study.id, study.last_arrival, study.caller, study.accession_number, study.study_uid, study.images)
    return (*about, state, "; ".join(fates))


def _fate(delivery: "DeliverySummary") -> str:
    remarks = [f"{delivery.detail}; {delivery.attempts} tries"] if delivery.detail else []
    if delivery.part_sent:
        remarks.append(delivery.part_sent)
    return f"to {delivery.destination} {delivery.state}" + "".join(f" ({remark})" for remark in remarks)
