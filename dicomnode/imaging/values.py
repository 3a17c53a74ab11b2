"""Lenient reading of single attributes: one that is absent or malformed reads as empty."""

import math
from collections.abc import MutableSequence
from typing import Any

from pydicom import Dataset

from dicomnode.imaging.parsing import DAMAGE


def _items(dataset: Dataset, keyword: str) -> list[Any]:
    try:
        value = dataset.get(keyword)
    except DAMAGE:
        return []
    if value is None or value == "":
        return []
    return list(value) if isinstance(value, MutableSequence) else [value]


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
