"""Gathers arrivals into studies by Study Instance UID, across associations, and keeps the index of the spool."""

import logging
from collections.abc import Iterable, Iterator
from pathlib import Path

import sqlalchemy as sa
from pydicom import dcmread

from dicomnode.imaging.header import content_digest, read_header
from dicomnode.imaging.instance import Instance
from dicomnode.node import index, spool
from dicomnode.node.index import StudyState, studies
from dicomnode.node.intake import Arrival, AssociationEnded, Event
from dicomnode.node.open_study import OpenStudy
from dicomnode.node.waits import ArrivalPattern
from dicomnode.settings import REPLAY_TITLE

log = logging.getLogger(__name__)


class Assembler:
    def __init__(self, engine: sa.Engine, spool_folder: Path) -> None:
        self._engine, self._spool = engine, spool_folder
        self.open: dict[tuple[str, bool], OpenStudy] = {}

    def resume(self, now: float) -> None:
        """Reopens the waiting studies, and indexes what was acknowledged but not yet indexed. Waits start afresh."""
        self.reload()
        with self._engine.connect() as connection:
            indexed = {row.name: row.indexed_bytes for row in connection.execute(sa.select(index.spool_files))}
        for path in sorted(self._spool.glob("*.tar")):
            if path.stat().st_size > indexed.get(path.name, 0):
                self.absorb(list(_recovered_events(path, indexed.get(path.name, 0))))
        for study in self.open.values():
            study.pattern.last_at = now

    def reload(self) -> None:
        """Takes the open studies from the database again, as after a write that failed."""
        self.open = {}
        with self._engine.connect() as connection:
            for row in connection.execute(sa.select(studies).where(studies.c.state == StudyState.WAITING)).all():
                self._reopen(connection, row)

    def absorb(self, events: Iterable[Event]) -> None:
        touched: dict[int, OpenStudy] = {}
        indexed_bytes: dict[str, int] = {}
        with self._engine.begin() as connection:
            for event in events:
                if isinstance(event, AssociationEnded):
                    for study in self.open.values():
                        if event.association in study.pattern.open_associations:
                            study.pattern.association_ended(event.association, event.released)
                            touched[study.id] = study
                elif event.entry is None:
                    self._row(connection, event)
                else:
                    study = self._add(connection, event, event.entry)
                    touched[study.id] = study
                    indexed_bytes[event.entry.path.name] = event.entry.end
            for name, end in indexed_bytes.items():
                connection.execute(sa.delete(index.spool_files).where(index.spool_files.c.name == name))
                connection.execute(sa.insert(index.spool_files).values(name=name, indexed_bytes=end))
            for study in touched.values():
                connection.execute(
                    sa.update(studies)
                    .where(studies.c.id == study.id)
                    .values(
                        state=StudyState.WAITING,
                        caller=study.caller,
                        image_count=study.image_count,
                        last_arrival_at=study.pattern.last_at,
                        paused=study.pattern.paused,
                        # An association that is open when the node stops has, in effect, been aborted.
                        irregular=study.pattern.unsettled,
                    )
                )

    def _add(self, connection: sa.Connection, arrival: Arrival, entry: spool.SpoolEntry) -> OpenStudy:
        study = self.open.get(_key(arrival)) or self._reopen(connection, self._row(connection, arrival))
        if study.image_count == 0:
            study.pattern.last_at = arrival.at
        known_digest = study.digest_of(arrival.header.sop_instance_uid)
        study.pattern.image_arrived(arrival.association, arrival.at, is_new=known_digest != arrival.digest)
        study.caller = arrival.caller
        if known_digest != arrival.digest:
            if known_digest:
                log.warning("Study %d: an image came again with other content; the later one is used", study.id)
            study.add(Instance(arrival.header, entry.open), arrival.digest)
            place = {"spool_file": entry.path.name, "spool_offset": entry.offset, "size": entry.size}
            connection.execute(sa.insert(index.instances), {"study_id": study.id, "digest": arrival.digest, **place})
        return study

    def _row(self, connection: sa.Connection, arrival: Arrival) -> sa.Row[*tuple[object, ...]]:
        """A new study counts as ignored until it has an image that the pipeline can use."""
        uid, replay = _key(arrival)
        query = sa.select(studies).where(studies.c.uid == uid, studies.c.replay == replay)
        if row := connection.execute(query).first():
            return row
        connection.execute(
            sa.insert(studies).values(
                uid=uid,
                replay=replay,
                accession_number=arrival.header.accession_number,
                caller=arrival.caller,
                state=StudyState.IGNORED,
                reason=None if arrival.entry else "it holds no image of a kind that the pipeline reads",
                image_count=0,
                last_arrival_at=arrival.at,
                paused=False,
                irregular=False,
            )
        )
        row = connection.execute(query).one()
        log.info("Study %d: receiving %a from %a", row.id, uid, arrival.caller)
        return row

    def _reopen(self, connection: sa.Connection, row: sa.Row[*tuple[object, ...]]) -> OpenStudy:
        study = OpenStudy(
            row.id, row.replay, row.caller, ArrivalPattern(row.last_arrival_at, row.paused, row.irregular)
        )
        study.load(connection, self._spool)
        self.open[row.uid, row.replay] = study
        return study


def _key(arrival: Arrival) -> tuple[str, bool]:
    return arrival.header.study_uid, arrival.caller == REPLAY_TITLE


def _recovered_events(path: Path, start: int) -> Iterator[Event]:
    for member in spool.recover(path, start):
        dataset = dcmread(member.entry.open())
        header = read_header(dataset)
        yield Arrival(path, member.caller, member.received_at, header, content_digest(dataset, header), member.entry)
    yield AssociationEnded(path, released=False)
