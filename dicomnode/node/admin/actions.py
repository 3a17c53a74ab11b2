"""What a person can ask of a study, from the command line or the web page. Each is one transaction."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import sqlalchemy as sa

from dicomnode.clinical import Clinical
from dicomnode.errors import NodeError, UsageError
from dicomnode.node import dispatch, release
from dicomnode.node.context import NodeContext
from dicomnode.node.dispatch import SentSeries
from dicomnode.node.states import Purpose, ResultState, StudyState, Trigger, Withdrawal
from dicomnode.node.storage import audit_log, queries
from dicomnode.node.storage.audit_log import AuditEvent
from dicomnode.node.storage.records import ResultRecord, StudyRecord
from dicomnode.node.storage.tables import audit, identities, refusals, studies

_STILL_WAITING = "it is still arriving or being analysed; try again when it has an outcome"
_NO_IMAGES = "the node holds none of its images; send the study again"
_NEWER_RESULT = "the study has a newer result than the one that was shown; please look again"
_MOST_NAMED = 9


def find_study(connection: sa.Connection, name: str) -> int:
    """By its number in `status`, its Study Instance UID, or an accession number that it has or once had."""
    name = name.strip()
    present = [studies.c.uid == name, studies.c.accession_number == name]
    digits = name.removeprefix("#")
    if digits.isdecimal() and len(digits) < 10:
        present.append(studies.c.id == int(digits))
    former = studies.c.id.in_(sa.select(identities.c.study_id).where(identities.c.accession_number == name))
    for condition in (sa.or_(*present), former) if name else ():
        matching = sa.select(studies.c.id).where(condition).order_by(studies.c.id).limit(_MOST_NAMED)
        found: Sequence[int] = connection.execute(matching).scalars().all()
        if len(found) > 1:
            numbers = ", ".join(f"#{study_id}" for study_id in found)
            raise UsageError(f"'{name}' fits several studies; name one of {numbers}")
        if found:
            return found[0]
    raise NodeError(f"no study has the number, accession number or UID '{name}'")


def retry_deliveries(node: NodeContext) -> int:
    """Tries all that are pending at once. Returns for how many results and destinations."""
    with node.engine.begin() as connection:
        return dispatch.schedule(node, connection, sa.true())


def why_not_releasable(study: StudyRecord, history: Sequence[ResultRecord]) -> str | None:
    """None if a reader may release the current result. Late images that changed no choice do not stand in the way."""
    current = queries.current_of(history)
    if history and history[0].state is ResultState.QUEUED:
        return "a newer result is being prepared"
    if study.state is StudyState.WAITING:
        has_candidate = study.rerun_by is not None or (bool(history) and history[0].state is ResultState.READY)
        if current is None or has_candidate or current.fingerprint != study.fingerprint:
            return _STILL_WAITING
        outcome = release.outcome_of(study, current)
        return None if outcome.state.sends else outcome.reason
    if current is None or not study.state.sends:
        return f"it has no result to send: {study.reason or study.state}"
    return None if study.kept and current.instance_ids else _NO_IMAGES


@dataclass(frozen=True)
class Actions:
    """One person's actions on one study. Each raises NodeError, with the cause in words, where it cannot be done."""

    node: NodeContext
    study_id: int
    actor: str

    def withdraw(self) -> list[SentSeries]:
        """Stops all that has not left the node. Returns what has."""
        with self._locked() as (connection, study):
            return release.withdraw(self.node, connection, study, Withdrawal.PERSON, self.actor)

    def retry(self) -> str:
        """Does whatever is left to do: the analysis where there is no usable result, or else the deliveries."""
        with self._locked() as (connection, study):
            current = queries.current_of(queries.results_of(connection, study.id))
            if study.state is StudyState.CORRECTED:
                return self._confirm(connection, study)
            if study.state is StudyState.WITHDRAWN:
                who = _withdrawer(connection, study)
                self._ask_for_rerun(connection, study)
                self._record(connection, AuditEvent.REINSTATED, withdrawn_by=who)
                return f"The withdrawal by {who} is lifted. It will be analysed again."
            if study.state.needs_confirmation or study.state is StudyState.WAITING:
                return self._send(connection, study, keep_delivered=True)
            if current and study.state.sends and not current.made.set_aside and self._has_files(current):
                return self._send(connection, study, keep_delivered=True)
            self._ask_for_rerun(connection, study)
            return "It will be analysed again."

    def resend(self) -> str:
        """Sends the whole result again, with the same UIDs."""
        with self._locked() as (connection, study):
            return self._send(connection, study, keep_delivered=False)

    def rerun(self) -> str:
        """Analyses the study again. That never lifts a withdrawal, which may be another person's."""
        with self._locked() as (connection, study):
            if study.withdrawn_by is Withdrawal.PERSON:
                who = _withdrawer(connection, study)
                raise NodeError(
                    f"{who} has withdrawn it; `dicomnode retry {study.id}` lifts that and analyses it again"
                )
            self._ask_for_rerun(connection, study)
        return "It will be analysed again."

    def confirm(self) -> str:
        """Accepts a changed Patient ID, or a correction after a withdrawal."""
        with self._locked() as (connection, study):
            return self._confirm(connection, study)

    def release(
        self, seen_key: str, clinical: Clinical, check: Callable[[sa.Connection], None] | None = None
    ) -> ResultRecord:
        """Orders the reader's report on the result that they saw. It is released once that is published.

        `check` runs while the study is locked, and may raise to refuse.
        """
        if clinical.review is None or clinical.review.reviewer is None:
            raise UsageError("a release needs a review with its reader's name")
        with self._locked() as (connection, study):
            history = queries.results_of(connection, study.id)
            if repeated := _same_order(history, Purpose.RELEASE, seen_key, clinical):
                return repeated
            current = _amendable(study, history, seen_key)
            if check:
                check(connection)
            return self._order_amendment(connection, study, current, Purpose.RELEASE, clinical)

    def save_values(self, seen_key: str, clinical: Clinical) -> ResultRecord:
        """Orders the result with other clinical values. A review stays if its items do."""
        with self._locked() as (connection, study):
            current = _amendable(study, queries.results_of(connection, study.id), seen_key)
            review_holds = clinical.has_same_items(current.clinical, self.node.pipeline.clinical_fields)
            clinical = clinical.with_review(current.clinical.review if review_holds else None)
            if clinical == current.clinical:
                return current
            return self._order_amendment(connection, study, current, Purpose.CLINICAL_VALUES, clinical)

    def _order_amendment(
        self, connection: sa.Connection, study: StudyRecord, current: ResultRecord, purpose: Purpose, clinical: Clinical
    ) -> ResultRecord:
        order = release.ResultOrder(
            purpose, current.fingerprint, current.instance_ids, current.inputs, clinical, self.actor, amends=current
        )
        return release.order_result(self.node, connection, study, order)

    def _ask_for_rerun(self, connection: sa.Connection, study: StudyRecord) -> None:
        """The coordinator orders it, as it chooses the images anew. Objects that the node refused are done without."""
        _require_at_rest(study)
        if study.image_count == 0:
            raise NodeError("it has no image that can be analysed")
        connection.execute(sa.delete(refusals).where(refusals.c.study_id == study.id))
        withdrawal = None if study.is_withdrawn else study.withdrawn_by
        changes = {"rerun_by": self.actor, "withdrawn_by": withdrawal, "reason": None}
        queries.move_study(connection, study, Trigger.RERUN, StudyState.WAITING, **changes)
        self._record(connection, AuditEvent.RERUN)

    def _confirm(self, connection: sa.Connection, study: StudyRecord) -> str:
        current = queries.current_of(queries.results_of(connection, study.id))
        if not study.state.needs_confirmation or current is None:
            raise NodeError("it is not held for a changed Patient ID or a correction")
        queries.update(connection, studies, study.id, confirmed_patient_id=study.patient_id, withdrawn_by=None)
        confirmed = replace(study, confirmed_patient_id=study.patient_id, withdrawn_by=None)
        outcome = release.outcome_of(confirmed, current)
        release.close(self.node, connection, confirmed, Trigger.CONFIRMATION, outcome, current)
        self._record(connection, AuditEvent.PATIENT_CONFIRMED, revision=current.revision)
        if study.state is StudyState.CORRECTED:
            return "The correction is confirmed. Results that were sent before it are still there."
        return "The new Patient ID is confirmed. Results that were sent under the old one are still there."

    def _send(self, connection: sa.Connection, study: StudyRecord, keep_delivered: bool) -> str:
        _require_at_rest(study)
        current = queries.current_of(queries.results_of(connection, study.id))
        if current is None or not study.state.sends:
            raise NodeError(f"it has no result to send: {study.reason or study.state}")
        if keep_delivered and not current.routed:
            return "It was pulled without delivery. A resend delivers it."
        if not self._has_files(current):
            raise NodeError("its result is no longer whole in the data folder; rerun the study")
        restarted = dispatch.send_again(self.node, connection, study, current, keep_delivered)
        dispatch.schedule(self.node, connection, queries.of_study(study.id))
        self._record(connection, AuditEvent.RETRIED if keep_delivered else AuditEvent.RESENT, revision=current.revision)
        sentences = [f"Deliveries set going: {restarted.pending}."]
        if restarted.held:
            sentences.append("Others wait for a reader to release them.")
        if restarted.dropped:
            sentences.append(f"Dropped, as the settings no longer ask for them: {restarted.dropped}.")
        return " ".join(sentences)

    def _has_files(self, result: ResultRecord) -> bool:
        return self.node.result_folder(result).is_intact()

    @contextmanager
    def _locked(self) -> Iterator[tuple[sa.Connection, StudyRecord]]:
        with self.node.engine.begin() as connection:
            yield connection, queries.lock_study(connection, self.study_id)

    def _record(self, connection: sa.Connection, event: AuditEvent, **facts: object) -> None:
        audit_log.record(connection, self.node.clock(), self.study_id, event, self.actor, **facts)


def _same_order(
    history: Sequence[ResultRecord], purpose: Purpose, seen_key: str, clinical: Clinical
) -> ResultRecord | None:
    """The result that an identical request has just ordered, as with a double click."""
    shown = next((result for result in history if result.key == seen_key), None)
    if shown is None:
        return None
    latest = history[0]
    is_same = latest.purpose is purpose and latest.clinical == clinical and shown.id in (latest.id, latest.amends_id)
    return latest if is_same and latest.state in (ResultState.QUEUED, ResultState.PUBLISHED) else None


def _amendable(study: StudyRecord, history: Sequence[ResultRecord], seen_key: str) -> ResultRecord:
    current = queries.current_of(history)
    if current is not None and current.key != seen_key:
        raise NodeError(_NEWER_RESULT)
    if obstacle := why_not_releasable(study, history):
        raise NodeError(obstacle)
    assert current is not None
    return current


def _require_at_rest(study: StudyRecord) -> None:
    if study.state is StudyState.WAITING:
        raise NodeError(_STILL_WAITING)
    if not study.kept:
        raise NodeError(_NO_IMAGES)


def _withdrawer(connection: sa.Connection, study: StudyRecord) -> str:
    withdrawals = sa.select(audit.c.actor, audit.c.facts).where(
        audit.c.study_id == study.id, audit.c.event == AuditEvent.WITHDRAWN
    )
    for actor, facts in connection.execute(withdrawals.order_by(audit.c.id.desc())).all():
        if facts["by"] == study.withdrawn_by:
            return str(actor)
    return "someone"
