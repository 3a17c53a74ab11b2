"""The attributes of one object that sorting and choosing need, read once."""

import hashlib
from dataclasses import dataclass, field, replace
from typing import Any

from pydicom import Dataset

from dicomnode.imaging import values
from dicomnode.imaging.b_value import read_b_value, read_signal_scale
from dicomnode.imaging.frames import flattened_frames
from dicomnode.imaging.limits import MAX_UID_LENGTH

_FARTHEST_MM, _FINEST_MM = 1e5, 1e-3
_CLINICAL_TEXTS = (
    "ReasonForStudy",
    "ReasonForTheRequestedProcedure",
    "RequestedProcedureDescription",
    "AdmittingDiagnosesDescription",
    "AdditionalPatientHistory",
    "StudyComments",
)


@dataclass(frozen=True, slots=True)
class Patient:
    id: str
    name: str
    birth_date: str

    def __repr__(self) -> str:
        return "Patient(...)"  # Keeps identity out of logs and tracebacks.

    @property
    def key(self) -> tuple[str, str, str]:
        """Equal for two spellings of one identity: letter case and empty name parts do not count."""
        return self.id, self.name.casefold().rstrip("^= "), self.birth_date


@dataclass(frozen=True, slots=True)
class Plane:
    """Image Plane module, PS3.3 C.7.6.2."""

    rows: int
    columns: int
    pixel_spacing_mm: tuple[float, ...]
    """Between rows, then between columns."""
    orientation: tuple[float, ...]
    position_lps_mm: tuple[float, ...]


@dataclass(frozen=True, slots=True)
class Header:
    sop_class_uid: str
    sop_instance_uid: str
    study_uid: str
    series_uid: str
    frame_of_reference_uid: str
    patient: Patient
    accession_number: str = field(repr=False)
    study_date: str = field(repr=False)
    patient_sex: str
    body_part: str
    study_description: str = field(repr=False)
    series_description: str = field(repr=False)
    protocol_name: str = field(repr=False)
    clinical_text: str = field(repr=False)
    """Why the study was asked for, and the history."""
    coil: str
    series_number: int
    instance_number: int | None = field(repr=False)
    series_started: str
    """Date and time as written, which sort as text."""
    image_type: tuple[str, ...]
    scanning_sequence: tuple[str, ...]
    echo_time_ms: float | None
    repetition_time_ms: float | None
    b_value: float | None
    rescale: tuple[float, float]
    """Slope and intercept."""
    signal_scale: float
    plane: Plane | None
    """None for anything but one placed slice."""
    frame_number: int | None = None
    """From 1, in the header of a frame."""
    frames: tuple["Header", ...] = ()
    """Of an object that holds several slices."""

    @property
    def image_number(self) -> int | None:
        """As a viewer shows it."""
        return self.frame_number or self.instance_number


def read_header(dataset: Dataset) -> Header:
    """Raises ValueError for an object without the UIDs that place it in a study."""
    uids = {
        keyword: values.text(dataset, keyword)
        for keyword in ("SOPClassUID", "SOPInstanceUID", "StudyInstanceUID", "SeriesInstanceUID")
    }
    if missing := [keyword for keyword, uid in uids.items() if not uid]:
        raise ValueError(f"it has no {missing[0]}")
    if max(map(len, uids.values())) > MAX_UID_LENGTH:
        raise ValueError(f"it has a UID of more than {MAX_UID_LENGTH} characters")
    header = Header(
        sop_class_uid=uids["SOPClassUID"],
        sop_instance_uid=uids["SOPInstanceUID"],
        study_uid=uids["StudyInstanceUID"],
        series_uid=uids["SeriesInstanceUID"],
        frame_of_reference_uid=values.text(dataset, "FrameOfReferenceUID"),
        patient=Patient(*(values.text(dataset, key) for key in ("PatientID", "PatientName", "PatientBirthDate"))),
        accession_number=values.text(dataset, "AccessionNumber"),
        study_date=values.text(dataset, "StudyDate"),
        patient_sex=values.text(dataset, "PatientSex").upper(),
        body_part=values.text(dataset, "BodyPartExamined").upper(),
        study_description=values.text(dataset, "StudyDescription"),
        series_description=values.text(dataset, "SeriesDescription"),
        protocol_name=values.text(dataset, "ProtocolName"),
        clinical_text=" | ".join(filter(None, (values.text(dataset, keyword) for keyword in _CLINICAL_TEXTS))),
        coil=values.text(dataset, "ReceiveCoilName"),
        series_number=int(values.number(dataset, "SeriesNumber") or 0),
        instance_number=None if (number := values.number(dataset, "InstanceNumber")) is None else int(number),
        series_started=values.text(dataset, "SeriesDate") + values.text(dataset, "SeriesTime"),
        **_read_image(dataset),
    )
    frames = (replace(header, **_read_image(one), frame_number=n) for n, one in enumerate(flattened_frames(dataset), 1))
    return replace(header, frames=own) if (own := tuple(frames)) else header


def _read_image(dataset: Dataset) -> dict[str, Any]:
    """What can differ from frame to frame."""
    # A mosaic tiles many slices into one image, and its position is that of none of them.
    image_type = values.codes(dataset, "ImageType")
    one_slice = (values.number(dataset, "NumberOfFrames") or 1) == 1 and "MOSAIC" not in image_type
    return {
        "image_type": image_type,
        "scanning_sequence": values.codes(dataset, "ScanningSequence"),
        "echo_time_ms": values.number(dataset, "EchoTime"),
        "repetition_time_ms": values.number(dataset, "RepetitionTime"),
        "b_value": read_b_value(dataset),
        "rescale": _read_rescale(dataset),
        "signal_scale": read_signal_scale(dataset),
        "plane": _read_plane(dataset) if one_slice else None,
    }


def _read_rescale(dataset: Dataset) -> tuple[float, float]:
    """A Real World Value Mapping in units of diffusivity comes before the rescale attributes."""
    mapping = values.first_item(dataset, "RealWorldValueMappingSequence")
    unit = values.first_item(mapping, "MeasurementUnitsCodeSequence") if mapping else None
    if (
        mapping
        and unit
        and "m2/" in values.text(unit, "CodeValue")
        and (slope := values.number(mapping, "RealWorldValueSlope"))
    ):
        return slope, values.number(mapping, "RealWorldValueIntercept") or 0.0
    return values.number(dataset, "RescaleSlope") or 1.0, values.number(dataset, "RescaleIntercept") or 0.0


def _read_plane(dataset: Dataset) -> Plane | None:
    rows, columns = values.number(dataset, "Rows"), values.number(dataset, "Columns")
    spacing = values.numbers(dataset, "PixelSpacing", 2)
    orientation = values.numbers(dataset, "ImageOrientationPatient", 6)
    position = values.numbers(dataset, "ImagePositionPatient", 3)
    if not (rows and columns and spacing and orientation and position) or min(*spacing, rows, columns) <= 0:
        return None
    if max(map(abs, (*spacing, *position))) > _FARTHEST_MM or min(spacing) < _FINEST_MM:
        return None
    across, down = orientation[:3], orientation[3:]
    products = [(across, across, 1), (down, down, 1), (across, down, 0)]
    if not all(abs(sum(a * b for a, b in zip(u, v, strict=True)) - expected) <= 0.01 for u, v, expected in products):
        return None
    return Plane(int(rows), int(columns), spacing, orientation, position)


def content_digest(dataset: Dataset, header: Header) -> str:
    """Changes with the pixels, geometry or identity, but not with the VR encoding or with tags that a PACS adds."""
    copied_to_results = [values.text(dataset, key) for key in ("AccessionNumber", "StudyID", "StudyDate")]
    patient = header.patient
    digest = hashlib.sha256(repr((header, patient.id, patient.name, patient.birth_date, copied_to_results)).encode())
    return f"{digest.hexdigest()[:32]}-{hashlib.sha256(dataset.get('PixelData') or b'').hexdigest()[:32]}"


def pixel_part(digest: str) -> str:
    return digest.partition("-")[2]
