"""What came of sending one object."""

from enum import StrEnum
from typing import NamedTuple

CONNECT_TIMEOUT_S = 10
ANSWER_TIMEOUT_S = 60


class Outcome(StrEnum):
    STORED = "stored"
    REFUSED = "refused"
    """Sending it again would change nothing."""
    TRY_AGAIN = "try again"


class Answer(NamedTuple):
    outcome: Outcome
    detail: str = ""


def answer_to(status: int) -> Answer:
    """PS3.4 B.2.3: Bxxx are warnings. 0111 is a duplicate, so an earlier try got through."""
    if status in (0x0000, 0x0111) or status >> 12 == 0xB:
        return Answer(Outcome.STORED)
    final = status in (0x0122, 0xC122) or status >> 8 == 0xA9
    return Answer(Outcome.REFUSED if final else Outcome.TRY_AGAIN, f"it answered with status {status:04X}")
