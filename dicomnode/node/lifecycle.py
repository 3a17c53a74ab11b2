"""The life of a study: analysis starts early, and its result is held until the study has been quiet."""

import re
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from dicomnode.choice import Rating
from dicomnode.errors import MIXED_PATIENTS
from dicomnode.imaging.limits import MAX_IMAGES_A_STUDY, TOO_MANY_IMAGES
from dicomnode.node import metrics, release
from dicomnode.node.context import NodeContext
from dicomnode.node.receiving.assembly import exclude
from dicomnode.node.receiving.open_study import Assessment, OpenStudy
from dicomnode.node.storage import records
from dicomnode.node.storage.tables import ResultState, Row, StudyState, choices, results, studies
from dicomnode.pipeline import Status

# The first slices of a series are gap-free too, so while more may come, analysis waits for the choice to stand still.
SETTLE_S = 0.25
# Choosing would slow intake down, so it waits for a lull, but not for ever.
_LULL_S, _LONGEST_UNASSESSED_S = 0.1, 3.0

Outcome = tuple[StudyState, str | None]


class Lifecycle:
    def __init__(self, node: NodeContext) -> None:
        self._node = node

    def being_analysed(self) -> set[int]:
        with self._node.engine.connect() as connection:
            queued = sa.select(results.c.study_id).where(results.c.state == ResultState.QUEUED)
            return set(connection.execute(queued).scalars())

    def is_due(self, study: OpenStudy, now: float) -> bool:
        """Assesses the study if its images have changed, and says whether `advance` has anything to decide."""
        pattern = study.pattern
        if len(study.images) > MAX_IMAGES_A_STUDY:
            # It stays open until its sender is done, or each further image would load it again.
            return now - pattern.last_at >= self._node.settings.waits_for(study.caller).irregular_s
        if study.assessed_at == float("-inf"):
            study.assessed_at = now
        lull = now - pattern.last_at >= _LULL_S or not pattern.unsettled
        if study.changed and (lull or now - study.assessed_at >= _LONGEST_UNASSESSED_S):
            self._assess(study, now)
        seen = study.assessment
        if seen is None or study.changed:
            return False
        settled = not pattern.unsettled or now - seen.since >= SETTLE_S
        return self._is_quiet(study, seen, now) or (seen.analysable and settled and study.enqueued != seen.fingerprint)

    def advance(self, study: OpenStudy, now: float) -> bool:
        """Takes the step that is due. Returns whether the study has reached an outcome."""
        with self._node.engine.begin() as connection:
            row, seen = records.lock_study(connection, study.id), study.assessment
            if row.withdrawn_by:
                outcome: Outcome | None = StudyState.WITHDRAWN, row.reason
            elif seen is None or len(study.images) > MAX_IMAGES_A_STUDY:
                outcome = StudyState.FAILED, TOO_MANY_IMAGES
            else:
                outcome = self._step(connection, row, study, seen, self._is_quiet(study, seen, now))
            if outcome:
                records.update(connection, studies, row.id, settled_s=max(now - study.pattern.last_at, 0))
                release.close(self._node, connection, row, *outcome)
        return outcome is not None

    def fail(self, study: OpenStudy, reason: str) -> None:
        with self._node.engine.begin() as connection:
            release.close(self._node, connection, records.lock_study(connection, study.id), StudyState.FAILED, reason)

    def _is_quiet(self, study: OpenStudy, seen: Assessment, now: float) -> bool:
        return now - study.pattern.last_at >= study.pattern.wait_s(
            seen.rating, self._node.settings.waits_for(study.caller)
        )

    def _assess(self, study: OpenStudy, now: float) -> None:
        superseded, seen = study.assess(self._node.pipeline.choose, now), study.assessment
        assert seen is not None
        with self._node.engine.begin() as connection:
            row = records.lock_study(connection, study.id)
            if superseded:
                exclude(connection, (image.row_id for image in superseded))
            reason = row.reason if row.withdrawn_by else MIXED_PATIENTS if seen.mixed_patients else seen.reason
            records.update(
                connection, studies, row.id, reason=reason, fingerprint=seen.fingerprint, image_count=len(study.images)
            )
            connection.execute(sa.delete(choices).where(choices.c.study_id == row.id))
            connection.execute(sa.insert(choices), {"study_id": row.id, "series": seen.series})

    def _step(
        self, connection: sa.Connection, row: Row, study: OpenStudy, seen: Assessment, quiet: bool
    ) -> Outcome | None:
        if seen.mixed_patients:
            return StudyState.MIXED_PATIENTS, MIXED_PATIENTS
        history = records.results_of(connection, row.id)
        current, latest = records.current_of(history), history[0] if history else None
        if latest and latest.state == ResultState.QUEUED:
            return None
        study.enqueued = seen.fingerprint
        stands = (
            current
            and current.manifest["status"] == Status.ANALYSED
            and current.manifest["patient_id"] == seen.patient_id
        )
        if current and (current.fingerprint == seen.fingerprint or (stands and not seen.analysable)):
            if quiet:
                release.route_if_due(self._node, connection, row, current)
            return release.outcome_of(row, current) if quiet else None
        if ignored := seen.reason if seen.rating is Rating.NOT_MINE else self._too_old(row, seen, current):
            return (StudyState.IGNORED, ignored) if quiet else None

        made = latest and latest.state in (ResultState.READY, ResultState.FAILED) and not latest.requested_by
        if not latest or not made or latest.fingerprint != seen.fingerprint:
            release.order_result(self._node, connection, row, release.carried_over(history, seen.patient_id))
            return None
        if not quiet:
            return None
        if latest.state == ResultState.FAILED:
            # Discarded, so that sending the study again tries again.
            records.update(connection, results, latest.id, state=ResultState.DISCARDED)
            return StudyState.FAILED, latest.fault
        if current and stands and latest.manifest["status"] != Status.ANALYSED:
            state, reason = release.outcome_of(row, current)
            return (
                state,
                reason or f"the earlier result stands; later images were not analysed: {latest.manifest['reason']}",
            )
        release.publish(self._node, connection, row, latest)
        metrics.TIME_TO_RESULT.observe(self._node.clock() - row.last_arrival_at)
        return release.outcome_of(row, latest)

    def _too_old(self, row: Row, seen: Assessment, current: Row | None) -> str | None:
        """A study that was asked for, that has a result to correct, or that states no date, is never too old."""
        days, date = self._node.settings.max_study_age_days(row.caller), re.sub(r"\D", "", seen.study_date)
        if days is None or len(date) != 8 or current or row.pulled_until is not None:
            return None
        today = datetime.fromtimestamp(self._node.clock(), UTC).astimezone()
        oldest = f"{today - timedelta(days=min(days, 36_500)):%Y%m%d}"
        return f"it is older than this caller's max_study_age_days, {days}" if date < oldest else None
