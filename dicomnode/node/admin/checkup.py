"""The faults of a node as another process sees them, for `doctor`."""

import contextlib
import time

import sqlalchemy as sa
from pydantic import TypeAdapter, ValidationError

from dicomnode.errors import NodeError
from dicomnode.node import health
from dicomnode.node.health import Fault
from dicomnode.node.storage import database
from dicomnode.node.storage.data_folder import DataFolder
from dicomnode.settings.model import Settings

_FAULTS = TypeAdapter(list[Fault])


def faults(settings: Settings) -> list[Fault]:
    """Finds none in a data folder that no node has run on."""
    folder = DataFolder(settings.data_dir)
    if not folder.is_set_up():
        return []
    is_running = folder.is_claimed()
    found = _reported(folder) if is_running else []
    if damage := health.index_damage(settings):
        found.append(damage)
    elif is_running:
        # `doctor` has a check of its own for a database that cannot be reached, or is of another release.
        with (
            contextlib.suppress(NodeError, sa.exc.DatabaseError),
            database.existing(settings) as engine,
            engine.connect() as connection,
        ):
            found += health.stuck_queues(connection, settings, time.time(), folder.claimed_at(), may_be_analysing=True)
    return list(dict.fromkeys(found))


def report(folder: DataFolder, found: list[Fault]) -> None:
    """The running node leaves here what only it can know."""
    folder.replace_file(folder.faults, _FAULTS.dump_json(found))


def _reported(folder: DataFolder) -> list[Fault]:
    try:
        return _FAULTS.validate_json(folder.faults.read_bytes())
    except (FileNotFoundError, ValidationError):
        return []
