"""Lenient reading of single attributes: one that is absent or malformed reads as empty."""

import math
from collections.abc import MutableSequence
from functools import lru_cache
from typing import Any

from pydicom import Dataset
from pydicom.datadict import keyword_dict
from pydicom.dataelem import RawDataElement, convert_raw_data_element
from pydicom.tag import BaseTag

from dicomnode.imaging.parsing import DAMAGE

_LONGEST_REMEMBERED_BYTES = 256


def _items(dataset: Dataset, keyword: str) -> tuple[Any, ...]:
    try:
        # Each public way to an undecoded element costs more than all the rest of this.
        element = dataset._dict.get(tag := keyword_dict[keyword])  # type: ignore[call-overload]
        if element is None:
            return ()
        is_plain = isinstance(element, RawDataElement) and not keyword.endswith("Sequence")
        if is_plain and element.length <= _LONGEST_REMEMBERED_BYTES and (encodings := dataset.original_character_set):
            own = (tag, element.VR, element.length, element.value, 0, element.is_implicit_VR, element.is_little_endian)
            return _decoded(own, encodings if isinstance(encodings, str) else tuple(encodings))
        return _listed(dataset[tag].value)
    except DAMAGE:
        return ()


@lru_cache(maxsize=2048)
def _decoded(raw: tuple[Any, ...], encodings: str | tuple[str, ...]) -> tuple[Any, ...]:
    """Nearly every value recurs in each image of a series, and decoding takes most of the time of reading a header."""
    encoding = encodings if isinstance(encodings, str) else list(encodings)
    return _listed(convert_raw_data_element(RawDataElement(BaseTag(raw[0]), *raw[1:]), encoding=encoding).value)


def _listed(value: Any) -> tuple[Any, ...]:
    if value is None or value == "":
        return ()
    return tuple(value) if isinstance(value, MutableSequence) else (value,)


def first_item(dataset: Dataset, keyword: str) -> Dataset | None:
    return next(iter(sequence(dataset, keyword)), None)


def sequence(dataset: Dataset, keyword: str) -> list[Dataset]:
    return [item for item in _items(dataset, keyword) if isinstance(item, Dataset)]


def text(dataset: Dataset, keyword: str) -> str:
    return "\\".join(str(item) for item in _items(dataset, keyword)).replace("\0", "").strip()


def codes(dataset: Dataset, keyword: str) -> tuple[str, ...]:
    return tuple(str(item).strip().upper() for item in _items(dataset, keyword))


def numbers(dataset: Dataset, keyword: str, count: int) -> tuple[float, ...] | None:
    try:
        found = tuple(float(item) for item in _items(dataset, keyword))
    except (ValueError, TypeError, OverflowError):
        return None
    return found if len(found) == count and all(map(math.isfinite, found)) else None


def number(dataset: Dataset, keyword: str) -> float | None:
    found = numbers(dataset, keyword, 1)
    return found[0] if found else None
