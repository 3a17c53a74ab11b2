"""Writes the audit record. Each row keeps the identity of its own time, so a later correction does not rewrite it."""

from enum import StrEnum

import sqlalchemy as sa

from dicomnode.node.storage.records import Identity, ResultRecord
from dicomnode.node.storage.tables import audit, studies


class AuditEvent(StrEnum):
    """What a row of the audit record says has happened."""

    RECEIVED = "received"
    NOT_RECEIVED = "not_received"
    DELIVERED = "delivered"
    PARTLY_DELIVERED = "partly_delivered"
    UNCONFIRMED = "unconfirmed"
    REFUSED = "refused"
    REDIRECTED = "redirected"
    WITHDRAWN = "withdrawn"
    REINSTATED = "reinstated"
    IMAGES_REJECTED = "images_rejected"
    IMAGES_SUPERSEDED = "images_superseded"
    PULLED = "pulled"
    RETRIED = "retried"
    RESENT = "resent"
    RERUN = "rerun"
    PATIENT_CONFIRMED = "patient_confirmed"
    CLINICAL_VALUES = "clinical_values"
    DECIDED = "decided"
    RELEASED = "released"
    DELETED = "deleted"
    ERASED = "erased"
    LOGGED_IN = "logged_in"


def record(
    connection: sa.Connection, at: float, study_id: int | None, event: AuditEvent, actor: str, /, **facts: object
) -> int:
    """Records an event under the identity that its study has now. Returns the row's number."""
    columns = sa.select(studies.c.accession_number, studies.c.patient_id, studies.c.patient_name)
    row = connection.execute(columns.where(studies.c.id == study_id)).first()
    identity = Identity.of(row) if row else Identity("", "", "")
    return record_under(connection, at, study_id, identity, event, actor, **facts)


def record_for_result(
    connection: sa.Connection, at: float, result: ResultRecord, event: AuditEvent, actor: str, /, **facts: object
) -> int:
    """Records an event under the identity that a result's objects carry."""
    manifest = result.made
    identity = Identity(manifest.accession_number, manifest.patient_id, manifest.patient_name)
    return record_under(connection, at, result.study_id, identity, event, actor, revision=result.revision, **facts)


def record_under(
    connection: sa.Connection,
    at: float,
    study_id: int | None,
    identity: Identity,
    event: AuditEvent,
    actor: str,
    /,
    **facts: object,
) -> int:
    """Records an event under a given identity."""
    row = {
        "at": at,
        "study_id": study_id,
        "accession_number": identity.accession_number,
        "patient_id": identity.patient_id,
        "event": event,
        "actor": actor,
        "facts": facts,
    }
    return int(connection.execute(sa.insert(audit).returning(audit.c.id), row).scalar_one())
