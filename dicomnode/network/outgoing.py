"""An object that is ready to be sent. Its bytes go out as they are, unless the peer lacks their transfer syntax."""

import io
from dataclasses import dataclass
from typing import Self

from pydicom import Dataset
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_dataset
from pydicom.uid import UID, DeflatedExplicitVRLittleEndian, ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pydicom.valuerep import VR

from dicomnode.imaging import values
from dicomnode.imaging.attributes import Attributes
from dicomnode.imaging.parsing import DamagedObjectError, DicomFile, as_damage, parse
from dicomnode.imaging.transcoding import as_explicit_little_endian
from dicomnode.network.commands import file_header

_SOP_INSTANCE_UID = 0x00080018


@dataclass(frozen=True)
class Outgoing:
    """An encoded data set, with what its C-STORE request must name."""

    sop_class_uid: str
    sop_instance_uid: str
    syntax: str
    data_set: bytes | memoryview

    @classmethod
    def from_file(cls, content: bytes) -> Self:
        """Reads no further than the UIDs, unless the file is deflated. Raises DamagedObjectError."""
        file = DicomFile(io.BytesIO(content), stop_tag=_SOP_INSTANCE_UID + 1)
        if file.transfer_syntax == DeflatedExplicitVRLittleEndian:
            return cls.from_dataset(parse(io.BytesIO(content)))
        attributes = Attributes.of_file(file)
        sop_class_uid = attributes.text("SOPClassUID")
        if not sop_class_uid:
            raise DamagedObjectError("it has no SOPClassUID")
        data_set = memoryview(content)[file.dataset_offset :]
        return cls(sop_class_uid, attributes.text("SOPInstanceUID"), file.transfer_syntax, data_set)

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> Self:
        """Encodes it in the syntax that it was read with, so that no text is recoded."""
        syntax = UID(dataset.file_meta.TransferSyntaxUID)
        if syntax == DeflatedExplicitVRLittleEndian:
            syntax = ExplicitVRLittleEndian
        return cls._encoded(dataset, syntax)

    def converted(self, syntax: str) -> Self:
        """The same object in Explicit or Implicit VR Little Endian. Raises DamagedObjectError."""
        content = file_header(self.sop_class_uid, self.sop_instance_uid, self.syntax) + self.data_set
        with as_damage():
            dataset = as_explicit_little_endian(parse(io.BytesIO(content)))
            if syntax == ImplicitVRLittleEndian:
                _keep_values_as_they_are(dataset)
            return self._encoded(dataset, UID(syntax))

    @classmethod
    def _encoded(cls, dataset: Dataset, syntax: UID) -> Self:
        buffer = DicomBytesIO()
        buffer.is_implicit_VR = syntax.is_implicit_VR
        buffer.is_little_endian = syntax.is_little_endian
        write_dataset(buffer, dataset)
        sop_class_uid = values.text(dataset, "SOPClassUID")
        return cls(sop_class_uid, values.text(dataset, "SOPInstanceUID"), syntax, buffer.getvalue())


def _keep_values_as_they_are(dataset: Dataset) -> None:
    """Little endian values are the same in both VR encodings. pydicom would decode them, and lose invalid text."""
    for element in list(dataset.elements()):
        if element.VR == VR.SQ:
            for item in dataset[element.tag].value:
                _keep_values_as_they_are(item)
    dataset.set_original_encoding(True, True, dataset.original_character_set)
