"""What `dicomnode status` and the web page list. It only reads, so it works beside a running node."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

import sqlalchemy as sa

from dicomnode.node.storage.records import count_by_state, searchable
from dicomnode.node.storage.tables import (
    DeliveryState,
    ResultState,
    Row,
    StudyState,
    deliveries,
    results,
    studies,
    workers,
)

_NEEDS_ATTENTION = (StudyState.MIXED_PATIENTS, StudyState.PATIENT_CHANGED, StudyState.FAILED, StudyState.NOT_ANALYSED)


class Shown(StrEnum):
    ALL = "all"
    HELD = "held"
    PROBLEMS = "problems"


def read_status(engine: sa.Engine, limit: int, shown: Shown = Shown.ALL, search: str = "") -> dict[str, Any]:
    """Counts, and the latest studies with the deliveries of their newest result."""
    with engine.connect() as connection:
        return {
            "counts": count_by_state(connection),
            "pending_deliveries": _scalar(
                connection, sa.select(sa.func.count()).where(deliveries.c.state == DeliveryState.PENDING)
            ),
            "held_studies": count_held(connection),
            "workers": list(connection.execute(sa.select(workers.c.id).order_by(workers.c.id)).scalars()),
            "studies": described(connection, latest_studies(connection, limit, shown, search)),
        }


def _scalar(connection: sa.Connection, query: Any) -> int:
    return int(connection.execute(query).scalar_one())


def count_held(connection: sa.Connection) -> int:
    held = sa.select(sa.func.count(sa.distinct(deliveries.c.result_id))).where(deliveries.c.state == DeliveryState.HELD)
    return _scalar(connection, held)


def latest_studies(connection: sa.Connection, limit: int, shown: Shown, search: str, offset: int = 0) -> Sequence[Row]:
    def with_deliveries(*conditions: Any) -> Any:
        current = results.c.state == ResultState.PUBLISHED
        return studies.c.id.in_(sa.select(results.c.study_id).join(deliveries).where(current, *conditions))

    conditions = [studies.c.search.contains(word, autoescape=True) for word in searchable(search).split()[:8]]
    if shown is Shown.HELD:
        conditions.append(with_deliveries(deliveries.c.state == DeliveryState.HELD))
    elif shown is Shown.PROBLEMS:
        failing = with_deliveries(
            deliveries.c.state.in_((DeliveryState.PENDING, DeliveryState.REFUSED)), deliveries.c.detail != ""
        )
        conditions.append(sa.or_(studies.c.state.in_(_NEEDS_ATTENTION), failing))
    query = sa.select(studies).where(*conditions).order_by(studies.c.last_arrival_at.desc())
    return connection.execute(query.limit(limit).offset(offset)).all()


def described(connection: sa.Connection, latest: Sequence[Row]) -> list[dict[str, Any]]:
    """Without the patient's name and ID, as this is printed."""
    numbered = results.c.state.in_((ResultState.PUBLISHED, ResultState.WITHDRAWN))
    own = sa.select(
        results.c.id, results.c.study_id, results.c.revision, results.c.manifest["impression"].label("impression")
    )
    own = own.where(results.c.study_id.in_([row.id for row in latest]), numbered.is_(sa.true()))
    newest = {row.study_id: row for row in connection.execute(own.order_by(results.c.id))}
    sent = defaultdict(list)
    query = sa.select(deliveries).where(deliveries.c.result_id.in_([row.id for row in newest.values()]))
    for row in connection.execute(query.order_by(deliveries.c.id)).mappings():
        sent[row["result_id"]].append(
            {key: row[key] for key in ("destination", "output", "state", "attempts", "detail")}
        )
    return [
        {
            "id": row.id,
            "study_uid": row.uid,
            "accession_number": row.accession_number,
            "caller": row.caller,
            "images": row.image_count,
            "last_arrival": datetime.fromtimestamp(row.last_arrival_at, UTC).isoformat(timespec="seconds"),
            "seconds_to_outcome": _seconds_to_outcome(row),
            "state": row.state,
            "reason": row.reason,
            "result_id": result.id if (result := newest.get(row.id)) else None,
            "revision": result.revision if result else None,
            "impression": result.impression if result and row.state == StudyState.ANALYSED else None,
            "deliveries": sent[result.id] if result else [],
        }
        for row in latest
    ]


def _seconds_to_outcome(study: Row) -> float | None:
    return None if study.state == StudyState.WAITING or study.settled_s is None else round(study.settled_s, 1)
