"""What the pipeline makes of a study's images, and how those compare with the images of an earlier result."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import NamedTuple

from dicomnode.choice import Cause, Chooser, Rating, SeriesRow, decide
from dicomnode.imaging.digest import image_part, pixel_part
from dicomnode.imaging.header import Header
from dicomnode.imaging.instance import Instance
from dicomnode.imaging.patient import Patient
from dicomnode.imaging.study import Study
from dicomnode.node.lifecycle import Inputs
from dicomnode.node.storage import queries
from dicomnode.node.storage.manifest import ImageMark, digest_of_uids, short_digest
from dicomnode.node.storage.records import Identity


class Image(NamedTuple):
    """An image that a study holds."""

    row_id: int
    """In `instances`. A later arrival has a higher one."""
    instance: Instance
    digest: str

    @property
    def uid(self) -> str:
        return self.instance.header.sop_instance_uid

    @property
    def patient(self) -> Patient:
        return self.instance.header.patient

    def mark(self) -> ImageMark:
        """What a result records of it."""
        parts = (self.uid, pixel_part(self.digest), image_part(self.digest), self.digest)
        return ImageMark(*map(short_digest, parts))


@dataclass(frozen=True)
class Assessment:
    """The pipeline's decision on a set of images."""

    rating: Rating
    cause: Cause | None
    reason: str | None
    fingerprint: str
    """Changes with anything that can change a result."""
    has_all_images: bool = False
    identity: Identity | None = None
    study_day: date | None = None
    chosen: Sequence[Image] = ()
    series: list[SeriesRow] = field(default_factory=list)

    def marks(self) -> list[ImageMark]:
        """Of the chosen images."""
        return [image.mark() for image in self.chosen]

    def digest_of_chosen_uids(self) -> str:
        """As a manifest has it."""
        return digest_of_uids(image.uid for image in self.chosen)


NO_IMAGES = Assessment(Rating.USABLE, Cause.MISSING_IMAGES, "none of its images is left", "")


def identity_of(header: Header) -> Identity:
    """Whom an object is filed under."""
    return queries.storable(header.accession_number, header.patient.id, header.patient.name)


def assess(pipeline: Chooser, images: Collection[Image]) -> Assessment:
    """Reads headers only."""
    if not images:
        return NO_IMAGES
    study = Study.of(image.instance for image in images)
    choice = decide(pipeline, study)
    header = choice.identity(study).header
    by_uid = {image.uid: image for image in images}
    chosen = [by_uid[instance.header.sop_instance_uid] for instance in choice.instances]
    # Without chosen images, the identity is all that tells one report from another.
    content = [image.digest for image in chosen] or [*header.patient.key, header.accession_number]
    shaping = (choice.rating, choice.reason, choice.notes, choice.warnings, content)
    return Assessment(
        rating=choice.rating,
        cause=choice.cause,
        reason=choice.reason,
        fingerprint=hashlib.sha256(repr(shaping).encode()).hexdigest(),
        has_all_images=choice.has_all_images,
        identity=identity_of(header),
        study_day=header.study_day,
        chosen=chosen,
        series=choice.rows(study),
    )


def assess_if_possible(pipeline: Chooser, images: Collection[Image]) -> Assessment | None:
    """None for headers that trip the pipeline. The study fails at its own next step, and no other study is stopped."""
    try:
        return assess(pipeline, images)
    except Exception:  # noqa: BLE001
        return None


def what_became_of(used: Sequence[ImageMark], images: Collection[Image], were_deleted: bool) -> Inputs:
    """Compares the images that a result was made from with those that its study holds now."""
    held = {mark.uid: mark for mark in (image.mark() for image in images)}
    used_uids = {mark.uid for mark in used}
    other_pixels = {mark.pixels for mark in held.values() if mark.uid not in used_uids}
    absent = [mark for mark in used if mark.uid not in held]
    if were_deleted and any(mark.pixels not in other_pixels for mark in absent):
        return Inputs.EXPIRED
    if absent:
        return Inputs.CORRECTED
    for mark in used:
        if held[mark.uid].pixels == mark.pixels and held[mark.uid].whole != mark.whole:
            return Inputs.CORRECTED
    came_under_new_uids = bool(used) and all(mark.pixels in other_pixels for mark in used)
    return Inputs.CORRECTED if came_under_new_uids else Inputs.UNCHANGED
