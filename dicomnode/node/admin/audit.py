"""The audit record and the readers' decisions, as tables for people."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from dicomnode.node.states import Purpose, ResultState
from dicomnode.node.storage.tables import audit, results, studies
from dicomnode.pipeline import Pipeline
from dicomnode.system.tables import TableRow

_SHARED = ("time", "study", "accession_number", "study_uid")


class Table(NamedTuple):
    """Its rows are read as they are asked for."""

    columns: tuple[str, ...]
    rows: Iterator[TableRow]


def audit_table(engine: sa.Engine) -> Table:
    """Every event, under the accession number that it happened under."""
    return Table((*_SHARED, "event", "actor", "details"), _events(engine))


def decisions_table(engine: sa.Engine, pipeline: Pipeline[Any]) -> Table:
    """The decisions of each study's latest release, unless that was withdrawn."""
    columns = (*_SHARED, "reviewer", "revision", "models", "item", "decision", *pipeline.decision_columns)
    return Table(columns, _standing_decisions(engine))


def _events(engine: sa.Engine) -> Iterator[TableRow]:
    events = sa.select(audit, studies.c.uid).outerjoin(studies).order_by(audit.c.id)
    with engine.connect() as connection:
        for event in connection.execution_options(yield_per=1000).execute(events):
            yield {
                "time": _time(event.at),
                "study": event.study_id,
                "accession_number": event.accession_number,
                "study_uid": event.uid,
                "event": event.event,
                "actor": event.actor,
                "details": json.dumps(event.facts, ensure_ascii=False),
            }


def _standing_decisions(engine: sa.Engine) -> Iterator[TableRow]:
    is_released = sa.and_(results.c.purpose == Purpose.RELEASE, results.c.state == ResultState.PUBLISHED)
    latest = sa.select(sa.func.max(results.c.id)).where(is_released).group_by(results.c.study_id)
    wanted = ("ready_at", "study_id", "study_uid", "clinical", "revision", "manifest")
    releases = sa.select(*results.c[wanted]).where(results.c.id.in_(latest)).order_by(results.c.id)
    with engine.connect() as connection:
        for result in connection.execution_options(yield_per=100).execute(releases):
            for decided in result.manifest.decisions:
                yield {
                    **decided.facts,
                    "time": _time(result.ready_at),
                    "study": result.study_id,
                    "accession_number": result.manifest.accession_number,
                    "study_uid": result.study_uid,
                    "reviewer": result.clinical.review.reviewer,
                    "revision": result.revision,
                    "models": decided.models,
                    "item": decided.item,
                    "decision": decided.decision,
                }


def _time(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="seconds")
