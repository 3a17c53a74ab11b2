"""Keeps a result's deliveries in step with its study and with the settings.

Each function that takes a study runs in a transaction that has locked it.
"""

import logging
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field

import sqlalchemy as sa

from dicomnode.node.context import NodeContext, Priority
from dicomnode.node.routing import Route
from dicomnode.node.states import OUTSTANDING, DeliveryState, PullState
from dicomnode.node.storage import audit_log, queries
from dicomnode.node.storage.audit_log import AuditEvent
from dicomnode.node.storage.records import DeliveryRecord, ResultRecord, StudyRecord
from dicomnode.node.storage.tables import deliveries, results, studies
from dicomnode.settings.peers import Release

_DESTINATION_OFF = "the destination is off; it goes on when that is turned on again"
_DESTINATION_GONE = "the destination is no longer configured; put it back, or retry the study to do without it"
_NOT_WANTED = "the settings no longer ask for it"
_UNFINISHED = (*OUTSTANDING, DeliveryState.REFUSED, DeliveryState.CANCELLED)
_MAX_BACKOFF_S = 60

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SentSeries:
    """What one destination has, or may have, of one output of a result."""

    destination: str
    revision: int
    output: str
    objects: int
    unconfirmed: int
    """Objects that left the node, and for which no answer has come."""
    series_uid: str | None
    patient_id: str = field(repr=False)
    accession_number: str = field(repr=False)

    def without_identity(self) -> dict[str, object]:
        """For the audit record and `status`."""
        return {name: value for name, value in vars(self).items() if name not in ("patient_id", "accession_number")}


def already_sent(connection: sa.Connection, study_id: int) -> list[SentSeries]:
    """All that has left the node for a study. Only its destination can take it back."""
    return sent_by_study(connection, [study_id]).get(study_id, [])


def sent_by_study(connection: sa.Connection, study_ids: Iterable[int]) -> dict[int, list[SentSeries]]:
    """As `already_sent`, for several studies."""
    left = queries.deliveries_where(
        connection,
        deliveries.c.offered > 0,
        deliveries.c.result_id.in_(sa.select(results.c.id).where(results.c.study_id.in_(list(study_ids)))),
    )
    columns = sa.select(results.c.id, results.c.study_id, results.c.revision, results.c.manifest)
    of_these = columns.where(results.c.id.in_({delivery.result_id for delivery in left}))
    by_id = {row.id: row for row in connection.execute(of_these)}
    found: dict[int, list[SentSeries]] = {}
    for delivery in left:
        result = by_id[delivery.result_id]
        series = SentSeries(
            destination=delivery.destination,
            revision=result.revision,
            output=delivery.output,
            objects=delivery.arrived,
            unconfirmed=delivery.offered - delivery.arrived,
            series_uid=result.manifest.files[delivery.output][0].series_uid,
            patient_id=result.manifest.patient_id,
            accession_number=result.manifest.accession_number,
        )
        found.setdefault(result.study_id, []).append(series)
    return found


def route_if_due(node: NodeContext, connection: sa.Connection, study: StudyRecord, result: ResultRecord) -> None:
    """For a result that is fit to send: lists its deliveries, and starts again those that were cancelled."""
    if study.silent and not result.routed and not result.clinical.review:
        return
    for delivery in _of_result(connection, result):
        if delivery.state is DeliveryState.CANCELLED:
            _start(node, connection, result, delivery)
    if not result.routed:
        _add_missing(node, connection, result, node.routes.for_study(study.caller, study.replay))


@dataclass(frozen=True)
class Restarted:
    """How many deliveries a person's request has put in each state."""

    pending: int
    held: int
    dropped: int


def send_again(
    node: NodeContext, connection: sa.Connection, study: StudyRecord, result: ResultRecord, keep_delivered: bool
) -> Restarted:
    """Routes a result as the settings are now."""
    routes = node.routes.for_study(study.caller, study.replay)
    wanted = {(route.name, output) for route in routes for output in route.outputs}
    dropped = 0
    for delivery in _of_result(connection, result):
        if (delivery.destination, delivery.output) in wanted:
            if delivery.state is not DeliveryState.DELIVERED or not keep_delivered:
                _start(node, connection, result, delivery, from_the_start=not keep_delivered)
        elif delivery.state in _UNFINISHED and not node.routes.is_off(delivery.destination):
            _drop(node, connection, delivery, _NOT_WANTED)
            dropped += 1
    _add_missing(node, connection, result, routes)
    states = [delivery.state for delivery in _of_result(connection, result)]
    return Restarted(states.count(DeliveryState.PENDING), states.count(DeliveryState.HELD), dropped)


def owed_to_absent_destinations(
    node: NodeContext, connection: sa.Connection, result: ResultRecord | None
) -> list[DeliveryRecord]:
    """What a result still owes to destinations that are off or gone. Its successor takes that over."""
    listed = _of_result(connection, result) if result else []
    return [row for row in listed if row.state in _UNFINISHED and row.destination not in node.routes.by_name]


def take_over(node: NodeContext, connection: sa.Connection, old: ResultRecord | None, new: ResultRecord) -> None:
    """Lists for a new result what the old one owed to absent destinations. `route_if_due` starts it."""
    for owed in owed_to_absent_destinations(node, connection, old):
        if new.made.files.get(owed.output):
            place = {"result_id": new.id, "destination": owed.destination, "output": owed.output}
            connection.execute(
                sa.insert(deliveries), {**place, "state": DeliveryState.CANCELLED, "changed_at": node.clock()}
            )


def cancel(node: NodeContext, connection: sa.Connection, study_id: int, why: str) -> None:
    """Stops all that is held or pending. An object that is on its way cannot be stopped, and stays on record."""
    outstanding = sa.update(deliveries).where(queries.of_study(study_id), deliveries.c.state.in_(OUTSTANDING))
    connection.execute(outstanding.values(state=DeliveryState.CANCELLED, detail=why, changed_at=node.clock()))


def follow_settings(node: NodeContext) -> None:
    """At a start: brings what is outstanding in line with the destinations, and tries all that is pending at once."""
    with node.engine.begin() as connection:
        outstanding = sa.select(deliveries.c.result_id).where(deliveries.c.state.in_(OUTSTANDING))
        for result_id in connection.execute(outstanding.distinct()).scalars().all():
            result = queries.result(connection, result_id)
            assert result is not None
            study = queries.lock_study(connection, result.study_id)
            _redirect(node, connection, study, result)
            _follow_release_settings(node, connection, result)
        schedule(node, connection, sa.true())


def _redirect(node: NodeContext, connection: sa.Connection, study: StudyRecord, result: ResultRecord) -> None:
    """A destination that is gone, and one that is new and takes the same outputs, are one that was mended."""
    listed = _of_result(connection, result)
    known = {delivery.destination for delivery in listed if delivery.state is not DeliveryState.DROPPED}
    orphans = [
        delivery
        for delivery in owed_to_absent_destinations(node, connection, result)
        if not node.routes.is_off(delivery.destination)
    ]
    for route in node.routes.for_study(study.caller, study.replay):
        inherited = [delivery for delivery in orphans if delivery.output in route.outputs]
        if route.name in known or not inherited:
            continue
        awaits_review = any(delivery.state is DeliveryState.HELD for delivery in inherited)
        if awaits_review and route.release is not Release.HELD:
            continue
        for dropped in listed:
            if dropped.destination == route.name and dropped.output in route.outputs:
                _start(node, connection, result, dropped)
        _add_missing(node, connection, result, [route])
        for delivery in inherited:
            _drop(node, connection, delivery, f"it goes to {route.name} instead")
        former = sorted({delivery.destination for delivery in inherited})
        audit_log.record_for_result(connection, node.clock(), result, AuditEvent.REDIRECTED, route.name, former=former)
        log.info("Study %d: what waited for %s now goes to %s", study.id, ", ".join(former), route.name)


def _follow_release_settings(node: NodeContext, connection: sa.Connection, result: ResultRecord) -> None:
    """What is held stays held. What is pending is held if its destination now asks for a review."""
    for delivery in _of_result(connection, result):
        if delivery.state not in OUTSTANDING:
            continue
        state = delivery.state
        is_present = delivery.destination in node.routes.by_name
        if is_present and state is DeliveryState.PENDING:
            state = _first_state(node, result, delivery.destination)
        detail = _absence(node, delivery.destination)
        if is_present and state is DeliveryState.PENDING and delivery.attempts:
            detail = delivery.detail
        queries.update(connection, deliveries, delivery.id, state=state, detail=detail, changed_at=node.clock())


def schedule(node: NodeContext, connection: sa.Connection, which: sa.ColumnElement[bool], delay_s: float = 0) -> int:
    """Gives the pending deliveries among these a new job for each result and destination. Returns how many jobs."""
    pending = sa.and_(
        which, deliveries.c.state == DeliveryState.PENDING, deliveries.c.destination.in_(list(node.routes.by_name))
    )
    groups = sa.select(deliveries.c.result_id, deliveries.c.destination, studies.c.pull).where(pending)
    found = connection.execute(groups.select_from(deliveries.join(results).join(studies)).distinct()).all()
    for result_id, destination, pull in sorted(found, key=lambda group: group.result_id):
        token = secrets.token_hex(8)
        of_group = (deliveries.c.result_id == result_id, deliveries.c.destination == destination)
        connection.execute(sa.update(deliveries).where(pending, *of_group).values(token=token))
        node.jobs.enqueue_delivery(connection, result_id, destination, token, delay_s, priority_of(pull))
    return len(found)


def backoff_s(failed_attempts: int) -> float:
    """The wait before the next attempt. It doubles from 1 s up to a minute."""
    if failed_attempts == 0:
        return 0
    return min(2.0 ** min(failed_attempts - 1, 10), _MAX_BACKOFF_S)


def priority_of(pull: PullState | None) -> Priority:
    """Live studies go before pulled ones."""
    return Priority.LIVE if pull is None else Priority.PULLED


def _of_result(connection: sa.Connection, result: ResultRecord) -> list[DeliveryRecord]:
    return queries.deliveries_where(connection, deliveries.c.result_id == result.id)


def _first_state(node: NodeContext, result: ResultRecord, destination: str) -> DeliveryState:
    """An absent destination may be one that asks for a review."""
    route = node.routes.by_name.get(destination)
    needs_review = route is None or route.release is Release.HELD
    return DeliveryState.HELD if needs_review and not result.clinical.review else DeliveryState.PENDING


def _absence(node: NodeContext, destination: str) -> str:
    if destination in node.routes.by_name:
        return ""
    return _DESTINATION_OFF if node.routes.is_off(destination) else _DESTINATION_GONE


def _add_missing(node: NodeContext, connection: sa.Connection, result: ResultRecord, routes: Iterable[Route]) -> None:
    known = {(delivery.destination, delivery.output) for delivery in _of_result(connection, result)}
    rows = [
        {
            "result_id": result.id,
            "destination": route.name,
            "output": output,
            "state": _first_state(node, result, route.name),
            "changed_at": node.clock(),
        }
        for route in routes
        for output in route.outputs
        if result.made.files.get(output) and (route.name, output) not in known
    ]
    if rows:
        connection.execute(sa.insert(deliveries), rows)
    queries.update(connection, results, result.id, routed=True)
    # Once one result of a pulled study has gone out, its corrections must follow it.
    queries.update(connection, studies, result.study_id, silent=False)


def _start(
    node: NodeContext,
    connection: sa.Connection,
    result: ResultRecord,
    delivery: DeliveryRecord,
    from_the_start: bool = False,
) -> None:
    queries.update(
        connection,
        deliveries,
        delivery.id,
        state=_first_state(node, result, delivery.destination),
        sent=0 if from_the_start else delivery.sent,
        attempts=0,
        detail=_absence(node, delivery.destination),
        changed_at=node.clock(),
    )


def _drop(node: NodeContext, connection: sa.Connection, delivery: DeliveryRecord, why: str) -> None:
    queries.update(
        connection, deliveries, delivery.id, state=DeliveryState.DROPPED, detail=why, changed_at=node.clock()
    )
