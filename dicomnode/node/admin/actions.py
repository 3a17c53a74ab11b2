"""What a person can ask of a study, from the command line or the web page. Each is one transaction."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from dicomnode.clinical import Clinical
from dicomnode.errors import NodeError, UsageError
from dicomnode.node import release
from dicomnode.node.context import NodeContext
from dicomnode.node.storage import records
from dicomnode.node.storage.records import AuditEvent
from dicomnode.node.storage.result_folder import read_analysis
from dicomnode.node.storage.tables import (
    DeliveryState,
    ResultState,
    Row,
    StudyState,
    Withdrawal,
    deliveries,
    results,
    studies,
)

_ANALYSED_AGAIN_ON_RETRY = (StudyState.FAILED, StudyState.WITHDRAWN, StudyState.IGNORED, StudyState.MIXED_PATIENTS)


def find_study(connection: sa.Connection, name: str) -> int:
    """By its number in `status`, its Study Instance UID or its accession number."""
    name = name.strip()
    matches = [studies.c.uid == name, studies.c.accession_number == name] if name else []
    if (digits := name.removeprefix("#")).isdecimal() and len(digits) < 10:
        matches.append(studies.c.id == int(digits))
    found = list(connection.execute(sa.select(studies.c.id).where(sa.or_(sa.false(), *matches)).limit(9)).scalars())
    if not found:
        raise NodeError(f"no study has the number, accession number or UID '{name}'")
    if len(found) > 1:
        raise UsageError(f"'{name}' fits several studies; name one of {', '.join(f'#{one}' for one in sorted(found))}")
    return int(found[0])


def retry_deliveries(node: NodeContext) -> int:
    """Tries all that are pending at once. Returns for how many results and destinations."""
    with node.engine.begin() as connection:
        return release.schedule(node, connection, sa.true())


@dataclass(frozen=True)
class Actions:
    node: NodeContext
    study_id: int
    actor: str

    def withdraw(self) -> list[dict[str, Any]]:
        with self._locked() as (connection, study):
            return release.withdraw(self.node, connection, study, Withdrawal.PERSON, self.actor)

    def retry(self) -> str:
        """Whatever is left to do: the analysis where there is no usable result, or else what was not delivered."""
        with self.node.engine.connect() as connection:
            state = connection.execute(sa.select(studies.c.state).where(studies.c.id == self.study_id)).scalar_one()
            current = records.current_of(records.results_of(connection, self.study_id))
        if state in _ANALYSED_AGAIN_ON_RETRY or (current and current.manifest["set_aside"]):
            return self.rerun()
        return self._send(AuditEvent.RETRIED, keep_delivered=True)

    def resend(self) -> str:
        return self._send(AuditEvent.RESENT, keep_delivered=False)

    def rerun(self) -> str:
        with self._locked() as (connection, study):
            _require_at_rest(study)
            if study.image_count == 0:
                raise NodeError("it has no image that can be analysed")
            history = records.results_of(connection, study.id)
            records.update(connection, studies, study.id, withdrawn_by=None)
            clinical = release.carried_over(history, study.patient_id)
            # Its images may have come under another ID since, and one patient's values must not pass to another.
            same_images = any(row.fingerprint == study.fingerprint for row in history if row.manifest)
            release.order_result(self.node, connection, study, clinical if same_images else Clinical(), self.actor)
            self._record(connection, AuditEvent.RERUN)
        return "It will be analysed again."

    def confirm_patient(self) -> str:
        with self._locked() as (connection, study):
            current = records.current_of(records.results_of(connection, study.id))
            if study.state != StudyState.PATIENT_CHANGED or current is None:
                raise NodeError("it is not held for a changed Patient ID")
            records.update(connection, studies, study.id, confirmed_patient_id=current.manifest["patient_id"])
            study = records.lock_study(connection, study.id)
            release.route_if_due(self.node, connection, study, current)
            release.close(self.node, connection, study, *release.outcome_of(study, current))
            self._record(connection, AuditEvent.PATIENT_CONFIRMED, revision=current.revision)
        return "The new Patient ID is confirmed. Results that were sent under the old one are still there."

    def amend(self, seen_result_id: int, clinical: Clinical, releasing: bool) -> str:
        """`seen_result_id` is the result that the person was looking at."""
        with self._locked() as (connection, study):
            history = records.results_of(connection, study.id)
            current = self._sendable(study, history)
            if current.id != seen_result_id or history[0].state == ResultState.QUEUED:
                raise NodeError("the study has a newer result than the one that was shown; please look again")
            before = Clinical.model_validate(current.clinical)
            if not releasing:
                # Decisions on lesions say nothing once the gland counts as treated, or no longer does.
                kept = before.review if clinical.treated == before.treated else None
                clinical = clinical.model_copy(update={"review": kept})
                if clinical == before:
                    return "Nothing has changed."
            elif before.treated and not clinical.treated:
                raise NodeError("save the gland as untreated first, so that its findings can be reviewed")
            if (clinical.psa_ng_ml, clinical.treated) != (before.psa_ng_ml, before.treated):
                self._record(
                    connection, AuditEvent.CLINICAL_VALUES, revision=current.revision, treated=clinical.treated
                )
            if releasing:
                self._record_decisions(connection, current, clinical)
            release.order_result(self.node, connection, study, clinical, self.actor, amends=current)
        return "Released." if releasing else "Saved."

    def _record_decisions(self, connection: sa.Connection, result: Row, clinical: Clinical) -> None:
        assert clinical.review is not None
        pipeline, rejected = self.node.pipeline, set(clinical.review.rejected)
        analysis = read_analysis(pipeline, self.node.folder.result(result.id))
        items = pipeline.review_items(pipeline.amend(analysis, Clinical(treated=clinical.treated)))
        shared = {"revision": result.revision, "models": getattr(analysis, "models", None)}
        for item in items:
            decision = "rejected" if item.key in rejected else "accepted"
            self._record(connection, AuditEvent.DECIDED, **shared, item=item.key, decision=decision, **item.facts)
        if not items:
            self._record(connection, AuditEvent.DECIDED, **shared, item="nothing_to_decide", decision="released")
        self._record(connection, AuditEvent.RELEASED, revision=result.revision)

    def _send(self, event: AuditEvent, keep_delivered: bool) -> str:
        with self._locked() as (connection, study):
            current = self._sendable(study, records.results_of(connection, study.id))
            if keep_delivered and not current.routed:
                return "It was pulled without delivery. A resend delivers it."
            count = release.route(self.node, connection, study, current, keep_delivered)
            release.schedule(self.node, connection, records.of_study(study.id))
            self._record(connection, event, revision=current.revision)
            held = sa.select(deliveries.c.id).join(results).where(results.c.id == current.id)
            waits = connection.execute(held.where(deliveries.c.state == DeliveryState.HELD)).first()
        return f"Deliveries set going: {count}." + (" Others wait for a reader to release them." if waits else "")

    def _sendable(self, study: Row, history: list[Row]) -> Row:
        _require_at_rest(study)
        current = records.current_of(history)
        if current is None or study.state not in (StudyState.ANALYSED, StudyState.NOT_ANALYSED):
            raise NodeError(f"it has no result to send: {study.reason or study.state}")
        if not self.node.folder.result(current.id).exists():
            raise NodeError("retention has deleted its result; rerun the study")
        return current

    @contextmanager
    def _locked(self) -> Iterator[tuple[sa.Connection, Row]]:
        with self.node.engine.begin() as connection:
            yield connection, records.lock_study(connection, self.study_id)

    def _record(self, connection: sa.Connection, event: AuditEvent, **facts: Any) -> None:
        records.record(connection, self.node.clock(), self.study_id, event, self.actor, **facts)


def _require_at_rest(study: Row) -> None:
    if study.state == StudyState.WAITING:
        raise NodeError("it is still arriving or being analysed; try again when it has an outcome")
    if not study.kept:
        raise NodeError("the node holds none of its images; send the study again")
