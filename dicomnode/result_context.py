"""What an encoder needs beside the findings: derived UIDs, the modules that all objects share, and their sources."""

import hashlib
import re
import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any

from pydicom import Dataset, FileMetaDataset
from pydicom.uid import UID, ExplicitVRLittleEndian, MRImageStorage, RTStructureSetStorage
from pydicom.valuerep import format_number_as_ds

from dicomnode import __version__
from dicomnode.choice import Choice
from dicomnode.identity import TYPE_2, PatientAndStudy, unchecked_element
from dicomnode.imaging.character_sets import UTF_8, CharacterSet
from dicomnode.imaging.header import LOSSY_METHODS
from dicomnode.imaging.instance import Instance
from dicomnode.imaging.stack import Stack, plane_of
from dicomnode.imaging.writing import Elements, OwnText, encoded_elements
from dicomnode.outputs import Output

MANUFACTURER = "dicomnode"

_SERIAL_NUMBER = "research"
_LONG_STRING_LENGTH = 64
_PIXEL_KEYWORDS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")


def derived_uid(*parts: str) -> UID:
    """The same parts always give the same UID (PS3.5 B.2)."""
    digest = hashlib.sha256("\0".join(parts).encode()).digest()
    return UID(f"2.25.{uuid.UUID(bytes=digest[:16], version=4).int}")


def copied_digest(identity: Instance) -> str:
    """Changes with anything that a result copies from this image."""
    return PatientAndStudy(identity.read_attributes()).digest


@dataclass(frozen=True)
class Reference:
    """Names one DICOM object."""

    sop_class_uid: str
    series_uid: str
    sop_instance_uid: str


@dataclass(frozen=True)
class Lineage:
    """Where a result stands among those of its study."""

    revision: int = 1
    replaces: tuple[Reference, ...] = ()


@dataclass(frozen=True)
class ResultContext:
    """The study that a result belongs to, and the means to write objects that join it."""

    key: str
    """A digest of all that shapes the result."""
    choice: Choice
    identity: Instance
    """The image whose patient and study the result joins."""
    lineage: Lineage
    outputs: Mapping[str, Output]
    analysed: bool
    written: dict[str, Sequence[Dataset]] = field(default_factory=dict)
    """The objects of the encoders that have run, by output name."""
    model_version: str = ""
    made_at: datetime = field(default_factory=lambda: datetime.now().astimezone())
    _series_elements: dict[tuple[str, str], Elements] = field(default_factory=dict, init=False, repr=False)
    _study_elements: dict[CharacterSet, Elements] = field(default_factory=dict, init=False, repr=False)

    def uid(self, purpose: str) -> UID:
        """The same for the same purpose in the same result."""
        return derived_uid(self.key, purpose)

    def naming(self, output: str, instance_number: int = 1) -> dict[str, Any]:
        """Where an object belongs and who made it, as the arguments of highdicom's constructors."""
        return {
            "series_instance_uid": self.uid(f"{output} series"),
            "series_number": self.outputs[output].series_number,
            "series_description": self._series_description(output),
            "sop_instance_uid": self.uid(f"{output} {instance_number}"),
            "instance_number": instance_number,
            "manufacturer": MANUFACTURER,
            "manufacturer_model_name": MANUFACTURER,
            "software_versions": __version__,
            "device_serial_number": _SERIAL_NUMBER,
        }

    def _series_description(self, output: str) -> str:
        prefix = "" if self.analysed else "NOT ANALYSED "
        suffix = "" if self.lineage.revision == 1 else f" rev {self.lineage.revision}"
        return (prefix + self.outputs[output].description)[: _LONG_STRING_LENGTH - len(suffix)] + suffix

    def new_object(self, output: str, modality: str, instance_number: int = 1) -> Dataset:
        """An object with its series and its UIDs, for classes that highdicom does not write from scanners' headers."""
        if (output, modality) not in self._series_elements:
            self._series_elements[output, modality] = self._new_series(output, modality)
        dataset = Dataset(dict(self._series_elements[output, modality]))
        dataset.SeriesDescription = self._series_description(output)
        dataset.add(unchecked_element("SOPInstanceUID", self.uid(f"{output} {instance_number}")))
        dataset.InstanceNumber = instance_number
        dataset.preamble = bytes(128)
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        return dataset

    def _new_series(self, output: str, modality: str) -> Elements:
        series = Dataset()
        series.SOPClassUID = self.outputs[output].sop_classes[0]
        series.SeriesInstanceUID = self.uid(f"{output} series")
        series.SeriesNumber = self.outputs[output].series_number
        series.Modality = modality
        series.InstanceCreationDate = f"{self.made_at:%Y%m%d}"
        series.InstanceCreationTime = f"{self.made_at:%H%M%S}"
        if series.SOPClassUID != RTStructureSetStorage:
            series.ContentDate = series.InstanceCreationDate
            series.ContentTime = series.InstanceCreationTime
        return encoded_elements(series)

    @cached_property
    def identity_dataset(self) -> Dataset:
        """The header of the image whose patient and study the result joins."""
        return self.identity.read_header()

    @cached_property
    def _patient_and_study(self) -> PatientAndStudy:
        return PatientAndStudy(self.identity.read_attributes())

    def finish(self, dataset: Dataset) -> None:
        """Joins an object to its patient and study, and names the equipment. Nothing may change it afterwards.

        The images' character set is kept wherever it can be, as some archives match names byte for byte.
        """
        source = self._patient_and_study
        own_text = OwnText(dataset)
        character_set = source.character_set
        if not own_text.fits(character_set) and source.can_change_character_set:
            character_set = CharacterSet((UTF_8,))
        own_text.declare(character_set)
        if character_set not in self._study_elements:
            self._study_elements[character_set] = self._new_study(character_set)
        for element in self._study_elements[character_set].values():
            dataset[element.tag] = element
        if any(keyword in dataset for keyword in _PIXEL_KEYWORDS):
            dataset.update(self._lossy_compression)

    def _new_study(self, character_set: CharacterSet) -> Elements:
        common = Dataset()
        common.update(self._patient_and_study.descriptions)
        common.add(unchecked_element("StudyInstanceUID", self.identity.header.study_uid))
        common.SeriesDate = f"{self.made_at:%Y%m%d}"
        common.SeriesTime = f"{self.made_at:%H%M%S}"
        common.Manufacturer = MANUFACTURER
        common.ManufacturerModelName = MANUFACTURER
        common.DeviceSerialNumber = _SERIAL_NUMBER
        model_version = re.sub(r"[^ -\[\]-~]", "_", self.model_version)[:_LONG_STRING_LENGTH]
        common.SoftwareVersions = [__version__, model_version] if model_version else __version__
        identity = self._patient_and_study.identity_elements(character_set)
        return encoded_elements(common, character_set) | {element.tag: element for element in identity}

    @cached_property
    def _lossy_compression(self) -> Dataset:
        """What is derived from lossy images is lossy too (PS3.3 C.7.6.1.1.5)."""
        flags = Dataset()
        image = next((image for image in self.choice.instances if image.header.is_lossy), None)
        if image is None:
            return flags
        flags.LossyImageCompression = "01"
        pixels = image.read_pixels()
        stated = pixels.attributes
        method = stated.codes("LossyImageCompressionMethod")[-1:]
        ratio = stated.number_or_none("LossyImageCompressionRatio")
        if pixels.transfer_syntax in LOSSY_METHODS:
            method = (LOSSY_METHODS[pixels.transfer_syntax],)
            ratio = ratio or pixels.compression_ratio
        if ratio and method and re.fullmatch(r"[A-Z0-9_]{1,16}", method[0]):
            flags.LossyImageCompressionMethod = method[0]
            flags.LossyImageCompressionRatio = format_number_as_ds(round(ratio, 2))
        return flags

    @cached_property
    def _stand_in_study(self) -> Elements:
        study = Dataset()
        for keyword in TYPE_2:
            study.add(unchecked_element(keyword, None))
        study.PatientName = "Patient^Unknown"  # highdicom warns about a name of one part, even an empty one.
        return encoded_elements(study)

    def source(self, instance: Instance) -> Dataset:
        """A header for highdicom, which refuses values that scanners write. `finish` brings the true patient in."""
        header = instance.header
        uids = (
            unchecked_element("SOPClassUID", header.sop_class_uid),
            unchecked_element("SOPInstanceUID", header.sop_instance_uid),
            unchecked_element("SeriesInstanceUID", header.series_uid),
            unchecked_element("StudyInstanceUID", header.study_uid),
        )
        return Dataset(self._stand_in_study | {element.tag: element for element in uids})

    def source_slices(self, stack: Stack) -> list[Dataset]:
        """As `source`, with geometry. All slices get one orientation, since highdicom refuses the least difference.

        A frame is passed off as a single image. `refer_to_frames` then puts the references right.
        """
        shared = Dataset()
        frame_of_reference = stack.frame_of_reference_uid or derived_uid(stack.header.series_uid)
        shared.add(unchecked_element("FrameOfReferenceUID", frame_of_reference))
        shared.Rows = stack.plane.rows
        shared.Columns = stack.plane.columns
        shared.PixelSpacing = _decimal_strings(stack.plane.pixel_spacing_mm)
        shared.ImageOrientationPatient = _decimal_strings(stack.plane.orientation)
        shared.SliceThickness = round(float(stack.grid.steps_lps_mm[0] @ stack.normal), 5)
        shared.SpacingBetweenSlices = shared.SliceThickness
        datasets = []
        for image in stack.instances:
            dataset = self.source(image)
            dataset.update(shared)
            dataset.ImagePositionPatient = _decimal_strings(plane_of(image).position_lps_mm)
            if image.header.frame_number:
                dataset.SOPClassUID = MRImageStorage
                dataset.SOPInstanceUID = _stand_in_uid(image)
            datasets.append(dataset)
        return datasets


def image_reference(image: Instance) -> Dataset:
    """The item that names an image, or a frame of one."""
    header = image.header
    item = Dataset()
    item.add(unchecked_element("ReferencedSOPClassUID", header.sop_class_uid))
    item.add(unchecked_element("ReferencedSOPInstanceUID", header.sop_instance_uid))
    if header.frame_number and header.sop_class_uid != MRImageStorage:
        item.ReferencedFrameNumber = header.frame_number
    return item


def refer_to_frames(dataset: Dataset, stack: Stack) -> None:
    """Replaces the references to the stand-ins of `source_slices` by references to the frames themselves."""
    frames = {_stand_in_uid(image): image.header for image in stack.instances if image.header.frame_number}
    if not frames:
        return
    for element in list(dataset.iterall()):
        if element.keyword not in ("SourceImageSequence", "ReferencedInstanceSequence"):
            continue
        distinct = {}
        for item in element.value:
            header = frames.get(item.ReferencedSOPInstanceUID)
            if header:
                item.add(unchecked_element("ReferencedSOPClassUID", header.sop_class_uid))
                item.add(unchecked_element("ReferencedSOPInstanceUID", header.sop_instance_uid))
                if element.keyword == "SourceImageSequence":
                    item.ReferencedFrameNumber = header.frame_number
            distinct[item.ReferencedSOPInstanceUID, item.get("ReferencedFrameNumber")] = item
        element.value = list(distinct.values())


def _stand_in_uid(frame: Instance) -> UID:
    return derived_uid(frame.header.sop_instance_uid, str(frame.header.frame_number))


def _decimal_strings(numbers: Iterable[float]) -> list[str]:
    return [format_number_as_ds(number) for number in numbers]
