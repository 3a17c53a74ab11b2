"""What intake tells the coordinator."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import IO

from pydicom import Dataset
from pydicom.uid import KeyObjectSelectionDocumentStorage, RTStructureSetStorage, SegmentationStorage

from dicomnode.imaging import values
from dicomnode.imaging.attributes import Attributes
from dicomnode.imaging.digest import read_header_and_digest
from dicomnode.imaging.header import Header
from dicomnode.imaging.limits import MAX_UID_LENGTH
from dicomnode.imaging.parsing import DamagedObjectError, DicomFile, parse
from dicomnode.network.acceptor import Sender
from dicomnode.node.storage import spool
from dicomnode.node.storage.spool import SpoolDamagedError, SpoolEntry
from dicomnode.result_context import MANUFACTURER

# IHE Imaging Object Change Management. The note that a retention period has ended says nothing against the images.
REJECTION_TITLES = {
    "113001": "Rejected for Quality Reasons",
    "113037": "Rejected for Patient Safety Reasons",
    "113038": "Incorrect Modality Worklist Entry",
}
LABEL_MAP_SEGMENTATION = "1.2.840.10008.5.1.4.1.1.66.7"
OUTLINE_CLASSES = frozenset({SegmentationStorage, LABEL_MAP_SEGMENTATION, RTStructureSetStorage})
# (0020,000D) and (0020,000E) in little endian, with explicit or implicit VR.
_STUDY_AND_SERIES = re.compile(rb"\x20\0\x0d\0.{4}[0-9.]{1,256}\0?\x20\0\x0e\0.{4}[0-9.]{1,256}", re.DOTALL)
_MARK_WITHIN_BYTES = 1 << 15
_STUDY_UID = 0x0020000D
_OWN_UID_ROOT = "2.25."

log = logging.getLogger(__name__)


class ObjectKind(StrEnum):
    """What the node does with an object."""

    IMAGE = "image"
    REJECTION_NOTE = "rejection_note"
    OUTLINES = "outlines"
    """A SEG or RTSTRUCT from another program."""
    DROPPED = "dropped"


@dataclass(frozen=True)
class Arrival:
    """An object that was acknowledged."""

    sender: Sender
    at: float
    header: Header
    digest: str
    kind: ObjectKind
    rejects: tuple[str, ...] | None = None
    """Of a rejection note: the SOP Instance UIDs that it names."""
    entry: SpoolEntry | None = None
    """None for an object that was dropped."""
    pulled: bool | None = None
    """Whether its request named the node as the originator of a C-MOVE. None if the spool does not say."""
    readable: bool = True
    """False for an image that turned out to be unreadable. Its header is then that of another in its series."""


@dataclass(frozen=True)
class Unread:
    """A further image of a series, which is on disk. Its header is read when the sender pauses."""

    like: Arrival
    at: float
    entry: SpoolEntry
    pulled: bool

    def read(self) -> Arrival:
        """Never fails, as the image is acknowledged and must be listed."""
        sender = self.like.sender
        arrival = None
        try:
            with self.entry.open() as file:
                arrival = read_arrival(sender, self.at, file)
        except (DamagedObjectError, SpoolDamagedError, OSError, MemoryError) as error:
            log.warning("An image from %a is unreadable (%s)", sender.title, type(error).__name__)
        arrival = arrival or replace(self.like, at=self.at, readable=False)
        return replace(arrival, entry=self.entry, pulled=self.pulled)


@dataclass(frozen=True)
class Refused:
    """An image or a note that the node does not have. A UID is empty where it could not be read."""

    sender: Sender
    at: float
    study_uid: str
    sop_instance_uid: str
    reason: str


@dataclass(frozen=True)
class AssociationEnded:
    """Nothing more will come from this sender."""

    sender: Sender
    released: bool


Event = Arrival | Refused | AssociationEnded


def series_mark(content: bytes) -> bytes | None:
    """The bytes of the first Study and Series Instance UIDs that stand side by side, found without any parsing."""
    match = _STUDY_AND_SERIES.search(content, 0, _MARK_WITHIN_BYTES)
    return match[0] if match else None


def read_arrival(sender: Sender, at: float, file: IO[bytes]) -> Arrival | None:
    """Reads an object of a class that is kept. None for the node's own result. Raises DamagedObjectError."""
    header, digest = read_header_and_digest(file)
    if is_own_result(header):
        return None
    if header.sop_class_uid in OUTLINE_CLASSES:
        return Arrival(sender, at, header, digest, ObjectKind.OUTLINES)
    if header.sop_class_uid != KeyObjectSelectionDocumentStorage:
        return Arrival(sender, at, header, digest, ObjectKind.IMAGE)
    file.seek(0)
    rejects = _rejected_by(parse(file))
    return Arrival(sender, at, header, digest, ObjectKind.REJECTION_NOTE if rejects else ObjectKind.DROPPED, rejects)


def is_own_result(header: Header) -> bool:
    """A viewer that saves corrected outlines may keep their Manufacturer, but gives them a UID of its own."""
    is_corrected = header.sop_class_uid in OUTLINE_CLASSES and not header.sop_instance_uid.startswith(_OWN_UID_ROOT)
    return header.manufacturer == MANUFACTURER and not is_corrected


def read_refused(sender: Sender, at: float, file: IO[bytes], reason: str) -> Refused | None:
    """Reads what it can from a part of an object. None for outlines, as a study is whole without them."""
    try:
        attributes = Attributes.of_file(DicomFile(file, stop_tag=_STUDY_UID + 1))
    except (DamagedObjectError, MemoryError):
        return Refused(sender, at, "", "", reason)
    if attributes.text("SOPClassUID") in OUTLINE_CLASSES:
        return None
    study_uid = attributes.text("StudyInstanceUID")[:MAX_UID_LENGTH]
    return Refused(sender, at, study_uid, attributes.text("SOPInstanceUID")[:MAX_UID_LENGTH], reason)


def recovered_events(path: Path, start: int) -> Iterator[Event]:
    """The events for what a spool file holds from `start` on, as after a kill or the loss of the index."""
    sender = None
    for member in spool.recover(path, start):
        sender = sender or Sender(member.caller, member.address)
        event = _recovered_event(sender, member)
        if event:
            yield event
    if sender:
        yield AssociationEnded(sender, released=False)


def _recovered_event(sender: Sender, member: spool.Recovered) -> Arrival | Refused | None:
    try:
        with member.entry.open() as file:
            arrival = read_arrival(sender, member.received_at, file)
    except (DamagedObjectError, SpoolDamagedError):
        with member.entry.open_unchecked() as file:
            lost = read_refused(sender, member.received_at, file, "it is damaged in the spool")
        # A member that retention has blanked names no study.
        return lost if lost and lost.study_uid else None
    if arrival is None or arrival.kind is ObjectKind.DROPPED:
        return None
    return replace(arrival, entry=member.entry, pulled=member.pulled)


def _rejected_by(note: Dataset) -> tuple[str, ...] | None:
    title = values.first_item(note, "ConceptNameCodeSequence")
    if title is None or values.text(title, "CodeValue") not in REJECTION_TITLES:
        return None
    holders = []
    for study in values.sequence(note, "CurrentRequestedProcedureEvidenceSequence"):
        holders += values.sequence(study, "ReferencedSeriesSequence")
    holders += values.sequence(note, "ContentSequence")
    references = [reference for holder in holders for reference in values.sequence(holder, "ReferencedSOPSequence")]
    named = [values.text(reference, "ReferencedSOPInstanceUID")[:MAX_UID_LENGTH] for reference in references]
    # With the note's own UID, one that names nothing still counts once.
    return (values.text(note, "SOPInstanceUID"), *named)
