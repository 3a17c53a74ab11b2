"""Erases one patient from a node: images, results, records, and their traces in the database's own files."""

from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa

from dicomnode.errors import NodeError
from dicomnode.imaging.instance import Instance
from dicomnode.imaging.parsing import DamagedObjectError
from dicomnode.node import dispatch, retention
from dicomnode.node.context import NodeContext
from dicomnode.node.dispatch import SentSeries
from dicomnode.node.states import StudyState, Trigger
from dicomnode.node.storage import audit_log, database, queries, tables
from dicomnode.node.storage.audit_log import AuditEvent
from dicomnode.node.storage.records import InstanceRecord, StudyRecord
from dicomnode.node.storage.result_folder import read_manifest
from dicomnode.node.storage.spool import SpoolDamagedError
from dicomnode.node.storage.tables import audit, deliveries, identities, results, studies


@dataclass(frozen=True)
class Trace:
    """A study that holds something of the patient."""

    study: StudyRecord
    is_own: bool
    """False for another patient's study, in which this one was misfiled for a time."""
    sent: list[SentSeries]
    """What left the node under this patient's ID. Only its destination can delete it."""


def find_traces(connection: sa.Connection, patient_id: str) -> list[Trace]:
    """Every study whose objects have ever carried exactly this Patient ID."""
    carried = sa.select(identities.c.study_id).where(identities.c.patient_id == patient_id)
    # An object that the node dropped left its Patient ID in the audit record alone.
    audited = sa.select(audit.c.study_id).where(audit.c.patient_id == patient_id)
    is_trace = sa.or_(studies.c.id.in_(carried), studies.c.id.in_(audited), studies.c.patient_id == patient_id)
    matching = sa.select(studies).where(is_trace)
    traces = []
    for row in connection.execute(matching.order_by(studies.c.id)).all():
        study = StudyRecord.of(row)
        sent = [series for series in dispatch.already_sent(connection, study.id) if series.patient_id == patient_id]
        traces.append(Trace(study, study.patient_id == patient_id, sent))
    return traces


def find_result_folders(node: NodeContext, patient_id: str) -> list[Path]:
    """By their own manifests, as a rebuilt index does not know those from before."""
    manifests = {folder: read_manifest(folder) for folder in node.folder.results.iterdir()}
    return [folder for folder, manifest in manifests.items() if manifest and manifest.patient_id == patient_id]


def erase_patient(node: NodeContext, patient_id: str, actor: str) -> None:
    """The node may be running. The audit record keeps who erased which study numbers, and nothing of the patient."""
    # A running node may still be writing to any spool file, so those are overwritten here, and removed by the node.
    open_files = set(node.folder.spool.iterdir()) if node.folder.is_claimed() else set()
    with node.engine.begin() as connection:
        traces = find_traces(connection, patient_id)
        for trace in traces:
            study = queries.lock_study(connection, trace.study.id)
            if study.patient_id == patient_id:
                retention.delete_files(node, connection, study.id, open_files)
                retention.delete_record(connection, study.id)
            else:
                _erase_from_study(node, connection, study, patient_id, open_files)
        if traces:
            numbers = [trace.study.id for trace in traces]
            audit_log.record(connection, node.clock(), None, AuditEvent.ERASED, actor, studies=numbers)
    for folder in find_result_folders(node, patient_id):
        retention.delete_folder(folder)
    database.remove_deleted_rows(node.engine)


def _erase_from_study(
    node: NodeContext, connection: sa.Connection, study: StudyRecord, patient_id: str, open_files: set[Path]
) -> None:
    if study.state is StudyState.WAITING:
        raise NodeError(f"study {study.id} is arriving or being analysed; erase again when it has an outcome")
    misfiled = [listed for listed in queries.instances_of(connection, study.id) if _is_of(node, listed, patient_id)]
    retention.delete_instances(node, connection, misfiled, open_files)

    history = queries.results_of(connection, study.id)
    own_ids = [result.id for result in history if result.manifest and result.manifest.patient_id == patient_id]
    own_analyses = [result.analysis_key for result in history if result.id in own_ids]
    for link in (results.c.replaces_id, results.c.amends_id):
        connection.execute(sa.update(results).where(link.in_(own_ids)).values({link: None}))
    connection.execute(sa.delete(deliveries).where(deliveries.c.result_id.in_(own_ids)))
    connection.execute(sa.delete(results).where(results.c.id.in_(own_ids)))
    connection.execute(sa.delete(tables.drafts).where(tables.drafts.c.analysis_key.in_(own_analyses)))
    for table in (identities, audit):
        connection.execute(sa.delete(table).where(table.c.study_id == study.id, table.c.patient_id == patient_id))

    changes: dict[str, object] = {"search": queries.search_text(queries.identities_of(connection, study.id))}
    if study.confirmed_patient_id == patient_id:
        # No Patient ID is like this, so the present one still has to be confirmed.
        changes["confirmed_patient_id"] = "\\"
    queries.update(connection, studies, study.id, **changes)
    if any(not listed.excluded for listed in misfiled) and not study.is_withdrawn:
        queries.move_study(connection, study, Trigger.RERUN, StudyState.WAITING, fingerprint="")


def _is_of(node: NodeContext, listed: InstanceRecord, patient_id: str) -> bool:
    """A damaged object may be anybody's, and is of no use to anybody."""
    try:
        return Instance.from_opener(node.spool_entry(listed).open).header.patient.id == patient_id
    except (SpoolDamagedError, DamagedObjectError):
        return listed.excluded or patient_id in listed.header
