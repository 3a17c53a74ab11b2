"""The one thread that writes arrivals to the index, moves studies on, and deletes what has expired."""

import logging
from collections import deque

import sqlalchemy as sa

from dicomnode.errors import INTERNAL_FAULT, where_it_failed
from dicomnode.node import retention
from dicomnode.node.context import NodeContext
from dicomnode.node.progress import Progress
from dicomnode.node.receiving.arrivals import Arrival, AssociationEnded, Event, ObjectKind, Unread
from dicomnode.node.receiving.assembly import Assembler
from dicomnode.node.receiving.intake import Intake
from dicomnode.node.receiving.open_study import OpenStudy
from dicomnode.node.storage.database import cause_in_words
from dicomnode.node.storage.queries import StudyErasedError

_RETRY_S = 2.0
_LOOK_FOR_RERUNS_S = 0.2
_SWEEP_S = 10.0
_TIDY_S = 3600.0
# Reading headers would take turns with intake on the interpreter, so it waits for a pause, but not for ever.
_PAUSE_S = 0.03
_LONGEST_UNREAD_S = 3.0

log = logging.getLogger(__name__)


class Coordinator:
    """Does a node's own work in short ticks."""

    def __init__(self, node: NodeContext) -> None:
        self._node = node
        self._progress = Progress(node)
        self.assembler = Assembler(node)
        self.intake = Intake(node, self._report)
        self.worked_at = node.clock()
        """When a tick last succeeded."""
        self.failure: str | None = None
        """Why the last tick failed."""
        self._events: deque[Event | Unread] = deque()
        self._unindexed: list[Event] = []
        self._is_urgent = False
        self._failed_at = float("-inf")
        self._looked_at = float("-inf")
        self._tidied_at = float("-inf")
        self._swept_at = node.clock()

    def tick(self) -> None:
        """A fault of the disk or the database loses nothing: what was reported stays in memory for the next try."""
        now = self._node.clock()
        if now - self._failed_at < _RETRY_S:
            return
        try:
            self._work(now)
        except StudyErasedError:
            self.failure = "a study was erased while it was open"
        except (sa.exc.DatabaseError, OSError) as error:
            cause = cause_in_words(error)
            if cause != self.failure:
                log.error("Cannot write to the database or the data folder, and will try again: %s", cause)
            self.failure = cause
            self._failed_at = now
        else:
            self.failure = None
            self.worked_at = now

    def _work(self, now: float) -> None:
        if self.failure:
            self.assembler.reload()
        elif now - self._looked_at >= _LOOK_FOR_RERUNS_S:
            self._looked_at = now
            self.assembler.open_waiting()
        if not self._images_are_streaming(now):
            self._index_arrivals()
        self._advance_studies()
        if now - self._swept_at >= _SWEEP_S:
            # If it fails, the next try waits. If it finds a study, the next tick looks for another.
            swept_before = self._swept_at
            self._swept_at = now
            open_ids = {study.id for study in self.assembler.open.values()}
            if retention.sweep(self._node, open_ids, self.intake.open_files):
                self._swept_at = swept_before
        if now - self._tidied_at >= _TIDY_S:
            self._tidied_at = now
            retention.remove_leftovers(self._node, self.intake.open_files())

    def _report(self, event: Event | Unread) -> None:
        """Called from any thread."""
        self._events.append(event)
        # While other senders are streaming, their next pause is soon enough for the end of this one.
        if isinstance(event, AssociationEnded) and self.intake.open_files():
            return
        is_plain_arrival = isinstance(event, Arrival) and event.kind is not ObjectKind.REJECTION_NOTE
        if not is_plain_arrival and not isinstance(event, Unread):
            self._is_urgent = True

    def _images_are_streaming(self, now: float) -> bool:
        if self._is_urgent or not self._events:
            return False
        times = [event.at for event in self._events.copy() if not isinstance(event, AssociationEnded)]
        return bool(times) and now - times[-1] < _PAUSE_S and now - times[0] < _LONGEST_UNREAD_S

    def _index_arrivals(self) -> None:
        self._is_urgent = False
        for _ in range(len(self._events)):
            event = self._events.popleft()
            self._unindexed.append(event.read() if isinstance(event, Unread) else event)
        if self._unindexed:
            self.assembler.absorb(self._unindexed)
            self._unindexed = []

    def _advance_studies(self) -> None:
        being_analysed = None
        for key, study in list(self.assembler.open.items()):
            try:
                if not self._progress.is_due(study, self._node.clock()):
                    continue
                if being_analysed is None:
                    being_analysed = self._progress.being_analysed()
                is_finished = study.id not in being_analysed and self._advance(study)
            except (sa.exc.DatabaseError, OSError, StudyErasedError):
                raise
            except Exception as error:  # noqa: BLE001 - headers that trip the pipeline must not stop other studies
                log.error("Study %d: %s", study.id, where_it_failed(error))
                self._progress.fail(study, f"{INTERNAL_FAULT} ({type(error).__name__})")
                is_finished = True
            if is_finished:
                del self.assembler.open[key]

    def _advance(self, study: OpenStudy) -> bool:
        # An image that came in the meantime may restart this study's wait.
        now = self._node.clock()
        self._index_arrivals()
        return self._progress.is_due(study, now) and self._progress.advance(study, now)
