"""The digest by which a repeat of an object is told from a correction.

It has three parts: the image's description, its pixels, and its free text. It does not change with the VR encoding,
or with tags that a PACS adds. Data folders of release 0.1.0 hold the first two parts, so their spelling is fixed.
"""

import hashlib
from collections.abc import Iterable
from typing import IO

from dicomnode.imaging.attributes import Attributes
from dicomnode.imaging.header import Header, header_of
from dicomnode.imaging.parsing import DicomFile

_PART_LENGTH = 32
_FIELDS_BEFORE_PATIENT = ("sop_class_uid", "sop_instance_uid", "study_uid", "series_uid", "frame_of_reference_uid")
_FIELDS_AFTER_PATIENT = (
    "patient_sex",
    "body_part",
    "coil",
    "series_number",
    "series_started",
    "image_type",
    "scanning_sequence",
    "echo_time_ms",
    "repetition_time_ms",
    "b_value",
    "rescale",
    "signal_scale",
)
_PLANE_FIELDS = ("rows", "columns", "pixel_spacing_mm", "orientation", "position_lps_mm")
_TEXT_FIELDS = ("study_description", "series_description", "protocol_name", "clinical_text", "instance_number")


def read_header_and_digest(file: IO[bytes]) -> tuple[Header, str]:
    """It holds only a piece of the pixels at a time. Raises DamagedObjectError."""
    opened = DicomFile(file)
    attributes = Attributes.of_file(opened)
    header = header_of(attributes, opened.transfer_syntax)
    return header, digest_of(header, attributes, opened.pixel_chunks())


def digest_of(header: Header, attributes: Attributes, pixel_chunks: Iterable[bytes]) -> str:
    """The digest of an object that is already open."""
    patient = header.patient
    study = [header.accession_number, attributes.text("StudyID"), header.study_date]
    description = f"({_spelt(header)}, {patient.id!r}, {patient.name!r}, {patient.birth_date!r}, {study!r})"
    return f"{_part([description.encode()])}-{_part(pixel_chunks)}-{_text_part(header)}"


def image_part(digest: str) -> str:
    """Without the free text. This is the whole digest of release 0.1.0."""
    return digest[: 2 * _PART_LENGTH + 1]


def pixel_part(digest: str) -> str:
    """Equal for the same pixels under any header."""
    return digest[_PART_LENGTH + 1 : 2 * _PART_LENGTH + 1]


def with_text(digest: str, header: Header) -> str:
    """Completes a digest that release 0.1.0 stored."""
    return digest if digest != image_part(digest) else f"{digest}-{_text_part(header)}"


def _text_part(header: Header) -> str:
    return _part([repr([getattr(header, name) for name in _TEXT_FIELDS]).encode()])


def _part(chunks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()[:_PART_LENGTH]


def _spelt(header: Header) -> str:
    plane = f"Plane({_listed(header.plane, _PLANE_FIELDS)})" if header.plane else "None"
    frames = ", ".join(map(_spelt, header.frames)) + ("," if len(header.frames) == 1 else "")
    before = _listed(header, _FIELDS_BEFORE_PATIENT)
    after = _listed(header, _FIELDS_AFTER_PATIENT)
    last = f"plane={plane}, frame_number={header.frame_number}, frames=({frames})"
    return f"Header({before}, patient=Patient(...), {after}, {last})"


def _listed(record: object, names: Iterable[str]) -> str:
    return ", ".join([f"{name}={getattr(record, name)!r}" for name in names])
