"""An object that is ready to be sent. Its bytes go out as they are, unless the peer lacks their transfer syntax."""

import io
from dataclasses import dataclass
from typing import Self

from pydicom import Dataset
from pydicom.filebase import DicomBytesIO
from pydicom.filereader import data_element_generator
from pydicom.filewriter import write_dataset
from pydicom.uid import UID, DeflatedExplicitVRLittleEndian, ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pydicom.valuerep import STANDARD_VR, VR

from dicomnode.imaging import values
from dicomnode.imaging.parsing import DamagedObjectError, as_damage, parse
from dicomnode.imaging.transcoding import as_explicit_little_endian
from dicomnode.network.commands import decode_text, file_header

_PREAMBLE_BYTES = 128
_META_GROUP = 0x0002
_TRANSFER_SYNTAX_UID = 0x00020010
_SOP_CLASS_UID = 0x00080016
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
        """A well-formed file is not parsed beyond its UIDs. Raises DamagedObjectError."""
        with as_damage():
            return cls._from_plain_file(content) or cls.from_dataset(parse(io.BytesIO(content)))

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
    def _from_plain_file(cls, content: bytes) -> Self | None:
        """None unless the File Meta Information is there, and tells the truth about the data set."""
        file = io.BytesIO(content)
        file.seek(_PREAMBLE_BYTES)
        if file.read(4) != b"DICM":
            return None
        meta = data_element_generator(file, False, True, stop_when=lambda tag, vr, length: tag >> 16 != _META_GROUP)
        meta_values = {int(element.tag): element.value for element in meta}
        syntax = UID(decode_text(meta_values.get(_TRANSFER_SYNTAX_UID) or b""))
        start = file.tell()
        has_explicit_vr = content[start + 4 : start + 6].decode("latin-1") in STANDARD_VR
        if not syntax.is_transfer_syntax or syntax.is_deflated or syntax.is_implicit_VR == has_explicit_vr:
            return None
        elements = data_element_generator(
            file,
            syntax.is_implicit_VR,
            syntax.is_little_endian,
            stop_when=lambda tag, vr, length: int(tag) > _SOP_INSTANCE_UID,
        )
        first_values = {int(element.tag): element.value for element in elements}
        sop_class_uid = decode_text(first_values.get(_SOP_CLASS_UID) or b"")
        sop_instance_uid = decode_text(first_values.get(_SOP_INSTANCE_UID) or b"")
        if not sop_class_uid or not sop_instance_uid:
            return None
        return cls(sop_class_uid, sop_instance_uid, syntax, memoryview(content)[start:])

    @classmethod
    def _encoded(cls, dataset: Dataset, syntax: UID) -> Self:
        buffer = DicomBytesIO()
        buffer.is_implicit_VR = syntax.is_implicit_VR
        buffer.is_little_endian = syntax.is_little_endian
        write_dataset(buffer, dataset)
        sop_class_uid = values.text(dataset, "SOPClassUID")
        if not sop_class_uid:
            raise DamagedObjectError("it has no SOPClassUID")
        return cls(sop_class_uid, values.text(dataset, "SOPInstanceUID"), syntax, buffer.getvalue())


def _keep_values_as_they_are(dataset: Dataset) -> None:
    """Little endian values are the same in both VR encodings. pydicom would decode them, and lose invalid text."""
    for element in list(dataset.elements()):
        if element.VR == VR.SQ:
            for item in dataset[element.tag].value:
                _keep_values_as_they_are(item)
    dataset.set_original_encoding(True, True, dataset.original_character_set)
