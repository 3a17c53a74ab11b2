"""An object that is ready to be sent. Its bytes go out as they are, unless the peer lacks their transfer syntax."""

import io
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, Self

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
# With the Study Instance UID, the Series Instance UID and the Frame of Reference UID.
_PLACING_UIDS = {_SOP_INSTANCE_UID, 0x0020000D, 0x0020000E, 0x00200052}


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

    def with_uids(self, new_uid_for: Callable[[str], str]) -> Self:
        """A copy with other instance, study, series and frame of reference UIDs. No other byte changes."""
        content = self._as_file()
        file = DicomFile(io.BytesIO(content), stop_tag=max(_PLACING_UIDS) + 1)
        byte_order: Literal["little", "big"] = "little" if file.encoded.is_little_endian else "big"
        data_set = bytearray(self.data_set)
        sop_instance_uid = self.sop_instance_uid
        # From the back, so that the places of the others hold.
        for tag in sorted(_PLACING_UIDS & file.elements.keys(), reverse=True):
            vr, start, end = file.elements[tag]
            old_uid = content[start:end].decode("latin-1").replace("\0", "").strip()
            if not old_uid:
                continue
            new_uid = new_uid_for(old_uid)
            value = new_uid.encode() + bytes(len(new_uid) % 2)
            # PS3.5 7.1.2: the length stands right before the value.
            length = len(value).to_bytes(4 if vr in (b"", b"UN") else 2, byte_order)
            data_set[start - len(length) - file.dataset_offset : end - file.dataset_offset] = length + value
            if tag == _SOP_INSTANCE_UID:
                sop_instance_uid = new_uid
        return replace(self, sop_instance_uid=sop_instance_uid, data_set=memoryview(data_set))

    def converted(self, syntax: str) -> Self:
        """The same object in Explicit or Implicit VR Little Endian. Raises DamagedObjectError."""
        dataset = as_explicit_little_endian(parse(io.BytesIO(self._as_file())))
        with as_damage():
            if syntax == ImplicitVRLittleEndian:
                _keep_values_as_they_are(dataset)
            return self._encoded(dataset, UID(syntax))

    def _as_file(self) -> bytes:
        return file_header(self.sop_class_uid, self.sop_instance_uid, self.syntax) + self.data_set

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
