"""Back-filling: has an archive send chosen studies to the running node."""

import re
import time
from datetime import date, timedelta

import sqlalchemy as sa

from dicomnode.errors import UsageError
from dicomnode.network.archive import Archive, FoundStudy
from dicomnode.node.storage import records
from dicomnode.node.storage.records import AuditEvent
from dicomnode.node.storage.tables import StudyState, studies

_MOVE_TIMEOUT_S = 1800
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


def pull_study(engine: sa.Engine, archive: Archive, study: FoundStudy, deliver: bool, actor: str) -> str:
    """The row comes first, so that the node knows the images for pulled ones when they arrive."""
    _wait_for_backlog(engine)
    with engine.begin() as connection:
        known = sa.select(studies.c.id).where(studies.c.uid == study.study_uid, studies.c.replay == sa.false())
        if (study_id := connection.execute(known).scalar()) is None:
            row = {"uid": study.study_uid, "caller": archive.peer.ae_title, "state": StudyState.REQUESTED}
            row |= records.identity_columns(study.accession_number, "", "")
            insert = sa.insert(studies).values(**row, last_arrival_at=time.time())
            study_id = connection.execute(insert.returning(studies.c.id)).scalar_one()
        before = records.lock_study(connection, study_id)
        if before.state != StudyState.REQUESTED and not before.pull_unfinished:
            return f"the node has it already, as study {study_id}"
        marks = {"pulled_until": time.time() + _MOVE_TIMEOUT_S, "silent": not deliver, "pull_unfinished": True}
        records.update(connection, studies, study_id, **marks)
        records.record(
            connection, time.time(), study_id, AuditEvent.PULLED, actor, source=str(archive.peer), deliver=deliver
        )
    # If this fails, the marks stay: the archive may still be sending, and that must not count as a live study.
    count = archive.move(study).count
    with engine.begin() as connection:
        records.update(connection, studies, study_id, pulled_until=time.time(), pull_unfinished=False)
    return f"{count} objects, as study {study_id}"


def _wait_for_backlog(engine: sa.Engine) -> None:
    while True:
        with engine.connect() as connection:
            if records.count_queued(connection) < _MAX_BACKLOG:
                return
        time.sleep(0.5)
