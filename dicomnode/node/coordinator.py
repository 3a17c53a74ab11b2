"""The one thread that writes arrivals to the index and moves studies on."""

import logging
import queue
from collections.abc import Callable

import sqlalchemy as sa

from dicomnode.node.assembler import Assembler
from dicomnode.node.intake import Event
from dicomnode.node.lifecycle import Lifecycle
from dicomnode.processing import INTERNAL_FAULT, where_it_failed

_RETRY_S = 2.0

log = logging.getLogger(__name__)


class Coordinator:
    def __init__(self, assembler: Assembler, lifecycle: Lifecycle, clock: Callable[[], float]) -> None:
        self._assembler, self._lifecycle, self._clock = assembler, lifecycle, clock
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self._unindexed: list[Event] = []
        self._failed_at: float | None = None

    def report(self, event: Event) -> None:
        """Called from any thread."""
        self._events.put(event)

    def tick(self) -> None:
        if self._failed_at is not None and self._clock() - self._failed_at < _RETRY_S:
            return
        try:
            if self._failed_at is not None:
                self._assembler.reload()
                self._failed_at = None
            self._index_arrivals()
            self._advance_studies()
        except sa.exc.OperationalError as error:
            log.error("Cannot write to the database, and will try again: %s", error.orig)
            self._failed_at = self._clock()

    def _index_arrivals(self) -> None:
        self._unindexed += [self._events.get() for _ in range(self._events.qsize())]
        if self._unindexed:
            self._assembler.absorb(self._unindexed)
            self._unindexed = []

    def _advance_studies(self) -> None:
        for key in list(self._assembler.open):
            # An image that came in the meantime may restart this study's wait.
            now = self._clock()
            self._index_arrivals()
            study = self._assembler.open[key]
            try:
                finished = self._lifecycle.advance(study, now)
            except sa.exc.OperationalError:
                raise
            except Exception as error:  # noqa: BLE001 - headers that trip the pipeline must not stop other studies
                log.error("Study %d: %s", study.id, where_it_failed(error))
                self._lifecycle.fail(study, f"{INTERNAL_FAULT} ({type(error).__name__})")
                finished = True
            if finished:
                del self._assembler.open[key]
