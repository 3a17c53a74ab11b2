"""Workers count up in the database, and the node takes back the jobs of one that stops. No two clocks are compared."""

import logging
import time

import sqlalchemy as sa

from dicomnode.node.jobs.runner import Runner
from dicomnode.node.storage.tables import workers

log = logging.getLogger(__name__)


def beat(engine: sa.Engine, worker_id: str) -> None:
    """Shows that a worker is alive. The first beat enlists it."""
    with engine.begin() as connection:
        counted = sa.update(workers).where(workers.c.id == worker_id).values(beat=workers.c.beat + 1)
        if not connection.execute(counted).rowcount:
            connection.execute(sa.insert(workers).values(id=worker_id))


def leave(engine: sa.Engine, worker_id: str) -> None:
    """Takes a worker off the list."""
    with engine.begin() as connection:
        connection.execute(sa.delete(workers).where(workers.c.id == worker_id))


class WorkerWatch:
    """The node's view of its workers."""

    def __init__(self, engine: sa.Engine, runner: Runner, timeout_s: float) -> None:
        self._engine = engine
        self._runner = runner
        self._timeout_s = timeout_s
        self._first_seen: dict[tuple[str, int], float] = {}

    def look(self) -> None:
        """Takes back the jobs of each worker that is silent, or is not on the list."""
        # In this order, as a worker enlists before it takes a job.
        busy = self._runner.busy_runners()
        with self._engine.connect() as connection:
            beats = [(row.id, row.beat) for row in connection.execute(sa.select(workers))]
        now = time.monotonic()
        self._first_seen = {beat: self._first_seen.get(beat, now) for beat in beats}
        silent = {name for (name, _), since in self._first_seen.items() if now - since > self._timeout_s}
        unlisted = busy - {name for name, _ in beats}
        for name in silent | unlisted:
            log.warning("The worker %s is gone, so any study of its goes to the others", name)
            leave(self._engine, name)
            self._runner.take_back(name)
