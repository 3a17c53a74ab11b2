"""What intake tells the coordinator."""

import io
import logging
import re
from dataclasses import dataclass, replace

from pydicom import Dataset
from pydicom.uid import KeyObjectSelectionDocumentStorage

from dicomnode.imaging import values
from dicomnode.imaging.header import Header, content_digest, read_header
from dicomnode.imaging.parsing import DAMAGE, parse
from dicomnode.node.storage.spool import SpoolEntry
from dicomnode.result_context import MANUFACTURER

# IHE Imaging Object Change Management. The note that a retention period has ended says nothing against the images.
REJECTION_TITLES = {
    "113001": "Rejected for Quality Reasons",
    "113037": "Rejected for Patient Safety Reasons",
    "113038": "Incorrect Modality Worklist Entry",
}
# (0020,000D) and (0020,000E) in little endian, with explicit or implicit VR.
_STUDY_AND_SERIES = re.compile(rb"\x20\0\x0d\0.{4}[0-9.]{1,64}\0?\x20\0\x0e\0.{4}[0-9.]{1,64}", re.DOTALL)
_MARK_WITHIN_BYTES = 1 << 15

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Sender:
    """One association."""

    title: str
    address: str


@dataclass(frozen=True)
class Arrival:
    sender: Sender
    at: float
    header: Header
    digest: str
    rejects: tuple[str, ...] | None
    """Of a rejection note: the SOP Instance UIDs that it names."""
    entry: SpoolEntry | None = None
    """None for an object that was dropped, as the pipeline has no use for its class."""
    readable: bool = True

    def spooled_as(self, entry: SpoolEntry) -> "Arrival":
        return replace(self, entry=entry)


@dataclass(frozen=True)
class Unread:
    """A further image of a series, which is on disk. Its header is read when the sender pauses."""

    like: Arrival
    at: float
    entry: SpoolEntry

    def read(self) -> Arrival:
        try:
            arrival = read_arrival(self.like.sender, self.at, self.entry.open().read())
        except DAMAGE as error:
            log.warning("An image from %a is unreadable (%s)", self.like.sender.title, type(error).__name__)
            arrival = None
        return (arrival or replace(self.like, at=self.at, readable=False)).spooled_as(self.entry)


@dataclass(frozen=True)
class AssociationEnded:
    sender: Sender
    released: bool


Event = Arrival | AssociationEnded


def series_mark(content: bytes) -> bytes | None:
    """The bytes of the first Study and Series Instance UIDs that stand side by side, found without any parsing."""
    match = _STUDY_AND_SERIES.search(content, 0, _MARK_WITHIN_BYTES)
    return match[0] if match else None


def read_arrival(sender: Sender, at: float, content: bytes) -> Arrival | None:
    """None for one of the node's own results, routed back. Raises one of DAMAGE."""
    dataset = parse(io.BytesIO(content))
    header = read_header(dataset)
    if values.text(dataset, "Manufacturer") == MANUFACTURER:
        return None
    is_note = header.sop_class_uid == KeyObjectSelectionDocumentStorage
    return Arrival(sender, at, header, content_digest(dataset, header), _rejected_by(dataset) if is_note else None)


def _rejected_by(note: Dataset) -> tuple[str, ...] | None:
    title = values.first_item(note, "ConceptNameCodeSequence")
    if title is None or values.text(title, "CodeValue") not in REJECTION_TITLES:
        return None
    evidence = values.sequence(note, "CurrentRequestedProcedureEvidenceSequence")
    holders = [series for study in evidence for series in values.sequence(study, "ReferencedSeriesSequence")]
    items = [
        item
        for one in (*holders, *values.sequence(note, "ContentSequence"))
        for item in values.sequence(one, "ReferencedSOPSequence")
    ]
    # With the note's own UID, one that names nothing still counts once.
    named = [values.text(item, "ReferencedSOPInstanceUID")[:64] for item in items]
    return (values.text(note, "SOPInstanceUID"), *named)
