"""Loads a study from the index into memory, and brings up to date what an older release recorded of it."""

import sqlalchemy as sa

from dicomnode.imaging.digest import read_header_and_digest, with_text
from dicomnode.imaging.instance import Instance
from dicomnode.imaging.parsing import DamagedObjectError
from dicomnode.node.context import NodeContext
from dicomnode.node.receiving.assessment import Image, assess_if_possible
from dicomnode.node.receiving.open_study import OpenStudy
from dicomnode.node.receiving.waits import ArrivalPattern
from dicomnode.node.states import ResultState, StudyState
from dicomnode.node.storage import queries
from dicomnode.node.storage.records import InstanceRecord, StudyRecord
from dicomnode.node.storage.spool import SpoolDamagedError
from dicomnode.node.storage.spooled import Spooled, header_columns
from dicomnode.node.storage.tables import instances, rejections, results

_IN_USE = (ResultState.QUEUED, ResultState.READY, ResultState.PUBLISHED)


def reopen(node: NodeContext, connection: sa.Connection, record: StudyRecord) -> OpenStudy:
    """The study must be locked."""
    rejected = sa.select(rejections.c.sop_instance_uid, rejections.c.identity_digest)
    identities = queries.identities_of(connection, record.id)
    study = OpenStudy(
        id=record.id,
        caller=record.caller,
        pattern=ArrivalPattern(record.last_arrival_at, record.paused, record.irregular),
        confirmed_patient_id=record.confirmed_patient_id,
        settled_through=record.settled_through,
        rejected={row[0]: row[1] for row in connection.execute(rejected.where(rejections.c.study_id == record.id))},
        identities=set(identities),
        identities_at_opening=frozenset(identities),
    )
    was_read_otherwise = False
    for listed in queries.instances_of(connection, record.id, ~instances.c.excluded):
        spooled = Spooled(node.spool_entry(listed), listed.header, listed.read_by)
        if spooled.is_current:
            study.add(Image(listed.id, spooled.stored_instance(), listed.digest))
        else:
            study.add(_read_again(connection, listed, spooled))
            was_read_otherwise = True
    if was_read_otherwise:
        _restamp_results(node, connection, record, study)
    return study


def _read_again(connection: sa.Connection, listed: InstanceRecord, spooled: Spooled) -> Image:
    """An identical resend must get the digest that the index holds, so that is taken anew as well."""
    try:
        with spooled.entry.open() as file:
            header, digest = read_header_and_digest(file)
    except (SpoolDamagedError, DamagedObjectError):
        header = spooled.stored_instance().header
        digest = with_text(listed.digest, header)
    queries.update(connection, instances, listed.id, digest=digest, **header_columns(header))
    return Image(listed.id, Instance(header, spooled.entry.open), digest)


def _restamp_results(node: NodeContext, connection: sa.Connection, record: StudyRecord, study: OpenStudy) -> None:
    """Gives results the fingerprint that this release gives their images, so that an upgrade reruns nothing."""
    by_row = {image.row_id: image for image in study.images.values()}
    for result in queries.results_of(connection, record.id):
        if result.state not in _IN_USE or not result.instance_ids:
            continue
        if record.state is not StudyState.WAITING and result.fingerprint == record.fingerprint:
            images = list(by_row.values())
        elif by_row.keys() >= set(result.instance_ids):
            images = [by_row[row_id] for row_id in result.instance_ids]
        else:
            continue
        assessment = assess_if_possible(node.pipeline, images)
        if assessment:
            stamp = {"fingerprint": assessment.fingerprint, "inputs": assessment.marks()}
            queries.update(connection, results, result.id, **stamp)
