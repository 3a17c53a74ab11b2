"""A draft as the page shows it: measured, and with all that stands between it and its release."""

import hashlib
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from dicomnode.clinical import Clinical, ClinicalValue
from dicomnode.errors import UsageError
from dicomnode.node.reading.case import Case
from dicomnode.node.reading.desk import Desk, mark_of
from dicomnode.node.reading.drafts import Draft, has_new_outlines
from dicomnode.node.states import ResultState
from dicomnode.node.storage.records import ResultRecord
from dicomnode.pipeline import BaseFindings
from dicomnode.processing.report_text import report_text
from dicomnode.review import Measured, Outcome, Review


class Progress(StrEnum):
    """How far the draft on screen has come."""

    DRAFT = "draft"
    RELEASING = "releasing"
    FAILED = "failed"
    RELEASED = "released"
    CHANGED = "changed"
    """Another report was released on this analysis."""


@dataclass(frozen=True)
class Report:
    """A draft on the result that a study shows."""

    case: Case
    result: ResultRecord
    desk: Desk
    draft: Draft

    @cached_property
    def typing_faults(self) -> dict[str, str]:
        """Why a typed text is no value, by the key of its field."""
        return self._parsed[1]

    @cached_property
    def _parsed(self) -> tuple[dict[str, ClinicalValue], dict[str, str]]:
        values: dict[str, ClinicalValue] = {}
        faults: dict[str, str] = {}
        for field in self.desk.node.pipeline.clinical_fields:
            try:
                value = field.parse(self.draft.content.typed.get(field.key, ""))
            except UsageError as error:
                faults[field.key] = str(error)
                continue
            if value is not None:
                values[field.key] = value
        return values, faults

    @property
    def values_alone(self) -> Clinical:
        return Clinical(values=self._parsed[0])

    def signed_by(self, reviewer: str) -> Clinical:
        """What a release records. Raises pydantic's ValidationError for a name that DICOM cannot hold."""
        review = Review.model_validate(dict(self.draft.content.review) | {"reviewer": reviewer})
        return self.values_alone.with_review(review)

    @cached_property
    def measured(self) -> Measured[BaseFindings]:
        """Raises UsageError for a draft that does not fit the analysis."""
        if self.is_recorded_in(self.result):
            return self.desk.measure(self.result.clinical)
        review = self.draft.content.review
        return self.desk.measure(self.values_alone.with_review(None if review == Review() else review))

    @property
    def text(self) -> str:
        """For copying. It is the text of the draft, which may not be the one that was sent."""
        node = self.desk.node
        return report_text(node.pipeline, self.measured.findings, node.settings.report_template)

    @cached_property
    def unfinished(self) -> list[str]:
        """What the reader must still do before the release. The page accepts a target that it adds itself."""
        accepted = self.draft.content.review.accepted
        tasks = []
        for item in self.measured.items:
            if item.outcome is not Outcome.REJECTED and item.key not in accepted:
                otherwise = "delete" if item.outcome is Outcome.ADDED else "reject"
                tasks.append(f"accept or {otherwise} {item.title or item.text}")
        return [*tasks, *self.measured.unfinished, *self.typing_faults.values()]

    @property
    def progress(self) -> Progress:
        latest = self.case.latest
        if self.is_recorded_in(self.result):
            return Progress.RELEASED
        if latest and self.is_recorded_in(latest):
            is_under_way = latest.state in (ResultState.QUEUED, ResultState.READY)
            return Progress.RELEASING if is_under_way else Progress.FAILED
        return Progress.CHANGED if self.result.clinical.review else Progress.DRAFT

    @property
    def may_release(self) -> bool:
        is_due = self.progress not in (Progress.RELEASING, Progress.RELEASED)
        return is_due and not self.unfinished and self.case.obstacle is None

    @property
    def may_send_values(self) -> bool:
        """Only while nobody has reviewed anything, so that what leaves is what is on screen."""
        is_unreviewed = self.draft.content.review == Review() and self.result.clinical.review is None
        is_new = not self.typing_faults and self.values_alone.values != self.result.clinical.values
        return is_unreviewed and is_new and self.case.obstacle is None

    @property
    def stamp(self) -> str:
        """Changes with whatever the report shows apart from the draft, so that a page knows when to ask again."""
        case = self.case
        results = [(result.key, result.state) for result in case.history]
        facts = (results, case.obstacle, case.held_for, case.outlines and mark_of(case.outlines))
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]

    @property
    def shows_foreign_outlines(self) -> bool:
        """Whether the draft has an outline exactly as another program sent it."""
        sent = self.desk.review_from(self.case.outlines) if self.case.outlines else None
        drawn = self.draft.content.review.outlines.values()
        return isinstance(sent, Review) and any(outline in drawn for outline in sent.outlines.values())

    @property
    def has_new_outlines(self) -> bool:
        return has_new_outlines(self.case, self.draft.content)

    @property
    def outlines_fault(self) -> str | None:
        """Why the outlines from another program cannot be used."""
        review = self.desk.review_from(self.case.outlines) if self.case.outlines else None
        return review if isinstance(review, str) else None

    def is_recorded_in(self, result: ResultRecord) -> bool:
        """Whether a result is a release of this draft, by whichever reader."""
        released = result.clinical.review
        if released is None or result.analysis_key != self.draft.analysis_key or self.typing_faults:
            return False
        review = self.draft.content.review
        has_same_items = set(review.rejected) == set(released.rejected) and review.outlines == released.outlines
        has_same_scores = review.scores == released.scores
        return has_same_items and has_same_scores and self.values_alone.values == result.clinical.values
