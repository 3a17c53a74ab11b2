"""Gathers arrivals into studies by Study Instance UID, across associations, and keeps the index of the spool."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import sqlalchemy as sa

from dicomnode.imaging.digest import pixel_part
from dicomnode.imaging.instance import Instance
from dicomnode.imaging.limits import MAX_UID_LENGTH
from dicomnode.network.acceptor import Sender
from dicomnode.node.context import NodeContext
from dicomnode.node.receiving.arrivals import Arrival, AssociationEnded, Event, ObjectKind, Refused, recovered_events
from dicomnode.node.receiving.assessment import Image, identity_of
from dicomnode.node.receiving.news import News, write_news
from dicomnode.node.receiving.open_study import OpenStudy
from dicomnode.node.receiving.rejection_notes import apply_note
from dicomnode.node.receiving.reopening import reopen
from dicomnode.node.states import PullState, StudyState
from dicomnode.node.storage import audit_log, queries
from dicomnode.node.storage.audit_log import AuditEvent
from dicomnode.node.storage.records import StudyRecord
from dicomnode.node.storage.spooled import header_columns
from dicomnode.node.storage.tables import audit, instances, outlines, refusals, spool_files, studies
from dicomnode.settings.peers import REPLAY_TITLE

StudyKey = tuple[str, bool]
"""A Study Instance UID, and whether the study is a replay."""

_NO_USABLE_IMAGE = "it holds no image of a kind that the pipeline reads"
_UNREADABLE = "it is not a readable DICOM object"

log = logging.getLogger(__name__)


@dataclass
class _Batch:
    """What one transaction has yet to write."""

    connection: sa.Connection
    next_id: int
    is_recovery: bool
    instance_rows: list[dict[str, object]] = field(default_factory=list)
    replaced_ids: list[int] = field(default_factory=list)
    spool_ends: dict[str, int] = field(default_factory=dict)
    news: dict[int, News] = field(default_factory=dict)

    def news_of(self, study: OpenStudy) -> News:
        """Asking for them also has the study's row written."""
        return self.news.setdefault(study.id, News(study))


@dataclass
class _Receipt:
    """The audit row for what one association has brought of one study."""

    audit_id: int
    objects: int = 0


class Assembler:
    """Writes arrivals to the index, and holds the open studies. One thread uses it."""

    def __init__(self, node: NodeContext) -> None:
        self._node = node
        self.open: dict[StudyKey, OpenStudy] = {}
        self._receipts: dict[Sender, dict[int, _Receipt]] = {}

    def resume(self) -> None:
        """Reopens the waiting studies, and indexes what was acknowledged but not yet indexed. Waits start afresh."""
        self.reload()
        with self._node.engine.connect() as connection:
            indexed = {row.name: row.indexed_bytes for row in connection.execute(sa.select(spool_files))}
        # Two associations of one second differ only in the time of their last write.
        for path in sorted(
            self._node.folder.spool.glob("*.tar"), key=lambda path: (path.name[:15], path.stat().st_mtime)
        ):
            if path.stat().st_size > indexed.get(path.name, 0):
                self.absorb(list(recovered_events(path, indexed.get(path.name, 0))), is_recovery=True)
                with self._node.engine.begin() as connection:
                    _mark_indexed(connection, path.name, path.stat().st_size)
            if path.stat().st_size == 0:
                path.unlink()
        for study in self.open.values():
            study.pattern.last_at = self._node.clock()

    def reload(self) -> None:
        """Takes the open studies from the database again, as after a write that failed."""
        self.open = {}
        self._receipts = {}
        self.open_waiting()

    def open_waiting(self) -> None:
        """Opens the studies that another process has set waiting, as for a rerun."""
        with self._node.engine.connect() as connection:
            waiting = sa.select(studies.c.uid, studies.c.replay).where(studies.c.state == StudyState.WAITING)
            keys = [(row.uid, row.replay) for row in connection.execute(waiting)]
        for key in keys:
            if key not in self.open:
                with self._node.engine.begin() as connection:
                    if record := queries.lock_study_by_uid(connection, *key):
                        self.open[key] = reopen(self._node, connection, record)

    def absorb(self, events: Iterable[Event], is_recovery: bool = False) -> None:
        """Writes all events in one transaction. If that fails, `reload` must come before the next try."""
        ended = []
        with self._node.engine.begin() as connection:
            highest_id = connection.execute(sa.select(sa.func.max(instances.c.id))).scalar() or 0
            batch = _Batch(connection, highest_id + 1, is_recovery)
            for event in events:
                if isinstance(event, AssociationEnded):
                    ended.append(event.sender)
                    self._end_association(batch, event)
                elif isinstance(event, Refused):
                    self._note_refusal(batch, _storable(event))
                else:
                    self._take(batch, event)
            self._flush(batch)
            self._write_receipts(connection)
        for sender in ended:
            self._receipts.pop(sender, None)

    def _take(self, batch: _Batch, arrival: Arrival) -> None:
        key = _key(arrival.header.study_uid, arrival.sender)
        if arrival.kind is ObjectKind.DROPPED:
            study_id = (self.open.get(key) or self._lock_or_add(batch, key, arrival)).id
            self._count(batch, arrival, study_id)
        elif arrival.kind is ObjectKind.OUTLINES:
            self._keep_outlines(batch, self._lock_or_add(batch, key, arrival), arrival)
        elif arrival.kind is ObjectKind.REJECTION_NOTE:
            study = self._open(batch, key, arrival)
            self._list(batch, arrival, study.id, is_usable=False)
            self._flush(batch)
            queries.update(batch.connection, studies, study.id, kept=True)
            apply_note(self._node, batch.connection, study, arrival)
        else:
            self._add_image(batch, self._open(batch, key, arrival), arrival)

    def _add_image(self, batch: _Batch, study: OpenStudy, arrival: Arrival) -> None:
        assert arrival.entry is not None
        news = batch.news_of(study)
        news.arrivals.append(arrival)
        if not study.images:
            study.pattern.last_at = arrival.at
        is_usable = arrival.readable and not study.is_rejected(arrival.header)
        is_new = False
        if is_usable:
            replaced = study.add(Image(batch.next_id, Instance(arrival.header, arrival.entry.open), arrival.digest))
            is_new = replaced is None or replaced.digest != arrival.digest
            if replaced:
                batch.replaced_ids.append(replaced.row_id)
            if replaced and is_new and pixel_part(replaced.digest) == pixel_part(arrival.digest):
                news.is_correction = True
        if is_new:
            # A repeat from elsewhere, such as a fusion system handing the T2 back, must not change the routing.
            study.caller = arrival.sender.title
            news.first_new = news.first_new or arrival
            self._note_identity(batch, news, arrival)
        study.pattern.image_arrived(arrival.sender, arrival.at, is_new)
        self._list(batch, arrival, study.id, is_usable)
        if not arrival.readable:
            self._note_refusal(batch, Refused(arrival.sender, arrival.at, arrival.header.study_uid, "", _UNREADABLE))

    def _note_identity(self, batch: _Batch, news: News, arrival: Arrival) -> None:
        study = news.study
        identity = identity_of(arrival.header)
        if identity not in study.identities:
            study.identities.add(identity)
            queries.add_identity(batch.connection, study.id, identity)
            news.is_correction |= study.confirmed_patient_id is not None
        if study.confirmed_patient_id is None:
            study.confirmed_patient_id = identity.patient_id
            first = {"confirmed_patient_id": identity.patient_id, **vars(identity)}
            queries.update(batch.connection, studies, study.id, **first)

    def _keep_outlines(self, batch: _Batch, record: StudyRecord, arrival: Arrival) -> None:
        """They neither reopen the study nor are sent anywhere. A reader may take them for a draft."""
        connection = batch.connection
        header = arrival.header
        row = {
            "id": batch.next_id,
            "study_id": record.id,
            "sop_instance_uid": header.sop_instance_uid,
            "patient_id": identity_of(header).patient_id,
            "description": header.series_description.replace("\0", ""),
            "caller": arrival.sender.title,
            "received_at": arrival.at,
        }
        self._list(batch, arrival, record.id, is_usable=False)
        self._flush(batch)
        earlier_copy = (outlines.c.study_id == record.id, outlines.c.sop_instance_uid == header.sop_instance_uid)
        connection.execute(sa.delete(outlines).where(*earlier_copy))
        connection.execute(sa.insert(outlines), row)
        queries.add_identity(connection, record.id, identity_of(header))
        queries.update(connection, studies, record.id, kept=True, closed_at=self._node.clock())

    def _note_refusal(self, batch: _Batch, refused: Refused) -> None:
        """An object whose study could not be read may be of any study that its association has brought."""
        if refused.study_uid:
            suspects = [self._open(batch, _key(refused.study_uid, refused.sender), refused)]
        else:
            suspects = [study for study in self.open.values() if refused.sender in study.pattern.open_associations]
        self._flush(batch)
        for study in suspects:
            if refused.sop_instance_uid in study.images or refused.sop_instance_uid in study.rejected:
                continue
            connection = batch.connection
            same_object = (refusals.c.study_id == study.id, refusals.c.sop_instance_uid == refused.sop_instance_uid)
            connection.execute(sa.delete(refusals).where(*same_object))
            row = {"study_id": study.id, "sop_instance_uid": refused.sop_instance_uid, "reason": refused.reason}
            connection.execute(sa.insert(refusals), row)
            if not study.had_refusal:
                actor = refused.sender.title
                audit_log.record(connection, refused.at, study.id, AuditEvent.NOT_RECEIVED, actor, why=refused.reason)
            study.had_refusal = True
            study.pattern.irregular = True
            study.pattern.last_at = max(study.pattern.last_at, refused.at)
            batch.news_of(study)

    def _end_association(self, batch: _Batch, ended: AssociationEnded) -> None:
        for study in self.open.values():
            if ended.sender in study.pattern.open_associations:
                study.pattern.association_ended(ended.sender, ended.released)
                batch.news_of(study)

    def _open(self, batch: _Batch, key: StudyKey, event: Arrival | Refused) -> OpenStudy:
        if key not in self.open:
            self.open[key] = reopen(self._node, batch.connection, self._lock_or_add(batch, key, event))
        return self.open[key]

    def _lock_or_add(self, batch: _Batch, key: StudyKey, event: Arrival | Refused) -> StudyRecord:
        """A new study counts as ignored until it has an image that the pipeline can use."""
        uid, replay = key
        if record := queries.lock_study_by_uid(batch.connection, uid, replay):
            return record
        identity = identity_of(event.header) if isinstance(event, Arrival) else queries.storable("", "", "")
        record = queries.add_study(
            batch.connection,
            uid=uid,
            replay=replay,
            caller=event.sender.title,
            state=StudyState.IGNORED,
            reason=_NO_USABLE_IMAGE,
            last_arrival_at=event.at,
            closed_at=event.at,
            **vars(identity),
        )
        if isinstance(event, Arrival):
            queries.add_identity(batch.connection, record.id, identity)
            if batch.is_recovery and event.pulled:
                # The record of its pull is lost with the index. Most pulls send nothing, so this one does not either.
                marks = {"pull": PullState.DONE, "archive_title": event.sender.title, "silent": True}
                queries.update(batch.connection, studies, record.id, **marks)
        log.info("Study %d: receiving from %a", record.id, event.sender.title)
        return record

    def _list(self, batch: _Batch, arrival: Arrival, study_id: int, is_usable: bool) -> None:
        entry = arrival.entry
        assert entry is not None
        header = header_columns(arrival.header) if is_usable else {"header": "", "read_by": ""}
        place = {"spool_file": entry.path.name, "spool_offset": entry.offset, "size": entry.size}
        batch.instance_rows.append(
            {"id": batch.next_id, "study_id": study_id, "digest": arrival.digest, "excluded": not is_usable}
            | place
            | header
        )
        batch.spool_ends[entry.path.name] = entry.end
        batch.next_id += 1
        self._count(batch, arrival, study_id)

    def _count(self, batch: _Batch, arrival: Arrival, study_id: int) -> None:
        receipts = self._receipts.setdefault(arrival.sender, {})
        if study_id not in receipts:
            identity = identity_of(arrival.header)
            event = AuditEvent.RECEIVED
            row = audit_log.record_under(batch.connection, arrival.at, study_id, identity, event, arrival.sender.title)
            receipts[study_id] = _Receipt(row)
        receipts[study_id].objects += 1

    def _write_receipts(self, connection: sa.Connection) -> None:
        """The study is named too, as the number of an erased study's row can be given out again."""
        rows = [
            {
                "row": receipt.audit_id,
                "study": study_id,
                "facts": {"address": sender.address, "objects": receipt.objects},
            }
            for sender, receipts in self._receipts.items()
            for study_id, receipt in receipts.items()
        ]
        if rows:
            same_row = (audit.c.id == sa.bindparam("row"), audit.c.study_id == sa.bindparam("study"))
            connection.execute(sa.update(audit).where(*same_row), rows)

    def _flush(self, batch: _Batch) -> None:
        connection = batch.connection
        for news in batch.news.values():
            write_news(self._node, connection, news)
        if batch.instance_rows:
            connection.execute(sa.insert(instances), batch.instance_rows)
        queries.exclude_instances(connection, batch.replaced_ids)
        for name, end in batch.spool_ends.items():
            _mark_indexed(connection, name, end)
        for written in (batch.news, batch.instance_rows, batch.replaced_ids, batch.spool_ends):
            written.clear()


def _mark_indexed(connection: sa.Connection, name: str, size: int) -> None:
    connection.execute(sa.delete(spool_files).where(spool_files.c.name == name))
    connection.execute(sa.insert(spool_files), {"name": name, "indexed_bytes": size})


def _storable(refused: Refused) -> Refused:
    """Its UIDs come from an object that may be junk, and PostgreSQL takes no NUL and no very long key."""
    study_uid = refused.study_uid.replace("\0", "")[:MAX_UID_LENGTH]
    sop_instance_uid = refused.sop_instance_uid.replace("\0", "")[:MAX_UID_LENGTH]
    return replace(refused, study_uid=study_uid, sop_instance_uid=sop_instance_uid)


def _key(study_uid: str, sender: Sender) -> StudyKey:
    return study_uid, sender.title == REPLAY_TITLE
