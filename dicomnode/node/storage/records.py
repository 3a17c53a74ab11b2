"""Small reads and writes that the parts of a node share."""

from enum import StrEnum
from typing import Any

import sqlalchemy as sa

from dicomnode.node.storage.tables import (
    OUTSTANDING,
    DeliveryState,
    ResultState,
    Row,
    audit,
    deliveries,
    results,
    studies,
)

# PostgreSQL cannot index a very long text. DICOM allows 64 characters.
_LONGEST_TEXT = 256


class AuditEvent(StrEnum):
    RECEIVED = "received"
    DELIVERED = "delivered"
    REFUSED = "refused"
    WITHDRAWN = "withdrawn"
    PULLED = "pulled"
    RETRIED = "retried"
    RESENT = "resent"
    RERUN = "rerun"
    PATIENT_CONFIRMED = "patient_confirmed"
    CLINICAL_VALUES = "clinical_values"
    DECIDED = "decided"
    RELEASED = "released"
    DELETED = "deleted"
    LOGGED_IN = "logged_in"


def record(
    connection: sa.Connection, at: float, study_id: int | None, event: AuditEvent, actor: str, **facts: Any
) -> int:
    row = {"at": at, "study_id": study_id, "event": event, "actor": actor, "facts": facts}
    return int(connection.execute(sa.insert(audit).returning(audit.c.id), row).scalar_one())


def lock_study(connection: sa.Connection, study_id: int) -> Row:
    """Whatever changes a study or its results does this first, so those changes happen one after another."""
    unchanged = sa.update(studies).where(studies.c.id == study_id).values(replay=studies.c.replay)
    return connection.execute(unchanged.returning(*studies.c)).one()


def update(connection: sa.Connection, table: sa.Table, row_id: int, **values: Any) -> None:
    connection.execute(sa.update(table).where(table.c.id == row_id), values)


def identity_columns(accession_number: str, patient_id: str, patient_name: str) -> dict[str, str]:
    given = {"accession_number": accession_number, "patient_id": patient_id, "patient_name": patient_name}
    columns = {name: text[:_LONGEST_TEXT] for name, text in given.items()}
    return columns | {"search": searchable(" ".join(columns.values()))}


def searchable(text: str) -> str:
    return text.replace("^", " ").replace(",", " ").casefold()


def results_of(connection: sa.Connection, study_id: int) -> list[Row]:
    """The newest first."""
    return list(
        connection.execute(sa.select(results).where(results.c.study_id == study_id).order_by(results.c.id.desc()))
    )


def count_by_state(connection: sa.Connection) -> dict[str, int]:
    counts = connection.execute(sa.select(studies.c.state, sa.func.count()).group_by(studies.c.state))
    return {row[0]: row[1] for row in counts}


def count_queued(connection: sa.Connection) -> int:
    return connection.execute(sa.select(sa.func.count()).where(results.c.state == ResultState.QUEUED)).scalar_one()


def current_of(history: list[Row]) -> Row | None:
    return next((row for row in history if row.state == ResultState.PUBLISHED), None)


def of_study(study_id: int) -> sa.ColumnElement[bool]:
    return deliveries.c.result_id.in_(sa.select(results.c.id).where(results.c.study_id == study_id))


def cancel_deliveries(connection: sa.Connection, at: float, which: sa.ColumnElement[bool], why: str) -> None:
    outstanding = sa.update(deliveries).where(which, deliveries.c.state.in_(OUTSTANDING))
    connection.execute(outstanding.values(state=DeliveryState.CANCELLED, detail=why, changed_at=at))


def move_results(connection: sa.Connection, study_id: int, old: tuple[ResultState, ...], new: ResultState) -> None:
    connection.execute(
        sa.update(results).where(results.c.study_id == study_id, results.c.state.in_(old)).values(state=new)
    )


def delivered_in_full(connection: sa.Connection, study_id: int) -> set[tuple[int, str, str]]:
    """Revision, destination and output."""
    rows = connection.execute(
        sa.select(audit).where(audit.c.study_id == study_id, audit.c.event == AuditEvent.DELIVERED)
    )
    return {(row.facts["revision"], row.actor, row.facts["output"]) for row in rows}
