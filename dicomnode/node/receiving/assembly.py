"""Gathers arrivals into studies by Study Instance UID, across associations, and keeps the index of the spool."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from dicomnode.imaging.instance import Instance
from dicomnode.imaging.parsing import DAMAGE
from dicomnode.node import release
from dicomnode.node.context import NodeContext
from dicomnode.node.receiving.arrivals import Arrival, AssociationEnded, Event, Sender, read_arrival
from dicomnode.node.receiving.open_study import Image, OpenStudy
from dicomnode.node.receiving.waits import ArrivalPattern
from dicomnode.node.storage import records, spool
from dicomnode.node.storage.records import AuditEvent
from dicomnode.node.storage.spooled import Spooled, header_columns, readable
from dicomnode.node.storage.tables import (
    Row,
    StudyState,
    Withdrawal,
    audit,
    instances,
    rejections,
    spool_files,
    studies,
)
from dicomnode.settings.peers import REPLAY_TITLE

log = logging.getLogger(__name__)


@dataclass
class _Batch:
    """What one transaction has yet to write."""

    connection: sa.Connection
    next_id: int
    rows: list[dict[str, Any]] = field(default_factory=list)
    replaced: list[int] = field(default_factory=list)
    touched: dict[int, OpenStudy] = field(default_factory=dict)
    with_news: dict[int, Arrival] = field(default_factory=dict)
    last_arrivals: dict[int, float] = field(default_factory=dict)


class Assembler:
    def __init__(self, node: NodeContext) -> None:
        self._node = node
        self.open: dict[tuple[str, bool], OpenStudy] = {}
        # For each open association and each of its studies: the audit row, and the objects so far.
        self._receipts: dict[Sender, dict[int, list[int]]] = {}

    def resume(self) -> None:
        """Reopens the waiting studies, and indexes what was acknowledged but not yet indexed. Waits start afresh."""
        self.reload()
        with self._node.engine.connect() as connection:
            indexed = {row.name: row.indexed_bytes for row in connection.execute(sa.select(spool_files))}
        for path in sorted(self._node.folder.spool.glob("*.tar")):
            if path.stat().st_size > indexed.get(path.name, 0):
                self.absorb(list(_recovered_events(path, indexed.get(path.name, 0))))
            if path.stat().st_size == 0:
                path.unlink()
        for study in self.open.values():
            study.pattern.last_at = self._node.clock()

    def reload(self) -> None:
        """Takes the open studies from the database again, as after a write that failed."""
        self.open, self._receipts = {}, {}
        with self._node.engine.connect() as connection:
            for row in connection.execute(sa.select(studies).where(studies.c.state == StudyState.WAITING)).all():
                self._reopen(connection, row)

    def absorb(self, events: Iterable[Event]) -> None:
        with self._node.engine.begin() as connection:
            batch = _Batch(connection, (connection.execute(sa.select(sa.func.max(instances.c.id))).scalar() or 0) + 1)
            ended = []
            for event in events:
                if isinstance(event, AssociationEnded):
                    ended.append(event.sender)
                    for study in self.open.values():
                        if event.sender in study.pattern.open_associations:
                            study.pattern.association_ended(event.sender, event.released)
                            batch.touched[study.id] = study
                elif event.entry is None:
                    self._count(connection, event, (self.open.get(_key(event)) or self._row(connection, event)).id)
                elif event.rejects is not None:
                    self._reject(batch, event)
                else:
                    self._add(batch, event)
            self._flush(batch)
            counts = [
                {"row": row, "facts": _receipt(sender, count)}
                for sender, own in self._receipts.items()
                for row, count in own.values()
            ]
            if counts:
                connection.execute(sa.update(audit).where(audit.c.id == sa.bindparam("row")), counts)
        for sender in ended:
            self._receipts.pop(sender, None)

    def _add(self, batch: _Batch, arrival: Arrival) -> None:
        assert arrival.entry is not None
        study = self.open.get(_key(arrival)) or self._reopen(batch.connection, self._row(batch.connection, arrival))
        if not study.images:
            study.pattern.last_at = arrival.at
        is_new = arrival.readable and study.is_new(arrival.header.sop_instance_uid, arrival.digest)
        study.pattern.image_arrived(arrival.sender, arrival.at, is_new)
        if is_new:
            # A repeat from elsewhere, such as a fusion system handing the T2 back, must not change the routing.
            study.caller = arrival.sender.title
            batch.with_news.setdefault(study.id, arrival)
            if replaced := study.add(
                Image(batch.next_id, Instance(arrival.header, arrival.entry.open), arrival.digest)
            ):
                batch.replaced.append(replaced.row_id)
        batch.touched[study.id], batch.last_arrivals[study.id] = study, arrival.at
        self._list(batch, arrival, study.id, is_new)

    def _list(self, batch: _Batch, arrival: Arrival, study_id: int, usable: bool) -> None:
        assert arrival.entry is not None
        place = {
            "spool_file": arrival.entry.path.name,
            "spool_offset": arrival.entry.offset,
            "size": arrival.entry.size,
        }
        header = header_columns(arrival.header) if usable else {"header": "", "read_by": ""}
        batch.rows.append(
            {"id": batch.next_id, "study_id": study_id, "digest": arrival.digest, "excluded": not usable}
            | place
            | header
        )
        batch.next_id += 1
        self._count(batch.connection, arrival, study_id)

    def _count(self, connection: sa.Connection, arrival: Arrival, study_id: int) -> None:
        own = self._receipts.setdefault(arrival.sender, {})
        if study_id not in own:
            own[study_id] = [
                records.record(connection, arrival.at, study_id, AuditEvent.RECEIVED, arrival.sender.title),
                0,
            ]
        own[study_id][1] += 1

    def _reject(self, batch: _Batch, note: Arrival) -> None:
        self._flush(batch)
        connection = batch.connection
        row = records.lock_study(connection, self._row(connection, note).id)
        study = self.open.get(_key(note)) or self._reopen(connection, row)
        del self.open[_key(note)]
        fresh = set(note.rejects or ()) - study.rejected
        batch.replaced += [study.images.pop(uid).row_id for uid in fresh & study.images.keys()]
        self._list(batch, note, row.id, usable=False)
        self._flush(batch)
        records.update(connection, studies, row.id, kept=True, image_count=len(study.images))
        if fresh:
            records.update(connection, studies, row.id, fingerprint="")
            connection.execute(sa.insert(rejections), [{"study_id": row.id, "sop_instance_uid": uid} for uid in fresh])
            release.withdraw(self._node, connection, row, Withdrawal.REJECTION_NOTE, note.sender.title)
        elif row.state == StudyState.WAITING:
            self.open[_key(note)] = study

    def _flush(self, batch: _Batch) -> None:
        connection = batch.connection
        for study in batch.touched.values():
            row = records.lock_study(connection, study.id)
            records.update(connection, studies, study.id, **_changes(row, study, batch))
        if batch.rows:
            connection.execute(sa.insert(instances), batch.rows)
        if batch.replaced:
            log.warning("%d images came again with other content, or were rejected", len(batch.replaced))
            exclude(connection, batch.replaced)
        for name, end in {
            row["spool_file"]: spool.end_of(row["spool_offset"], row["size"]) for row in batch.rows
        }.items():
            connection.execute(sa.delete(spool_files).where(spool_files.c.name == name))
            connection.execute(sa.insert(spool_files), {"name": name, "indexed_bytes": end})
        for written in (batch.rows, batch.replaced, batch.touched, batch.with_news, batch.last_arrivals):
            written.clear()

    def _row(self, connection: sa.Connection, arrival: Arrival) -> Row:
        """A new study counts as ignored until it has an image that the pipeline can use."""
        uid, replay = _key(arrival)
        if row := connection.execute(
            sa.select(studies).where(studies.c.uid == uid, studies.c.replay == replay)
        ).first():
            return row
        reason = None if arrival.entry else "it holds no image of a kind that the pipeline reads"
        values = {"uid": uid, "replay": replay, "caller": arrival.sender.title, "last_arrival_at": arrival.at}
        outcome = {"state": StudyState.IGNORED, "reason": reason, "closed_at": arrival.at}
        row = connection.execute(sa.insert(studies).returning(*studies.c), values | outcome | _identity(arrival)).one()
        log.info("Study %d: receiving from %a", row.id, arrival.sender.title)
        return row

    def _reopen(self, connection: sa.Connection, row: Row) -> OpenStudy:
        rejected = connection.execute(sa.select(rejections.c.sop_instance_uid).where(rejections.c.study_id == row.id))
        pattern = ArrivalPattern(row.last_arrival_at, row.paused, row.irregular)
        study = OpenStudy(row.id, row.caller, pattern, set(rejected.scalars()))
        usable = (
            sa.select(instances).where(instances.c.study_id == row.id, ~instances.c.excluded).order_by(instances.c.id)
        )
        listed = [Spooled.of(one, self._node.folder.spool) for one in connection.execute(usable)]
        present = {path for path in {one.entry.path for one in listed} if path.exists()}
        for one, instance in readable(one for one in listed if one.entry.path in present):
            study.add(Image(one.id, instance, one.digest))
        self.open[row.uid, row.replay] = study
        return study


def exclude(connection: sa.Connection, row_ids: Iterable[int]) -> None:
    statement = sa.update(instances).where(instances.c.id == sa.bindparam("row")).values(excluded=True, header="")
    connection.execute(statement, [{"row": row_id} for row_id in row_ids])


def _changes(row: Row, study: OpenStudy, batch: _Batch) -> dict[str, Any]:
    news = batch.with_news.get(study.id)
    withdrawn = None if news and row.withdrawn_by == Withdrawal.REJECTION_NOTE else row.withdrawn_by
    changes = {
        "state": StudyState.WITHDRAWN if withdrawn else StudyState.WAITING,
        "withdrawn_by": withdrawn,
        "caller": study.caller,
        "kept": True,
        "image_count": len(study.images),
        "last_arrival_at": study.pattern.last_at,
        "paused": study.pattern.paused,
        # An association that is open when the node stops has, in effect, been aborted.
        "irregular": study.pattern.unsettled,
    }
    if news and row.confirmed_patient_id is None:
        changes |= _identity(news) | {"confirmed_patient_id": news.header.patient.id}
    if row.pulled_until is not None and batch.last_arrivals.get(study.id, 0) > row.pulled_until:
        changes |= {"pulled_until": None, "silent": False}
    return changes


def _identity(arrival: Arrival) -> dict[str, str]:
    header = arrival.header
    return records.identity_columns(header.accession_number, header.patient.id, header.patient.name)


def _receipt(sender: Sender, count: int) -> dict[str, Any]:
    return {"address": sender.address, "objects": count}


def _key(arrival: Arrival) -> tuple[str, bool]:
    return arrival.header.study_uid, arrival.sender.title == REPLAY_TITLE


def _recovered_events(path: Path, start: int) -> Iterator[Event]:
    sender = None
    for member in spool.recover(path, start):
        sender = sender or Sender(member.caller, member.address)
        try:
            if arrival := read_arrival(sender, member.received_at, member.entry.open().read()):
                yield arrival.spooled_as(member.entry)
        except DAMAGE:
            continue
    if sender:
        yield AssociationEnded(sender, released=False)
