"""Watches a running node for the faults in `health`."""

import contextlib
import logging
import time
from typing import Protocol

import sqlalchemy as sa

from dicomnode.network.acceptor import Rejection
from dicomnode.node import health, metrics
from dicomnode.node.admin import checkup
from dicomnode.node.context import NodeContext
from dicomnode.node.coordinator import Coordinator
from dicomnode.node.health import Fault, FaultKind
from dicomnode.node.receiving.intake import has_room
from dicomnode.node.storage.database import cause_in_words

_STALLED_S = 30
_UNREADY_AFTER_REFUSAL_S = 60
_DOCTOR_RECALLS_REFUSALS_S = 3600
# Reading the whole index may take one part in this many of the time.
_REST_AFTER_READING_INDEX = 200

log = logging.getLogger(__name__)


class RunningJobs(Protocol):
    """What the node's own runner is doing."""

    def is_analysing(self) -> bool: ...

    def failures(self) -> list[str]: ...


class Monitor:
    """Knows what keeps a running node from its work."""

    def __init__(self, node: NodeContext, coordinator: Coordinator, jobs: RunningJobs) -> None:
        self._node = node
        self._coordinator = coordinator
        self._jobs = jobs
        self._started_at = node.clock()
        self._index_file = self._identify_index_file()
        self._damage: Fault | None = None
        self._read_index_at = float("-inf")
        self._reported: list[Fault] | None = None
        metrics.report_faults(lambda: {fault.kind for fault in self.faults()})

    def faults(self, refusals_within_s: float = _UNREADY_AFTER_REFUSAL_S) -> list[Fault]:
        """Quick enough for each request to `/readyz`."""
        found = [*self._index_and_queues(), *self._stalled(), *self._refusals(refusals_within_s)]
        for cause in self._jobs.failures():
            found.append(Fault(FaultKind.QUEUE, f"the queue is stuck, as a job keeps failing: {cause}", "Mend that."))
        if not has_room(self._node):
            found.append(Fault(FaultKind.DISK, "the disk is nearly full", "Free some space, or lower retention_days."))
        return found

    def look(self) -> None:
        """Called every few seconds. It reads the index through now and then, and tells `doctor` and the log."""
        if self._node.clock() >= self._read_index_at:
            started = time.monotonic()
            self._damage = health.index_damage(self._node.settings)
            self._read_index_at = self._node.clock() + _REST_AFTER_READING_INDEX * (time.monotonic() - started)
        found = self.faults(_DOCTOR_RECALLS_REFUSALS_S)
        if found == self._reported:
            return
        known = {fault.kind for fault in self._reported or ()}
        for fault in found:
            if fault.kind not in known:
                log.error("Fault: %s. %s", fault.what, fault.fix)
        with contextlib.suppress(OSError):  # A full disk is one of the faults, and `doctor` sees that itself.
            checkup.report(self._node.folder, found)
        self._reported = found

    def _index_and_queues(self) -> list[Fault]:
        node = self._node
        if self._identify_index_file() != self._index_file:
            return [health.index_deleted(node.settings)]
        if self._damage:
            return [self._damage]
        # With PostgreSQL, a worker may have taken the job.
        may_be_analysing = self._jobs.is_analysing() or node.settings.database_url is not None
        try:
            with node.engine.connect() as connection:
                return health.stuck_queues(connection, node.settings, node.clock(), self._started_at, may_be_analysing)
        except sa.exc.DatabaseError as error:
            return [health.index_unusable(node.settings, cause_in_words(error))]

    def _identify_index_file(self) -> int | None:
        """The node would go on writing to a deleted file, and lose all of that when it stops."""
        with contextlib.suppress(FileNotFoundError):
            return self._node.folder.database.stat().st_ino
        return None

    def _stalled(self) -> list[Fault]:
        coordinator = self._coordinator
        if self._node.clock() - coordinator.worked_at <= _STALLED_S:
            return []
        what = "studies are not moving on" + (f": {coordinator.failure}" if coordinator.failure else "")
        return [Fault(FaultKind.STALLED, what, "The node's log says why.")]

    def _refusals(self, within_s: float) -> list[Fault]:
        tally = self._coordinator.intake.turned_away().get(Rejection.TOO_MANY)
        if tally is None or self._node.clock() - tally.last_at > within_s:
            return []
        limit = self._node.settings.max_associations
        what = f"callers were refused at max_associations, {limit}; that happened {tally.count} times since the start"
        return [Fault(FaultKind.ASSOCIATIONS, what, "Raise max_associations, or let the senders open fewer.")]
