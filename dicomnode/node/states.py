"""The states of a study, a result and a delivery, and the table of a study's transitions.

To add a state of a study: name it here, put it in `TRANSITIONS` and in the properties that fit, and let
`lifecycle.next_step` return it. The page, `status` and the metrics take it from here.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum


class StudyState(StrEnum):
    """Where a study stands."""

    REQUESTED = "requested"
    """`pull` has asked for it, and no image has come."""
    WAITING = "waiting"
    """It is arriving, being analysed, or in its quiet wait."""
    ANALYSED = "analysed"
    NOT_ANALYSED = "not_analysed"
    IGNORED = "ignored"
    INCOMPLETE = "incomplete"
    """The node refused some of its images, and they have not come again."""
    MIXED_PATIENTS = "mixed_patients"
    PATIENT_CHANGED = "patient_changed"
    CORRECTED = "corrected"
    """A person withdrew it, and corrected images came afterwards."""
    WITHDRAWN = "withdrawn"
    FAILED = "failed"

    @property
    def sends(self) -> bool:
        """Whether its result may leave the node."""
        return self in (StudyState.ANALYSED, StudyState.NOT_ANALYSED)

    @property
    def needs_confirmation(self) -> bool:
        """Whether its result waits for `confirm`."""
        return self in (StudyState.PATIENT_CHANGED, StudyState.CORRECTED)

    @property
    def shows_result(self) -> bool:
        """Whether a result may be shown as this study's."""
        return self.sends or self.needs_confirmation or self is StudyState.WAITING

    @property
    def needs_attention(self) -> bool:
        """Whether it is listed among the problems."""
        troubled = (StudyState.NOT_ANALYSED, StudyState.INCOMPLETE, StudyState.MIXED_PATIENTS, StudyState.FAILED)
        return self in troubled or self.needs_confirmation

    @property
    def may_expire(self) -> bool:
        """Whether retention may delete its images and results."""
        return self is not StudyState.WAITING and not self.needs_confirmation


class Trigger(StrEnum):
    """What moves a study from one state to another."""

    ARRIVAL = "an arrival"
    QUIET = "the end of its quiet wait"
    RERUN = "a rerun"
    AMENDMENT = "a review or a clinical value"
    CONFIRMATION = "a confirmation"
    WITHDRAWAL = "a withdrawal"
    PULL = "a pull"


@dataclass(frozen=True)
class Transition:
    """A trigger takes a study from any of the sources to one of the targets."""

    sources: frozenset[StudyState]
    targets: frozenset[StudyState]


_ANY = frozenset(StudyState)
_OUTCOMES = _ANY - {StudyState.REQUESTED, StudyState.WAITING}
_SENDING = frozenset(state for state in StudyState if state.sends)
_UNCONFIRMED = frozenset(state for state in StudyState if state.needs_confirmation)
_WAITING = frozenset({StudyState.WAITING})
_WITHDRAWN = frozenset({StudyState.WITHDRAWN})
_WITHOUT_IMAGES = frozenset({StudyState.REQUESTED, StudyState.FAILED})

TRANSITIONS: Mapping[Trigger, Transition] = {
    Trigger.ARRIVAL: Transition(_ANY, _WAITING),
    Trigger.QUIET: Transition(_WAITING, _OUTCOMES),
    Trigger.RERUN: Transition(_OUTCOMES, _WAITING),
    Trigger.AMENDMENT: Transition(_SENDING, _SENDING),
    Trigger.CONFIRMATION: Transition(_UNCONFIRMED, _SENDING),
    Trigger.WITHDRAWAL: Transition(_ANY, _WITHDRAWN),
    Trigger.PULL: Transition(_WITHOUT_IMAGES, _WITHOUT_IMAGES),
}


class TransitionError(Exception):
    """The code tried a change of state that `TRANSITIONS` does not have."""


def check_transition(trigger: Trigger, source: StudyState, target: StudyState) -> None:
    """Every change of a study's state passes through here."""
    transition = TRANSITIONS[trigger]
    if source not in transition.sources or target not in transition.targets:
        raise TransitionError(f"{trigger} cannot take a study from {source} to {target}")


class Withdrawal(StrEnum):
    """Why a study is, or was, withdrawn."""

    PERSON = "person"
    """It stands until someone retries the study, or corrected images come."""
    REJECTION_NOTE = "rejection_note"
    """Any new image lifts it."""
    CORRECTED = "corrected"
    """Corrected images followed a person's withdrawal. They are analysed, and the result waits for `confirm`."""


class PullState(StrEnum):
    """How far `pull` got with a study."""

    RUNNING = "running"
    DONE = "done"
    BROKEN_OFF = "broken_off"
    """It failed, but the archive may have sent images, or may still send them."""


class ResultState(StrEnum):
    """Where a result stands."""

    QUEUED = "queued"
    READY = "ready"
    PUBLISHED = "published"
    """The latest of these is the study's current result."""
    WITHDRAWN = "withdrawn"
    DISCARDED = "discarded"
    FAILED = "failed"


class Purpose(StrEnum):
    """Why a result was ordered."""

    ANALYSIS = "analysis"
    RERUN = "rerun"
    CLINICAL_VALUES = "clinical_values"
    RELEASE = "release"

    @property
    def amends(self) -> bool:
        """Whether it takes over an earlier analysis, and runs no model."""
        return self in (Purpose.CLINICAL_VALUES, Purpose.RELEASE)


class DeliveryState(StrEnum):
    """Where one output of a result stands with one destination."""

    HELD = "held"
    PENDING = "pending"
    DELIVERED = "delivered"
    REFUSED = "refused"
    CANCELLED = "cancelled"
    """It starts again if its result becomes fit to send again."""
    DROPPED = "dropped"
    """The settings no longer ask for it."""


OUTSTANDING = (DeliveryState.HELD, DeliveryState.PENDING)
