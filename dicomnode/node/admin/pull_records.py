"""What the index records of a study that `pull` asks for."""

import time

import sqlalchemy as sa

from dicomnode.node.states import PullState, StudyState, Trigger
from dicomnode.node.storage import audit_log, queries
from dicomnode.node.storage.audit_log import AuditEvent
from dicomnode.node.storage.tables import studies

_PULL_FAILED = "the pull failed, and no image has come"


def begin_pull(
    engine: sa.Engine,
    study_uid: str,
    accession_number: str,
    archive_title: str,
    source: str,
    deliver: bool,
    actor: str,
) -> tuple[int, bool]:
    """Comes before the C-MOVE, so that the node knows the images for pulled ones.

    Returns the study's number, and whether the node still wants the study.
    """
    now = time.time()
    with engine.begin() as connection:
        study = queries.lock_study_by_uid(connection, study_uid, replay=False)
        if study is None:
            identity = queries.storable(accession_number, "", "")
            values = {"uid": study_uid, "caller": archive_title, "last_arrival_at": now, "closed_at": now}
            study = queries.add_study(connection, state=StudyState.REQUESTED, **values, **vars(identity))
            queries.add_identity(connection, study.id, identity)
        has_had_images = study.confirmed_patient_id is not None
        lacks_images = study.pull in (PullState.RUNNING, PullState.BROKEN_OFF) or study.state is StudyState.INCOMPLETE
        if has_had_images and not lacks_images:
            return study.id, False
        if study.state is StudyState.FAILED and not has_had_images:
            queries.move_study(connection, study, Trigger.PULL, StudyState.REQUESTED, reason=None)
        # A live study that a pull only completes is sent as it would have been.
        if study.pull is not None or not has_had_images:
            marks = {"pull": PullState.RUNNING, "archive_title": archive_title, "silent": not deliver}
            queries.update(connection, studies, study.id, **marks)
        audit_log.record(connection, now, study.id, AuditEvent.PULLED, actor, source=source, deliver=deliver)
    return study.id, True


def finish_pull(engine: sa.Engine, study_id: int, succeeded: bool, nothing_moved: bool = False) -> None:
    """With `nothing_moved`, the archive surely sends nothing, so whatever comes later comes live."""
    with engine.begin() as connection:
        study = queries.lock_study(connection, study_id)
        if study.pull is None:
            return
        if succeeded:
            queries.update(connection, studies, study_id, pull=PullState.DONE)
            return
        is_requested = study.state is StudyState.REQUESTED
        if nothing_moved and is_requested:
            queries.update(connection, studies, study_id, pull=None, silent=False)
        else:
            queries.update(connection, studies, study_id, pull=PullState.BROKEN_OFF)
        if is_requested:
            queries.move_study(connection, study, Trigger.PULL, StudyState.FAILED, reason=_PULL_FAILED)
