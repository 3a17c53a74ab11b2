"""The job that makes a result. It can run again after a kill without doing anything twice."""

import logging
import time
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from dicomnode.clinical import Clinical
from dicomnode.node import release
from dicomnode.node.context import NodeContext
from dicomnode.node.storage import records
from dicomnode.node.storage.result_folder import Request, UnworkableError, make_result
from dicomnode.node.storage.spooled import Spooled
from dicomnode.node.storage.tables import ResultState, Row, StudyState, instances, results, studies
from dicomnode.processing.model_process import AnalysisLostError, Analyst
from dicomnode.processing.processor import ProcessingRequest
from dicomnode.result_context import Lineage, Reference

ANALYSIS_TRIES = 2

log = logging.getLogger(__name__)


def analyse(node: NodeContext, analyst: Analyst, result_id: int) -> None:
    with node.engine.connect() as connection:
        result = connection.execute(sa.select(results).where(results.c.id == result_id)).one()
        if result.state != ResultState.QUEUED:
            return
        request = _request(node, connection, result)
    started = time.monotonic()
    outcome = _with_tries(analyst, request, result.study_id)
    with node.engine.begin() as connection:
        study = records.lock_study(connection, result.study_id)
        still_wanted = sa.update(results).where(results.c.id == result_id, results.c.state == ResultState.QUEUED)
        done = connection.execute(still_wanted.values(**outcome, ready_at=node.clock()).returning(*results.c)).first()
        if done is None or done.state != ResultState.READY:
            return
        log.info("Study %d: result %d is ready after %.1f s", study.id, result_id, time.monotonic() - started)
        # The node's own results wait for their study to be quiet. A person's is due at once.
        if done.requested_by:
            release.publish(node, connection, study, done)
            if study.state != StudyState.WAITING:
                release.close(node, connection, study, *release.outcome_of(study, done))


def _request(node: NodeContext, connection: sa.Connection, result: Row) -> Request:
    study = connection.execute(sa.select(studies).where(studies.c.id == result.study_id)).one()
    rows = connection.execute(sa.select(instances).where(instances.c.study_id == study.id).order_by(instances.c.id))
    wanted = set(result.instance_ids)
    objects = [Spooled.of(row, node.folder.spool) for row in rows if row.id in wanted]
    earlier = connection.execute(sa.select(results.c.manifest).where(results.c.id == result.replaces_id)).scalar()
    files = (one for listed in (earlier["files"] if earlier else {}).values() for one in listed if one["series_uid"])
    replaces = tuple(Reference(one["sop_class_uid"], one["series_uid"], one["sop_instance_uid"]) for one in files)
    outputs = node.routes.outputs_for(study.caller, study.replay)
    order = ProcessingRequest(outputs, Clinical.model_validate(result.clinical), Lineage(result.revision, replaces))
    return Request(
        objects, order, node.folder.result(result.id), result.amends_id and node.folder.result(result.amends_id)
    )


def _with_tries(analyst: Analyst, request: Request, study_id: int) -> dict[str, Any]:
    """The last round only writes the report that the study was not analysed."""
    lost = None
    for tries in range(ANALYSIS_TRIES + 1):
        order = replace(request.order, refuse_with=lost if tries == ANALYSIS_TRIES else None)
        try:
            return {"state": ResultState.READY, "manifest": analyst.call(make_result, replace(request, order=order))}
        except (AnalysisLostError, UnworkableError) as error:
            lost = str(error)
            log.error("Study %d: %s", study_id, lost)
    return {"state": ResultState.FAILED, "fault": lost}
