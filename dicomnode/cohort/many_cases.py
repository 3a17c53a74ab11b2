"""Runs a cohort on several child processes, skips what an earlier run finished, and writes the tables."""

import hashlib
import queue
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import replace
from operator import attrgetter
from pathlib import Path

from dicomnode.cohort.cases import Case
from dicomnode.cohort.one_case import IDENTITY_COLUMNS, RunOptions, read_record, run_in_cohort, write_record
from dicomnode.pipeline import Status
from dicomnode.processing.model_process import AnalysisLostError, ModelProcess
from dicomnode.settings.model import Settings
from dicomnode.system.cores import usable_cores
from dicomnode.system.tables import ENCODING, TableWriter

_MAX_CHILDREN = 8
_TRIES = 2
_KEYS = ("folder", "accession_number", "study_uid")


class WorkerPool:
    """Children that each hold the models. They start at once, and load while the cases are being found."""

    def __init__(self, settings: Settings, count: int | None) -> None:
        self.count = count or min(usable_cores(), _MAX_CHILDREN)
        each = settings.model_copy(update={"threads": settings.threads or max(1, usable_cores() // self.count)})
        self._children = [ModelProcess(each, quiet=number > 0) for number in range(self.count)]
        self._idle: queue.SimpleQueue[ModelProcess] = queue.SimpleQueue()
        for child in self._children:
            child.start()
            self._idle.put(child)

    def close(self) -> None:
        for child in self._children:
            child.close()

    def run(self, cases: Iterable[Case], wishes: RunOptions, out: Path, on_done: Callable[[Case, bool], None]) -> None:
        """`on_done` also learns whether an earlier run had done the case."""
        shaping = (self._children[0].call(attrgetter("fingerprint")), wishes)
        running: dict[Future[None], Case] = {}

        def collect(leaving: int) -> None:
            while len(running) > leaving:
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    future.result()
                    on_done(running.pop(future), False)

        pool = ThreadPoolExecutor(self.count)
        try:
            for case in cases:
                key = hashlib.sha256(repr((shaping, case.stamp)).encode()).hexdigest()
                if (read_record(out / case.name) or {}).get("key") == key and (
                    out / case.name / "findings.json"
                ).exists():
                    on_done(case, True)
                else:
                    collect(self.count)
                    running[pool.submit(self._with_tries, case, wishes, out / case.name, key)] = case
            collect(0)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _with_tries(self, case: Case, wishes: RunOptions, folder: Path, key: str) -> None:
        """A case that was set aside gets no key, so the next run tries it again."""
        child, lost = self._idle.get(), None
        try:
            for tries in range(_TRIES + 1):
                refusing = replace(wishes, order=replace(wishes.order, refuse_with=lost))
                try:
                    return child.call(
                        run_in_cohort, case, *((wishes, folder, key) if tries < _TRIES else (refusing, folder, None))
                    )
                except AnalysisLostError as error:
                    lost = str(error)
            shared = {"folder": case.name, "source": case.source, "status": Status.NOT_ANALYSED, "reason": lost}
            write_record(folder, None, shared, {"studies": [{}]})
        finally:
            self._idle.put(child)


def write_tables(cases: Iterable[Case], columns: Mapping[str, Sequence[str]], out: Path) -> Counter[str]:
    """Returns how many cases have each status."""
    statuses: Counter[str] = Counter()
    with ExitStack() as stack:
        writers = {
            name: TableWriter(
                stack.enter_context((out / f"{name}.csv.part").open("w", encoding=ENCODING, newline="")),
                (*IDENTITY_COLUMNS, "status", "reason", *own) if name == "studies" else (*_KEYS, *own),
            )
            for name, own in columns.items()
        }
        for record in (read_record(out / case.name) for case in cases):
            statuses[record["shared"]["status"]] += 1
            for name, rows in record["rows"].items():
                writers[name].write(record["shared"] | row for row in rows)
    for name in columns:
        (out / f"{name}.csv.part").replace(out / f"{name}.csv")
    return statuses
