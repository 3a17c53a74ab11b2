"""The diffusion b-value of an image, from wherever its vendor keeps it."""

import math
import re
import struct
from typing import NamedTuple

from pydicom import Dataset
from pydicom.errors import BytesLengthException

from dicomnode.imaging import values


class _PrivateField(NamedTuple):
    vendor: str
    creator: str
    group: int
    offset: int
    binary_format: str | None
    """How to decode it when it arrives untyped. None means text."""


_PRIVATE_FIELDS = (
    _PrivateField("SIEMENS", "SIEMENS MR HEADER", 0x0019, 0x0C, None),
    _PrivateField("GE", "GEMS_PARM_01", 0x0043, 0x39, None),
    _PrivateField("PHILIPS", "Philips Imaging DD 001", 0x2001, 0x03, "<f"),
    _PrivateField("UIH", "Image Private Header", 0x0065, 0x09, "<d"),
)
_GE_OFFSET = 10**9
# `*ep_b50_800` names the range that a map was fitted over, not a b-value of the image.
_SEQUENCE_NAME = re.compile(r"ep_b(\d+)(?![\d_])")


def read_b_value(dataset: Dataset) -> float | None:
    """In s/mm2, rounded to a whole number, or None where the header gives none."""
    found = values.number(dataset, "DiffusionBValue")
    if found is None:
        manufacturer = values.text(dataset, "Manufacturer").upper()
        private = (_read_private(dataset, field) for field in _PRIVATE_FIELDS if manufacturer.startswith(field.vendor))
        found = next(private, None)
    if found is None and (match := _SEQUENCE_NAME.search(values.text(dataset, "SequenceName"))):
        found = float(match[1])
    if found is None or not math.isfinite(found) or found < 0:
        return None
    return float(round(found % _GE_OFFSET))


def _read_private(dataset: Dataset, field: _PrivateField) -> float | None:
    try:
        creators = dataset.private_creators(field.group)
        if field.creator in creators:
            value = dataset.get_private_item(field.group, field.offset, field.creator).value
        elif creators:
            return None
        else:
            value = dataset[field.group, 0x1000 + field.offset].value
        if not isinstance(value, bytes):
            return float(value if isinstance(value, int | float | str) else value[0])
        if field.binary_format:
            return float(struct.unpack_from(field.binary_format, value)[0])
        return float(value.split(b"\\")[0].strip(b"\0 "))
    except (LookupError, ValueError, TypeError, OverflowError, struct.error, BytesLengthException):
        return None
