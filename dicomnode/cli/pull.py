"""`dicomnode pull`."""

from datetime import date
from typing import TYPE_CHECKING, Annotated

import typer

from dicomnode.cli.operate import operator
from dicomnode.errors import NodeError, UsageError
from dicomnode.system.console import say, warn
from dicomnode.system.options import Config, DataDir, Exit

if TYPE_CHECKING:
    from dicomnode.network.archive import Archive, FoundStudy
    from dicomnode.settings.model import Settings


def pull(
    archive: Annotated[str, typer.Argument(metavar="ARCHIVE", help="AE@HOST:PORT, or the name of a destination.")],
    accession: Annotated[list[str] | None, typer.Option(help="An accession number. Repeatable.")] = None,
    dates: Annotated[
        str | None, typer.Option(metavar="FROM..TO", help="MR studies of these days, as YYYY-MM-DD.")
    ] = None,
    description: Annotated[str, typer.Option(help="With --dates: a Study Description; * is any text.")] = "",
    deliver: Annotated[bool, typer.Option("--deliver", help="Route the results like those of live studies.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what the archive has.")] = False,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Fetch earlier studies from an archive into the running node. Live studies go first, and nothing is delivered."""
    from dicomnode.node.admin.pull import parse_dates
    from dicomnode.settings.model import load_settings

    if not accession and not dates:
        raise UsageError("give --accession or --dates")
    if description and not dates:
        raise UsageError("--description goes with --dates")
    days = parse_dates(dates) if dates else []
    settings = load_settings(config, data_dir=data_dir)
    source = _archive_named(archive, settings, needs_node=not dry_run)
    studies, missing_numbers = _find(source, accession or [], days, description)
    warn(*(f"{number}: the archive has no such study" for number in missing_numbers))
    say(f"Studies found: {len(studies)}")
    failed_count = 0
    if dry_run:
        for study in studies:
            say(f"{study.accession_number} {study.study_uid}")
    else:
        failed_count = _fetch(source, studies, settings, deliver)
    if failed_count or missing_numbers:
        raise typer.Exit(Exit.FAULT)


def _archive_named(name: str, settings: "Settings", needs_node: bool) -> "Archive":
    from dicomnode.network.archive import Archive
    from dicomnode.network.transports import tls_towards
    from dicomnode.node.storage.data_folder import DataFolder
    from dicomnode.node.storage.recorded_settings import with_nodes_destinations
    from dicomnode.settings.peers import parse_peer

    destination = next((listed for listed in settings.destinations if listed.name == name), None)
    if destination and destination.address:
        peer = destination.address
        tls = tls_towards(destination)
    else:
        peer = parse_peer(name, "ARCHIVE")
        tls = None
    if not needs_node:
        return Archive(peer, settings.ae_title, tls)
    if not DataFolder(settings.data_dir).is_claimed():
        raise NodeError(f"no node is running on {settings.data_dir}, so nothing could receive the studies")
    return Archive(peer, with_nodes_destinations(settings).ae_title, tls)


def _find(
    source: "Archive", accession_numbers: list[str], days: list[date], description: str
) -> tuple[list["FoundStudy"], list[str]]:
    """The studies, each once, and the accession numbers that have none."""
    studies = []
    missing_numbers = []
    try:
        for number in dict.fromkeys(accession_numbers):
            matches = source.by_accession(number)
            studies += matches
            if not matches:
                missing_numbers.append(number)
        if days:
            studies += source.by_days(days, description)
    except UsageError:
        raise
    except NodeError as error:
        raise NodeError(f"{source.peer}: {error}") from error
    return list(dict.fromkeys(studies)), missing_numbers


def _fetch(source: "Archive", studies: list["FoundStudy"], settings: "Settings", deliver: bool) -> int:
    """Returns how many failed."""
    from dicomnode.node.admin.pull import pull_study, wait_for_backlog
    from dicomnode.node.storage import database
    from dicomnode.node.storage.data_folder import DataFolder

    failed_count = 0
    with database.existing(settings) as engine:
        for position, study in enumerate(studies, 1):
            wait_for_backlog(engine, DataFolder(settings.data_dir))
            try:
                outcome = pull_study(engine, source, study, deliver, operator())
            except NodeError as error:
                outcome = f"FAILED: {error}"
                failed_count += 1
            say(f"{position}/{len(studies)} {study.accession_number or study.study_uid}: {outcome}")
    return failed_count
