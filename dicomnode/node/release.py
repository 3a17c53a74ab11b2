"""The steps of a result: ordered, published as the study's current one, routed, and perhaps withdrawn.

Each function runs in a transaction that has locked the study.
"""

import logging
import secrets
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from dicomnode.clinical import Clinical
from dicomnode.node.context import NodeContext, Priority
from dicomnode.node.storage import records
from dicomnode.node.storage.records import AuditEvent
from dicomnode.node.storage.tables import (
    DeliveryState,
    ResultState,
    Row,
    StudyState,
    Withdrawal,
    deliveries,
    instances,
    results,
    studies,
)
from dicomnode.settings.peers import Release

PATIENT_CHANGED = "the Patient ID changed, so nothing is sent until the administrator confirms it"
_MAX_BACKOFF_S = 60
_UNFINISHED = (ResultState.QUEUED, ResultState.READY)

log = logging.getLogger(__name__)


def order_result(
    node: NodeContext,
    connection: sa.Connection,
    study: Row,
    clinical: Clinical,
    requested_by: str | None = None,
    amends: Row | None = None,
) -> None:
    records.move_results(connection, study.id, _UNFINISHED, ResultState.DISCARDED)
    own = results.c.study_id == study.id
    numbered = sa.select(sa.func.max(results.c.revision)).where(
        own, results.c.state.in_((ResultState.PUBLISHED, ResultState.WITHDRAWN))
    )
    # A result that only ever waited for review was seen by no PACS, so there is nothing to replace.
    left_or_leaving = sa.or_(deliveries.c.sent > 0, deliveries.c.state == DeliveryState.PENDING)
    offered = sa.select(sa.func.max(results.c.id)).join(deliveries).where(own, left_or_leaving)
    usable = sa.select(instances.c.id).where(instances.c.study_id == study.id, ~instances.c.excluded)
    row = {
        "study_id": study.id,
        "state": ResultState.QUEUED,
        "fingerprint": amends.fingerprint if amends else study.fingerprint,
        "instance_ids": amends.instance_ids if amends else list(connection.execute(usable).scalars()),
        "revision": (connection.execute(numbered).scalar() or 0) + 1,
        "replaces_id": connection.execute(offered).scalar(),
        "amends_id": amends.id if amends else None,
        "clinical": clinical.model_dump(mode="json"),
        "requested_by": requested_by,
        "created_at": node.clock(),
    }
    result_id = connection.execute(sa.insert(results).returning(results.c.id), row).scalar_one()
    node.jobs.enqueue_analysis(connection, result_id, Priority.PERSON_WAITING if requested_by else _priority(study))


def carried_over(history: Sequence[Row], patient_id: str | None) -> Clinical:
    """For a new analysis: this patient's values, without the decisions on the old one."""
    earlier = next((row for row in history if row.state in (ResultState.PUBLISHED, ResultState.WITHDRAWN)), None)
    if earlier is None or earlier.manifest["patient_id"] != patient_id:
        return Clinical()
    return Clinical.model_validate(earlier.clinical | {"review": None})


def publish(node: NodeContext, connection: sa.Connection, study: Row, result: Row) -> None:
    records.cancel_deliveries(connection, node.clock(), records.of_study(study.id), "a newer result replaces it")
    records.update(connection, results, result.id, state=ResultState.PUBLISHED)
    identity = (result.manifest[key] for key in ("accession_number", "patient_id", "patient_name"))
    records.update(connection, studies, study.id, **records.identity_columns(*identity))
    route_if_due(node, connection, study, result)


def outcome_of(study: Row, result: Row) -> tuple[StudyState, str | None]:
    if result.manifest["mixed_patients"]:
        return StudyState.MIXED_PATIENTS, result.manifest["reason"]
    if result.manifest["patient_id"] != study.confirmed_patient_id:
        return StudyState.PATIENT_CHANGED, PATIENT_CHANGED
    return StudyState(result.manifest["status"]), result.manifest["reason"]


def may_leave(study: Row, result: Row) -> bool:
    return outcome_of(study, result)[0] in (StudyState.ANALYSED, StudyState.NOT_ANALYSED)


def route_if_due(node: NodeContext, connection: sa.Connection, study: Row, result: Row) -> None:
    if not result.routed and may_leave(study, result) and (not study.silent or result.clinical["review"]):
        route(node, connection, study, result)


def route(node: NodeContext, connection: sa.Connection, study: Row, result: Row, keep_delivered: bool = False) -> int:
    """Sets a result's deliveries going, afresh where they exist. Returns how many."""
    own = sa.select(deliveries).where(deliveries.c.result_id == result.id)
    known, count = {(row.destination, row.output): row for row in connection.execute(own)}, 0
    for one in node.routes.for_study(study.caller, study.replay):
        held = one.release is Release.HELD and not result.clinical["review"]
        fresh = {"state": DeliveryState.HELD if held else DeliveryState.PENDING, "changed_at": node.clock()}
        for output in (name for name in one.outputs if result.manifest["files"].get(name)):
            row = known.get((one.destination.name, output))
            if row is None:
                place = {"result_id": result.id, "destination": one.destination.name, "output": output}
                connection.execute(sa.insert(deliveries), place | fresh)
            elif keep_delivered and row.state == DeliveryState.DELIVERED:
                continue
            else:
                sent = row.sent if keep_delivered else 0
                records.update(connection, deliveries, row.id, **fresh, sent=sent, attempts=0, detail="")
            count += not held
    records.update(connection, results, result.id, routed=True)
    return count


def backoff_s(failed_attempts: int) -> float:
    return min(2.0 ** min(failed_attempts - 1, 10), _MAX_BACKOFF_S) if failed_attempts else 0


def schedule(node: NodeContext, connection: sa.Connection, which: sa.ColumnElement[bool], delay_s: float = 0) -> int:
    """Gives the pending deliveries among these a new job for each result and destination. Returns how many jobs."""
    pending = sa.and_(which, deliveries.c.state == DeliveryState.PENDING)
    groups = sa.select(deliveries.c.result_id, deliveries.c.destination, studies.c.pulled_until).where(pending)
    found = connection.execute(groups.select_from(deliveries.join(results).join(studies)).distinct()).all()
    for group in sorted(found, key=lambda group: group.result_id):
        token = secrets.token_hex(8)
        own = (deliveries.c.result_id == group.result_id, deliveries.c.destination == group.destination)
        connection.execute(sa.update(deliveries).where(pending, *own).values(token=token))
        node.jobs.enqueue_delivery(connection, group.result_id, group.destination, token, delay_s, _priority(group))
    return len(found)


def close(node: NodeContext, connection: sa.Connection, study: Row, state: StudyState, reason: str | None) -> None:
    """Records the outcome. Deliveries stand still while a study waits, so this is what sets them going."""
    now = node.clock()
    if state is StudyState.MIXED_PATIENTS:
        records.cancel_deliveries(connection, now, records.of_study(study.id), reason or "")
        records.move_results(connection, study.id, _UNFINISHED, ResultState.DISCARDED)
    outcome = {"state": state, "reason": reason, "closed_at": now, "paused": False, "irregular": False}
    records.update(connection, studies, study.id, **outcome)
    schedule(node, connection, records.of_study(study.id))
    log.info("Study %d: %s%s", study.id, state.replace("_", " "), f" ({reason})" if reason else "")


def withdraw(
    node: NodeContext, connection: sa.Connection, study: Row, kind: Withdrawal, actor: str
) -> list[dict[str, Any]]:
    """Returns what had already been sent, which only its destination can take back."""
    now, by_note = node.clock(), kind is Withdrawal.REJECTION_NOTE and study.withdrawn_by != Withdrawal.PERSON
    records.cancel_deliveries(connection, now, records.of_study(study.id), "withdrawn")
    records.move_results(connection, study.id, _UNFINISHED, ResultState.DISCARDED)
    records.move_results(connection, study.id, (ResultState.PUBLISHED,), ResultState.WITHDRAWN)
    records.update(connection, studies, study.id, withdrawn_by=kind if by_note else Withdrawal.PERSON)
    sent = already_sent(connection, study.id)
    records.record(connection, now, study.id, AuditEvent.WITHDRAWN, actor, by=kind, already_sent=sent)
    places = ", ".join(dict.fromkeys(one["destination"] for one in sent))
    reason = f"by {'a rejection note' if by_note else 'a person'}; "
    close(
        node,
        connection,
        study,
        StudyState.WITHDRAWN,
        reason + (f"already sent to {places}" if sent else "nothing was sent"),
    )
    return sent


def already_sent(connection: sa.Connection, study_id: int) -> list[dict[str, Any]]:
    """A resend counts from zero again, so the audit record is asked too."""
    query = sa.select(deliveries, results.c.revision, results.c.manifest).join(results).order_by(deliveries.c.id)
    earlier = records.delivered_in_full(connection, study_id)
    sent = []
    for row in connection.execute(query.where(results.c.study_id == study_id)):
        files = row.manifest["files"][row.output]
        if count := len(files) if (row.revision, row.destination, row.output) in earlier else row.sent:
            place = {"destination": row.destination, "revision": row.revision, "output": row.output}
            sent.append(place | {"objects": count, "series_uid": files[0]["series_uid"]})
    return sent


def _priority(study: Row) -> Priority:
    return Priority.LIVE if study.pulled_until is None else Priority.PULLED
