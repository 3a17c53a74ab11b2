"""Builds the nested parts of DICOM objects as bytes, in Explicit VR Little Endian.

A SEG and an SR hold some 2,500 small data sets, and most of their elements recur in every study. Here pydicom encodes
each distinct element once, and a sequence is only its items in a row (PS3.5 7.5). That is ten times quicker than
building and writing a `Dataset` for each item.
"""

import io
import struct
from collections.abc import Mapping
from functools import lru_cache

from pydicom import DataElement, Dataset, config
from pydicom.datadict import dictionary_VR, tag_for_keyword
from pydicom.dataelem import RawDataElement
from pydicom.filebase import DicomBytesIO
from pydicom.filereader import data_element_generator
from pydicom.filewriter import write_data_element

from dicomnode_prostate.codes import Code

Item = bytes | Dataset
"""An item of a sequence. One that holds text beyond ASCII stays a `Dataset`, until the character set is known."""
Scalar = str | int | float | None
Value = Scalar | tuple[Scalar, ...] | Code | list[Item]
"""A list is a sequence, and a `Code` is a sequence of that one code."""

_ITEM_TAG = (0xFFFE, 0xE000)


def item(**attributes: Value) -> Item:
    """An item with these attributes, by their keywords."""
    if all(map(_is_ascii, attributes.values())):
        return _encoded(attributes)
    dataset = Dataset()
    add(dataset, **attributes)
    return dataset


def add(dataset: Dataset, **attributes: Value) -> None:
    """Sets attributes of a data set."""
    ready = {keyword: value for keyword, value in attributes.items() if _is_ascii(value)}
    _add_encoded(dataset, _encoded(ready))
    for keyword in attributes.keys() - ready.keys():
        value = attributes[keyword]
        setattr(dataset, keyword, list(map(_as_dataset, value)) if isinstance(value, list) else value)


def _is_ascii(value: Value) -> bool:
    if isinstance(value, list):
        return all(isinstance(child, bytes) for child in value)
    return not isinstance(value, str) or value.isascii()


def _as_dataset(child: Item) -> Dataset:
    if isinstance(child, Dataset):
        return child
    dataset = Dataset()
    _add_encoded(dataset, child)
    return dataset


def _add_encoded(dataset: Dataset, content: bytes) -> None:
    for element in data_element_generator(io.BytesIO(content), is_implicit_VR=False, is_little_endian=True):
        # pydicom takes a raw element without a value for one that it has yet to read from a file.
        is_empty = isinstance(element, RawDataElement) and not element.value
        dataset[element.tag] = DataElement(element.tag, str(element.VR), None) if is_empty else element


def _encoded(attributes: Mapping[str, Value]) -> bytes:
    parts = []
    for keyword in sorted(attributes, key=_tag):
        value = attributes[keyword]
        parts.append(_sequence(keyword, value) if isinstance(value, list) else _element(keyword, value))
    return b"".join(parts)


def _tag(keyword: str) -> int:
    tag = tag_for_keyword(keyword)
    if tag is None:
        raise KeyError(keyword)
    return tag


def _sequence(keyword: str, children: list[Item]) -> bytes:
    content = b"".join(struct.pack("<HHI", *_ITEM_TAG, len(child)) + child for child in children)
    group, element = divmod(_tag(keyword), 0x10000)
    return struct.pack("<HH2sHI", group, element, b"SQ", 0, len(content)) + content


@lru_cache(maxsize=2048)
def _element(keyword: str, value: Scalar | tuple[Scalar, ...] | Code) -> bytes:
    if isinstance(value, Code):
        code = item(CodeValue=value.value, CodingSchemeDesignator=value.scheme_designator, CodeMeaning=value.meaning)
        return _sequence(keyword, [code])
    tag = _tag(keyword)
    values = list(value) if isinstance(value, tuple) else value
    buffer = DicomBytesIO()
    buffer.is_implicit_VR = False
    buffer.is_little_endian = True
    # A scanner's UID is referred to as it is, even where it breaks the rules.
    write_data_element(buffer, DataElement(tag, dictionary_VR(tag), values, validation_mode=config.IGNORE))
    return buffer.getvalue()
