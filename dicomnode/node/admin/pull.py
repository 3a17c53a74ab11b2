"""Back-filling: has an archive send chosen studies to the running node."""

import re
import time
from datetime import date, timedelta

import sqlalchemy as sa

from dicomnode.errors import NodeError, UsageError
from dicomnode.network.archive import Archive, FoundStudy, NothingMovedError
from dicomnode.network.sender import UnreachableError
from dicomnode.node.admin.pull_records import begin_pull, finish_pull
from dicomnode.node.storage import queries
from dicomnode.node.storage.data_folder import DataFolder

_POLL_S = 0.5
_MAX_BACKLOG = 4
_MAX_DAYS = 36_600
_DAY = r"(\d{4})[-./]?(\d\d)[-./]?(\d\d)"
_DAYS = re.compile(rf"{_DAY}(?:\s*(?:\.\.|-|to|/|:)\s*{_DAY})?", re.IGNORECASE)


def parse_dates(text: str) -> list[date]:
    """One day, or FROM..TO. Years come first, as any other order is ambiguous."""
    match = _DAYS.fullmatch(text.strip())
    if not match:
        raise UsageError(f"--dates: '{text}' is not YYYY-MM-DD or YYYY-MM-DD..YYYY-MM-DD")
    numbers = [int(part) for part in match.groups() if part]
    try:
        first = date(*numbers[:3])
        last = date(*numbers[-3:])
    except ValueError as error:
        raise UsageError(f"--dates: {error}") from error
    day_count = (last - first).days + 1
    if not 1 <= day_count <= _MAX_DAYS:
        raise UsageError("--dates: the second day must not be before the first, nor over 100 years after it")
    return [first + timedelta(days) for days in range(day_count)]


def wait_for_backlog(engine: sa.Engine, folder: DataFolder) -> None:
    """Keeps an archive from filling the disk faster than the node works. Raises NodeError once the node has stopped."""
    while folder.is_claimed():
        with engine.connect() as connection:
            if queries.count_queued(connection) < _MAX_BACKLOG:
                return
        time.sleep(_POLL_S)
    raise NodeError("the node has stopped; start it, and pull again to fetch the rest")


def pull_study(engine: sa.Engine, archive: Archive, study: FoundStudy, deliver: bool, actor: str) -> str:
    """Fetches a study unless the node has it, and says what came of that. Raises NodeError."""
    study_id, is_wanted = begin_pull(
        engine, study.study_uid, study.accession_number, archive.peer.ae_title, str(archive.peer), deliver, actor
    )
    if not is_wanted:
        return f"the node has it already, as study {study_id}"
    try:
        moved = archive.move(study)
    except BaseException as error:
        # After any other fault, and after Ctrl-C, the archive may still be sending.
        nothing_moved = isinstance(error, UnreachableError | NothingMovedError)
        finish_pull(engine, study_id, succeeded=False, nothing_moved=nothing_moved)
        raise
    finish_pull(engine, study_id, succeeded=True)
    unsent = f"; the archive could not send {moved.failed_count} more" if moved.failed_count else ""
    return f"{moved.count} objects, as study {study_id}{unsent}"
