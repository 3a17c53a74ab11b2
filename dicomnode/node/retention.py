"""Deletes what has had its time: first a study's images and results, and much later its record."""

import logging
import shutil
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

import sqlalchemy as sa

from dicomnode.node.context import NodeContext
from dicomnode.node.states import OUTSTANDING, ResultState, StudyState
from dicomnode.node.storage import audit_log, database, index_facts, queries, spool, tables
from dicomnode.node.storage.audit_log import AuditEvent
from dicomnode.node.storage.index_facts import IndexFact
from dicomnode.node.storage.records import InstanceRecord
from dicomnode.node.storage.result_folder import UNFINISHED_PREFIX
from dicomnode.node.storage.tables import audit, deliveries, drafts, instances, results, spool_files, studies

_DAY_S = 86400

log = logging.getLogger(__name__)


def sweep(node: NodeContext, open_ids: Collection[int], open_files: Callable[[], set[Path]]) -> bool:
    """Deletes the files or the record of one study only, so live ones never wait long. False if none is due."""
    now = node.clock()
    idle = sa.select(studies.c.id).where(studies.c.id.not_in(open_ids))
    files_expired = idle.where(studies.c.kept == sa.true(), _is_idle_since(now - node.settings.retention_days * _DAY_S))
    record_expired = idle.where(
        studies.c.kept == sa.false(), _is_idle_since(now - node.settings.record_retention_days * _DAY_S)
    )
    with node.engine.begin() as connection:
        if study_id := _lock_one(connection, files_expired):
            delete_files(node, connection, study_id, open_files())
            audit_log.record(connection, now, study_id, AuditEvent.DELETED, "retention")
            log.info("Study %d: its images and results were deleted", study_id)
        elif study_id := _lock_one(connection, record_expired):
            delete_record(connection, study_id)
            log.info("Study %d: its record was deleted", study_id)
    return study_id is not None


def _is_idle_since(cutoff: float) -> sa.ColumnElement[bool]:
    own_result = results.c.study_id == studies.c.id
    # A delivery that ended late, as after days of retries, starts the time anew.
    recent_delivery = sa.or_(deliveries.c.state.in_(OUTSTANDING), deliveries.c.changed_at > cutoff)
    return sa.and_(
        studies.c.closed_at <= cutoff,
        studies.c.state.in_([state for state in StudyState if state.may_expire]),
        ~sa.exists().where(own_result, results.c.state == ResultState.QUEUED),
        ~sa.exists().where(own_result, deliveries.c.result_id == results.c.id, recent_delivery),
        ~sa.exists().where(drafts.c.study_id == studies.c.id, drafts.c.saved_at > cutoff),
    )


def _lock_one(connection: sa.Connection, expired: sa.Select[int]) -> int | None:
    study_id = connection.execute(expired.limit(1)).scalar()
    if study_id is None:
        return None
    queries.lock_study(connection, study_id)
    return connection.execute(expired.where(studies.c.id == study_id)).scalar()


def delete_files(node: NodeContext, connection: sa.Connection, study_id: int, open_files: Collection[Path]) -> None:
    """Deletes a locked study's images, results and draft. The rows go last, so what a kill cuts off is found again."""
    delete_instances(node, connection, queries.instances_of(connection, study_id), open_files)
    own_results = results.c.study_id == study_id
    for result_id in connection.execute(sa.select(results.c.id).where(own_results)).scalars():
        delete_folder(node.folder.result(result_id))
    connection.execute(sa.update(results).where(own_results).values(instance_ids=[]))
    queries.move_results(connection, study_id, (ResultState.READY,), ResultState.DISCARDED)
    for table in (tables.choices, tables.refusals, drafts):
        connection.execute(sa.delete(table).where(table.c.study_id == study_id))
    queries.update(connection, studies, study_id, kept=False, settled_through=0)


def delete_instances(
    node: NodeContext, connection: sa.Connection, listed: Iterable[InstanceRecord], open_files: Collection[Path]
) -> None:
    """In a spool file that holds other studies too, they are overwritten with zeros."""
    by_file = defaultdict(list)
    for instance in listed:
        by_file[instance.spool_file].append(instance)
    for name, members in by_file.items():
        rows = [{"row": instance.id} for instance in members]
        for table in (tables.outlines, instances):
            connection.execute(sa.delete(table).where(table.c.id == sa.bindparam("row")), rows)
        if not _remove_if_unused(node, connection, name, open_files):
            spool.blank([node.spool_entry(instance) for instance in members])


def delete_folder(folder: Path) -> None:
    """It need not exist."""
    if folder.exists():
        shutil.rmtree(folder)


def delete_record(connection: sa.Connection, study_id: int) -> None:
    """Deletes every row of a locked study whose files are gone."""
    connection.execute(sa.delete(deliveries).where(queries.of_study(study_id)))
    for table in reversed(tables.metadata.sorted_tables):
        if "study_id" in table.c:
            connection.execute(sa.delete(table).where(table.c.study_id == study_id))
    connection.execute(sa.delete(studies).where(studies.c.id == study_id))
    last_erased = int(index_facts.read(connection, IndexFact.LAST_ERASED_STUDY) or 0)
    index_facts.write(connection, IndexFact.LAST_ERASED_STUDY, str(max(last_erased, study_id)))


def _remove_if_unused(node: NodeContext, connection: sa.Connection, name: str, open_files: Collection[Path]) -> bool:
    """One association can carry several studies, and may still be writing."""
    path = node.folder.spool / name
    indexed = connection.execute(sa.select(spool_files.c.indexed_bytes).where(spool_files.c.name == name)).scalar()
    in_use = connection.execute(sa.select(instances.c.id).where(instances.c.spool_file == name).limit(1)).first()
    has_grown = path.exists() and path.stat().st_size > (indexed or 0)
    if in_use or has_grown or path in open_files:
        return False
    path.unlink(missing_ok=True)
    connection.execute(sa.delete(spool_files).where(spool_files.c.name == name))
    return True


def remove_leftovers(node: NodeContext, open_files: Collection[Path]) -> None:
    """Deletes what belongs to no study: unused spool files, unclaimed result folders, and old logins."""
    now = node.clock()
    unused = sa.select(spool_files.c.name).where(~sa.exists().where(instances.c.spool_file == spool_files.c.name))
    # Listed before the index is read, so a folder that appears meanwhile is not taken for a leftover.
    folders = list(node.folder.results.iterdir())
    with node.engine.begin() as connection:
        for name in connection.execute(unused).scalars().all():
            _remove_if_unused(node, connection, name, open_files)
        is_old = audit.c.at <= now - node.settings.record_retention_days * _DAY_S
        connection.execute(sa.delete(audit).where(audit.c.study_id.is_(None), is_old))
        of_kept_studies = sa.select(results.c.id).join(studies).where(studies.c.kept == sa.true())
        claimed = {str(result_id) for result_id in connection.execute(of_kept_studies).scalars()}
    for folder in folders:
        if folder.name in claimed or not folder.is_dir():
            continue
        # An unfinished one may be in the making. Any other is from before the index was rebuilt or restored.
        days = 1 if folder.name.startswith(UNFINISHED_PREFIX) else node.settings.retention_days
        if now - folder.stat().st_mtime > days * _DAY_S:
            delete_folder(folder)
    database.empty_write_ahead_log(node.engine, wait=False)
