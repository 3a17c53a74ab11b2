"""The job that makes one attempt to bring a result to a destination, and enqueues the next if need be."""

import logging
from dataclasses import dataclass

import sqlalchemy as sa

from dicomnode.errors import NodeError
from dicomnode.network.answers import Answer, Outcome
from dicomnode.network.transports import Courier, courier
from dicomnode.node import release
from dicomnode.node.context import NodeContext
from dicomnode.node.storage import records
from dicomnode.node.storage.records import AuditEvent
from dicomnode.node.storage.tables import DeliveryState, Row, StudyState, deliveries, results, studies
from dicomnode.settings.peers import Destination

log = logging.getLogger(__name__)


def resume_deliveries(node: NodeContext) -> None:
    """At a start. One often follows a repair, so all that are pending are tried at once."""
    with node.engine.begin() as connection:
        unknown = deliveries.c.destination.not_in(list(node.routes.by_name))
        records.cancel_deliveries(connection, node.clock(), unknown, "the destination is off, or no longer configured")
        release.schedule(node, connection, sa.true())


def deliver(node: NodeContext, result_id: int, destination: str, token: str) -> None:
    mine = sa.and_(deliveries.c.result_id == result_id, deliveries.c.token == token)
    with node.engine.connect() as connection:
        result = connection.execute(sa.select(results).where(results.c.id == result_id)).one()
    route = node.routes.by_name.get(destination)
    attempt = _Attempt(node, result, route.destination, mine) if route else None
    if attempt is None or not (rows := attempt.due()):
        return
    attempt.send(rows)
    with node.engine.begin() as connection:
        records.lock_study(connection, result.study_id)
        release.schedule(node, connection, mine, release.backoff_s(max(row.attempts for row in rows) + 1))


@dataclass(frozen=True)
class _Attempt:
    node: NodeContext
    result: Row
    destination: Destination
    mine: sa.ColumnElement[bool]

    def due(self) -> list[Row]:
        """Images that came since the release may replace this result, so it waits with them."""
        query = sa.select(deliveries).select_from(deliveries.join(results).join(studies)).order_by(deliveries.c.id)
        going = (deliveries.c.state == DeliveryState.PENDING, studies.c.state != StudyState.WAITING)
        with self.node.engine.connect() as connection:
            return list(connection.execute(query.where(self.mine, *going)))

    def send(self, rows: list[Row]) -> None:
        files = self.result.manifest["files"]
        sop_classes = [one.get("sop_class_uid") for row in rows for one in files[row.output]]
        unanswered = list(rows)
        try:
            with courier(self.destination, self.node.settings.ae_title, sop_classes) as carry:
                while unanswered:
                    self._send_output(unanswered[0], carry)
                    del unanswered[0]
        except NodeError as error:
            for row in unanswered:
                self._failed(row, Answer(Outcome.TRY_AGAIN, str(error)))

    def _send_output(self, row: Row, carry: Courier) -> None:
        files = self.result.manifest["files"][row.output]
        for position in range(row.sent, len(files)):
            # A withdrawal stops a series in the middle.
            if row.id not in [one.id for one in self.due()]:
                return
            try:
                answer = carry(self.node.folder.result(self.result.id) / files[position]["name"])
            except FileNotFoundError:
                answer = Answer(Outcome.TRY_AGAIN, "its file is missing from the data folder")
            if answer.outcome is not Outcome.STORED:
                self._failed(row, answer)
                return
            self._arrived(row, position + 1, len(files))

    def _arrived(self, row: Row, sent: int, count: int) -> None:
        """It is recorded even if the delivery was cancelled meanwhile."""
        now = self.node.clock()
        done = {"state": DeliveryState.DELIVERED, "attempts": row.attempts + 1, "detail": ""} if sent == count else {}
        with self.node.engine.begin() as connection:
            if done:
                records.lock_study(connection, self.result.study_id)
                self._audit(connection, AuditEvent.DELIVERED, row, objects=count)
                log.info("Study %d: %s delivered to %s", self.result.study_id, row.output, row.destination)
            unchanged = sa.update(deliveries).where(deliveries.c.id == row.id, deliveries.c.sent == sent - 1)
            connection.execute(unchanged, {"sent": sent, "changed_at": now, **done})

    def _failed(self, row: Row, answer: Answer) -> None:
        final = answer.outcome is Outcome.REFUSED
        values = {"attempts": row.attempts + 1, "detail": answer.detail, "changed_at": self.node.clock()}
        with self.node.engine.begin() as connection:
            records.lock_study(connection, self.result.study_id)
            pending = sa.update(deliveries).where(
                deliveries.c.id == row.id, deliveries.c.state == DeliveryState.PENDING
            )
            connection.execute(pending, values | ({"state": DeliveryState.REFUSED} if final else {}))
            if final:
                self._audit(connection, AuditEvent.REFUSED, row, detail=answer.detail)
        if final or answer.detail != row.detail:
            log.warning(
                "Study %d: %s not delivered to %s: %s", self.result.study_id, row.output, row.destination, answer.detail
            )

    def _audit(self, connection: sa.Connection, event: AuditEvent, row: Row, **facts: object) -> None:
        address = str(self.destination.address or (self.destination.url and self.destination.url.host))
        facts |= {"revision": self.result.revision, "output": row.output, "address": address}
        records.record(connection, self.node.clock(), self.result.study_id, event, row.destination, **facts)
