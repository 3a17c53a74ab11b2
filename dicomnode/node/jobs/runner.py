"""Durable jobs on DBOS. No other module imports it. Jobs carry identifiers only, since DBOS stores their arguments."""

import logging
import threading
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa
from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer, EnqueueOptions

from dicomnode.errors import NodeError, where_it_failed
from dicomnode.node.context import Priority
from dicomnode.node.storage.database import cause_in_words

# Not the release number: DBOS would strand the pending jobs of another version.
_APPLICATION_VERSION = "1"
_NAME = "dicomnode"
_ANALYSES = "analyses"
_DELIVERIES = "deliveries"
_POLL_S = 0.05
_RETRY_S = 5
_KEEP_FINISHED = timedelta(minutes=10)
# A kill of the whole node says nothing against the job that was running.
_MAX_RECOVERIES = 1_000_000
_SERIALIZER = DBOSPortableJSONSerializer()

log = logging.getLogger(__name__)


class Queue:
    """Puts jobs into the queues. Any process may do so."""

    def __init__(self, engine: sa.Engine) -> None:
        self._client = DBOSClient(
            system_database_engine=engine, serializer=_SERIALIZER, application_name=_NAME, lazy=True
        )

    def enqueue_analysis(self, connection: sa.Connection, result_id: int, key: str, priority: Priority) -> None:
        """The job is named by the result's key, as DBOS would skip one with the name of a finished job."""
        self._client.enqueue_in_transaction(connection, _options("analyse", _ANALYSES, key, priority), result_id)

    def enqueue_delivery(
        self,
        connection: sa.Connection,
        result_id: int,
        destination: str,
        token: str,
        delay_s: float,
        priority: Priority,
    ) -> None:
        """Each destination has a partition of its own, so one that hangs delays no other."""
        options = _options("deliver", _DELIVERIES, token, priority)
        options["queue_partition_key"] = destination
        if delay_s:
            options["delay_seconds"] = delay_s
        self._client.enqueue_in_transaction(connection, options, result_id, destination, token)


def _options(workflow: str, queue: str, identity: str, priority: Priority) -> EnqueueOptions:
    return {
        "workflow_name": workflow,
        "queue_name": queue,
        "workflow_id": f"{workflow}-{identity}",
        "app_version": _APPLICATION_VERSION,
        "priority": int(priority),
    }


class Runner:
    """Takes jobs from the queues. One with the id of a runner that was killed takes over its jobs."""

    def __init__(self, runner_id: str) -> None:
        self.id = runner_id
        self._stopping = threading.Event()
        self._running: set[str | None] = set()
        self._suspects: set[str] = set()
        self._failures: dict[str | None, str] = {}

    def start(
        self, url: sa.URL, analysis: Callable[[int], None], delivery: Callable[[int, str, str], None] | None
    ) -> None:
        """Without `delivery`, it takes analyses only."""

        @DBOS.step(name="analyse_step")
        def analyse_step(result_id: int) -> None:
            self._persist(lambda: analysis(result_id))

        @DBOS.step(name="deliver_step")
        def deliver_step(result_id: int, destination: str, token: str) -> None:
            assert delivery is not None
            self._persist(lambda: delivery(result_id, destination, token))

        @DBOS.workflow(name="analyse", max_recovery_attempts=_MAX_RECOVERIES)
        def analyse(result_id: int) -> None:
            analyse_step(result_id)

        # One attempt. It enqueues the next with a delay, so a dead destination holds no thread.
        @DBOS.workflow(name="deliver", max_recovery_attempts=_MAX_RECOVERIES)
        def deliver(result_id: int, destination: str, token: str) -> None:
            deliver_step(result_id, destination, token)

        DBOS(
            config={
                "name": _NAME,
                "system_database_url": url.render_as_string(hide_password=False),
                "sys_db_pool_size": 8,
                "application_version": _APPLICATION_VERSION,
                "executor_id": self.id,
                "serializer": _SERIALIZER,
                "log_level": "CRITICAL",
            }
        )
        DBOS.listen_queues([_ANALYSES, _DELIVERIES] if delivery else [_ANALYSES])
        DBOS.launch()
        # A node alone takes the next job early, so its models never wait for the database. With workers, that job
        # is better left to one that is free.
        jobs_at_once = 2 if url.get_backend_name() == "sqlite" else 1
        DBOS.register_queue(_ANALYSES, worker_concurrency=jobs_at_once, polling_interval_sec=_POLL_S)
        DBOS.register_queue(_DELIVERIES, partition_concurrency=1, polling_interval_sec=_POLL_S)

    def is_analysing(self) -> bool:
        """Whether it is at work on an analysis."""
        return any(name and name.startswith("analyse-") for name in self._running.copy())

    def failures(self) -> list[str]:
        """Why each job that is waiting for its next try has failed."""
        return sorted(set(self._failures.copy().values()))

    def stop(self) -> None:
        """Jobs that are running stay pending, for the next start."""
        self._stopping.set()
        DBOS.destroy(destroy_registry=True)

    def busy_runners(self) -> set[str]:
        """The other runners that have taken a job."""
        pending = DBOS.list_workflows(status="PENDING", load_input=False, load_output=False)
        return {job.executor_id for job in pending if job.executor_id} - {self.id}

    def take_back(self, runner_id: str) -> None:
        """Has the jobs of a dead runner done again."""
        DBOS.recover_workflows([runner_id])

    def revive_stuck(self) -> None:
        """When DBOS cannot write, as on a full disk, it leaves a job pending with nobody at work on it."""
        pending = DBOS.list_workflows(status="PENDING", executor_id=self.id, load_input=False, load_output=False)
        idle = {job.workflow_id: job for job in pending if job.workflow_id not in self._running}
        for job in (idle[name] for name in idle.keys() & self._suspects):
            DBOS.resume_workflow(
                job.workflow_id, queue_name=job.queue_name, queue_partition_key=job.queue_partition_key
            )
        self._suspects = idle.keys() - self._suspects

    def prune(self) -> None:
        """Deletes finished jobs, which DBOS would keep for ever."""
        before = (datetime.now(UTC) - _KEEP_FINISHED).isoformat()
        done = DBOS.list_workflows(
            status="SUCCESS", completed_before=before, limit=500, load_input=False, load_output=False
        )
        if done:
            DBOS.delete_workflows([job.workflow_id for job in done])

    def _persist(self, job: Callable[[], None]) -> None:
        """A full disk or a missing model is no reason to give a job up. At shutdown it is left pending."""
        name = DBOS.workflow_id
        self._running.add(name)
        try:
            while True:
                try:
                    return job()
                except Exception as error:  # noqa: BLE001 - DBOS would store the text, and never run the job again
                    cause = _cause_of(error)
                    if not self._stopping.is_set() and cause != self._failures.get(name):
                        log.error("A job failed, and will be tried again: %s", cause)
                    self._failures[name] = cause
                if self._stopping.wait(_RETRY_S):
                    raise SystemExit
        finally:
            self._running.discard(name)
            self._failures.pop(name, None)


def _cause_of(error: Exception) -> str:
    if isinstance(error, sa.exc.DBAPIError | OSError):
        return cause_in_words(error)
    return str(error) if isinstance(error, NodeError) else where_it_failed(error)
