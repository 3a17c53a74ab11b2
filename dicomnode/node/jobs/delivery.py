"""The job that makes one attempt to bring a result to a destination, and enqueues the next if need be.

Each object is put on record before it leaves. So a withdrawal knows of one that is on its way, and a node that
cannot write sends nothing.
"""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace

import sqlalchemy as sa

from dicomnode.errors import NodeError
from dicomnode.network.answers import Answer, Outcome
from dicomnode.network.causes import describe_os_error
from dicomnode.network.transports import Send, open_transport
from dicomnode.node import dispatch, release
from dicomnode.node.context import NodeContext
from dicomnode.node.states import DeliveryState, ResultState, StudyState
from dicomnode.node.storage import audit_log, queries
from dicomnode.node.storage.audit_log import AuditEvent
from dicomnode.node.storage.queries import StudyErasedError
from dicomnode.node.storage.records import DeliveryRecord, ResultRecord
from dicomnode.node.storage.result_folder import LostResultError, ResultFolder
from dicomnode.node.storage.tables import deliveries, results, studies
from dicomnode.settings.peers import Destination

_STUDY = sa.bindparam("study", type_=sa.Integer)
# Later images or a reader's report may replace the result, so its deliveries stand still meanwhile.
_IS_DUE = sa.and_(
    deliveries.c.token == sa.bindparam("own_token"),
    deliveries.c.state == DeliveryState.PENDING,
    sa.exists().where(
        studies.c.id == _STUDY, sa.or_(*(studies.c.state == state for state in StudyState if state.sends))
    ),
    ~sa.exists().where(results.c.study_id == _STUDY, results.c.state == ResultState.QUEUED),
)
_SELECT_DUE = sa.select(deliveries).where(deliveries.c.result_id == sa.bindparam("result"), _IS_DUE)
_UPDATE_IF_DUE = sa.update(deliveries).where(deliveries.c.id == sa.bindparam("row"), _IS_DUE)

log = logging.getLogger(__name__)


def deliver(node: NodeContext, result_id: int, destination: str, token: str) -> None:
    """Sends the outputs that carry this token."""
    route = node.routes.by_name.get(destination)
    with node.engine.connect() as connection:
        result = queries.result(connection, result_id)
        if route is None or result is None or result.manifest is None:
            return
        attempt = _Attempt(node, result, node.result_folder(result), route.destination, token)
        rows = connection.execute(_SELECT_DUE.order_by(deliveries.c.id), {"result": result_id, **attempt.job})
        due = [DeliveryRecord.of(row) for row in rows]
    if not due:
        return
    with suppress(StudyErasedError):
        attempt.send(due)
        delay_s = dispatch.backoff_s(max(delivery.attempts for delivery in due) + 1)
        with node.engine.begin() as connection:
            queries.lock_study(connection, result.study_id)
            mine = sa.and_(deliveries.c.result_id == result_id, deliveries.c.token == token)
            dispatch.schedule(node, connection, mine, delay_s)


@dataclass(frozen=True)
class _Attempt:
    node: NodeContext
    result: ResultRecord
    folder: ResultFolder
    destination: Destination
    token: str

    @property
    def job(self) -> dict[str, object]:
        """The parameters of `_IS_DUE`."""
        return {"study": self.result.study_id, "own_token": self.token}

    def send(self, due: list[DeliveryRecord]) -> None:
        files = self.result.made.files
        sop_classes = [file.sop_class_uid for row in due for file in files[row.output] if file.sop_class_uid]
        try:
            with open_transport(self.destination, self.node.settings.ae_title, sop_classes) as send:
                for delivery in due:
                    self._send_output(delivery, send)
        except StudyErasedError:
            raise
        except NodeError as error:
            for delivery in due:
                self._record(delivery, delivery, Answer(Outcome.TRY_AGAIN, str(error)))

    def _send_output(self, before: DeliveryRecord, send: Send) -> None:
        """A fault of one output holds up no other."""
        progress = before
        answer = Answer(Outcome.STORED)
        for file in self.result.made.files[before.output][before.sent :]:
            try:
                content = self.folder.read(file.name)
            except LostResultError as error:
                answer = Answer(Outcome.TRY_AGAIN, str(error))
                break
            except OSError as error:
                answer = Answer(Outcome.TRY_AGAIN, f"its file {file.name} cannot be read: {describe_os_error(error)}")
                break
            leaving = replace(progress, offered=max(progress.offered, progress.sent + 1))
            if not self._put_on_record(leaving, is_first=progress is before):
                break
            answer = send(content)
            if answer.outcome is Outcome.UNCONFIRMED:
                progress = leaving
            if answer.outcome is not Outcome.STORED:
                break
            progress = replace(leaving, sent=leaving.sent + 1, arrived=max(leaving.arrived, leaving.sent + 1))
        self._record(before, progress, answer)

    def _put_on_record(self, leaving: DeliveryRecord, is_first: bool) -> bool:
        """Returns False if the delivery is no longer due, as after a withdrawal."""
        counts = {"sent": leaving.sent, "arrived": leaving.arrived, "offered": leaving.offered}
        with self.node.engine.begin() as connection:
            if is_first:
                # Whoever orders the next result must see that this one has left.
                queries.lock_study(connection, self.result.study_id)
            values = {"row": leaving.id, "changed_at": self.node.clock(), **self.job, **counts}
            return bool(connection.execute(_UPDATE_IF_DUE, values).rowcount)

    def _record(self, before: DeliveryRecord, after: DeliveryRecord, answer: Answer) -> None:
        """What has arrived is recorded even if the delivery was cancelled meanwhile."""
        study_id = self.result.study_id
        is_whole = after.sent == len(self.result.made.files[after.output])
        has_failed = answer.outcome is not Outcome.STORED
        with self.node.engine.begin() as connection:
            study = queries.lock_study(connection, study_id)
            found = queries.deliveries_where(connection, deliveries.c.id == before.id)
            if not found:
                return
            changes: dict[str, object] = {"arrived": after.arrived, "offered": after.offered}
            # A resend that was asked for meanwhile starts from the first object.
            is_same_round = found[0].token == self.token or found[0].sent >= max(after.sent - 1, before.sent)
            if is_same_round:
                changes["sent"] = after.sent
            if is_whole and is_same_round:
                changes |= {"state": DeliveryState.DELIVERED, "attempts": before.attempts + 1, "detail": ""}
            elif has_failed and found[0].state is DeliveryState.PENDING:
                changes |= {"attempts": before.attempts + 1, "detail": answer.detail}
                if answer.outcome is Outcome.REFUSED:
                    changes["state"] = DeliveryState.REFUSED
            queries.update(connection, deliveries, before.id, changed_at=self.node.clock(), **changes)
            self._audit(connection, before, after, answer)
            if study.state is StudyState.WITHDRAWN:
                reason = release.withdrawal_reason(study.withdrawn_by, dispatch.already_sent(connection, study_id))
                queries.update(connection, studies, study_id, reason=reason)
        if is_whole:
            log.info("Study %d: %s delivered to %s", study_id, after.output, after.destination)
        elif has_failed and answer.detail != before.detail:
            log.warning(
                "Study %d: %s not delivered to %s: %s", study_id, after.output, after.destination, answer.detail
            )

    def _audit(self, connection: sa.Connection, before: DeliveryRecord, after: DeliveryRecord, answer: Answer) -> None:
        files = self.result.made.files[after.output]
        destination = self.destination
        address = destination.url.host if destination.url else str(destination.address)

        def record(event: AuditEvent, **facts: object) -> None:
            facts |= {"output": after.output, "address": address, "series_uid": files[0].series_uid}
            audit_log.record_for_result(connection, self.node.clock(), self.result, event, destination.name, **facts)

        if after.sent == len(files):
            record(AuditEvent.DELIVERED, objects=after.sent)
        elif after.sent > before.sent:
            record(AuditEvent.PARTLY_DELIVERED, objects=after.sent)
        if answer.outcome is Outcome.REFUSED:
            record(AuditEvent.REFUSED, detail=answer.detail)
        elif answer.outcome is Outcome.UNCONFIRMED and after.offered > before.offered:
            record(AuditEvent.UNCONFIRMED, detail=answer.detail)
