"""Runs the cases of a cohort on several model processes, and skips those that an earlier run finished."""

import logging
import queue
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

from dicomnode.clinical import Clinical
from dicomnode.cohort.cases import Case
from dicomnode.cohort.one_case import FINDINGS_NAME, RunOptions, run_in_cohort
from dicomnode.cohort.output_folder import ForeignFileError
from dicomnode.cohort.records import CaseOutcome, read_record
from dicomnode.gpu import processes_that_fit
from dicomnode.pipeline import Status
from dicomnode.processing.model_process import AnalysisLostError, ModelProcess
from dicomnode.processing.retries import with_retries
from dicomnode.settings.model import Settings
from dicomnode.system.content_key import content_key
from dicomnode.system.cores import usable_cores

_MOST_PROCESSES_BY_DEFAULT = 8

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FinishedCase:
    """What became of a case."""

    outcome: CaseOutcome
    from_earlier_run: bool = False
    is_recorded: bool = True
    """False where its folder could not be written, so that a record there is not from this run."""


def process_count(settings: Settings, jobs: int | None) -> int:
    """As many as were asked for, or else one for each core, but never more than the GPU can hold."""
    wanted = jobs or min(usable_cores(), _MOST_PROCESSES_BY_DEFAULT)
    fitting = processes_that_fit(settings.device)
    if fitting is None or wanted <= fitting:
        return wanted
    if jobs:
        log.warning("The GPU has room for %d of the %d jobs that were asked for", fitting, jobs)
    return fitting


class WorkerPool:
    """Model processes. They start at once, and load their models while the cases are being found."""

    def __init__(self, settings: Settings, jobs: int | None) -> None:
        count = process_count(settings, jobs)
        threads = settings.threads or max(1, usable_cores() // count)
        settings = settings.model_copy(update={"threads": threads})
        self._processes = [ModelProcess(settings, quiet=number > 0) for number in range(count)]
        self._threads = ThreadPoolExecutor(count)
        self._idle: queue.SimpleQueue[ModelProcess] = queue.SimpleQueue()
        for process in self._processes:
            process.start()
            self._idle.put(process)

    def close(self) -> None:
        """Stop all processes, also in the middle of a case."""
        self._threads.shutdown(wait=False, cancel_futures=True)
        for process in self._processes:
            process.close()

    def run(
        self, cases: Iterable[Case], options: RunOptions, clinical: Mapping[str, Clinical], out: Path
    ) -> Iterator[FinishedCase]:
        """Yield each case when it is finished. `clinical` has the values of some cases, by their names."""
        fingerprint = self._processes[0].call(attrgetter("fingerprint"))
        running: set[Future[FinishedCase]] = set()
        for case in cases:
            case_options = options.with_request(clinical=clinical.get(case.name, Clinical()))
            key = content_key(fingerprint, case_options, case.stamp)
            folder = out / case.name
            record = read_record(folder)
            if record and record.key == key and (folder / FINDINGS_NAME).exists():
                yield FinishedCase(record.shared, from_earlier_run=True)
                continue
            # One case waits beyond those that run, so no process is idle and the cases are never all in memory.
            yield from _finish(running, leaving=len(self._processes))
            running.add(self._threads.submit(self._run_case, case, case_options, folder, key))
        yield from _finish(running, leaving=0)

    def _run_case(self, case: Case, options: RunOptions, folder: Path, key: str) -> FinishedCase:
        process = self._idle.get()

        def attempt(refuse_with: str | None) -> CaseOutcome:
            return process.call(run_in_cohort, case, options.with_request(refuse_with=refuse_with), folder, key)

        try:
            return FinishedCase(with_retries(attempt, f"Case {case.name}"))
        except (AnalysisLostError, ForeignFileError) as error:
            outcome = CaseOutcome(folder=case.name, source=case.source, status=Status.NOT_ANALYSED, reason=str(error))
            return FinishedCase(outcome, is_recorded=False)
        finally:
            self._idle.put(process)


def _finish(running: set[Future[FinishedCase]], leaving: int) -> Iterator[FinishedCase]:
    """Take finished cases out of the set until no more than `leaving` are left in it."""
    while len(running) > leaving:
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            running.remove(future)
            yield future.result()
