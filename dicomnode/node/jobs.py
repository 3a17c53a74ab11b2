"""Durable jobs on DBOS. No other module imports it. Jobs carry identifiers only, since DBOS stores their arguments."""

import logging
import threading
from collections.abc import Callable

import sqlalchemy as sa
from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer, EnqueueOptions

from dicomnode.errors import NodeError
from dicomnode.node.index import database_url
from dicomnode.node.work import Work, backoff_s
from dicomnode.processing import where_it_failed

# Not the release number: DBOS would strand the pending jobs of another version.
_APPLICATION_VERSION = "1"
_NAME = "dicomnode"
_ANALYSES, _DELIVERIES = "analyses", "deliveries"
_POLL_S = 0.05
_PRIORITY = 10
_RETRY_S = 5
# A kill of the whole node says nothing against the job that was running.
_MAX_RECOVERIES = 1_000_000

log = logging.getLogger(__name__)


class Jobs:
    def __init__(self, work: Work) -> None:
        self._work = work
        self._stopping = threading.Event()

    def start(self) -> None:
        @DBOS.step(name="analyse_step")
        def analyse_step(result_id: int) -> None:
            self._persist(lambda: self._work.analyse(result_id))

        @DBOS.step(name="deliver_step")
        def deliver_step(result_id: int, destination: str, attempt: int) -> None:
            self._persist(lambda: self._work.deliver(self, result_id, destination, attempt))

        @DBOS.workflow(name="analyse", max_recovery_attempts=_MAX_RECOVERIES)
        def analyse(result_id: int) -> None:
            analyse_step(result_id)

        # One attempt. It enqueues the next with a delay, so a dead destination holds no thread.
        @DBOS.workflow(name="deliver", max_recovery_attempts=_MAX_RECOVERIES)
        def deliver(result_id: int, destination: str, attempt: int) -> None:
            deliver_step(result_id, destination, attempt)

        serializer = DBOSPortableJSONSerializer()
        self._client = DBOSClient(
            system_database_engine=self._work.engine, serializer=serializer, application_name=_NAME, lazy=True
        )
        DBOS(
            config={
                "name": _NAME,
                "system_database_url": database_url(self._work.folder.database),
                "application_version": _APPLICATION_VERSION,
                "serializer": serializer,
                "log_level": "ERROR",
            }
        )
        DBOS.launch()
        DBOS.register_queue(_ANALYSES, worker_concurrency=1, polling_interval_sec=_POLL_S)
        DBOS.register_queue(_DELIVERIES, partition_concurrency=1, polling_interval_sec=_POLL_S)
        # A restart often follows a repair, so waiting deliveries are tried at once.
        for delayed in DBOS.list_workflows(status="DELAYED", load_input=False, load_output=False):
            DBOS.set_workflow_delay(delayed.workflow_id, delay_seconds=0)

    def stop(self) -> None:
        self._stopping.set()
        DBOS.destroy(destroy_registry=True)

    def enqueue_analysis(self, connection: sa.Connection, result_id: int) -> None:
        self._client.enqueue_in_transaction(connection, _options("analyse", _ANALYSES, result_id), result_id)

    def enqueue_delivery(self, connection: sa.Connection, result_id: int, destination: str, attempt: int) -> None:
        options = _options("deliver", _DELIVERIES, result_id, destination, attempt)
        options["queue_partition_key"] = destination
        if delay_s := backoff_s(attempt):
            options["delay_seconds"] = delay_s
        self._client.enqueue_in_transaction(connection, options, result_id, destination, attempt)

    def _persist(self, job: Callable[[], None]) -> None:
        """A full disk or a missing model is no reason to give a job up. At shutdown it is left pending."""
        while True:
            try:
                return job()
            except Exception as error:  # noqa: BLE001 - DBOS would store the text, and never run the job again
                if not self._stopping.is_set():
                    why = error if isinstance(error, NodeError | OSError) else where_it_failed(error)
                    log.error("A job failed, and will be tried again: %s", why)
            if self._stopping.wait(_RETRY_S):
                raise SystemExit


def _options(workflow: str, queue: str, *identity: object) -> EnqueueOptions:
    """The id makes a second enqueue of the same job do nothing."""
    return {
        "workflow_name": workflow,
        "queue_name": queue,
        "workflow_id": "-".join(map(str, (workflow, *identity))),
        "app_version": _APPLICATION_VERSION,
        "priority": _PRIORITY,
    }
