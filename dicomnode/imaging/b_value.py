"""The diffusion b-value of an image, from wherever its vendor keeps it. A new vendor's tag is one row in this file."""

import re
from typing import NamedTuple

from pydicom.datadict import keyword_dict

from dicomnode.imaging.attributes import Attributes, Numbers


class PrivateField(NamedTuple):
    """Where a vendor keeps a number."""

    vendor: str
    """How its Manufacturer starts, in capitals."""
    creator: str
    group: int
    offset: int
    vr: bytes
    """How to decode it when it arrives untyped."""


B_VALUE_FIELDS = (
    PrivateField("SIEMENS", "SIEMENS MR HEADER", 0x0019, 0x0C, b"IS"),
    PrivateField("GE", "GEMS_PARM_01", 0x0043, 0x39, b"IS"),
    PrivateField("PHILIPS", "Philips Imaging DD 001", 0x2001, 0x03, b"FL"),
    PrivateField("UIH", "Image Private Header", 0x0065, 0x09, b"FD"),
)
_PHILIPS_SCALE_SLOPE = PrivateField("PHILIPS", "Philips MR Imaging DD 001", 0x2005, 0x0E, b"FL")
_STANDARD_TAG = keyword_dict["DiffusionBValue"]
_SIEMENS_CSA_IMAGE_HEADER = 0x00291010
_CANON_COMMENT = re.compile(r"b=(\d{1,5})")
_GE_OFFSET = 10**9
_HIGHEST_B = 100_000
# Siemens: `*ep_b1400t`, or `*re_b1000t` for RESOLVE. `*ep_b50_800` is the range that a map was fitted over.
_SEQUENCE_NAME = re.compile(r"[a-z]_b(\d{1,5})(?![\d_])")


class StatedB(NamedTuple):
    """What a header says of the b-value."""

    value: float | None
    """In s/mm2, rounded to a whole number."""
    is_unreadable: bool = False
    """A tag for it is present, and neither that nor any other can be read."""


def read_b_value(attributes: Attributes) -> StatedB:
    """The standard tag comes first, then the vendors' own, and text last."""
    candidates = [attributes.numbers_at(_STANDARD_TAG, b"FD")]
    manufacturer = attributes.text("Manufacturer").upper()
    candidates += [_read_private(attributes, field, manufacturer) for field in B_VALUE_FIELDS]
    for numbers in candidates:
        if numbers and numbers[0] >= 0 and numbers[0] % _GE_OFFSET < _HIGHEST_B:
            return StatedB(float(round(numbers[0] % _GE_OFFSET)))
    digits = _from_siemens_csa(attributes) or _from_text(attributes)
    if digits:
        return StatedB(float(digits))
    return StatedB(None, is_unreadable=any(numbers != () for numbers in candidates))


def read_signal_scale(attributes: Attributes, rescale_slope: float) -> float | None:
    """What makes rescaled values comparable between series, or None if that is unreadable. Only Philips needs it."""
    numbers = _read_private(attributes, _PHILIPS_SCALE_SLOPE, attributes.text("Manufacturer").upper())
    if numbers == ():
        return 1.0
    if numbers is None or not 1e-12 < rescale_slope * numbers[0] < 1e12:
        return None
    return 1 / (rescale_slope * numbers[0])


def _read_private(attributes: Attributes, field: PrivateField, manufacturer: str) -> Numbers | None:
    """De-identification can remove the block's creator, and the maker's name too."""
    block = attributes.private_blocks.get((field.group, field.creator))
    if block is None:
        may_be_vendor = manufacturer.startswith(field.vendor) or not manufacturer
        if not may_be_vendor or any(group == field.group for group, _ in attributes.private_blocks):
            return ()
        block = field.group << 16 | 0x1000
    return attributes.numbers_at(block + field.offset, field.vr)


def _from_siemens_csa(attributes: Attributes) -> str | None:
    """Older software has it only here. An entry is an 84-byte head, then items with a 16-byte head each."""
    block = attributes.raw(_SIEMENS_CSA_IMAGE_HEADER)
    entry = block.find(b"B_value\0")
    if entry < 0 or block[entry + 76 : entry + 80] == bytes(4):
        return None
    match = re.match(rb"\d{1,5}", block[entry + 100 : entry + 110])
    return match[0].decode() if match else None


def _from_text(attributes: Attributes) -> str | None:
    sequence_name = attributes.text("SequenceName") or attributes.text("PulseSequenceName")
    match = _SEQUENCE_NAME.search(sequence_name) or _CANON_COMMENT.match(attributes.text("ImageComments"))
    return match[1] if match else None
