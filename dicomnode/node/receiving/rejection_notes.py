"""Carries out a rejection note: its images leave the study, and a result that rests on them is withdrawn."""

import sqlalchemy as sa

from dicomnode.choice import Cause
from dicomnode.node import release
from dicomnode.node.context import NodeContext
from dicomnode.node.receiving.arrivals import Arrival
from dicomnode.node.receiving.assessment import assess_if_possible
from dicomnode.node.receiving.open_study import OpenStudy, identity_digest
from dicomnode.node.states import StudyState, Trigger, Withdrawal
from dicomnode.node.storage import audit_log, queries
from dicomnode.node.storage.audit_log import AuditEvent
from dicomnode.node.storage.manifest import short_digest
from dicomnode.node.storage.tables import refusals, rejections, studies


def apply_note(node: NodeContext, connection: sa.Connection, study: OpenStudy, note: Arrival) -> None:
    """A note that has been seen before changes nothing."""
    note_uid, *named = note.rejects or ("",)
    if note_uid in study.rejected and study.rejected.keys() >= set(named):
        return
    record = queries.lock_study(connection, study.id)
    withdraws = _concerns_the_result(node, connection, study, set(named))

    removed = [study.images.pop(uid) for uid in dict.fromkeys(named) if uid in study.images]
    digests = dict.fromkeys([note_uid, *named], identity_digest(note.header))
    digests |= {image.uid: identity_digest(image.instance.header) for image in removed}
    fresh = {uid: digest for uid, digest in digests.items() if uid not in study.rejected}
    fresh |= {image.uid: digests[image.uid] for image in removed}
    study.rejected |= fresh
    study.changed = True
    rows = [{"uid": uid} for uid in fresh]
    for table in (rejections, refusals):
        delete = sa.delete(table).where(table.c.study_id == study.id)
        connection.execute(delete.where(table.c.sop_instance_uid == sa.bindparam("uid")), rows)
    connection.execute(
        sa.insert(rejections),
        [{"study_id": study.id, "sop_instance_uid": uid, "identity_digest": digest} for uid, digest in fresh.items()],
    )
    queries.exclude_instances(connection, (image.row_id for image in removed))
    queries.update(connection, studies, study.id, image_count=len(study.images), fingerprint="")

    actor = note.sender.title
    if withdraws:
        release.withdraw(node, connection, record, Withdrawal.REJECTION_NOTE, actor)
        return
    audit_log.record(connection, note.at, study.id, AuditEvent.IMAGES_REJECTED, actor, images=len(removed))
    if not record.is_withdrawn:
        queries.move_study(connection, record, Trigger.ARRIVAL, StudyState.WAITING)


def _concerns_the_result(node: NodeContext, connection: sa.Connection, study: OpenStudy, named: set[str]) -> bool:
    """In doubt it does: when the note names nothing or all, or when nobody recorded which images were used."""
    if not named:
        return True
    current = queries.current_of(queries.results_of(connection, study.id))
    if current is None:
        assessment = assess_if_possible(node.pipeline, study.images.values())
        if assessment is None:
            return True
        chosen = {image.uid for image in assessment.chosen}
        remaining = [image for image in study.images.values() if image.uid not in named]
        # A note that only removes another patient's images is a repair.
        return not remaining or (assessment.cause is not Cause.MIXED_PATIENTS and bool(chosen & named))
    if not current.inputs:
        return current.inputs is None or named >= study.images.keys()
    return not {mark.uid for mark in current.inputs}.isdisjoint(map(short_digest, named))
