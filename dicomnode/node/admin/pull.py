"""Back-filling: has an archive send chosen studies to the running node, by C-FIND and C-MOVE."""

import re
import ssl
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

import sqlalchemy as sa
from pydicom import Dataset
from pydicom.uid import ExplicitVRLittleEndian
from pynetdicom import sop_class

from dicomnode.errors import NodeError, UsageError
from dicomnode.imaging import values
from dicomnode.network.sender import associated
from dicomnode.node.storage import records
from dicomnode.node.storage.records import AuditEvent
from dicomnode.node.storage.tables import StudyState, studies
from dicomnode.settings.peers import Peer

FIND = sop_class.StudyRootQueryRetrieveInformationModelFind  # type: ignore[attr-defined]
MOVE = sop_class.StudyRootQueryRetrieveInformationModelMove  # type: ignore[attr-defined]
_PENDING = (0xFF00, 0xFF01)
_MOVE_TIMEOUT_S = 1800
_MAX_BACKLOG = 4
_MAX_DAYS = 36_600
_HINTS = {0xA801: "; the archive does not know the node's AE title as a destination"}


@dataclass(frozen=True)
class Found:
    study_uid: str
    accession_number: str


def parse_dates(text: str) -> list[date]:
    """One day, or FROM..TO. Years come first, as any other order is ambiguous."""
    day = r"(\d{4})[-./]?(\d\d)[-./]?(\d\d)"
    if not (match := re.fullmatch(rf"{day}(?:\s*(?:\.\.|-|to|/|:)\s*{day})?", text.strip(), re.IGNORECASE)):
        raise UsageError(f"--dates: '{text}' is not YYYY-MM-DD or YYYY-MM-DD..YYYY-MM-DD")
    numbers = [int(part) for part in match.groups() if part]
    try:
        first, last = date(*numbers[:3]), date(*numbers[-3:])
    except ValueError as error:
        raise UsageError(f"--dates: {error}") from error
    if not 0 <= (last - first).days <= _MAX_DAYS:
        raise UsageError("--dates: the second day must not be before the first, nor over 100 years after it")
    return [first + timedelta(days) for days in range((last - first).days + 1)]


@dataclass(frozen=True)
class Archive:
    peer: Peer
    own_title: str
    tls: ssl.SSLContext | None

    def by_accession(self, number: str) -> list[Found]:
        if not number.strip() or re.search(r"[*?\\]", number):
            raise UsageError(f"--accession: '{number}' is empty or holds a wildcard")
        # Some archives match a prefix, or ignore the key.
        found = self._find([{"AccessionNumber": number.strip()}])
        return [one for one in found if one.accession_number.casefold() == number.strip().casefold()]

    def by_days(self, days: list[date], description: str) -> list[Found]:
        """One query for each day, as archives cut long answers short."""
        keys = {"ModalitiesInStudy": "MR", "StudyDescription": description}
        return list(self._find([keys | {"StudyDate": f"{day:%Y%m%d}"} for day in days]))

    def move(self, study: Found) -> int:
        """Returns the number of objects that the node took."""
        with associated(self.peer, self.own_title, [(MOVE, ExplicitVRLittleEndian)], self.tls) as association:
            if not association.is_established:
                raise NodeError("it does not offer C-MOVE at the study root")
            association.dimse_timeout = association.network_timeout = _MOVE_TIMEOUT_S
            *_, (last, _) = association.send_c_move(_query({"StudyInstanceUID": study.study_uid}), self.own_title, MOVE)
        _require_success("C-MOVE", last)
        return int(last.get("NumberOfCompletedSuboperations") or 0)

    def _find(self, queries: list[dict[str, str]]) -> Iterator[Found]:
        with associated(self.peer, self.own_title, [(FIND, ExplicitVRLittleEndian)], self.tls) as association:
            if not association.is_established:
                raise NodeError("it does not offer C-FIND at the study root")
            for keys in queries:
                query = _query({"StudyInstanceUID": "", "AccessionNumber": ""} | keys)
                for status, match in association.send_c_find(query, FIND):
                    if status.get("Status") not in _PENDING:
                        _require_success("C-FIND", status)
                    elif match is not None and (uid := values.text(match, "StudyInstanceUID")):
                        yield Found(uid, values.text(match, "AccessionNumber"))


def _query(keys: dict[Any, Any]) -> Dataset:
    query = Dataset()
    query.QueryRetrieveLevel = "STUDY"
    query.update(keys)
    if not all(text.isascii() for text in keys.values()):
        query.SpecificCharacterSet = "ISO_IR 192"
    return query


def _require_success(request: str, status: Dataset) -> None:
    if (code := status.get("Status")) is None:
        raise NodeError(f"the {request} broke off")
    if code:
        raise NodeError(f"it answered the {request} with status {code:04X}{_HINTS.get(code, '')}")


def pull_study(engine: sa.Engine, archive: Archive, study: Found, deliver: bool, actor: str) -> str:
    """The row comes first, so that the node knows the images for pulled ones when they arrive."""
    _wait_for_backlog(engine)
    with engine.begin() as connection:
        known = sa.select(studies.c.id).where(studies.c.uid == study.study_uid, studies.c.replay == sa.false())
        if (study_id := connection.execute(known).scalar()) is None:
            row = {"uid": study.study_uid, "caller": archive.peer.ae_title, "state": StudyState.REQUESTED}
            row |= records.identity_columns(study.accession_number, "", "")
            insert = sa.insert(studies).values(**row, last_arrival_at=time.time())
            study_id = connection.execute(insert.returning(studies.c.id)).scalar_one()
        before = records.lock_study(connection, study_id)
        if before.state != StudyState.REQUESTED and not before.pull_unfinished:
            return f"the node has it already, as study {study_id}"
        marks = {"pulled_until": time.time() + _MOVE_TIMEOUT_S, "silent": not deliver, "pull_unfinished": True}
        records.update(connection, studies, study_id, **marks)
        records.record(
            connection, time.time(), study_id, AuditEvent.PULLED, actor, source=str(archive.peer), deliver=deliver
        )
    # If this fails, the marks stay: the archive may still be sending, and that must not count as a live study.
    count = archive.move(study)
    with engine.begin() as connection:
        records.update(connection, studies, study_id, pulled_until=time.time(), pull_unfinished=False)
    return f"{count} objects, as study {study_id}"


def _wait_for_backlog(engine: sa.Engine) -> None:
    while True:
        with engine.connect() as connection:
            if records.count_queued(connection) < _MAX_BACKLOG:
                return
        time.sleep(0.5)
