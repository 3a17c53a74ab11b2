"""The attributes of one object that sorting and choosing need, read once."""

from dataclasses import dataclass, field, replace
from datetime import date
from functools import lru_cache
from typing import TypedDict

from pydicom import Dataset, uid

from dicomnode.imaging.attributes import Attributes, Numbers, UnreadableValueError
from dicomnode.imaging.b_value import read_b_value, read_signal_scale
from dicomnode.imaging.dates import read_date
from dicomnode.imaging.frames import Frame, frames_of, with_converted_attributes
from dicomnode.imaging.limits import MAX_UID_LENGTH
from dicomnode.imaging.parsing import DamagedObjectError, DicomFile
from dicomnode.imaging.patient import Patient
from dicomnode.imaging.scaling import read_rescale

HEADER_FORMAT = "2"
"""Changes when the same file would be read into another Header. Stored headers of another format are read again."""

LOSSY_METHODS = {
    uid.JPEGBaseline8Bit: "ISO_10918_1",
    uid.JPEGExtended12Bit: "ISO_10918_1",
    uid.JPEGLSNearLossless: "ISO_14495_1",
    uid.JPEG2000: "ISO_15444_1",
    uid.HTJ2K: "ISO_15444_15",
}
"""By the transfer syntaxes that can lose detail: the term for Lossy Image Compression Method."""

_ALWAYS_LOSSY = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
_FARTHEST_MM = 1e5
_FINEST_MM = 1e-3
_COSINE_TOLERANCE = 0.01
_CLINICAL_TEXTS = (
    "ReasonForStudy",
    "ReasonForTheRequestedProcedure",
    "RequestedProcedureDescription",
    "AdmittingDiagnosesDescription",
    "AdditionalPatientHistory",
    "StudyComments",
    "PatientComments",
    "ReasonForVisit",
    "RequestedProcedureComments",
    "ImagingServiceRequestComments",
)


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
    """What is known of an object, or of one of its frames, without its pixels. Its repr holds no identity."""

    sop_class_uid: str
    sop_instance_uid: str
    study_uid: str
    series_uid: str
    frame_of_reference_uid: str
    patient: Patient
    accession_number: str = field(repr=False)
    study_date: str = field(repr=False)
    """As written."""
    patient_sex: str
    body_part: str
    study_description: str = field(repr=False)
    series_description: str = field(repr=False)
    protocol_name: str = field(repr=False)
    clinical_text: str = field(repr=False)
    """Why the study was asked for, and the history."""
    coil: str
    series_number: int
    instance_number: int | None
    series_started: str
    """Date and time as written."""
    image_type: tuple[str, ...]
    scanning_sequence: tuple[str, ...]
    echo_time_ms: float | None
    repetition_time_ms: float | None
    b_value: float | None
    rescale: tuple[float, float]
    """Slope and intercept."""
    signal_scale: float | None
    """What makes values comparable between series. None if the header's own factor is unreadable."""
    plane: Plane | None
    """None for anything but one placed slice."""
    frame_number: int | None = None
    """From 1, in the header of a frame."""
    frames: tuple["Header", ...] = ()
    """Of an object that holds several slices."""
    manufacturer: str = ""
    scanner_model: str = ""
    field_strength_t: float | None = None
    is_lossy: bool = False
    is_colour: bool = False
    acquired: str = ""
    """The time of acquisition, as written."""
    slice_step_mm: float | None = None
    """As stated. It is only a check: the true step comes from the positions."""
    b_value_is_unreadable: bool = False
    unreadable: tuple[str, ...] = ()
    """Keywords of attributes that are needed, present, and make no sense."""

    @property
    def image_number(self) -> int | None:
        """As a viewer shows it."""
        return self.frame_number or self.instance_number

    @property
    def study_day(self) -> date | None:
        """The study's date, if it states a valid one."""
        return read_date(self.study_date)


class _OfImage(TypedDict):
    """The fields of a Header that can differ from frame to frame."""

    image_type: tuple[str, ...]
    scanning_sequence: tuple[str, ...]
    echo_time_ms: float | None
    repetition_time_ms: float | None
    b_value: float | None
    b_value_is_unreadable: bool
    rescale: tuple[float, float]
    signal_scale: float | None
    plane: Plane | None
    is_colour: bool
    acquired: str
    slice_step_mm: float | None
    unreadable: tuple[str, ...]


def read_header(source: DicomFile | Dataset) -> Header:
    """Raises DamagedObjectError, also for an object without the UIDs that place it in a study."""
    if isinstance(source, Dataset):
        return header_of(Attributes.of_dataset(source), "")
    return header_of(Attributes.of_file(source), source.transfer_syntax)


def header_of(top_level: Attributes, transfer_syntax: str) -> Header:
    """As `read_header`, from attributes that are at hand."""
    attributes = with_converted_attributes(top_level)
    text = attributes.text
    instance_number = attributes.number_or_none("InstanceNumber")
    header = Header(
        sop_class_uid=_required_uid(attributes, "SOPClassUID"),
        sop_instance_uid=_required_uid(attributes, "SOPInstanceUID"),
        study_uid=_required_uid(attributes, "StudyInstanceUID"),
        series_uid=_required_uid(attributes, "SeriesInstanceUID"),
        frame_of_reference_uid=text("FrameOfReferenceUID"),
        patient=Patient(text("PatientID"), text("PatientName").rstrip("="), text("PatientBirthDate")),
        accession_number=text("AccessionNumber"),
        study_date=text("StudyDate"),
        patient_sex=text("PatientSex").upper(),
        body_part=text("BodyPartExamined").upper(),
        study_description=text("StudyDescription"),
        series_description=text("SeriesDescription"),
        protocol_name=text("ProtocolName"),
        clinical_text=_read_clinical_text(attributes),
        coil=text("ReceiveCoilName"),
        series_number=int(attributes.number_or_none("SeriesNumber") or 0),
        instance_number=None if instance_number is None else int(instance_number),
        series_started=text("SeriesDate") + text("SeriesTime"),
        manufacturer=text("Manufacturer"),
        scanner_model=text("ManufacturerModelName"),
        field_strength_t=attributes.number_or_none("MagneticFieldStrength"),
        is_lossy=_is_lossy(text("LossyImageCompression"), transfer_syntax),
        **_read_image(Frame(top_level)),
    )
    frames = [
        replace(header, frame_number=number, **_read_frame(frame))
        for number, frame in enumerate(frames_of(top_level), 1)
    ]
    return replace(header, frames=tuple(frames)) if frames else header


def _required_uid(attributes: Attributes, keyword: str) -> str:
    value = attributes.text(keyword)
    if not value:
        raise DamagedObjectError(f"it has no {keyword}")
    if len(value) > MAX_UID_LENGTH:
        raise DamagedObjectError(f"it has a UID of more than {MAX_UID_LENGTH} characters")
    return value


def _read_clinical_text(attributes: Attributes) -> str:
    texts = [attributes.text(keyword) for keyword in _CLINICAL_TEXTS]
    try:
        requests = attributes.items("RequestAttributesSequence")[:4]
    except DamagedObjectError:
        requests = []  # The image itself is whole.
    for request in requests:
        texts += [text for text in map(request.text, _CLINICAL_TEXTS) if text not in texts]
    return " | ".join(filter(None, texts))


def _is_lossy(flag: str, transfer_syntax: str) -> bool:
    """A syntax that allows both ways counts as lossy, unless the object says that it is not."""
    if flag in ("01", "1") or transfer_syntax in _ALWAYS_LOSSY:
        return True
    return transfer_syntax in LOSSY_METHODS and flag != "00"


def _read_frame(frame: Frame) -> _OfImage:
    """An enhanced object has names of its own for some facts (PS3.3 C.8.13)."""
    attributes = frame.attributes
    image = _read_image(frame)
    image["image_type"] = attributes.codes("FrameType") or image["image_type"]
    image["acquired"] = attributes.text("FrameAcquisitionDateTime") or image["acquired"]
    if "EffectiveEchoTime" in attributes:
        image["echo_time_ms"] = attributes.number_or_none("EffectiveEchoTime")
    flags = {"EP": "EchoPlanarPulseSequence", "IR": "InversionRecovery"}
    stated = tuple(code for code, keyword in flags.items() if attributes.text(keyword) == "YES")
    image["scanning_sequence"] = stated or image["scanning_sequence"]
    return image


def _read_image(frame: Frame) -> _OfImage:
    attributes = frame.attributes
    image_type = attributes.codes("ImageType")
    unreadable = []
    rescale = (1.0, 0.0)
    plane = None
    try:
        rescale = read_rescale(attributes)
    except UnreadableValueError as error:
        unreadable.append(error.keyword)
    try:
        # A mosaic tiles many slices into one image, and its position is that of none of them.
        if attributes.number("NumberOfFrames") in (None, 0, 1) and "MOSAIC" not in image_type:
            plane = _read_plane(frame)
    except UnreadableValueError as error:
        unreadable.append(error.keyword)
    b_value = read_b_value(attributes)
    return _OfImage(
        image_type=image_type,
        scanning_sequence=attributes.codes("ScanningSequence"),
        echo_time_ms=attributes.number_or_none("EchoTime"),
        repetition_time_ms=attributes.number_or_none("RepetitionTime"),
        b_value=b_value.value,
        b_value_is_unreadable=b_value.is_unreadable,
        rescale=rescale,
        signal_scale=read_signal_scale(attributes, attributes.number_or_none("RescaleSlope") or 1.0),
        plane=plane,
        is_colour=attributes.text("PhotometricInterpretation").startswith(("RGB", "YBR", "PALETTE")),
        acquired=attributes.text("AcquisitionTime"),
        slice_step_mm=attributes.number_or_none("SpacingBetweenSlices"),
        unreadable=tuple(unreadable),
    )


def _read_plane(frame: Frame) -> Plane | None:
    attributes = frame.attributes
    rows, columns = frame.tile_size or (attributes.number("Rows"), attributes.number("Columns"))
    spacing = attributes.numbers("PixelSpacing", 2)
    orientation = attributes.numbers("ImageOrientationPatient", 6)
    position = attributes.numbers("ImagePositionPatient", 3)
    if not (rows and columns and spacing and orientation and position) or min(rows, columns) < 1:
        return None
    if not _FINEST_MM <= min(spacing) <= max(spacing) <= _FARTHEST_MM:
        raise UnreadableValueError("PixelSpacing")
    if max(map(abs, position)) > _FARTHEST_MM:
        raise UnreadableValueError("ImagePositionPatient")
    if not _is_orthonormal(orientation):
        raise UnreadableValueError("ImageOrientationPatient")
    return Plane(int(rows), int(columns), spacing, orientation, position)


@lru_cache(maxsize=64)
def _is_orthonormal(orientation: Numbers) -> bool:
    across = orientation[:3]
    down = orientation[3:]
    errors = (_dot(across, across) - 1, _dot(down, down) - 1, _dot(across, down))
    return all(abs(error) <= _COSINE_TOLERANCE for error in errors)


def _dot(first: Numbers, second: Numbers) -> float:
    return sum(a * b for a, b in zip(first, second, strict=True))
