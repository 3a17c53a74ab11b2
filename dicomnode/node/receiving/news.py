"""Writes to a study's row what has arrived for it: its state, its withdrawal, and whether it is pulled or live."""

from dataclasses import dataclass, field

import sqlalchemy as sa

from dicomnode.node import lifecycle
from dicomnode.node.context import NodeContext
from dicomnode.node.receiving.arrivals import Arrival
from dicomnode.node.receiving.open_study import OpenStudy
from dicomnode.node.states import StudyState, Trigger
from dicomnode.node.storage import audit_log, queries
from dicomnode.node.storage.audit_log import AuditEvent
from dicomnode.node.storage.records import StudyRecord
from dicomnode.node.storage.tables import refusals, studies


@dataclass
class News:
    """What has happened to one open study since its row was last written."""

    study: OpenStudy
    arrivals: list[Arrival] = field(default_factory=list)
    first_new: Arrival | None = None
    is_correction: bool = False


def write_news(node: NodeContext, connection: sa.Connection, news: News) -> None:
    """Sets the study waiting, unless a withdrawal still stands."""
    study = news.study
    record = queries.lock_study(connection, study.id)
    withdrawal = lifecycle.withdrawal_after_arrival(record.withdrawn_by, bool(news.first_new), news.is_correction)
    changes: dict[str, object] = {
        "withdrawn_by": withdrawal,
        "caller": study.caller,
        "kept": True,
        "image_count": len(study.images),
        "last_arrival_at": study.pattern.last_at,
        "paused": study.pattern.paused,
        # An association that is open when the node stops has, in effect, been aborted.
        "irregular": study.pattern.unsettled,
        **_pull_changes(record, news.arrivals),
    }
    study.caller = str(changes["caller"])
    if news.first_new:
        changes["fingerprint"] = ""
    if record.is_withdrawn and withdrawal is record.withdrawn_by:
        queries.update(connection, studies, study.id, **changes)
    else:
        if record.state is not StudyState.WAITING:
            changes["reason"] = None
        queries.move_study(connection, record, Trigger.ARRIVAL, StudyState.WAITING, **changes)
    if record.is_withdrawn and withdrawal is not record.withdrawn_by:
        audit_log.record(connection, node.clock(), study.id, AuditEvent.REINSTATED, study.caller, by="new images")
    _forget_refusals_of(connection, study, news.arrivals)


def _forget_refusals_of(connection: sa.Connection, study: OpenStudy, arrivals: list[Arrival]) -> None:
    of_study = refusals.c.study_id == study.id
    refused = set(connection.execute(sa.select(refusals.c.sop_instance_uid).where(of_study)).scalars())
    repaired = refused & {arrival.header.sop_instance_uid for arrival in arrivals if arrival.readable}
    if repaired:
        connection.execute(sa.delete(refusals).where(of_study, refusals.c.sop_instance_uid.in_(repaired)))


def _pull_changes(record: StudyRecord, arrivals: list[Arrival]) -> dict[str, object]:
    """A pulled study counts as a live one from its first live image on."""
    if record.pull is None:
        return {}
    earlier_sender = record.caller if record.image_count else None
    names_originator = record.archive_names_originator
    for arrival in arrivals:
        pull = lifecycle.PullFacts(record.pull, record.archive_title, earlier_sender, names_originator)
        if lifecycle.arrives_live(pull, arrival.sender.title, arrival.pulled):
            return {"pull": None, "silent": False, "caller": arrival.sender.title}
        earlier_sender = arrival.sender.title
        names_originator |= bool(arrival.pulled)
    return {"archive_names_originator": names_originator}
