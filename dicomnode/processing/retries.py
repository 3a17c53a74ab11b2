"""The one rule for an analysis that crashes, hangs or loses its GPU. The node and cohorts both follow it."""

import logging
from collections.abc import Callable
from typing import TypeVar

from dicomnode.processing.model_process import GPU_FAULTS_BEFORE_CPU, AnalysisLostError, GpuLostError

ANALYSIS_TRIES = 2
TRIES_AFTER_GPU_FAULT = GPU_FAULTS_BEFORE_CPU + 1
"""The last of these runs on the CPU, unless the settings demand the GPU."""

Returned = TypeVar("Returned")

log = logging.getLogger(__name__)


def with_retries(
    attempt: Callable[[str | None], Returned], subject: str, also_after: tuple[type[Exception], ...] = ()
) -> Returned:
    """Try the analysis a few times, and then ask only for the report that the study was not analysed.

    `attempt` gets None for a real try, and the cause for that last report: pass it on as `refuse_with`.
    `subject` names the study in the log. Raises AnalysisLostError if the last report fails too.
    """
    losses: tuple[type[Exception], ...] = (AnalysisLostError, *also_after)
    causes: list[str] = []
    allowed = ANALYSIS_TRIES
    while len(causes) < allowed:
        try:
            return attempt(None)
        except losses as error:
            log.error("%s: %s", subject, error)
            causes.append(str(error))
            if isinstance(error, GpuLostError):
                allowed = TRIES_AFTER_GPU_FAULT
    try:
        return attempt(causes[-1])
    except losses as error:
        log.error("%s: %s", subject, error)
        raise AnalysisLostError(str(error)) from error
