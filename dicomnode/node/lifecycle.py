"""The life of a study: analysis starts early, and its result is held until the study has been quiet."""

import logging
from collections.abc import Callable
from typing import Any, Protocol

import sqlalchemy as sa

from dicomnode.choice import Choice, Rating
from dicomnode.imaging.limits import MAX_IMAGES_A_STUDY, TOO_MANY_IMAGES
from dicomnode.imaging.study import Study
from dicomnode.node.index import DeliveryState, ResultState, StudyState, deliveries, instances, results, studies
from dicomnode.node.open_study import Assessment, OpenStudy
from dicomnode.pipeline import Status
from dicomnode.processing import MIXED_PATIENTS
from dicomnode.settings import Settings

# The first slices of a series are gap-free too, so analysis waits until the choice has stood still this long.
SETTLE_S = 0.25

log = logging.getLogger(__name__)


class JobQueue(Protocol):
    """Jobs are enqueued in the caller's transaction, so a row and its job exist together or not at all."""

    def enqueue_analysis(self, connection: sa.Connection, result_id: int) -> None: ...

    def enqueue_delivery(self, connection: sa.Connection, result_id: int, destination: str, attempt: int) -> None: ...


class Lifecycle:
    def __init__(
        self, settings: Settings, engine: sa.Engine, choose: Callable[[Study], Choice], jobs: JobQueue
    ) -> None:
        self._settings, self._engine, self._choose, self._jobs = settings, engine, choose, jobs

    def advance(self, study: OpenStudy, now: float) -> bool:
        """Takes the step that is due, if any. Returns whether the study has reached an outcome."""
        if study.image_count > MAX_IMAGES_A_STUDY:
            # It stays open until its sender is done, or each further image would load it again.
            if now - study.pattern.last_at < self._settings.waits_for(study.caller).irregular_s:
                return False
            self.fail(study, TOO_MANY_IMAGES)
            return True
        if study.changed and now - study.assessed_at >= SETTLE_S:
            study.assess(self._choose, now)
            self._record_wait(study)
        seen = study.assessment
        if seen is None or study.changed:
            return False
        wait_s = study.pattern.wait_s(seen.rating, self._settings.waits_for(study.caller))
        quiet = now - study.pattern.last_at >= wait_s
        if not quiet and not (seen.analysable and now - seen.since >= SETTLE_S and study.enqueued != seen.fingerprint):
            return False
        with self._engine.begin() as connection:
            return self._step(connection, study, seen, quiet)

    def fail(self, study: OpenStudy, reason: str) -> None:
        with self._engine.begin() as connection:
            _close(connection, study, StudyState.FAILED, reason)

    def _record_wait(self, study: OpenStudy) -> None:
        seen = study.assessment
        assert seen is not None
        with self._engine.begin() as connection:
            reason = MIXED_PATIENTS if seen.mixed_patients else seen.reason
            connection.execute(sa.update(studies).where(studies.c.id == study.id).values(reason=reason))
            if seen.mixed_patients:
                _cancel_deliveries(connection, study, MIXED_PATIENTS)

    def _step(self, connection: sa.Connection, study: OpenStudy, seen: Assessment, quiet: bool) -> bool:
        if seen.mixed_patients:
            return _close(connection, study, StudyState.MIXED_PATIENTS, MIXED_PATIENTS)
        history = connection.execute(
            sa.select(results).where(results.c.study_id == study.id).order_by(results.c.id)
        ).all()
        sent = next((row for row in reversed(history) if row.state == ResultState.RELEASED), None)
        was_analysed = sent is not None and sent.status == Status.ANALYSED
        if sent and (sent.fingerprint == seen.fingerprint or (was_analysed and not seen.analysable)):
            study.enqueued = seen.fingerprint
            return quiet and _close(connection, study, StudyState(sent.status), sent.reason)
        if seen.rating is Rating.NOT_MINE:
            return _close(connection, study, StudyState.IGNORED, seen.reason)

        latest = history[-1] if history else None
        if latest and latest.state == ResultState.QUEUED:
            return False
        if not latest or latest.state == ResultState.DISCARDED or latest.fingerprint != seen.fingerprint:
            self._start_analysis(connection, study, seen, sent)
            return False
        study.enqueued = seen.fingerprint
        if not quiet:
            return False
        if latest.state == ResultState.FAILED:
            # Discarded, so that sending the study again tries again.
            _set_result_state(connection, latest.id, ResultState.DISCARDED)
            return _close(connection, study, StudyState.FAILED, latest.reason)
        if was_analysed and latest.status != Status.ANALYSED:
            reason = f"the earlier result stands; later images were not analysed: {latest.reason}"
            return _close(connection, study, StudyState.ANALYSED, reason)
        self._release(connection, study, latest)
        return _close(connection, study, StudyState(latest.status), latest.reason)

    def _start_analysis(self, connection: sa.Connection, study: OpenStudy, seen: Assessment, sent: Any) -> None:
        own = results.c.study_id == study.id
        connection.execute(
            sa.update(results).where(own, results.c.state == ResultState.READY).values(state=ResultState.DISCARDED)
        )
        last_instance = sa.select(sa.func.max(instances.c.id)).where(instances.c.study_id == study.id)
        insert = sa.insert(results).values(
            study_id=study.id,
            fingerprint=seen.fingerprint,
            last_instance_id=last_instance.scalar_subquery(),
            revision=sent.revision + 1 if sent else 1,
            replaces_id=sent.id if sent else None,
            state=ResultState.QUEUED,
        )
        self._jobs.enqueue_analysis(connection, connection.execute(insert.returning(results.c.id)).scalar_one())
        study.enqueued = seen.fingerprint

    def _release(self, connection: sa.Connection, study: OpenStudy, result: Any) -> None:
        _cancel_deliveries(connection, study, "a newer result replaces it")
        _set_result_state(connection, result.id, ResultState.RELEASED)
        destinations = [self._settings.replay_to] if study.replay else self._settings.send_to
        for destination in dict.fromkeys(str(one) for one in destinations if one):
            for output in result.objects:
                row = {"result_id": result.id, "destination": destination, "output": output}
                connection.execute(
                    sa.insert(deliveries).values(**row, state=DeliveryState.PENDING, attempts=0, detail="")
                )
            self._jobs.enqueue_delivery(connection, result.id, destination, attempt=1)


def _set_result_state(connection: sa.Connection, result_id: int, state: ResultState) -> None:
    connection.execute(sa.update(results).where(results.c.id == result_id).values(state=state))


def _cancel_deliveries(connection: sa.Connection, study: OpenStudy, why: str) -> None:
    own = deliveries.c.result_id.in_(sa.select(results.c.id).where(results.c.study_id == study.id))
    pending = sa.update(deliveries).where(own, deliveries.c.state == DeliveryState.PENDING)
    connection.execute(pending.values(state=DeliveryState.CANCELLED, detail=why))


def _close(connection: sa.Connection, study: OpenStudy, state: StudyState, reason: str | None) -> bool:
    outcome = {"state": state, "reason": reason, "paused": False, "irregular": False}
    connection.execute(sa.update(studies).where(studies.c.id == study.id).values(outcome))
    log.info("Study %d: %s%s", study.id, state.replace("_", " "), f" ({reason})" if reason else "")
    return True
