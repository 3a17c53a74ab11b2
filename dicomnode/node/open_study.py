"""A study that is still arriving or waiting, held in memory."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import sqlalchemy as sa

from dicomnode.choice import Choice, Rating
from dicomnode.imaging.instance import Instance
from dicomnode.imaging.parsing import DAMAGE
from dicomnode.imaging.study import Study
from dicomnode.node import index
from dicomnode.node.spool import SpoolEntry
from dicomnode.node.waits import ArrivalPattern


@dataclass(frozen=True)
class Assessment:
    rating: Rating
    reason: str | None
    mixed_patients: bool
    fingerprint: str
    """Changes exactly when a result would."""
    since: float

    @property
    def analysable(self) -> bool:
        return self.rating in (Rating.COMPLETE, Rating.USABLE) and not self.mixed_patients


@dataclass
class OpenStudy:
    id: int
    replay: bool
    caller: str
    pattern: ArrivalPattern
    assessment: Assessment | None = None
    assessed_at: float = float("-inf")
    enqueued: str | None = None
    """The fingerprint that is known to have a result, or a job for one."""
    changed: bool = True
    """Since the last assessment."""
    _instances: list[Instance] = field(default_factory=list)
    _digests: dict[str, str] = field(default_factory=dict)

    @property
    def image_count(self) -> int:
        return len(self._digests)

    def digest_of(self, sop_instance_uid: str) -> str | None:
        return self._digests.get(sop_instance_uid)

    def add(self, instance: Instance, digest: str) -> None:
        self._instances.append(instance)
        self._digests[instance.header.sop_instance_uid] = digest
        self.changed = True

    def load(self, connection: sa.Connection, spool: Path) -> None:
        for entry, digest in spooled(connection, spool, self.id):
            try:
                self.add(Instance.from_opener(entry.open), digest)
            except DAMAGE:
                continue  # Lost from the disk. It shows as a gap in its series, and a resend repairs it.

    def assess(self, choose: Callable[[Study], Choice], now: float) -> None:
        self.changed, self.assessed_at = False, now
        if not self._instances:
            self.assessment = Assessment(Rating.NOT_MINE, "its images are no longer in the spool", False, "", now)
            return
        study = Study.of(self._instances)
        choice = choose(study)
        inputs = [self._digests[instance.header.sop_instance_uid] for instance in choice.instances]
        identity = study.instances[0].header.patient.key if not inputs else None
        fingerprint = hashlib.sha256(
            repr((choice.rating, choice.reason, choice.notes, inputs, identity)).encode()
        ).hexdigest()
        since = self.assessment.since if self.assessment and self.assessment.fingerprint == fingerprint else now
        self.assessment = Assessment(choice.rating, choice.reason, study.patient_count > 1, fingerprint, since)


def spooled(
    connection: sa.Connection, spool: Path, study_id: int, up_to_id: int | None = None
) -> list[tuple[SpoolEntry, str]]:
    """A study's objects with their digests, in order of arrival."""
    table = index.instances
    query = sa.select(table).where(table.c.study_id == study_id).order_by(table.c.id)
    rows = connection.execute(query if up_to_id is None else query.where(table.c.id <= up_to_id))
    return [(SpoolEntry(spool / row.spool_file, row.spool_offset, row.size), row.digest) for row in rows]
