"""The reads and the small writes that the parts of a node share."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, astuple

import sqlalchemy as sa

from dicomnode.choice import SeriesRow
from dicomnode.errors import NodeError
from dicomnode.node.states import ResultState, StudyState, Trigger, check_transition
from dicomnode.node.storage import index_facts, tables
from dicomnode.node.storage.index_facts import IndexFact
from dicomnode.node.storage.records import (
    AuditRecord,
    DeliveryRecord,
    Identity,
    InstanceRecord,
    OutlinesRecord,
    ResultRecord,
    StudyRecord,
)
from dicomnode.node.storage.search import searchable
from dicomnode.node.storage.tables import audit, choices, deliveries, identities, instances, outlines, results, studies

# PostgreSQL cannot index a very long text. DICOM allows 64 characters.
_LONGEST_TEXT = 200
_LOCK = sa.update(studies).values(replay=studies.c.replay).returning(*studies.c)
_LOCK_BY_ID = _LOCK.where(studies.c.id == sa.bindparam("study"))
_IDENTITY_COLUMNS = (identities.c.accession_number, identities.c.patient_id, identities.c.patient_name)


class StudyErasedError(NodeError):
    """The study was erased while something was at work on it."""


def study(connection: sa.Connection, study_id: int) -> StudyRecord | None:
    """Reads a study without locking it."""
    row = connection.execute(sa.select(studies).where(studies.c.id == study_id)).first()
    return StudyRecord.of(row) if row else None


def lock_study(connection: sa.Connection, study_id: int) -> StudyRecord:
    """Whatever changes a study or its results does this first, so those changes happen one after another."""
    row = connection.execute(_LOCK_BY_ID, {"study": study_id}).first()
    if row is None:
        raise StudyErasedError(f"study {study_id} has been erased")
    return StudyRecord.of(row)


def lock_study_by_uid(connection: sa.Connection, uid: str, replay: bool) -> StudyRecord | None:
    """As `lock_study`. None if the node does not know the study."""
    row = connection.execute(_LOCK.where(studies.c.uid == uid, studies.c.replay == replay)).first()
    return StudyRecord.of(row) if row else None


def add_study(connection: sa.Connection, **values: object) -> StudyRecord:
    """Gives it a number that no study of this index has had, so an old link never leads to another patient."""
    if connection.dialect.name == "sqlite":
        highest = connection.execute(sa.select(sa.func.max(studies.c.id))).scalar() or 0
        erased = int(index_facts.read(connection, IndexFact.LAST_ERASED_STUDY) or 0)
        values["id"] = max(highest, erased) + 1
    return StudyRecord.of(connection.execute(sa.insert(studies).returning(*studies.c), values).one())


def update(connection: sa.Connection, table: sa.Table, row_id: int, /, **values: object) -> None:
    """Changes one row. A study's state is changed with `move_study`."""
    connection.execute(sa.update(table).where(table.c.id == row_id), values)


def move_study(
    connection: sa.Connection, locked: StudyRecord, trigger: Trigger, state: StudyState, **values: object
) -> None:
    """Changes a study's state, if the table of transitions allows it."""
    check_transition(trigger, locked.state, state)
    update(connection, studies, locked.id, state=state, **values)


def storable(accession_number: str, patient_id: str, patient_name: str) -> Identity:
    """An identity as the index can hold it."""
    texts = (accession_number, patient_id, patient_name)
    return Identity(*(text.replace("\0", "")[:_LONGEST_TEXT] for text in texts))


def identities_of(connection: sa.Connection, study_id: int) -> list[Identity]:
    """Every identity that a study's images have carried."""
    statement = sa.select(*_IDENTITY_COLUMNS).where(identities.c.study_id == study_id).order_by(*_IDENTITY_COLUMNS)
    return [Identity.of(row) for row in connection.execute(statement)]


def add_identity(connection: sa.Connection, study_id: int, identity: Identity) -> None:
    """Lets a search find the study under this identity, from now on."""
    known = identities_of(connection, study_id)
    if identity not in known:
        connection.execute(sa.insert(identities), {"study_id": study_id, **asdict(identity)})
        update(connection, studies, study_id, search=search_text([*known, identity]))


def search_text(carried: Iterable[Identity]) -> str:
    """The value of `studies.search`."""
    return searchable(" ".join(text for identity in carried for text in astuple(identity)))


def results_of(connection: sa.Connection, study_id: int) -> list[ResultRecord]:
    """The newest first."""
    statement = sa.select(results).where(results.c.study_id == study_id).order_by(results.c.id.desc())
    return [ResultRecord.of(row) for row in connection.execute(statement)]


def result(connection: sa.Connection, result_id: int | None) -> ResultRecord | None:
    """A result by its number."""
    row = connection.execute(sa.select(results).where(results.c.id == result_id)).first()
    return ResultRecord.of(row) if row else None


def current_of(history: Iterable[ResultRecord]) -> ResultRecord | None:
    """The study's current result, among those of `results_of`."""
    return next((result for result in history if result.state is ResultState.PUBLISHED), None)


def move_results(connection: sa.Connection, study_id: int, old: Iterable[ResultState], new: ResultState) -> None:
    """Gives a new state to those of a study's results that are in one of the old states."""
    statement = sa.update(results).where(results.c.study_id == study_id, results.c.state.in_(list(old)))
    connection.execute(statement.values(state=new))


def of_study(study_id: int) -> sa.ColumnElement[bool]:
    """Selects the deliveries of a study."""
    return deliveries.c.result_id.in_(sa.select(results.c.id).where(results.c.study_id == study_id))


def deliveries_where(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> list[DeliveryRecord]:
    """In the order in which they are sent."""
    selected = sa.select(deliveries).where(*conditions).order_by(deliveries.c.id)
    return [DeliveryRecord.of(row) for row in connection.execute(selected)]


def deliveries_of(connection: sa.Connection, study_id: int) -> list[DeliveryRecord]:
    """Those of all the study's results."""
    return deliveries_where(connection, of_study(study_id))


def instances_of(connection: sa.Connection, study_id: int, *conditions: sa.ColumnElement[bool]) -> list[InstanceRecord]:
    """In the order of arrival."""
    statement = sa.select(instances).where(instances.c.study_id == study_id, *conditions).order_by(instances.c.id)
    return [InstanceRecord.of(row) for row in connection.execute(statement)]


def exclude_instances(connection: sa.Connection, instance_ids: Iterable[int]) -> None:
    """Takes images out of their study. Their bytes stay until retention deletes the study."""
    rows = [{"row": instance_id} for instance_id in instance_ids]
    if rows:
        by_id = sa.update(instances).where(instances.c.id == sa.bindparam("row"))
        connection.execute(by_id.values(excluded=True, header=""), rows)


def outlines_of(connection: sa.Connection, study_id: int, patient_id: str) -> list[OutlinesRecord]:
    """The SEG and RTSTRUCT objects that came for this study and patient, the newest first."""
    statement = sa.select(outlines).where(outlines.c.study_id == study_id, outlines.c.patient_id == patient_id)
    return [OutlinesRecord.of(row) for row in connection.execute(statement.order_by(outlines.c.id.desc()))]


def series_of(connection: sa.Connection, study_id: int) -> list[SeriesRow]:
    """Why each series was chosen or not."""
    return connection.execute(sa.select(choices.c.series).where(choices.c.study_id == study_id)).scalar() or []


def events_of(connection: sa.Connection, study_id: int, limit: int) -> list[AuditRecord]:
    """The newest first."""
    statement = sa.select(audit).where(audit.c.study_id == study_id).order_by(audit.c.id.desc()).limit(limit)
    return [AuditRecord.of(row) for row in connection.execute(statement)]


def count_by_state(connection: sa.Connection) -> Mapping[StudyState, int]:
    """Leaves out the states that no study is in."""
    counts = connection.execute(sa.select(studies.c.state, sa.func.count()).group_by(studies.c.state))
    return {row[0]: row[1] for row in counts}


def count_queued(connection: sa.Connection) -> int:
    """The analyses that wait or run."""
    return connection.execute(sa.select(sa.func.count()).where(results.c.state == ResultState.QUEUED)).scalar_one()


def worker_names(connection: sa.Connection) -> list[str]:
    """The workers that have joined and not gone silent."""
    return list(connection.execute(sa.select(tables.workers.c.id).order_by(tables.workers.c.id)).scalars())
