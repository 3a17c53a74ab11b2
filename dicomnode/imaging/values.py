"""Lenient reading from a data set that pydicom holds, such as a message. What is absent or malformed reads as empty."""

from collections.abc import MutableSequence

from pydicom import Dataset

from dicomnode.imaging.parsing import DamagedObjectError, as_damage


def text(dataset: Dataset, keyword: str) -> str:
    """Several values are joined by backslashes."""
    return "\\".join(map(str, _values(dataset, keyword))).replace("\0", "").strip()


def sequence(dataset: Dataset, keyword: str) -> list[Dataset]:
    """The items of a sequence."""
    return [item for item in _values(dataset, keyword) if isinstance(item, Dataset)]


def first_item(dataset: Dataset, keyword: str) -> Dataset | None:
    """The first item of a sequence, if it has any."""
    return next(iter(sequence(dataset, keyword)), None)


def _values(dataset: Dataset, keyword: str) -> list[object]:
    try:
        with as_damage():
            value = dataset.get(keyword)
    except DamagedObjectError:
        return []
    if value is None or value == "":
        return []
    return list(value) if isinstance(value, MutableSequence) else [value]
