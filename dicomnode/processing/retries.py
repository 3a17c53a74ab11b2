"""The one rule for an analysis that crashes, hangs or loses its GPU. The node and cohorts both follow it."""

import logging
from collections.abc import Callable
from typing import TypeVar

from dicomnode.processing.model_process import AnalysisLostError

ANALYSIS_TRIES = 2

Returned = TypeVar("Returned")

log = logging.getLogger(__name__)


def with_retries(
    attempt: Callable[[str | None], Returned], subject: str, also_after: tuple[type[Exception], ...] = ()
) -> Returned:
    """Try the analysis twice, and then ask only for the report that the study was not analysed.

    `attempt` gets None for a real try, and the cause for that last report: pass it on as `refuse_with`.
    `subject` names the study in the log. Raises AnalysisLostError if the last report fails too.
    """
    losses = (AnalysisLostError, *also_after)
    cause = ""
    for _ in range(ANALYSIS_TRIES):
        try:
            return attempt(None)
        except losses as error:
            cause = str(error)
            log.error("%s: %s", subject, cause)
    try:
        return attempt(cause)
    except losses as error:
        log.error("%s: %s", subject, error)
        raise AnalysisLostError(str(error)) from error
