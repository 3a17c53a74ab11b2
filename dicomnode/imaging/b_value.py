"""The diffusion b-value of an image, from wherever its vendor keeps it."""

import math
import re
import struct
from typing import NamedTuple

from pydicom import Dataset

from dicomnode.imaging import values
from dicomnode.imaging.parsing import DAMAGE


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
_PHILIPS_SCALE_SLOPE = _PrivateField("PHILIPS", "Philips MR Imaging DD 001", 0x2005, 0x0E, "<f")
_SIEMENS_CSA_IMAGE_HEADER = 0x00291010
_CANON_COMMENT = re.compile(r"b=(\d+)")
_GE_OFFSET = 10**9
# `*ep_b50_800` names the range that a map was fitted over, not a b-value of the image.
_SEQUENCE_NAME = re.compile(r"ep_b(\d+)(?![\d_])")


def read_b_value(dataset: Dataset) -> float | None:
    """In s/mm2, rounded to a whole number, or None where the header gives none."""
    sources = (_from_standard_tag, _from_private_tag, _from_siemens_csa, _from_text)
    found = next((value for source in sources if (value := source(dataset)) is not None), None)
    if found is None or not math.isfinite(found) or found < 0:
        return None
    return float(round(found % _GE_OFFSET))


def read_signal_scale(dataset: Dataset) -> float:
    """What makes rescaled values comparable between series. Only Philips scales each series by itself."""
    scale = _read_private(dataset, _PHILIPS_SCALE_SLOPE) if _made_by(dataset, _PHILIPS_SCALE_SLOPE) else None
    slope = values.number(dataset, "RescaleSlope") or 1.0
    return 1 / (slope * scale) if scale and 1e-12 < slope * scale < 1e12 else 1.0


def _made_by(dataset: Dataset, field: _PrivateField) -> bool:
    """De-identification can remove the maker's name."""
    manufacturer = values.text(dataset, "Manufacturer").upper()
    return manufacturer.startswith(field.vendor) or not manufacturer


def _from_standard_tag(dataset: Dataset) -> float | None:
    return values.number(dataset, "DiffusionBValue")


def _from_private_tag(dataset: Dataset) -> float | None:
    found = (_read_private(dataset, field) for field in _PRIVATE_FIELDS if _made_by(dataset, field))
    return next((value for value in found if value is not None), None)


def _from_siemens_csa(dataset: Dataset) -> float | None:
    """Older software has it only here. An entry is an 84-byte head, then items with a 16-byte head each."""
    raw = dataset.get_item(_SIEMENS_CSA_IMAGE_HEADER)
    block = raw.value if raw is not None else None
    if not isinstance(block, bytes) or (entry := block.find(b"B_value\0")) < 0:
        return None
    has_item = block[entry + 76 : entry + 80] != bytes(4)
    match = re.match(rb"\d{1,9}", block[entry + 100 : entry + 110]) if has_item else None
    return float(match[0]) if match else None


def _from_text(dataset: Dataset) -> float | None:
    match = _SEQUENCE_NAME.search(values.text(dataset, "SequenceName"))
    match = match or _CANON_COMMENT.match(values.text(dataset, "ImageComments"))
    return float(match[1]) if match else None


def _read_private(dataset: Dataset, field: _PrivateField) -> float | None:
    try:
        # Asking pydicom for a group's creators sorts every tag of the data set.
        first_block = dataset.get((field.group, 0x10))
        if (
            str(first_block.value).strip() == field.creator
            if first_block
            else not dataset.private_creators(field.group)
        ):
            value = dataset[field.group, 0x1000 + field.offset].value
        else:
            value = dataset.get_private_item(field.group, field.offset, field.creator).value
        if not isinstance(value, bytes):
            return float(value if isinstance(value, int | float | str) else value[0])
        if field.binary_format:
            return float(struct.unpack_from(field.binary_format, value)[0])
        return float(value.split(b"\\")[0].strip(b"\0 "))
    except DAMAGE:
        return None
