"""The steps of a result: ordered, published as its study's current one, and perhaps withdrawn.

Each function runs in a transaction that has locked the study.
"""

import logging
import secrets
from collections.abc import Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from dicomnode.clinical import Clinical
from dicomnode.node import dispatch
from dicomnode.node.context import NodeContext, Priority
from dicomnode.node.dispatch import SentSeries
from dicomnode.node.lifecycle import Outcome, outcome_with_result
from dicomnode.node.states import Purpose, ResultState, StudyState, Trigger, Withdrawal
from dicomnode.node.storage import audit_log, queries
from dicomnode.node.storage.audit_log import AuditEvent
from dicomnode.node.storage.manifest import ImageMark
from dicomnode.node.storage.records import ResultRecord, StudyRecord
from dicomnode.node.storage.tables import deliveries, results, studies

_UNFINISHED = (ResultState.QUEUED, ResultState.READY)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ResultOrder:
    """What a result is to be made from, and who wants it."""

    purpose: Purpose
    fingerprint: str
    instance_ids: list[int]
    inputs: list[ImageMark] | None
    clinical: Clinical
    requested_by: str | None = None
    amends: ResultRecord | None = None


def order_result(node: NodeContext, connection: sa.Connection, study: StudyRecord, order: ResultOrder) -> ResultRecord:
    """Queues a result. The study's deliveries stand still until it is made, so its revision number stays true."""
    queries.move_results(connection, study.id, _UNFINISHED, ResultState.DISCARDED)
    # Only a result that has left the node takes up a number, or needs replacing.
    has_left = sa.exists().where(deliveries.c.result_id == results.c.id, deliveries.c.offered > 0)
    latest_sent = sa.select(sa.func.max(results.c.id), sa.func.max(results.c.revision))
    replaces_id, revision = connection.execute(latest_sent.where(results.c.study_id == study.id, has_left)).one()
    key = secrets.token_hex(16)
    row = {
        "key": key,
        "analysis_key": order.amends.analysis_key if order.amends else key,
        "study_id": study.id,
        "study_uid": study.uid,
        "state": ResultState.QUEUED,
        "purpose": order.purpose,
        "fingerprint": order.fingerprint,
        "instance_ids": order.instance_ids,
        "inputs": order.inputs,
        "revision": (revision or 0) + 1,
        "replaces_id": replaces_id,
        "amends_id": order.amends.id if order.amends else None,
        "clinical": order.clinical,
        "requested_by": order.requested_by,
        "created_at": node.clock(),
    }
    result = ResultRecord.of(connection.execute(sa.insert(results).returning(*results.c), row).one())
    priority = Priority.PERSON_WAITING if order.requested_by else dispatch.priority_of(study.pull)
    node.jobs.enqueue_analysis(connection, result.id, key, priority)
    return result


def carried_over(history: Sequence[ResultRecord], patient_id: str | None) -> Clinical:
    """For a new analysis: this patient's clinical values, without the review of the old one."""
    for result in history:
        was_published = result.state in (ResultState.PUBLISHED, ResultState.WITHDRAWN)
        if was_published and result.made.patient_id == patient_id:
            return result.clinical.with_review(None)
    return Clinical()


def publish(node: NodeContext, connection: sa.Connection, study: StudyRecord, result: ResultRecord) -> None:
    """Makes a finished result the study's current one. What a person asked for is audited only now."""
    replaced = queries.current_of(queries.results_of(connection, study.id))
    dispatch.take_over(node, connection, replaced, result)
    dispatch.cancel(node, connection, study.id, "a newer result replaces it")
    queries.update(connection, results, result.id, state=ResultState.PUBLISHED)
    manifest = result.made
    identity = queries.storable(manifest.accession_number, manifest.patient_id, manifest.patient_name)
    queries.update(connection, studies, study.id, **vars(identity))
    queries.add_identity(connection, study.id, identity)
    if not result.purpose.amends:
        return

    def audit(event: AuditEvent, **facts: object) -> None:
        audit_log.record_for_result(connection, node.clock(), result, event, result.requested_by or "", **facts)

    if replaced and replaced.clinical.values != result.clinical.values:
        audit(AuditEvent.CLINICAL_VALUES, stated=sorted(result.clinical.values))
    if result.purpose is Purpose.RELEASE:
        for decided in manifest.decisions:
            audit(AuditEvent.DECIDED, **{**decided.facts, **decided.model_dump(exclude={"facts"})})
        audit(AuditEvent.RELEASED)


def outcome_of(study: StudyRecord, result: ResultRecord) -> Outcome:
    """Where a study rests with this result as its current one."""
    manifest = result.made
    patient_id = queries.storable("", manifest.patient_id, "").patient_id
    is_confirmed = patient_id == study.confirmed_patient_id
    return outcome_with_result(manifest.status, manifest.reason, is_confirmed, study.withdrawn_by)


def close(
    node: NodeContext,
    connection: sa.Connection,
    study: StudyRecord,
    trigger: Trigger,
    outcome: Outcome,
    current: ResultRecord | None = None,
    warns: bool = False,
) -> None:
    """Records an outcome. With a state that sends, it sets the current result going. With any other, it stops all."""
    queries.move_results(connection, study.id, _UNFINISHED, ResultState.DISCARDED)
    rest = {"closed_at": node.clock(), "paused": False, "irregular": False, "rerun_by": None}
    queries.move_study(connection, study, trigger, outcome.state, reason=outcome.reason, warns=warns, **rest)
    words = outcome.state.replace("_", " ")
    if outcome.state.sends:
        assert current is not None
        dispatch.route_if_due(node, connection, study, current)
        dispatch.schedule(node, connection, queries.of_study(study.id))
    else:
        dispatch.cancel(node, connection, study.id, words)
    log.info("Study %d: %s%s", study.id, words, f" ({outcome.reason})" if outcome.reason else "")


def withdraw(
    node: NodeContext, connection: sa.Connection, study: StudyRecord, kind: Withdrawal, actor: str
) -> list[SentSeries]:
    """Returns what has left the node already. A rejection note never weakens a person's withdrawal."""
    standing = Withdrawal.PERSON if study.withdrawn_by in (Withdrawal.PERSON, Withdrawal.CORRECTED) else kind
    # Cancelling comes before reading, so no object can leave unseen in between.
    dispatch.cancel(node, connection, study.id, "withdrawn")
    sent = dispatch.already_sent(connection, study.id)
    queries.move_results(connection, study.id, (ResultState.PUBLISHED,), ResultState.WITHDRAWN)
    queries.update(connection, studies, study.id, withdrawn_by=standing)
    listed = [series.without_identity() for series in sent]
    audit_log.record(connection, node.clock(), study.id, AuditEvent.WITHDRAWN, actor, by=kind, already_sent=listed)
    close(node, connection, study, Trigger.WITHDRAWAL, Outcome(StudyState.WITHDRAWN, withdrawal_reason(standing, sent)))
    return sent


def withdrawal_reason(kind: Withdrawal | None, sent: Sequence[SentSeries]) -> str:
    """Says who withdrew a study, and where its results are or may be."""
    who = "a rejection note" if kind is Withdrawal.REJECTION_NOTE else "a person"
    return f"by {who}; {where_sent(sent)}"


def where_sent(sent: Sequence[SentSeries]) -> str:
    """Names the destinations that have something, and those that may have."""
    surely = dict.fromkeys(series.destination for series in sent if series.objects)
    perhaps = dict.fromkeys(series.destination for series in sent if series.destination not in surely)
    parts = []
    if surely:
        parts.append(f"already sent to {', '.join(surely)}")
    if perhaps:
        parts.append(f"an object may have reached {', '.join(perhaps)}")
    return "; ".join(parts) or "nothing was sent"
