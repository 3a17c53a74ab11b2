"""Finds the data elements in encoded bytes, and decodes none of them (PS3.5 section 7).

pydicom builds an object for every element and every nested item, which is most of the time that a header takes.
It also decodes text and numbers in ways that lose what a faulty writer meant. Here, values stay bytes until asked for.
"""

import struct
from collections.abc import Iterator
from itertools import product
from string import ascii_uppercase
from typing import NamedTuple

from pydicom.valuerep import EXPLICIT_VR_LENGTH_32

from dicomnode.imaging.limits import MAX_SEQUENCE_DEPTH

UNDEFINED_LENGTH = 0xFFFFFFFF
ITEM = 0xFFFEE000
ITEM_HEAD_BYTES = 8

_SEQUENCE_END = 0xFFFEE0DD
_LONG_VRS = frozenset(vr.encode() for vr in EXPLICIT_VR_LENGTH_32)
_SHORT_VRS = frozenset(map(bytes, product(ascii_uppercase.encode(), repeat=2))) - _LONG_VRS
_HEADS = {True: struct.Struct("<HH2sH"), False: struct.Struct(">HH2sH")}
_LENGTHS = {True: struct.Struct("<L"), False: struct.Struct(">L")}
_ITEM_HEADS = {True: struct.Struct("<HHL"), False: struct.Struct(">HHL")}

Element = tuple[bytes, int, int]
"""Its VR, which is empty where none is stated, and where its value starts and ends."""


class CutShortError(ValueError):
    """The bytes end within an element."""

    def __init__(self) -> None:
        super().__init__("it is cut short, or states a false length")


class StructureError(ValueError):
    """The bytes are no data set."""


class Encoded(NamedTuple):
    """Bytes that hold data elements, and how those are encoded."""

    data: bytes
    is_implicit: bool
    is_little_endian: bool


def states_vr(data: bytes, position: int) -> bool:
    """Whether the element at a position has an explicit VR. Some files contradict their transfer syntax."""
    vr = data[position + 4 : position + 6]
    return vr in _SHORT_VRS or vr in _LONG_VRS


def scan(
    encoded: Encoded, position: int, end: int, stop_tag: int = ITEM, depth: int = 0
) -> tuple[dict[int, Element], int]:
    """The elements of one data set by tag, and the place where it, or the part before `stop_tag`, ends."""
    data = encoded.data
    is_explicit = not encoded.is_implicit and states_vr(data, position)
    read_head = _HEADS[encoded.is_little_endian].unpack_from
    read_length = _LENGTHS[encoded.is_little_endian].unpack_from
    elements = {}
    last_head = end - ITEM_HEAD_BYTES
    while position <= last_head:
        group, number, vr, length = read_head(data, position)
        tag = group << 16 | number
        if tag >= stop_tag:
            break
        start = position + 8
        if is_explicit and vr in _SHORT_VRS:
            position = start + length
            elements[tag] = (vr, start, position)
            continue
        if is_explicit and vr in _LONG_VRS:
            start += 4
            if start > end:
                raise CutShortError
        else:
            vr = b""
        (length,) = read_length(data, start - 4)
        if length == UNDEFINED_LENGTH:
            value_end = _end_of_sequence(encoded, start, end, depth + 1)
            position = value_end + ITEM_HEAD_BYTES
        elif tag or length:
            value_end = position = start + length
        else:
            break  # Zeros fill the rest of the file.
        elements[tag] = (vr, start, value_end)
    if position > end:
        raise CutShortError
    return elements, position


def items(encoded: Encoded, position: int, end: int) -> Iterator[dict[int, Element]]:
    """The elements of each item in the value of a sequence."""
    while position < end:
        tag, length = item_head(encoded, position, end)
        position += ITEM_HEAD_BYTES
        if tag != ITEM:
            return
        if length == UNDEFINED_LENGTH:
            elements, position = scan(encoded, position, end)
            position += ITEM_HEAD_BYTES
        else:
            elements, _ = scan(encoded, position, min(position + length, end))
            position += length
        yield elements


def item_head(encoded: Encoded, position: int, end: int) -> tuple[int, int]:
    """The tag and the length of an item or a delimiter."""
    if position + ITEM_HEAD_BYTES > end:
        raise CutShortError
    group, number, length = _ITEM_HEADS[encoded.is_little_endian].unpack_from(encoded.data, position)
    return group << 16 | number, length


def _end_of_sequence(encoded: Encoded, position: int, end: int, depth: int) -> int:
    if depth > MAX_SEQUENCE_DEPTH:
        raise StructureError("its sequences are nested too deeply")
    while True:
        tag, length = item_head(encoded, position, end)
        if tag == _SEQUENCE_END:
            return position
        if tag != ITEM:
            raise StructureError("one of its sequences is malformed")
        position += ITEM_HEAD_BYTES
        if length == UNDEFINED_LENGTH:
            _, position = scan(encoded, position, end, depth=depth)
            length = ITEM_HEAD_BYTES
        position += length
