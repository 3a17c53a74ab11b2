"""What `dicomnode status` and the web page list. It only reads, so it works beside a running node."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from enum import StrEnum

import sqlalchemy as sa

from dicomnode.node import dispatch
from dicomnode.node.dispatch import SentSeries
from dicomnode.node.states import DeliveryState, PullState, Purpose, ResultState, StudyState
from dicomnode.node.storage import queries
from dicomnode.node.storage.records import DeliveryRecord, StudyRecord
from dicomnode.node.storage.search import searchable
from dicomnode.node.storage.tables import deliveries, results, studies

_MOST_WORDS = 8
_UNFINISHED_PULL = "its pull has not finished, so images may be missing; pull it again"
_UNSENT = (DeliveryState.HELD, DeliveryState.PENDING, DeliveryState.REFUSED, DeliveryState.CANCELLED)

_later = results.alias("later")
_is_latest = ~sa.exists().where(_later.c.study_id == results.c.study_id, _later.c.id > results.c.id)
_is_current = sa.and_(
    results.c.state == ResultState.PUBLISHED,
    ~sa.exists().where(
        _later.c.study_id == results.c.study_id, _later.c.id > results.c.id, _later.c.state == ResultState.PUBLISHED
    ),
)
_is_failed_amendment = sa.and_(results.c.state == ResultState.FAILED, results.c.amends_id.is_not(None), _is_latest)
_with_deliveries = sa.select(results.c.study_id).join(deliveries)
_failing_deliveries = _with_deliveries.where(deliveries.c.state.in_(_UNSENT), deliveries.c.detail != "", _is_current)

IS_HELD = studies.c.id.in_(_with_deliveries.where(deliveries.c.state == DeliveryState.HELD))
"""Selects the studies that wait for a reader."""
IS_PROBLEM = sa.or_(
    studies.c.state.in_([state for state in StudyState if state.needs_attention]),
    sa.and_(studies.c.warns, studies.c.state != StudyState.WAITING),
    sa.and_(
        studies.c.pull.in_((PullState.RUNNING, PullState.BROKEN_OFF)),
        studies.c.state.not_in((StudyState.WAITING, StudyState.WITHDRAWN)),
    ),
    sa.and_(
        studies.c.state.in_([state for state in StudyState if state.sends]),
        sa.or_(
            studies.c.id.in_(_failing_deliveries),
            studies.c.id.in_(sa.select(results.c.study_id).where(_is_failed_amendment)),
        ),
    ),
)
"""Selects the studies that need a person's attention. `StudySummary.problem` says why."""


class Shown(StrEnum):
    """Which studies a list has."""

    ALL = "all"
    HELD = "held"
    PROBLEMS = "problems"


@dataclass(frozen=True)
class DeliverySummary:
    """Where one output stands with one destination."""

    destination: str
    output: str
    state: DeliveryState
    attempts: int
    detail: str
    part_sent: str | None
    """What has left of an output that is not delivered, in words."""


@dataclass(frozen=True)
class StudySummary:
    """A study with its newest result. It has neither the patient's name nor the ID, as it is printed."""

    id: int
    study_uid: str
    accession_number: str
    caller: str
    images: int
    last_arrival: str
    seconds_to_outcome: float | None
    state: StudyState
    reason: str | None
    problem: str | None
    silent: bool
    """It was pulled without delivery."""
    result_id: int | None
    revision: int | None
    impression: str | None
    deliveries: list[DeliverySummary]
    sent: list[SentSeries]
    """Of all its results."""

    def as_json(self) -> dict[str, object]:
        """As `status --json` prints it."""
        return asdict(self) | {"sent": [series.without_identity() for series in self.sent]}


@dataclass(frozen=True)
class NodeStatus:
    """Counts, and the latest studies."""

    counts: Mapping[StudyState, int]
    pending_deliveries: int
    held_studies: int
    workers: list[str]
    studies: list[StudySummary]

    def as_json(self) -> dict[str, object]:
        """As `status --json` prints it."""
        return vars(self) | {"studies": [study.as_json() for study in self.studies]}


def read_status(engine: sa.Engine, limit: int, shown: Shown = Shown.ALL, search: str = "") -> NodeStatus:
    """`search` finds a study under any identity that it has carried."""
    conditions = search_conditions(search)
    if shown is not Shown.ALL:
        conditions.append(IS_HELD if shown is Shown.HELD else IS_PROBLEM)
    latest = sa.select(studies).where(*conditions).order_by(studies.c.last_arrival_at.desc(), studies.c.id.desc())
    pending = sa.select(sa.func.count()).where(deliveries.c.state == DeliveryState.PENDING)
    with engine.connect() as connection:
        records = [StudyRecord.of(row) for row in connection.execute(latest.limit(limit))]
        return NodeStatus(
            counts=queries.count_by_state(connection),
            pending_deliveries=connection.execute(pending).scalar_one(),
            held_studies=count_held(connection),
            workers=queries.worker_names(connection),
            studies=summaries(connection, records),
        )


def search_conditions(text: str) -> list[sa.ColumnElement[bool]]:
    """Each word must be part of an accession number, a Patient ID or a name."""
    words = searchable(text).split()[:_MOST_WORDS]
    return [studies.c.search.contains(word, autoescape=True) for word in words]


def count_held(connection: sa.Connection) -> int:
    """How many studies wait for a reader."""
    held = sa.select(sa.func.count(sa.distinct(deliveries.c.result_id))).where(deliveries.c.state == DeliveryState.HELD)
    return connection.execute(held).scalar_one()


def summaries(connection: sa.Connection, records: Sequence[StudyRecord]) -> list[StudySummary]:
    """One for each study, in the same order."""
    study_ids = [study.id for study in records]
    of_these_studies = results.c.study_id.in_(study_ids)
    columns = sa.select(*results.c["id", "study_id", "revision", "state", "manifest"]).order_by(results.c.id)
    was_published = (ResultState.PUBLISHED, ResultState.WITHDRAWN)
    history = connection.execute(columns.where(of_these_studies))
    newest = {row.study_id: row for row in history if row.state in was_published}
    failed = sa.select(*results.c["study_id", "purpose", "fault"]).where(of_these_studies, _is_failed_amendment)
    faults = {row.study_id: _failed_amendment(row.purpose, row.fault) for row in connection.execute(failed)}
    by_result = defaultdict(list)
    newest_ids = [result.id for result in newest.values()]
    for delivery in queries.deliveries_where(connection, deliveries.c.result_id.in_(newest_ids)):
        by_result[delivery.result_id].append(delivery)
    sent = dispatch.sent_by_study(connection, study_ids)

    listed = []
    for study in records:
        result = newest.get(study.id)
        own_deliveries = by_result[result.id] if result else []
        has_outcome = study.state is not StudyState.WAITING and study.settled_s is not None
        summary = StudySummary(
            id=study.id,
            study_uid=study.uid,
            accession_number=study.accession_number,
            caller=study.caller,
            images=study.image_count,
            last_arrival=datetime.fromtimestamp(study.last_arrival_at, UTC).isoformat(timespec="seconds"),
            seconds_to_outcome=round(study.settled_s or 0, 1) if has_outcome else None,
            state=study.state,
            reason=study.reason,
            problem=_problem(study, own_deliveries, faults.get(study.id)),
            silent=study.silent and not own_deliveries,
            result_id=result.id if result else None,
            revision=result.revision if result else None,
            impression=result.manifest.impression if result and study.state is StudyState.ANALYSED else None,
            deliveries=[
                DeliverySummary(row.destination, row.output, row.state, row.attempts, row.detail, _part_sent(row))
                for row in own_deliveries
            ],
            sent=sent.get(study.id, []),
        )
        listed.append(summary)
    return listed


def _part_sent(delivery: DeliveryRecord) -> str | None:
    if delivery.state is DeliveryState.DELIVERED or not delivery.offered:
        return None
    in_doubt = ", and perhaps 1 more" if delivery.offered > delivery.arrived else ""
    return f"objects that have arrived: {delivery.arrived}{in_doubt}"


def _failed_amendment(purpose: Purpose, fault: str) -> str:
    what = "the release" if purpose is Purpose.RELEASE else "saving the clinical values"
    return f"{what} failed: {fault}"


def _problem(study: StudyRecord, own_deliveries: Sequence[DeliveryRecord], failed_amendment: str | None) -> str | None:
    """In words, for exactly the studies that `IS_PROBLEM` selects."""
    if study.state in (StudyState.WAITING, StudyState.WITHDRAWN):
        return None
    if study.state.sends:
        for delivery in own_deliveries:
            if delivery.state in _UNSENT and delivery.detail:
                return f"not delivered to {delivery.destination}: {delivery.detail}"
        if failed_amendment:
            return failed_amendment
    if study.state.needs_attention or study.warns:
        return study.reason or study.state.replace("_", " ")
    return _UNFINISHED_PULL if study.pull in (PullState.RUNNING, PullState.BROKEN_OFF) else None
