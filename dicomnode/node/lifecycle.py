"""Decides a study's next step from facts. Nothing here reads or writes; `progress` gathers the facts and acts.

Analysis starts as soon as a study has all its images. Every other step waits until the study has been quiet.
"""

from dataclasses import dataclass
from enum import Enum, auto

from dicomnode.choice import Cause
from dicomnode.imaging.limits import TOO_MANY_IMAGES
from dicomnode.node.states import PullState, StudyState, Withdrawal
from dicomnode.pipeline import Status

PATIENT_CHANGED = "the Patient ID changed, so nothing is sent until the administrator confirms it"
CORRECTED = "corrected images came after it was withdrawn, so nothing is sent until the administrator confirms it"
_STANDS = "the earlier result stands; later images were not analysed"
_PARTIAL_RESEND = "they lack images that it was made from"


class Inputs(Enum):
    """What has become of the images that a result was made from."""

    UNCHANGED = auto()
    CORRECTED = auto()
    """They came again with other headers, or a correction took their place."""
    EXPIRED = auto()
    """Retention deleted them, and not all of them have come again."""


@dataclass(frozen=True)
class CurrentResult:
    """The result that was last published for a study."""

    fits_images: bool
    """The images that are chosen now are the ones that it was made from."""
    is_analysed: bool = True
    is_same_patient: bool = True
    inputs: Inputs = Inputs.UNCHANGED
    is_lost: bool = False
    """It has yet to be delivered, and its files are missing or damaged."""
    follows_a_fault: bool = False
    """It only reports that the analysis crashed or hung, so another try may do better."""


@dataclass(frozen=True)
class Candidate:
    """A finished try at the images that are chosen now. It is not published yet."""

    is_analysed: bool = True
    reason: str | None = None
    fault: str | None = None
    """Why not even a report could be written."""
    is_rerun: bool = False
    repeats_current: bool = False
    """It has the pixels, the identity and the findings of the current result."""


@dataclass(frozen=True)
class StudyFacts:
    """All that the next step depends on."""

    is_quiet: bool
    has_images: bool = True
    has_all_images: bool = True
    cause: Cause | None = None
    """Why the chosen images cannot be analysed in full."""
    reason: str | None = None
    is_being_analysed: bool = False
    is_withdrawn: bool = False
    has_too_many_images: bool = False
    refusal: str | None = None
    """What the node itself refused of the study, in words."""
    too_old: str | None = None
    is_rerun_asked: bool = False
    current: CurrentResult | None = None
    candidate: Candidate | None = None


@dataclass(frozen=True)
class Wait:
    """Nothing is due."""


@dataclass(frozen=True)
class Analyse:
    """Order a result of the images that are chosen now."""


@dataclass(frozen=True)
class Publish:
    """Make the candidate the study's current result."""


@dataclass(frozen=True)
class Keep:
    """Go on with the current result."""

    note: str | None = None
    """Why it stands although it does not fit the images."""
    warns: bool = False
    """A person should look at the note."""


@dataclass(frozen=True)
class Close:
    """End in a state in which nothing is sent."""

    state: StudyState
    reason: str | None = None


Step = Wait | Analyse | Publish | Keep | Close


def next_step(facts: StudyFacts) -> Step:
    """What to do with a waiting study now."""
    if facts.is_being_analysed:
        return Wait()
    step = _obstacle(facts) or _step_towards_a_result(facts)
    starts_early = isinstance(step, Analyse) and facts.has_all_images
    return step if facts.is_quiet or starts_early else Wait()


def _obstacle(facts: StudyFacts) -> Close | None:
    if facts.is_withdrawn:
        return Close(StudyState.WITHDRAWN)
    if facts.has_too_many_images:
        return Close(StudyState.FAILED, TOO_MANY_IMAGES)
    if facts.cause is Cause.MIXED_PATIENTS:
        return Close(StudyState.MIXED_PATIENTS, facts.reason)
    if facts.refusal and facts.cause is not Cause.OTHER_ANATOMY:
        return Close(StudyState.INCOMPLETE, facts.refusal)
    if not facts.has_images and facts.current is None:
        return Close(StudyState.IGNORED, facts.reason)
    return None


def _step_towards_a_result(facts: StudyFacts) -> Step:
    candidate = None if facts.is_rerun_asked else facts.candidate
    is_rerun = facts.is_rerun_asked or (candidate is not None and candidate.is_rerun)
    # A person who asks for a rerun wants a new result, whatever the study has.
    current = None if is_rerun else facts.current

    if not facts.has_images:
        return Keep()
    if current and current.fits_images and not current.is_lost and not current.follows_a_fault:
        return Keep()
    stands = current is not None and _stands(current)
    if stands and current and current.inputs is Inputs.EXPIRED:
        return Keep(f"{_STANDS}: {_PARTIAL_RESEND}")
    if stands and facts.cause is not None:
        return Keep(f"{_STANDS}: {facts.reason}", warns=facts.cause is not Cause.MISSING_IMAGES)
    if facts.cause is Cause.OTHER_ANATOMY:
        return Close(StudyState.IGNORED, facts.reason)
    if facts.too_old and not is_rerun and current is None:
        return Close(StudyState.IGNORED, facts.too_old)

    if candidate is None:
        return Analyse()
    if candidate.fault:
        return Close(StudyState.FAILED, candidate.fault)
    if current and candidate.repeats_current and not current.is_lost:
        return Keep()
    if stands and not candidate.is_analysed:
        return Keep(f"{_STANDS}: {candidate.reason}", warns=True)
    return Publish()


def _stands(current: CurrentResult) -> bool:
    """Later images never turn an analysed study into one that was not analysed. A correction of its own images can."""
    return current.is_analysed and current.is_same_patient and current.inputs is not Inputs.CORRECTED


@dataclass(frozen=True)
class Outcome:
    """The state that a study rests in, and why."""

    state: StudyState
    reason: str | None = None


def outcome_with_result(
    status: Status, reason: str | None, is_confirmed_patient: bool, withdrawal: Withdrawal | None
) -> Outcome:
    """The outcome of a study whose current result has this status."""
    if status is Status.IGNORED:
        return Outcome(StudyState.IGNORED, reason)
    if not is_confirmed_patient:
        return Outcome(StudyState.PATIENT_CHANGED, PATIENT_CHANGED)
    if withdrawal is Withdrawal.CORRECTED:
        return Outcome(StudyState.CORRECTED, CORRECTED)
    return Outcome(StudyState(status), reason)


def withdrawal_after_arrival(withdrawal: Withdrawal | None, is_new: bool, is_correction: bool) -> Withdrawal | None:
    """What is left of a withdrawal once an image has arrived."""
    if withdrawal is Withdrawal.REJECTION_NOTE and is_new:
        return None
    if withdrawal is Withdrawal.PERSON and is_correction:
        return Withdrawal.CORRECTED
    return withdrawal


@dataclass(frozen=True)
class PullFacts:
    """What is known of a study that `pull` asked for."""

    state: PullState
    archive_title: str
    earlier_sender: str | None
    """Who sent the images that it has."""
    archive_names_originator: bool
    """Its earlier images named the node as their Move Originator (PS3.7 9.1.1.1.6)."""


def arrives_live(pull: PullFacts, sender_title: str, names_originator: bool | None) -> bool:
    """Whether an image is surely not one that `pull` asked for. No clock is used, as images can come at any time."""
    if names_originator is not False:
        return False
    if pull.archive_names_originator:
        return True
    if sender_title == pull.archive_title:
        return False
    if pull.earlier_sender is not None:
        return sender_title != pull.earlier_sender
    # An archive may send under another title than the one that it answers to.
    return pull.state is PullState.BROKEN_OFF
