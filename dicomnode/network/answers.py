"""What came of sending one object."""

from enum import StrEnum
from typing import NamedTuple

from dicomnode.network import statuses

CONNECT_TIMEOUT_S = 10
ANSWER_TIMEOUT_S = 60


class Outcome(StrEnum):
    """Whether the destination has the object."""

    STORED = "stored"
    """It said so."""
    REFUSED = "refused"
    """It does not, and sending it again would change nothing."""
    TRY_AGAIN = "try again"
    """It does not, but a later try may succeed."""
    UNCONFIRMED = "unconfirmed"
    """It may: the whole object went out, and no clear answer came back."""


class Answer(NamedTuple):
    """The outcome for one object, with its cause in words."""

    outcome: Outcome
    detail: str = ""
    status: int | None = None
    """The DICOM status, if the destination gave one."""


def answer_to(status: int) -> Answer:
    """The meaning of a C-STORE status. A duplicate shows that an earlier try got through."""
    if status == statuses.SUCCESS:
        return Answer(Outcome.STORED, status=status)
    if status == statuses.DUPLICATE or statuses.is_warning(status):
        return Answer(Outcome.STORED, statuses.describe_status(status), status)
    return failure_with(status)


def failure_with(status: int) -> Answer:
    """The answer for an object that is known not to be stored."""
    outcome = Outcome.REFUSED if statuses.is_final(status) else Outcome.TRY_AGAIN
    return Answer(outcome, statuses.describe_status(status), status)
