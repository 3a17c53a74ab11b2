"""The job that makes a result. It can run again after a kill without doing anything twice."""

import logging
import shutil
import threading
import time
from dataclasses import replace

import sqlalchemy as sa

from dicomnode.node import dispatch, release
from dicomnode.node.context import NodeContext
from dicomnode.node.jobs.making import ResultRequest, UnworkableError, make_result
from dicomnode.node.states import ResultState, StudyState, Trigger
from dicomnode.node.storage import queries, result_folder
from dicomnode.node.storage.manifest import Manifest
from dicomnode.node.storage.queries import StudyErasedError
from dicomnode.node.storage.records import ResultRecord, StudyRecord
from dicomnode.node.storage.result_folder import FINDINGS, LostResultError, ResultFolder
from dicomnode.node.storage.spooled import Spooled
from dicomnode.node.storage.tables import results
from dicomnode.processing.model_process import AnalysisLostError, ModelRunner
from dicomnode.processing.processor import ProcessingRequest
from dicomnode.processing.retries import with_retries
from dicomnode.result_context import Lineage, Reference

# Two jobs can be under way, and the model process does one thing at a time.
_MODELS_IN_USE = threading.Lock()

log = logging.getLogger(__name__)


def analyse(node: NodeContext, models: ModelRunner, result_id: int) -> None:
    """Makes a queued result, and records what came of it."""
    with node.engine.connect() as connection:
        result = queries.result(connection, result_id)
        study = queries.study(connection, result.study_id) if result else None
        if result is None or study is None or result.state is not ResultState.QUEUED:
            return
        request = _request(node, connection, study, result)
    try:
        manifest = _make(models, request, result)
        findings_json = ResultFolder(request.folder, manifest, result.study_uid).read(FINDINGS).decode()
        made = replace(result, state=ResultState.READY, manifest=manifest, findings_json=findings_json)
    except (AnalysisLostError, UnworkableError, LostResultError) as error:
        made = replace(result, state=ResultState.FAILED, fault=str(error))
        log.error("Study %d: result %d failed: %s", study.id, result.id, error)
    try:
        with node.engine.begin() as connection:
            _record(node, connection, made)
    except StudyErasedError:
        if result_folder.finished_before(request.folder, result.key):
            shutil.rmtree(request.folder)


def _make(models: ModelRunner, request: ResultRequest, result: ResultRecord) -> Manifest:
    def attempt(refuse_with: str | None) -> Manifest:
        # An amendment runs no model, so it has no report of a failed analysis to fall back on.
        processing = replace(request.processing, refuse_with=None if request.amends else refuse_with)
        return models.call(make_result, replace(request, processing=processing))

    with _MODELS_IN_USE:
        started = time.monotonic()
        manifest = with_retries(attempt, f"Study {result.study_id}")
    log.info("Study %d: result %d is ready after %.1f s", result.study_id, result.id, time.monotonic() - started)
    return manifest


def _record(node: NodeContext, connection: sa.Connection, made: ResultRecord) -> None:
    study = queries.lock_study(connection, made.study_id)
    still_wanted = sa.update(results).where(results.c.key == made.key, results.c.state == ResultState.QUEUED)
    outcome = {"state": made.state, "manifest": made.manifest, "findings_json": made.findings_json, "fault": made.fault}
    if not connection.execute(still_wanted.values(**outcome, ready_at=node.clock())).rowcount:
        return
    # An analysis waits until its study is quiet. What a reader has asked for is due at once.
    if not made.purpose.amends:
        return
    if made.state is ResultState.FAILED:
        dispatch.schedule(node, connection, queries.of_study(study.id))
        return
    release.publish(node, connection, study, made)
    if study.state is not StudyState.WAITING:
        release.close(node, connection, study, Trigger.AMENDMENT, release.outcome_of(study, made), made)


def _request(node: NodeContext, connection: sa.Connection, study: StudyRecord, result: ResultRecord) -> ResultRequest:
    history = queries.results_of(connection, study.id)
    by_id = {earlier.id: earlier for earlier in history}
    owed = dispatch.owed_to_absent_destinations(node, connection, queries.current_of(history))
    outputs = node.routes.outputs_for(study.caller, study.replay, also={delivery.output for delivery in owed})
    replaces = _references(by_id[result.replaces_id].made) if result.replaces_id else ()
    return ResultRequest(
        key=result.key,
        folder=node.folder.result(result.id),
        images=_images(node, connection, result),
        processing=ProcessingRequest(outputs, result.clinical, Lineage(result.revision, replaces)),
        amends=node.result_folder(by_id[result.amends_id]) if result.amends_id else None,
    )


def _images(node: NodeContext, connection: sa.Connection, result: ResultRecord) -> list[Spooled]:
    """The latest copy of each of the result's images, as a resend may have repaired a damaged one."""
    listed = queries.instances_of(connection, result.study_id)
    latest_copies = {instance.digest: instance for instance in listed if not instance.excluded}
    wanted = set(result.instance_ids)
    copies = [latest_copies.get(instance.digest, instance) for instance in listed if instance.id in wanted]
    return [Spooled(node.spool_entry(copy), copy.header, copy.read_by) for copy in copies]


def _references(manifest: Manifest) -> tuple[Reference, ...]:
    return tuple(
        Reference(file.sop_class_uid, file.series_uid, file.sop_instance_uid)
        for files in manifest.files.values()
        for file in files
        if file.sop_class_uid and file.series_uid and file.sop_instance_uid
    )
