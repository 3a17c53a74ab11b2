"""`dicomnode status`."""

import json
from itertools import groupby
from typing import Annotated, Any

import typer

from dicomnode.cli.options import AsJson, Config, DataDir, Models
from dicomnode.system.console import say, show_table


def status(
    config: Config = None,
    data_dir: DataDir = None,
    limit: Annotated[int, typer.Option(min=1, max=10_000, help="How many of the latest studies to list.")] = 20,
    search: Annotated[str, typer.Option(help="Part of an accession number, Patient ID or name.")] = "",
    problems: Annotated[bool, typer.Option("--problems", help="Only studies that need attention.")] = False,
    as_json: AsJson = False,
    models: Models = None,
) -> None:
    """Show the node's studies, their outcomes and their deliveries. The node may be running."""
    from dicomnode.node.admin.status import Shown, read_status
    from dicomnode.node.storage import database
    from dicomnode.settings.model import load_settings

    with database.existing(load_settings(config, data_dir=data_dir, models=models)) as engine:
        found = read_status(engine, limit, Shown.PROBLEMS if problems else Shown.ALL, search)
    if as_json:
        print(json.dumps(found, indent=2))
        return
    counts = ", ".join(f"{count} {state.replace('_', ' ')}" for state, count in found["counts"].items())
    say(
        f"Studies: {counts or 'none'}. Held for review: {found['held_studies']}. "
        f"Deliveries pending: {found['pending_deliveries']}."
        + (f" Workers: {', '.join(found['workers'])}." if found["workers"] else "")
    )
    rows = [
        (
            one["id"],
            one["last_arrival"],
            one["caller"],
            one["accession_number"],
            one["study_uid"],
            one["images"],
            one["state"].replace("_", " ") + (f": {one['reason']}" if one["reason"] else ""),
            "; ".join(
                f"{', '.join(each['output'] for each in alike)} {text}"
                for text, alike in groupby(one["deliveries"], _fate)
            ),
        )
        for one in found["studies"]
    ]
    if rows:
        show_table(("No.", "Last image", "From", "Accession", "Study UID", "Images", "State", "Deliveries"), rows)


def _fate(delivery: dict[str, Any]) -> str:
    trouble = f" ({delivery['detail']}; {delivery['attempts']} tries)" if delivery["detail"] else ""
    return f"to {delivery['destination']} {delivery['state']}{trouble}"
