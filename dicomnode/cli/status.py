"""`dicomnode status`."""

import json
from typing import Annotated, Any

import typer

from dicomnode.cli.options import AsJson, Config, DataDir, Models, say, show_table


def status(
    config: Config = None,
    data_dir: DataDir = None,
    limit: Annotated[int, typer.Option(min=1, max=10_000, help="How many of the latest studies to list.")] = 20,
    as_json: AsJson = False,
    models: Models = None,
) -> None:
    """Show the node's studies, their outcomes and their deliveries. The node may be running."""
    from dicomnode.node.data_folder import DataFolder
    from dicomnode.node.status import read_status
    from dicomnode.settings import load_settings

    found = read_status(DataFolder(load_settings(config, data_dir=data_dir, models=models).data_dir), limit)
    if as_json:
        print(json.dumps(found, indent=2))
        return
    counts = ", ".join(f"{count} {state.replace('_', ' ')}" for state, count in found["counts"].items())
    say(f"Studies: {counts or 'none'}. Objects waiting for delivery: {found['pending_deliveries']}.")
    rows = [
        (
            one["id"],
            one["last_arrival"],
            one["caller"],
            one["accession_number"],
            one["study_uid"],
            one["images"],
            one["state"].replace("_", " ") + (f": {one['reason']}" if one["reason"] else ""),
            "; ".join(map(_delivery, one["deliveries"])),
        )
        for one in found["studies"]
    ]
    if rows:
        show_table(("No.", "Last image", "From", "Accession", "Study UID", "Images", "State", "Deliveries"), rows)


def _delivery(delivery: dict[str, Any]) -> str:
    trouble = f" ({delivery['detail']}; {delivery['attempts']} tries)" if delivery["detail"] else ""
    return f"{delivery['output']} to {delivery['destination']} {delivery['state']}{trouble}"
