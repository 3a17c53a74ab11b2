"""The one thread that writes arrivals to the index, moves studies on, and deletes what has expired."""

import logging
from collections import deque

import sqlalchemy as sa

from dicomnode.errors import INTERNAL_FAULT, where_it_failed
from dicomnode.node import retention
from dicomnode.node.context import NodeContext
from dicomnode.node.lifecycle import Lifecycle
from dicomnode.node.receiving.arrivals import Arrival, Event, Unread
from dicomnode.node.receiving.assembly import Assembler
from dicomnode.node.receiving.intake import Intake

_RETRY_S = 2.0
_SWEEP_S, _TIDY_S = 10.0, 3600.0
# Reading headers would take turns with intake on the interpreter, so it waits for a pause, but not for ever.
_PAUSE_S, _LONGEST_UNREAD_S = 0.03, 3.0

log = logging.getLogger(__name__)


class Coordinator:
    def __init__(self, node: NodeContext) -> None:
        self._node, self._lifecycle = node, Lifecycle(node)
        self._events: deque[Event | Unread] = deque()
        self._unindexed: list[Event] = []
        self._urgent, self._tidied_at = False, float("-inf")
        self._failed_at: float | None = None
        self._swept_at = self.worked_at = node.clock()
        self.assembler, self.intake = Assembler(node), Intake(node, self._report)

    def _report(self, event: Event | Unread) -> None:
        """Called from any thread."""
        self._events.append(event)
        if not isinstance(event, Unread) and not (isinstance(event, Arrival) and event.rejects is None):
            self._urgent = True

    def _images_are_streaming(self, now: float) -> bool:
        first, last = (self._events[0], self._events[-1]) if self._events else (None, None)
        if self._urgent or not isinstance(first, Arrival | Unread) or not isinstance(last, Arrival | Unread):
            return False
        return now - last.at < _PAUSE_S and now - first.at < _LONGEST_UNREAD_S

    def tick(self) -> None:
        now = self._node.clock()
        self.intake.close_ended()
        if self._failed_at is not None and now - self._failed_at < _RETRY_S:
            return
        try:
            if self._failed_at is not None:
                self.assembler.reload()
                self._failed_at = None
            if not self._images_are_streaming(now):
                self._index_arrivals()
            self._advance_studies()
            if now - self._swept_at >= _SWEEP_S:
                open_ids = {study.id for study in self.assembler.open.values()}
                if not retention.sweep(self._node, open_ids, self.intake.open_files):
                    self._swept_at = now
            if now - self._tidied_at >= _TIDY_S:
                self._tidied_at = now
                retention.remove_leftovers(self._node, self.intake.open_files())
            self.worked_at = now
        except (sa.exc.OperationalError, sa.exc.IntegrityError, OSError) as error:
            why = str(getattr(error, "orig", error)).splitlines()[0]
            log.error("Cannot write to the database or the data folder, and will try again: %s", why)
            self._failed_at = self._swept_at = now

    def _index_arrivals(self) -> None:
        self._urgent = False
        events = [self._events.popleft() for _ in range(len(self._events))]
        self._unindexed += [event.read() if isinstance(event, Unread) else event for event in events]
        if self._unindexed:
            self.assembler.absorb(self._unindexed)
            self._unindexed = []

    def _advance_studies(self) -> None:
        busy = None
        for key, study in list(self.assembler.open.items()):
            try:
                if not self._lifecycle.is_due(study, self._node.clock()):
                    continue
                busy = self._lifecycle.being_analysed() if busy is None else busy
                if study.id in busy:
                    continue
                # An image that came in the meantime may restart this study's wait.
                now = self._node.clock()
                self._index_arrivals()
                is_due = self.assembler.open.get(key) is study and self._lifecycle.is_due(study, now)
                finished = is_due and self._lifecycle.advance(study, now)
            except sa.exc.DatabaseError:
                raise
            except Exception as error:  # noqa: BLE001 - headers that trip the pipeline must not stop other studies
                log.error("Study %d: %s", study.id, where_it_failed(error))
                self._lifecycle.fail(study, f"{INTERNAL_FAULT} ({type(error).__name__})")
                finished = True
            if finished:
                self.assembler.open.pop(key, None)
