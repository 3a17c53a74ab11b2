"""The audit record, and the readers' decisions in it, as CSV."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import IO, Any

import sqlalchemy as sa

from dicomnode.node.storage.records import AuditEvent
from dicomnode.node.storage.tables import audit, studies
from dicomnode.system.tables import TableWriter

_SHARED = ("time", "study", "accession_number", "study_uid")
_DECISION = ("revision", "models", "item", "decision", "place", "category", "probability")


def write_audit(engine: sa.Engine, file: IO[str]) -> None:
    rows = (row | {"details": json.dumps(facts, ensure_ascii=False)} for row, facts in _rows(engine, sa.true()))
    TableWriter(file, (*_SHARED, "event", "actor", "details")).write(rows)


def write_decisions(engine: sa.Engine, file: IO[str]) -> None:
    rows = (
        row | facts | {"reviewer": row["actor"]} for row, facts in _rows(engine, audit.c.event == AuditEvent.DECIDED)
    )
    TableWriter(file, (*_SHARED, "reviewer", *_DECISION)).write(rows)


def _rows(engine: sa.Engine, which: Any) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    query = sa.select(audit, studies.c.accession_number, studies.c.uid).outerjoin(studies).where(which)
    with engine.connect() as connection:
        for row in connection.execution_options(yield_per=1000).execute(query.order_by(audit.c.id)):
            time = datetime.fromtimestamp(row.at, UTC).isoformat(timespec="seconds")
            shared = dict(zip(_SHARED, (time, row.study_id, row.accession_number, row.uid), strict=True))
            yield shared | {"event": row.event, "actor": row.actor}, row.facts
