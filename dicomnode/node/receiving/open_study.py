"""A study that is still arriving or waiting, held in memory."""

from dataclasses import dataclass, field

from dicomnode.choice import Cause, Chooser
from dicomnode.imaging.digest import pixel_part
from dicomnode.imaging.header import Header
from dicomnode.imaging.patient import Patient
from dicomnode.node.receiving.assessment import Assessment, Image, assess, identity_of
from dicomnode.node.receiving.waits import ArrivalPattern
from dicomnode.node.storage.manifest import short_digest
from dicomnode.node.storage.records import Identity


def identity_digest(header: Header) -> str:
    """What a rejection records, to tell a corrected image from the rejected one."""
    return short_digest("\0".join([*vars(identity_of(header)).values(), header.patient.birth_date]))


@dataclass(frozen=True)
class Correction:
    """The images that a resend under one identity has superseded."""

    superseded: list[Image]
    patient_id: str
    """Of the images that remain."""
    removes_strays: bool = False
    """They were a misfiled minority, and the others have all come again."""


@dataclass
class OpenStudy:
    """The images of a study, and what the pipeline last made of them."""

    id: int
    caller: str
    pattern: ArrivalPattern
    confirmed_patient_id: str | None = None
    settled_through: int = 0
    """Images with a higher number have come since the study's last outcome."""
    rejected: dict[str, str | None] = field(default_factory=dict)
    """The `identity_digest` of each image that a rejection note named, by its UID. None where it is not known."""
    identities: set[Identity] = field(default_factory=set)
    """All that its images have carried."""
    identities_at_opening: frozenset[Identity] = frozenset()
    images: dict[str, Image] = field(default_factory=dict)
    """By SOP Instance UID, in order of arrival."""
    repeated: dict[str, Patient] = field(default_factory=dict)
    """The images that have come again with the same pixels since the study was opened, and whose they were before."""
    had_refusal: bool = False
    """The node has refused an object since the study was opened."""
    assessment: Assessment | None = None
    assessed_at: float | None = None
    unchanged_since: float = 0
    """When the fingerprint last changed."""
    ordered_fingerprint: str | None = None
    """It is known to have a result, or a job for one."""
    changed: bool = True
    """Since the last assessment."""

    def is_rejected(self, header: Header) -> bool:
        """An image that comes again under another identity is a correction of the rejected one."""
        if header.sop_instance_uid not in self.rejected:
            return False
        return self.rejected[header.sop_instance_uid] in (None, identity_digest(header))

    def add(self, image: Image) -> Image | None:
        """Returns the image that it replaces. A repeat replaces the earlier copy too, which may be damaged."""
        replaced = self.images.pop(image.uid, None)
        self.images[image.uid] = image
        is_repeat = replaced is not None and replaced.digest == image.digest
        if replaced and pixel_part(replaced.digest) == pixel_part(image.digest):
            self.repeated.setdefault(image.uid, replaced.patient)
        is_mixed = self.assessment is not None and self.assessment.cause is Cause.MIXED_PATIENTS
        if is_mixed or not is_repeat:
            self.changed = True
        return replaced

    @property
    def has_come_again_in_full(self) -> bool:
        """Whether every image has come since the last outcome."""
        return bool(self.images) and all(image.row_id > self.settled_through for image in self.images.values())

    def assess(self, pipeline: Chooser, now: float) -> Correction | None:
        """Chooses images. If a resend has corrected a study of several patients, it drops the superseded ones first."""
        assessment = assess(pipeline, self.images.values())
        correction = self._correction(pipeline) if assessment.cause is Cause.MIXED_PATIENTS else None
        if correction:
            for image in correction.superseded:
                del self.images[image.uid]
            assessment = assess(pipeline, self.images.values())
        if self.assessment is None or self.assessment.fingerprint != assessment.fingerprint:
            self.unchanged_since = now
        self.assessment = assessment
        self.assessed_at = now
        self.changed = False
        return correction

    def _correction(self, pipeline: Chooser) -> Correction | None:
        latest, earlier = self._split_by_latest_identity()
        if not earlier:
            return None
        identity = identity_of(latest[-1].instance.header)
        patient_id = identity.patient_id
        if _pixels(earlier) <= _pixels(latest):
            return Correction(earlier, patient_id)

        # Otherwise the study must have come again under one identity alone, after an outcome with the wrong one.
        came_since_outcome = all(image.row_id > self.settled_through for image in latest)
        others_stayed_away = all(image.row_id <= self.settled_through for image in earlier)
        if not (came_since_outcome and others_stayed_away):
            return None
        is_majority = len(latest) > len(_pixels(earlier) - _pixels(latest))
        was_carried = identity in self.identities_at_opening
        if is_majority and self._is_all_of_one_patient_again(latest, earlier):
            return Correction(earlier, patient_id, removes_strays=was_carried)
        # Other pixels under a name that the study has never carried are another man's, and no correction.
        if patient_id != self.confirmed_patient_id or not was_carried:
            return None
        is_whole_study = is_majority or assess(pipeline, latest).has_all_images
        return Correction(earlier, patient_id) if is_whole_study else None

    def _is_all_of_one_patient_again(self, latest: list[Image], earlier: list[Image]) -> bool:
        """Whether each latest image was there before, and what stayed away was somebody else's even then."""
        owners_by_pixels = {pixel_part(image.digest): image.patient for image in earlier}
        owners = {self.repeated.get(image.uid) or owners_by_pixels.get(pixel_part(image.digest)) for image in latest}
        resent_pixels = _pixels(latest)
        absent = {patient for pixels, patient in owners_by_pixels.items() if pixels not in resent_pixels}
        return all(owner is not None and not any(map(owner.may_be, absent)) for owner in owners)

    def _split_by_latest_identity(self) -> tuple[list[Image], list[Image]]:
        newest = next(reversed(self.images.values())).patient
        spellings = {image.patient for image in self.images.values()}
        alike = {patient for patient in spellings if patient.may_be(newest)}
        latest = [image for image in self.images.values() if image.patient in alike]
        earlier = [image for image in self.images.values() if image.patient not in alike]
        return latest, earlier


def _pixels(images: list[Image]) -> set[str]:
    return {pixel_part(image.digest) for image in images}
