"""What an encoder needs beside the findings: derived UIDs, and source headers that highdicom accepts."""

import copy
import hashlib
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pydicom import DataElement, Dataset, config
from pydicom.charset import convert_encodings, default_encoding
from pydicom.uid import UID, ExplicitVRLittleEndian, MRImageStorage
from pydicom.valuerep import DA, TM, format_number_as_ds

from dicomnode import __version__
from dicomnode.choice import Choice
from dicomnode.imaging import values
from dicomnode.imaging.instance import Instance
from dicomnode.imaging.stack import Stack
from dicomnode.outputs import Output

MANUFACTURER = "dicomnode"

_TYPE_2 = (
    "PatientName",
    "PatientID",
    "PatientBirthDate",
    "PatientSex",
    "StudyDate",
    "StudyTime",
    "StudyID",
    "AccessionNumber",
    "ReferringPhysicianName",
)
_OPTIONAL = (
    "IssuerOfPatientID",
    "IssuerOfPatientIDQualifiersSequence",
    "IssuerOfAccessionNumberSequence",
    "StudyDescription",
    "PatientAge",
    "PatientIdentityRemoved",
    "DeidentificationMethod",
    "DeidentificationMethodCodeSequence",
    "LongitudinalTemporalInformationModified",
)
_OF_IMAGES = (
    "LossyImageCompression",
    "LossyImageCompressionRatio",
    "LossyImageCompressionMethod",
    "PositionReferenceIndicator",
)


def derived_uid(*parts: str) -> UID:
    """The same parts always give the same UID (PS3.5 B.2)."""
    digest = hashlib.sha256("\0".join(parts).encode()).digest()
    return UID(f"2.25.{uuid.UUID(bytes=digest[:16], version=4).int}")


@dataclass(frozen=True)
class Reference:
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

    def uid(self, purpose: str) -> UID:
        return derived_uid(self.key, purpose)

    def naming(self, output: str, instance_number: int = 1) -> dict[str, Any]:
        """Where an object belongs and who made it, as the arguments of highdicom's constructors."""
        own, revision = self.outputs[output], self.lineage.revision
        description = own.description if self.analysed else f"NOT ANALYSED {own.description}"
        return {
            "series_instance_uid": self.uid(f"{output} series"),
            "series_number": own.series_number,
            "series_description": description if revision == 1 else f"{description} rev {revision}",
            "sop_instance_uid": self.uid(f"{output} {instance_number}"),
            "instance_number": instance_number,
            "manufacturer": MANUFACTURER,
            "manufacturer_model_name": MANUFACTURER,
            "software_versions": __version__,
            "device_serial_number": "research",
        }

    def new_object(self, output: str, modality: str, instance_number: int = 1) -> Dataset:
        """The modules that every object has, for classes that highdicom does not write from scanners' headers."""
        from highdicom import SOPClass

        return SOPClass(
            study_instance_uid=self.uid("stands in until `finish`"),
            sop_class_uid=self.outputs[output].sop_classes[0],
            modality=modality,
            transfer_syntax_uid=ExplicitVRLittleEndian,
            **self.naming(output, instance_number),
        )

    @cached_property
    def identity_dataset(self) -> Dataset:
        return self.identity.read_header()

    def finish(self, dataset: Dataset, added_text: str = "") -> None:
        """Joins an object to its patient and study. It comes last, as highdicom refuses values that scanners write."""
        for element in (one for one in self._patient_and_study if one.keyword not in _OF_IMAGES):
            dataset.add(element)
        dataset.add(
            DataElement("StudyInstanceUID", "UI", self.identity.header.study_uid, validation_mode=config.IGNORE)
        )
        if not self._fits_character_set(added_text):
            # A name keeps the bytes that it was read from, unless it is made anew.
            for element in (one for one in dataset if one.VR == "PN" and one.VM == 1):
                dataset.add(DataElement(element.tag, "PN", str(element.value), validation_mode=config.IGNORE))
            dataset.SpecificCharacterSet = "ISO_IR 192"
        elif "SpecificCharacterSet" in self.identity_dataset:
            dataset.add(self.identity_dataset["SpecificCharacterSet"])

    def _fits_character_set(self, text: str) -> bool:
        """The source's is kept wherever it can be, as some archives match names byte for byte."""
        declared = self.identity_dataset.get("SpecificCharacterSet")
        codecs = [codec for codec in convert_encodings(declared) if codec != default_encoding] if declared else []
        return any(text.encode(codec, "replace").decode(codec) == text for codec in ("ascii", *codecs))

    @cached_property
    def _patient_and_study(self) -> Dataset:
        source, repaired = self.identity_dataset, Dataset()
        for keyword in (*_OPTIONAL, *_OF_IMAGES, *_TYPE_2):
            if keyword in source:
                repaired.add(copy.copy(source[keyword]))
            elif keyword in _TYPE_2:
                setattr(repaired, keyword, None)
        repaired.PatientSex = sex if (sex := self.identity.header.patient_sex) in ("M", "F", "O") else None
        for keyword, parse in (("PatientBirthDate", DA), ("StudyDate", DA), ("StudyTime", TM)):
            try:
                parse(values.text(repaired, keyword))
            except ValueError:
                setattr(repaired, keyword, None)
        return repaired

    def source(self, instance: Instance) -> Dataset:
        """A header-only copy, with what real scanners leave out or misspell put right."""
        header, dataset = instance.header, Dataset()
        dataset.update(self._patient_and_study)
        uids = {
            "SOPClassUID": header.sop_class_uid,
            "SOPInstanceUID": header.sop_instance_uid,
            "SeriesInstanceUID": header.series_uid,
            "StudyInstanceUID": header.study_uid,
        }
        for keyword, uid in uids.items():
            dataset.add(DataElement(keyword, "UI", uid, validation_mode=config.IGNORE))
        return dataset

    def source_slices(self, stack: Stack) -> list[Dataset]:
        """As `source`, with geometry. All slices get one orientation, since highdicom refuses the least difference.

        A frame is passed off as a single image. `refer_to_frames` then puts the references right.
        """
        plane, datasets = stack.plane, []
        gap_mm = round(float(stack.grid.steps_lps_mm[0] @ stack.normal), 5)
        for instance in stack.instances:
            assert instance.header.plane is not None
            dataset = self.source(instance)
            if instance.header.frame_number:
                dataset.SOPClassUID, dataset.SOPInstanceUID = MRImageStorage, _stand_in_uid(instance)
            dataset.FrameOfReferenceUID = stack.header.frame_of_reference_uid or derived_uid(stack.header.series_uid)
            dataset.Rows, dataset.Columns = plane.rows, plane.columns
            dataset.PixelSpacing = _decimal_strings(plane.pixel_spacing_mm)
            dataset.ImageOrientationPatient = _decimal_strings(plane.orientation)
            dataset.ImagePositionPatient = _decimal_strings(instance.header.plane.position_lps_mm)
            dataset.SliceThickness = dataset.SpacingBetweenSlices = gap_mm
            datasets.append(dataset)
        return datasets


def image_reference(image: Instance) -> Dataset:
    item, header = Dataset(), image.header
    item.add(DataElement("ReferencedSOPClassUID", "UI", header.sop_class_uid))
    item.add(DataElement("ReferencedSOPInstanceUID", "UI", header.sop_instance_uid, validation_mode=config.IGNORE))
    if header.frame_number and header.sop_class_uid != MRImageStorage:
        item.ReferencedFrameNumber = header.frame_number
    return item


def _stand_in_uid(frame: Instance) -> UID:
    return derived_uid(frame.header.sop_instance_uid, str(frame.header.frame_number))


def refer_to_frames(dataset: Dataset, stack: Stack) -> None:
    frames = {_stand_in_uid(one): one.header for one in stack.instances if one.header.frame_number}
    for element in list(dataset.iterall()) if frames else ():
        if element.keyword in ("SourceImageSequence", "ReferencedInstanceSequence"):
            kept = {}
            for item in element.value:
                if header := frames.get(item.ReferencedSOPInstanceUID):
                    item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = (
                        header.sop_class_uid,
                        header.sop_instance_uid,
                    )
                    if element.keyword == "SourceImageSequence":
                        item.ReferencedFrameNumber = header.frame_number
                kept[item.ReferencedSOPInstanceUID, item.get("ReferencedFrameNumber")] = item
            element.value = list(kept.values())


def _decimal_strings(numbers: tuple[float, ...]) -> list[str]:
    return [format_number_as_ds(number) for number in numbers]
