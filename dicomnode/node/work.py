"""What the two kinds of job do. Each can run again after a kill without doing anything twice."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from typing import Any

import sqlalchemy as sa
from pydicom import dcmread

from dicomnode import network
from dicomnode.network import Outcome
from dicomnode.node.analyst import AnalysisLostError, Reply, Request
from dicomnode.node.data_folder import DataFolder
from dicomnode.node.durable import write_files
from dicomnode.node.index import DeliveryState, ResultState, StudyState, deliveries, results, studies
from dicomnode.node.lifecycle import JobQueue
from dicomnode.node.open_study import spooled
from dicomnode.result_context import Lineage, Reference
from dicomnode.settings import Destination, Settings

ANALYSIS_TRIES = 2
_MAX_BACKOFF_S = 60
_STATE_AFTER = {
    Outcome.STORED: DeliveryState.DELIVERED,
    Outcome.REFUSED: DeliveryState.REFUSED,
    Outcome.TRY_AGAIN: DeliveryState.PENDING,
}

log = logging.getLogger(__name__)


def backoff_s(attempt: int) -> float:
    """The delay before an attempt. The first has none."""
    return 0 if attempt == 1 else min(2.0 ** min(attempt - 2, 10), _MAX_BACKOFF_S)


@dataclass(frozen=True)
class Work:
    settings: Settings
    folder: DataFolder
    engine: sa.Engine
    analyse_in_child: Callable[[Request], Reply]

    def analyse(self, result_id: int) -> None:
        with self.engine.connect() as connection:
            row = connection.execute(sa.select(results).where(results.c.id == result_id)).one()
            entries = [entry for entry, _ in spooled(connection, self.folder.spool, row.study_id, row.last_instance_id)]
            earlier = connection.execute(sa.select(results.c.objects).where(results.c.id == row.replaces_id)).scalar()
        if row.state != ResultState.QUEUED:
            return
        lineage = Lineage(row.revision, tuple(Reference(*uids) for uids in (earlier or {}).values()))
        started, lost = time.monotonic(), None
        # The last round only writes the report that the study was not analysed.
        for tries in range(ANALYSIS_TRIES + 1):
            try:
                reply = self.analyse_in_child(Request(entries, lineage, lost if tries == ANALYSIS_TRIES else None))
            except AnalysisLostError as error:
                lost = str(error)
                log.error("Study %d: %s", row.study_id, lost)
                continue
            files = {f"{one.output}.dcm": one.content for one in reply.objects}
            write_files(self.folder.result(result_id), files | {"findings.json": reply.findings_json.encode()})
            objects = {one.output: astuple(one.reference) for one in reply.objects}
            outcome = {"state": ResultState.READY, "status": reply.status, "reason": reply.reason, "objects": objects}
            log.info("Study %d: result %d is ready after %.1f s", row.study_id, result_id, time.monotonic() - started)
            break
        else:
            outcome = {"state": ResultState.FAILED, "reason": lost}
        with self.engine.begin() as connection:
            connection.execute(sa.update(results).where(results.c.id == result_id).values(outcome))

    def deliver(self, jobs: JobQueue, result_id: int, destination: str, attempt: int) -> None:
        pending = sa.and_(
            deliveries.c.result_id == result_id,
            deliveries.c.destination == destination,
            deliveries.c.state == DeliveryState.PENDING,
        )
        if destination not in {str(one) for one in (*self.settings.send_to, self.settings.replay_to)}:
            with self.engine.begin() as connection:
                cancelled = {"state": DeliveryState.CANCELLED, "detail": "the destination is no longer configured"}
                connection.execute(sa.update(deliveries).where(pending).values(cancelled))
            return
        with self.engine.connect() as connection:
            rows = connection.execute(sa.select(deliveries).where(pending).order_by(deliveries.c.id)).all()
            study = connection.execute(sa.select(studies.c.state).join(results).where(results.c.id == result_id))
            # Images that came since the release may replace this result, so it waits with them.
            reopened = study.scalar_one() == StudyState.WAITING
        if rows and not reopened:
            self._send(rows, result_id, destination, attempt)
        with self.engine.begin() as connection:
            if connection.execute(sa.select(deliveries.c.id).where(pending)).first():
                jobs.enqueue_delivery(connection, result_id, destination, attempt + 1)

    def _send(self, rows: Sequence[Any], result_id: int, destination: str, attempt: int) -> None:
        datasets = [dcmread(self.folder.result(result_id) / f"{row.output}.dcm") for row in rows]
        answers = network.store(datasets, Destination.model_validate(destination), self.settings.ae_title)
        for row, (outcome, detail) in zip(rows, answers, strict=True):
            # What did arrive is recorded even if the delivery was cancelled meanwhile.
            still_due = sa.true() if outcome is Outcome.STORED else deliveries.c.state == DeliveryState.PENDING
            with self.engine.begin() as connection:
                update = sa.update(deliveries).where(deliveries.c.id == row.id, still_due)
                connection.execute(update.values(state=_STATE_AFTER[outcome], attempts=attempt, detail=detail))
            if outcome is Outcome.STORED:
                log.info("Result %d: %s delivered to %s", result_id, row.output, destination)
            elif outcome is Outcome.REFUSED or detail != row.detail:
                log.warning("Result %d: %s not delivered to %s: %s", result_id, row.output, destination, detail)
