"""Deletes the images and results of studies whose time is up. Their records stay."""

import logging
import shutil
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import sqlalchemy as sa

from dicomnode.node.context import NodeContext
from dicomnode.node.storage import records, spool
from dicomnode.node.storage.records import AuditEvent
from dicomnode.node.storage.result_folder import UNFINISHED_PREFIX
from dicomnode.node.storage.tables import (
    OUTSTANDING,
    ResultState,
    StudyState,
    choices,
    deliveries,
    instances,
    results,
    spool_files,
    studies,
)

_DAY_S = 86400

log = logging.getLogger(__name__)


def sweep(node: NodeContext, open_ids: set[int], open_files: Callable[[], set[Path]]) -> bool:
    """Deletes one study, so that live ones never wait long. Returns whether there was one."""
    cutoff = node.clock() - node.settings.retention_days * _DAY_S
    own = results.c.study_id == studies.c.id
    # A delivery that ended late, as after days of retries, starts the time anew.
    recent = sa.or_(deliveries.c.state.in_(OUTSTANDING), deliveries.c.changed_at > cutoff)
    expired = sa.select(studies.c.id).where(
        studies.c.kept == sa.true(),
        studies.c.closed_at <= cutoff,
        studies.c.state.not_in((StudyState.WAITING, StudyState.PATIENT_CHANGED)),
        studies.c.id.not_in(open_ids),
        ~sa.exists().where(own, results.c.state == ResultState.QUEUED),
        ~sa.exists().where(own, deliveries.c.result_id == results.c.id, recent),
    )
    with node.engine.begin() as connection:
        if (study_id := connection.execute(expired.limit(1)).scalar()) is None:
            return False
        records.lock_study(connection, study_id)
        if connection.execute(expired.where(studies.c.id == study_id)).first():
            _delete_study(node, connection, study_id, open_files())
    return True


def _delete_study(node: NodeContext, connection: sa.Connection, study_id: int, open_files: set[Path]) -> None:
    """Files go before their rows, so what a kill interrupts is found again."""
    own, by_file = instances.c.study_id == study_id, defaultdict(list)
    place = (instances.c.spool_file, instances.c.spool_offset, instances.c.size)
    for name, offset, size in connection.execute(sa.delete(instances).where(own).returning(*place)):
        by_file[name].append(spool.SpoolEntry(node.folder.spool / name, offset, size))
    for name, entries in by_file.items():
        if not _remove_if_unused(node, connection, name, open_files):
            spool.blank(entries)
    for result_id in connection.execute(sa.select(results.c.id).where(results.c.study_id == study_id)).scalars():
        if node.folder.result(result_id).exists():
            shutil.rmtree(node.folder.result(result_id))
    connection.execute(sa.update(results).where(results.c.study_id == study_id).values(instance_ids=[]))
    records.move_results(connection, study_id, (ResultState.READY,), ResultState.DISCARDED)
    connection.execute(sa.delete(choices).where(choices.c.study_id == study_id))
    records.update(connection, studies, study_id, kept=False)
    records.record(connection, node.clock(), study_id, AuditEvent.DELETED, "retention")
    log.info("Study %d: its images and results were deleted", study_id)


def _remove_if_unused(node: NodeContext, connection: sa.Connection, name: str, open_files: set[Path]) -> bool:
    """One association can carry several studies, and may still be writing."""
    path = node.folder.spool / name
    indexed = connection.execute(sa.select(spool_files.c.indexed_bytes).where(spool_files.c.name == name)).scalar()
    in_use = connection.execute(sa.select(instances.c.id).where(instances.c.spool_file == name).limit(1)).first()
    if in_use or path in open_files or (path.exists() and path.stat().st_size > (indexed or 0)):
        return False
    path.unlink(missing_ok=True)
    connection.execute(sa.delete(spool_files).where(spool_files.c.name == name))
    return True


def remove_leftovers(node: NodeContext, open_files: set[Path]) -> None:
    """Files that were still open when their last study expired, and results that a kill cut off."""
    unused = sa.select(spool_files.c.name).where(~sa.exists().where(instances.c.spool_file == spool_files.c.name))
    with node.engine.begin() as connection:
        for name in connection.execute(unused).scalars().all():
            _remove_if_unused(node, connection, name, open_files)
    for folder in node.folder.results.glob(f"{UNFINISHED_PREFIX}*"):
        if folder.exists() and node.clock() - folder.stat().st_mtime > _DAY_S:
            shutil.rmtree(folder)
