"""A study that is still arriving or waiting, held in memory."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dicomnode.choice import Choice, Rating
from dicomnode.imaging.header import pixel_part
from dicomnode.imaging.instance import Instance
from dicomnode.imaging.study import Study
from dicomnode.node.receiving.waits import ArrivalPattern


class Image(NamedTuple):
    row_id: int
    instance: Instance
    digest: str


@dataclass(frozen=True)
class Assessment:
    rating: Rating
    reason: str | None
    fingerprint: str
    """Changes exactly when a result would."""
    since: float
    mixed_patients: bool = False
    patient_id: str | None = None
    study_date: str = ""
    series: list[dict[str, Any]] = field(default_factory=list)

    @property
    def analysable(self) -> bool:
        return self.rating in (Rating.COMPLETE, Rating.USABLE) and not self.mixed_patients


@dataclass
class OpenStudy:
    id: int
    caller: str
    pattern: ArrivalPattern
    rejected: set[str] = field(default_factory=set)
    images: dict[str, Image] = field(default_factory=dict)
    """By SOP Instance UID, in order of arrival."""
    assessment: Assessment | None = None
    assessed_at: float = float("-inf")
    enqueued: str | None = None
    """The fingerprint that is known to have a result, or a job for one."""
    changed: bool = True
    """Since the last assessment."""

    def is_new(self, sop_instance_uid: str, digest: str) -> bool:
        known = self.images.get(sop_instance_uid)
        return sop_instance_uid not in self.rejected and (known is None or known.digest != digest)

    def add(self, image: Image) -> Image | None:
        """Returns the image that it replaces."""
        uid = image.instance.header.sop_instance_uid
        replaced = self.images.pop(uid, None)
        self.images[uid], self.changed = image, True
        return replaced

    def assess(self, choose: Callable[[Study], Choice], now: float) -> list[Image]:
        """Returns the images that a corrected resend has superseded, which it no longer holds."""
        self.changed, self.assessed_at = False, now
        if not self.images:
            self.assessment = Assessment(Rating.NOT_MINE, "none of its images is left", "", now)
            return []
        study = self._study()
        superseded = self._superseded() if study.patient_count > 1 else []
        for image in superseded:
            del self.images[image.instance.header.sop_instance_uid]
        study = self._study() if superseded else study
        choice = choose(study)
        header = choice.identity(study).header
        inputs = [self.images[instance.header.sop_instance_uid].digest for instance in choice.instances]
        shaping = (choice.rating, choice.reason, choice.notes, inputs, None if inputs else header.patient.key)
        fingerprint = hashlib.sha256(repr(shaping).encode()).hexdigest()
        since = self.assessment.since if self.assessment and self.assessment.fingerprint == fingerprint else now
        about = (study.patient_count > 1, header.patient.id, header.study_date, choice.table(study))
        self.assessment = Assessment(choice.rating, choice.reason, fingerprint, since, *about)
        return superseded

    def _study(self) -> Study:
        return Study.of(image.instance for image in self.images.values())

    def _superseded(self) -> list[Image]:
        """Images under an earlier identity, if every one of them has come again, with new UIDs, under the latest."""
        *latest, latest_birth_date = next(reversed(self.images.values())).instance.header.patient.key
        groups: dict[bool, list[Image]] = {True: [], False: []}
        for image in self.images.values():
            *named, birth_date = image.instance.header.patient.key
            groups[named == latest and birth_date in (latest_birth_date, "")].append(image)
        new, old = ({pixel_part(image.digest) for image in groups[key]} for key in (True, False))
        return groups[False] if old <= new else []
