"""Moves open studies on: gathers their facts, asks `lifecycle` for the next step, and carries it out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from datetime import UTC, datetime

import sqlalchemy as sa

from dicomnode.choice import Cause, Rating
from dicomnode.imaging.limits import MAX_IMAGES_A_STUDY
from dicomnode.node import dispatch, lifecycle, metrics, release
from dicomnode.node.context import NodeContext
from dicomnode.node.lifecycle import (
    Analyse,
    Candidate,
    Close,
    CurrentResult,
    Inputs,
    Keep,
    Outcome,
    Publish,
    StudyFacts,
    Wait,
)
from dicomnode.node.receiving.assessment import NO_IMAGES, Assessment, identity_of, what_became_of
from dicomnode.node.receiving.open_study import Correction, OpenStudy
from dicomnode.node.states import DeliveryState, Purpose, ResultState, StudyState, Trigger
from dicomnode.node.storage import audit_log, queries
from dicomnode.node.storage.audit_log import AuditEvent
from dicomnode.node.storage.records import ResultRecord, StudyRecord
from dicomnode.node.storage.tables import choices, deliveries, refusals, results, studies
from dicomnode.pipeline import Status

# The first slices of a series are gap-free too, so while more may come, analysis waits for the choice to stand still.
SETTLE_S = 0.25
# Choosing would slow intake down, so it waits for a lull, but not for ever.
_LULL_S = 0.1
_LONGEST_UNASSESSED_S = 3.0


class Progress:
    """Takes open studies from one step to the next."""

    def __init__(self, node: NodeContext) -> None:
        self._node = node

    def being_analysed(self) -> set[int]:
        """The studies that have a result in the queue."""
        with self._node.engine.connect() as connection:
            queued = sa.select(results.c.study_id).where(results.c.state == ResultState.QUEUED)
            return set(connection.execute(queued).scalars())

    def is_due(self, study: OpenStudy, now: float) -> bool:
        """Assesses the study if its images have changed, and says whether `advance` has anything to decide."""
        if _has_too_many_images(study):
            # It stays open until its sender is done, or each further image would load it again.
            return self._is_quiet(study, now)
        if study.assessed_at is None:
            study.assessed_at = now
        pattern = study.pattern
        is_lull = now - pattern.last_at >= _LULL_S or not pattern.unsettled
        if study.changed and (is_lull or now - study.assessed_at >= _LONGEST_UNASSESSED_S):
            self._assess(study, now)
        assessment = study.assessment
        if assessment is None or study.changed:
            return False
        stands_still = not pattern.unsettled or now - study.unchanged_since >= SETTLE_S
        is_unordered = study.ordered_fingerprint != assessment.fingerprint
        return self._is_quiet(study, now) or (assessment.has_all_images and stands_still and is_unordered)

    def advance(self, study: OpenStudy, now: float) -> bool:
        """Takes the step that is due. Returns whether the study has reached an outcome."""
        node = self._node
        assessment = study.assessment or NO_IMAGES
        with node.engine.begin() as connection:
            record = queries.lock_study(connection, study.id)
            history = queries.results_of(connection, study.id)
            facts = self._facts(connection, record, study, history, now)
            step = lifecycle.next_step(facts)
            if not facts.is_being_analysed:
                study.ordered_fingerprint = assessment.fingerprint
            if isinstance(step, Wait):
                return False
            if isinstance(step, Analyse):
                self._order(connection, record, study, history)
                return False

            last_row = max((image.row_id for image in study.images.values()), default=0)
            queries.update(connection, studies, study.id, settled_through=last_row)
            if record.state is not StudyState.WAITING:
                # It was withdrawn, or what came has changed nothing.
                queries.update(connection, studies, study.id, closed_at=now, paused=False, irregular=False)
                return True
            if not history or history[0].purpose is not Purpose.RERUN:
                queries.update(connection, studies, study.id, settled_s=max(now - study.pattern.last_at, 0))
            if isinstance(step, Publish):
                self._publish(connection, record, history[0])
            elif isinstance(step, Keep):
                self._keep(connection, record, study, history, step)
            else:
                self._close(connection, record, step)
        return True

    def fail(self, study: OpenStudy, reason: str) -> None:
        """For a study that trips the pipeline."""
        with self._node.engine.begin() as connection:
            record = queries.lock_study(connection, study.id)
            if record.state is StudyState.WAITING:
                self._close(connection, record, Close(StudyState.FAILED, reason))

    def _is_quiet(self, study: OpenStudy, now: float) -> bool:
        rating = study.assessment.rating if study.assessment else Rating.USABLE
        # A study that lacks refused images sends nothing, so it need not wait long to say so.
        if _has_too_many_images(study) or study.had_refusal:
            rating = Rating.USABLE
        wait_s = study.pattern.wait_s(rating, self._node.settings.waits_for(study.caller))
        return now - study.pattern.last_at >= wait_s

    def _assess(self, study: OpenStudy, now: float) -> None:
        correction = study.assess(self._node.pipeline, now)
        assessment = study.assessment
        assert assessment is not None
        changes: dict[str, object] = {"fingerprint": assessment.fingerprint, "image_count": len(study.images)}
        if assessment.study_day:
            changes["study_date"] = assessment.study_day.isoformat().replace("-", "")
        with self._node.engine.begin() as connection:
            record = queries.lock_study(connection, study.id)
            if assessment.cause is Cause.MIXED_PATIENTS and not _has_result(connection, study):
                # The first image may be the stray, and `erase` must know whose study this is.
                carried = Counter(identity_of(image.instance.header) for image in study.images.values())
                commonest, _ = carried.most_common(1)[0]
                changes |= asdict(commonest)
            if correction:
                self._apply(connection, record, study, correction)
            if record.state is StudyState.WAITING:
                changes["reason"] = assessment.reason
            queries.update(connection, studies, study.id, **changes)
            connection.execute(sa.delete(choices).where(choices.c.study_id == study.id))
            connection.execute(sa.insert(choices), {"study_id": study.id, "series": assessment.series})

    def _apply(self, connection: sa.Connection, record: StudyRecord, study: OpenStudy, correction: Correction) -> None:
        queries.exclude_instances(connection, (image.row_id for image in correction.superseded))
        event = AuditEvent.IMAGES_SUPERSEDED
        audit_log.record(
            connection, self._node.clock(), study.id, event, study.caller, images=len(correction.superseded)
        )
        was_published = any(result.routed for result in queries.results_of(connection, study.id))
        if correction.removes_strays and not was_published:
            # The first image was a stray, so its Patient ID never was the study's.
            study.confirmed_patient_id = correction.patient_id
            queries.update(connection, studies, study.id, confirmed_patient_id=correction.patient_id)
        withdrawal = lifecycle.withdrawal_after_arrival(record.withdrawn_by, is_new=False, is_correction=True)
        if withdrawal is not record.withdrawn_by:
            queries.move_study(connection, record, Trigger.ARRIVAL, StudyState.WAITING, withdrawn_by=withdrawal)

    def _facts(
        self,
        connection: sa.Connection,
        record: StudyRecord,
        study: OpenStudy,
        history: Sequence[ResultRecord],
        now: float,
    ) -> StudyFacts:
        assessment = study.assessment or NO_IMAGES
        current = queries.current_of(history)
        return StudyFacts(
            is_quiet=self._is_quiet(study, now),
            has_images=bool(study.images),
            has_all_images=assessment.has_all_images,
            cause=assessment.cause,
            reason=assessment.reason,
            is_being_analysed=any(result.state is ResultState.QUEUED for result in history),
            is_withdrawn=record.state is not StudyState.WAITING,
            has_too_many_images=_has_too_many_images(study),
            refusal=_refusal(connection, study),
            too_old=self._too_old(record, assessment),
            is_rerun_asked=record.rerun_by is not None,
            current=self._current_facts(connection, record, study, current) if current else None,
            candidate=_candidate_facts(study, history[0], current) if history else None,
        )

    def _current_facts(
        self, connection: sa.Connection, record: StudyRecord, study: OpenStudy, current: ResultRecord
    ) -> CurrentResult:
        assessment = study.assessment or NO_IMAGES
        manifest = current.made
        identity = queries.storable(manifest.accession_number, manifest.patient_id, manifest.patient_name)
        is_analysed = manifest.status is Status.ANALYSED
        were_deleted = not current.instance_ids
        fits = current.fingerprint == assessment.fingerprint
        if current.inputs is not None:
            inputs = what_became_of(current.inputs, study.images.values(), were_deleted)
        elif were_deleted:
            # Of a result whose images release 0.1.0 has deleted, only the UIDs and the identity are known.
            has_same_uids = manifest.inputs == assessment.digest_of_chosen_uids()
            fits = has_same_uids and identity == assessment.identity and (assessment.cause is None or not is_analysed)
            inputs = Inputs.CORRECTED if has_same_uids else Inputs.EXPIRED
        else:
            inputs = Inputs.CORRECTED
        return CurrentResult(
            fits_images=fits,
            is_analysed=is_analysed,
            is_same_patient=assessment.identity is None or identity.patient_id == assessment.identity.patient_id,
            inputs=inputs,
            is_lost=_is_still_needed(connection, record, current) and not self._node.result_folder(current).is_intact(),
            follows_a_fault=manifest.set_aside,
        )

    def _too_old(self, record: StudyRecord, assessment: Assessment) -> str | None:
        """A study that was pulled, or that states no date, is never too old."""
        max_days = self._node.settings.max_study_age_days(record.caller)
        if max_days is None or assessment.study_day is None or record.pull is not None:
            return None
        today = datetime.fromtimestamp(self._node.clock(), UTC).astimezone().date()
        if (today - assessment.study_day).days <= max_days:
            return None
        return f"it is older than this caller's max_study_age_days, {max_days}"

    def _order(
        self, connection: sa.Connection, record: StudyRecord, study: OpenStudy, history: Sequence[ResultRecord]
    ) -> None:
        assessment = study.assessment
        assert assessment is not None
        assert assessment.identity is not None
        order = release.ResultOrder(
            purpose=Purpose.RERUN if record.rerun_by else Purpose.ANALYSIS,
            fingerprint=assessment.fingerprint,
            instance_ids=_instance_ids(study),
            inputs=assessment.marks(),
            clinical=release.carried_over(history, assessment.identity.patient_id),
            requested_by=record.rerun_by,
        )
        release.order_result(self._node, connection, record, order)
        queries.update(connection, studies, study.id, rerun_by=None)

    def _publish(self, connection: sa.Connection, record: StudyRecord, result: ResultRecord) -> None:
        release.publish(self._node, connection, record, result)
        release.close(self._node, connection, record, Trigger.QUIET, release.outcome_of(record, result), result)
        if result.purpose is Purpose.ANALYSIS:
            metrics.TIME_TO_RESULT.observe(self._node.clock() - record.last_arrival_at)

    def _keep(
        self,
        connection: sa.Connection,
        record: StudyRecord,
        study: OpenStudy,
        history: Sequence[ResultRecord],
        step: Keep,
    ) -> None:
        current = queries.current_of(history)
        assessment = study.assessment
        assert current is not None
        assert assessment is not None
        if step.note is None and study.images:
            made_from = {"instance_ids": _instance_ids(study), "inputs": assessment.marks()}
            queries.update(connection, results, current.id, fingerprint=assessment.fingerprint, **made_from)
        outcome = release.outcome_of(record, current)
        if step.note and outcome.state.sends:
            outcome = replace(outcome, reason=step.note)
        release.close(self._node, connection, record, Trigger.QUIET, outcome, current, step.warns)

    def _close(self, connection: sa.Connection, record: StudyRecord, step: Close) -> None:
        # So that sending the study again tries again.
        queries.move_results(connection, record.id, (ResultState.FAILED,), ResultState.DISCARDED)
        reason = step.reason
        sent = dispatch.already_sent(connection, record.id) if step.state is StudyState.IGNORED else []
        if sent:
            reason = f"{reason}; an earlier result was {release.where_sent(sent)}"
        release.close(self._node, connection, record, Trigger.QUIET, Outcome(step.state, reason), warns=bool(sent))


def _has_too_many_images(study: OpenStudy) -> bool:
    return len(study.images) > MAX_IMAGES_A_STUDY


def _has_result(connection: sa.Connection, study: OpenStudy) -> bool:
    return queries.current_of(queries.results_of(connection, study.id)) is not None


def _instance_ids(study: OpenStudy) -> list[int]:
    return [image.row_id for image in study.images.values()]


def _refusal(connection: sa.Connection, study: OpenStudy) -> str | None:
    of_study = refusals.c.study_id == study.id
    if study.has_come_again_in_full and not study.had_refusal and study.settled_through:
        # Nothing else can make up for an object whose UID could not be read.
        connection.execute(sa.delete(refusals).where(of_study, refusals.c.sop_instance_uid == ""))
    reasons = connection.execute(sa.select(refusals.c.reason).where(of_study)).scalars().all()
    if not reasons:
        return None
    return f"the node could not take {len(reasons)} of its objects ({reasons[0]}); send the study again"


def _is_still_needed(connection: sa.Connection, record: StudyRecord, result: ResultRecord) -> bool:
    if not result.routed:
        return not record.silent
    unsent = deliveries.c.state.in_((DeliveryState.HELD, DeliveryState.PENDING, DeliveryState.CANCELLED))
    return bool(queries.deliveries_where(connection, deliveries.c.result_id == result.id, unsent))


def _candidate_facts(study: OpenStudy, latest: ResultRecord, current: ResultRecord | None) -> Candidate | None:
    assessment = study.assessment or NO_IMAGES
    if latest.purpose.amends or latest.fingerprint != assessment.fingerprint:
        return None
    is_rerun = latest.purpose is Purpose.RERUN
    if latest.state is ResultState.FAILED:
        # Images that came meanwhile may have repaired it.
        is_of_these_copies = latest.instance_ids == _instance_ids(study)
        return Candidate(is_analysed=False, fault=latest.fault, is_rerun=is_rerun) if is_of_these_copies else None
    if latest.state is not ResultState.READY:
        return None
    return Candidate(
        is_analysed=latest.made.status is Status.ANALYSED,
        reason=latest.made.reason,
        is_rerun=is_rerun,
        repeats_current=current is not None and _says_the_same(latest, current),
    )


def _says_the_same(new: ResultRecord, old: ResultRecord) -> bool:
    def essence(result: ResultRecord) -> tuple[object, ...]:
        manifest = result.made
        identity = (manifest.accession_number, manifest.patient_id, manifest.patient_name)
        return identity, manifest.analysis_digest, [mark.image for mark in result.inputs or ()]

    return essence(new) == essence(old)
