"""Which draft a study has now: the saved one, or else a new one from its result and from what still holds."""

import hashlib
import json
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from dicomnode.clinical import Clinical
from dicomnode.node.reading.case import Case, DraftContent, StoredDraft
from dicomnode.node.reading.desk import Desk, mark_of
from dicomnode.node.storage.records import ResultRecord
from dicomnode.review import LayerKind, Outcome, Review, added_number


class Origin(Enum):
    """Where a draft's content comes from."""

    RESULT = auto()
    SAVED = auto()
    EARLIER_ANALYSIS = auto()
    """What still holds of a draft that new images or a rerun have overtaken."""
    OUTLINES = auto()
    """A SEG or RTSTRUCT that nobody has looked at yet."""


@dataclass(frozen=True)
class Draft:
    """The report in progress on one analysis."""

    analysis_key: str
    content: DraftContent
    origin: Origin

    @cached_property
    def version(self) -> str:
        """A digest, so a release that names it can only be of the very content that was on screen."""
        text = json.dumps([self.analysis_key, self.content.model_dump(mode="json")], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:32]


def current_draft(case: Case, result: ResultRecord, desk: Desk) -> Draft:
    """It writes nothing. Outlines from another program replace no reader's work unless a reader asks."""
    draft = _without_new_outlines(case.stored_draft, result, desk)
    if draft.content.review != Review() or not has_new_outlines(case, draft.content):
        return draft
    taken = with_outlines(case, draft.content, desk)
    return Draft(result.analysis_key, taken, Origin.OUTLINES) if taken else draft


def has_new_outlines(case: Case, content: DraftContent) -> bool:
    """Whether outlines have arrived that this draft has neither taken nor turned down."""
    return case.outlines is not None and mark_of(case.outlines) != content.outlines_seen


def with_outlines(case: Case, content: DraftContent, desk: Desk) -> DraftContent | None:
    """The same values with the newest outlines as the review. None if there are none that can be used."""
    review = desk.review_from(case.outlines) if case.outlines else None
    if case.outlines is None or not isinstance(review, Review):
        return None
    # Another program must not reject a finding in the reader's name, so every item waits for a decision.
    undecided = review.model_copy(update={"accepted": (), "rejected": ()})
    return DraftContent(typed=content.typed, review=undecided, outlines_seen=mark_of(case.outlines))


def content_of(clinical: Clinical, desk: Desk) -> DraftContent:
    """A result's values and released review, as a draft."""
    typed = {key: "yes" if value is True else number_text(value) for key, value in clinical.values.items()}
    if clinical.review is None:
        return DraftContent(typed=typed)
    # Release 0.1.0 recorded only what was rejected.
    accepted = tuple(item.key for item in desk.measure(clinical).items if item.outcome is not Outcome.REJECTED)
    return DraftContent(typed=typed, review=clinical.review.model_copy(update={"reviewer": None, "accepted": accepted}))


def number_text(value: float) -> str:
    """As a person would type it, with no exponent."""
    return f"{value:.10f}".rstrip("0").rstrip(".")


def _without_new_outlines(stored: StoredDraft | None, result: ResultRecord, desk: Desk) -> Draft:
    if stored and stored.analysis_key == result.analysis_key:
        return Draft(result.analysis_key, stored.content, Origin.SAVED)
    # One patient's values must not pass to another.
    if stored and stored.patient_id == result.made.patient_id and result.clinical.review is None:
        return Draft(result.analysis_key, _carried_over(stored, desk), Origin.EARLIER_ANALYSIS)
    return Draft(result.analysis_key, content_of(result.clinical, desk), Origin.RESULT)


def _carried_over(stored: StoredDraft, desk: Desk) -> DraftContent:
    """Values stay, and on the same images so does what the reader drew. Decisions on the model's items never do."""
    earlier = stored.content
    if not earlier.review.outlines or stored.images_digest != desk.images_digest:
        return DraftContent(typed=earlier.typed)
    unreviewed = desk.measure(Clinical())
    anatomy = {layer.key for layer in unreviewed.layers if layer.kind is not LayerKind.ITEM and layer.editable}
    added = {key for key in earlier.review.outlines if added_number(key) is not None}
    review = Review(
        outlines={key: outline for key, outline in earlier.review.outlines.items() if key in added | anatomy},
        scores={key: scores for key, scores in earlier.review.scores.items() if key in added},
    )
    # An imported outline that took the place of a model's item is lost here, so its file must be offered again.
    is_whole = review.outlines == earlier.review.outlines
    return DraftContent(typed=earlier.typed, review=review, outlines_seen=earlier.outlines_seen if is_whole else "")
