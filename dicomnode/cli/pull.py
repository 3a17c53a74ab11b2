"""`dicomnode pull`."""

from typing import Annotated

import typer

from dicomnode.cli.operate import operator
from dicomnode.cli.options import Config, DataDir, Exit, Models
from dicomnode.errors import NodeError, UsageError
from dicomnode.system.console import say, warn


def pull(
    archive: Annotated[str, typer.Argument(metavar="ARCHIVE", help="AE@HOST:PORT, or the name of a destination.")],
    accession: Annotated[list[str] | None, typer.Option(help="An accession number. Repeatable.")] = None,
    dates: Annotated[
        str | None, typer.Option(metavar="FROM..TO", help="MR studies of these days, as YYYY-MM-DD.")
    ] = None,
    description: Annotated[str, typer.Option(help="With --dates: a Study Description, such as '*PROSTAT*'.")] = "",
    deliver: Annotated[bool, typer.Option("--deliver", help="Route the results like those of live studies.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what the archive has.")] = False,
    config: Config = None,
    data_dir: DataDir = None,
    models: Models = None,
) -> None:
    """Fetch earlier studies from an archive into the running node. Live studies go first, and nothing is delivered."""
    from dicomnode.network.transports import tls_towards
    from dicomnode.node.admin.pull import Archive, parse_dates, pull_study
    from dicomnode.node.storage import database
    from dicomnode.node.storage.data_folder import DataFolder
    from dicomnode.node.storage.recorded_settings import with_nodes_destinations
    from dicomnode.settings.model import load_settings
    from dicomnode.settings.peers import parse_peer

    if not accession and not dates:
        raise UsageError("give --accession or --dates")
    days, settings = parse_dates(dates) if dates else [], load_settings(config, data_dir=data_dir)
    named = next((one for one in settings.destinations if one.name == archive and one.address), None)
    peer = named.address if named and named.address else parse_peer(archive, "ARCHIVE")
    if not dry_run and not DataFolder(settings.data_dir).is_claimed():
        raise NodeError(f"no node is running on {settings.data_dir}, so nothing could receive the studies")
    title = settings.ae_title if dry_run else with_nodes_destinations(settings).ae_title
    source, failed = Archive(peer, title, tls_towards(named) if named else None), 0
    try:
        by_number = {number: source.by_accession(number) for number in accession or ()}
        by_days = source.by_days(days, description) if days else []
    except UsageError:
        raise
    except NodeError as error:
        raise NodeError(f"{peer}: {error}") from error
    missing = [number for number, own in by_number.items() if not own]
    warn(*(f"{number}: the archive has no such study" for number in missing))
    found = list(dict.fromkeys([*(one for own in by_number.values() for one in own), *by_days]))
    say(f"Studies found: {len(found)}", *(f"{one.accession_number} {one.study_uid}" for one in found if dry_run))
    if not dry_run:
        with database.existing(settings) as engine:
            for number, study in enumerate(found, 1):
                try:
                    outcome = pull_study(engine, source, study, deliver, operator())
                except NodeError as error:
                    outcome, failed = f"FAILED: {error}", failed + 1
                say(f"{number}/{len(found)} {study.accession_number or study.study_uid}: {outcome}")
    if failed or missing:
        raise typer.Exit(Exit.FAULT)
