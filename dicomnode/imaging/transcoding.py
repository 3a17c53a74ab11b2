"""Brings an object into the transfer syntax that every peer takes, and changes no value on the way."""

import numpy as np
from pydicom import DataElement, Dataset, FileMetaDataset
from pydicom.datadict import dictionary_has_tag, dictionary_VR
from pydicom.dataelem import RawDataElement
from pydicom.tag import BaseTag
from pydicom.uid import ExplicitVRLittleEndian
from pydicom.valuerep import AMBIGUOUS_VR

from dicomnode.imaging.header import LOSSY_METHODS
from dicomnode.imaging.parsing import as_damage

_WORD_BYTES = {
    **dict.fromkeys(("US", "SS", "OW", "AT"), 2),
    **dict.fromkeys(("UL", "SL", "FL", "OF", "OL"), 4),
    **dict.fromkeys(("FD", "OD", "SV", "UV", "OV"), 8),
}


def as_explicit_little_endian(dataset: Dataset) -> Dataset:
    """An uncompressed copy. Text keeps its bytes, even where it breaks its character set. Raises DamagedObjectError."""
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax == ExplicitVRLittleEndian:
        return dataset
    with as_damage():
        converted = _converted(dataset, swaps_bytes=not syntax.is_little_endian)
        converted.file_meta = FileMetaDataset({element.tag: element for element in dataset.file_meta})
        del converted.file_meta.TransferSyntaxUID
        converted.file_meta.TransferSyntaxUID = syntax
        if syntax.is_compressed:
            converted.decompress(generate_instance_uid=False)
    # Once it is unpacked, only this flag still says that detail was lost.
    if syntax in LOSSY_METHODS and "LossyImageCompression" not in converted:
        converted.LossyImageCompression = "01"
    converted.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    return converted


def _converted(dataset: Dataset, swaps_bytes: bool) -> Dataset:
    elements = {tag: _converted_element(dataset, tag, swaps_bytes) for tag in list(dataset.keys())}
    converted = Dataset(elements, parent_encoding=dataset.original_character_set)
    # pydicom writes undecoded elements as they are, if it believes that they were read in the target encoding.
    converted.set_original_encoding(False, True, dataset.original_character_set)
    return converted


def _converted_element(dataset: Dataset, tag: BaseTag, swaps_bytes: bool) -> DataElement | RawDataElement:
    element = dataset.get_item(tag)
    vr = element.VR or _implied_vr(dataset, tag)
    if vr == "SQ":
        return DataElement(tag, vr, [_converted(item, swaps_bytes) for item in dataset[tag].value])
    if not isinstance(element.value, bytes):
        return element
    value = element.value
    if swaps_bytes and vr in _WORD_BYTES:
        value = np.frombuffer(value, f"u{_WORD_BYTES[vr]}").byteswap().tobytes()
    if isinstance(element, RawDataElement):
        return RawDataElement(tag, vr, element.length, value, 0, False, True)
    return DataElement(tag, vr, value, is_undefined_length=element.is_undefined_length)


def _implied_vr(dataset: Dataset, tag: BaseTag) -> str:
    if tag.is_private_creator:
        return "LO"
    if not dictionary_has_tag(tag):
        return "UN"
    vr = dictionary_VR(tag)
    return str(dataset[tag].VR)[-2:] if vr in AMBIGUOUS_VR else vr
