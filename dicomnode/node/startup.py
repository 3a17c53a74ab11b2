"""What a node puts right in its records before it takes any job."""

import contextlib
import logging

import sqlalchemy as sa

from dicomnode.node import dispatch
from dicomnode.node.context import NodeContext
from dicomnode.node.coordinator import Coordinator
from dicomnode.node.states import OUTSTANDING, ResultState, StudyState, Trigger
from dicomnode.node.storage import queries
from dicomnode.node.storage.records import InstanceRecord, ResultRecord
from dicomnode.node.storage.result_folder import FINDINGS, LostResultError, read_manifest
from dicomnode.node.storage.spooled import Spooled
from dicomnode.node.storage.tables import deliveries, instances, results, studies

log = logging.getLogger(__name__)


def resume(node: NodeContext, coordinator: Coordinator) -> None:
    """The spool may hold a rejection note or a correction, so this comes before any delivery."""
    with node.engine.begin() as connection:
        _complete_older_records(node, connection)
        _reopen_studies_with_lost_results(node, connection)
    coordinator.assembler.resume()
    dispatch.follow_settings(node)


def _complete_older_records(node: NodeContext, connection: sa.Connection) -> None:
    """Release 0.1.0 kept the findings and the study's date only with the files, where a migration does not look."""
    lacking = sa.select(results).join(studies).where(studies.c.kept == sa.true(), results.c.findings_json.is_(None))
    for row in connection.execute(lacking.where(results.c.state.in_((ResultState.PUBLISHED, ResultState.READY)))).all():
        result = ResultRecord.of(row)
        folder = node.result_folder(result)
        if folder.is_of_another_study():
            log.error("Study %d: it had another study's result, which is now withdrawn", result.study_id)
            dispatch.cancel(node, connection, result.study_id, "it was another study's result")
            queries.update(connection, results, result.id, state=ResultState.DISCARDED)
            _reopen(connection, result.study_id)
            continue
        with contextlib.suppress(LostResultError, OSError):
            queries.update(connection, results, result.id, findings_json=folder.read(FINDINGS).decode())

    undated = sa.select(studies.c.id).where(studies.c.kept == sa.true(), studies.c.study_date == "")
    first_images = sa.select(sa.func.min(instances.c.id)).where(
        instances.c.study_id.in_(undated), ~instances.c.excluded
    )
    for row in connection.execute(
        sa.select(instances).where(instances.c.id.in_(first_images.group_by("study_id")))
    ).all():
        image = InstanceRecord.of(row)
        day = Spooled(node.spool_entry(image), image.header, image.read_by).stored_instance().header.study_day
        if day:
            queries.update(connection, studies, image.study_id, study_date=day.isoformat().replace("-", ""))


def _reopen_studies_with_lost_results(node: NodeContext, connection: sa.Connection) -> None:
    """A restored index can wait for results whose folders are gone, or have become those of other results."""
    awaited = sa.select(deliveries.c.result_id).where(deliveries.c.state.in_(OUTSTANDING))
    for row in connection.execute(sa.select(results).where(results.c.id.in_(awaited))).all():
        result = ResultRecord.of(row)
        with contextlib.suppress(OSError):  # Its deliveries say why it cannot be read.
            on_disk = read_manifest(node.folder.result(result.id))
            if on_disk is None or on_disk.result_key != result.made.result_key:
                log.warning("Study %d: its result is lost, so it is analysed again", result.study_id)
                _reopen(connection, result.study_id)


def _reopen(connection: sa.Connection, study_id: int) -> None:
    study = queries.lock_study(connection, study_id)
    if study.state is not StudyState.WAITING and not study.is_withdrawn:
        queries.move_study(connection, study, Trigger.RERUN, StudyState.WAITING)
