"""The values of a data set's attributes, decoded when they are asked for, as real writers store them."""

import io
import math
import re
import struct
from collections.abc import Iterable
from functools import cached_property, lru_cache

from pydicom import Dataset
from pydicom.datadict import dictionary_VR, keyword_dict
from pydicom.filebase import DicomFileLike
from pydicom.filewriter import write_dataset

from dicomnode.imaging import elements
from dicomnode.imaging.character_sets import CharacterSet, read_character_set
from dicomnode.imaging.elements import CutShortError, Element, Encoded, StructureError
from dicomnode.imaging.parsing import DamagedObjectError, DicomFile, as_damage

Numbers = tuple[float, ...]

_CHARACTER_SET = keyword_dict["SpecificCharacterSet"]
_BINARY_FORMATS = {b"US": "H", b"SS": "h", b"UL": "L", b"SL": "l", b"FL": "f", b"FD": "d"}
_UNTYPED = (b"", b"UN", b"OB")
_DECIMAL = re.compile(rb"[\0\s]*([+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d+)?)[\0\s]*")
_LONGEST_NUMBERS_BYTES = 1024
_LONGEST_TEXT_BYTES = 10_240
_PRIVATE_CREATOR_MASK = 0x0001FF00


class UnreadableValueError(Exception):
    """An attribute is present, and its value makes no sense. No default may take its place."""

    def __init__(self, keyword: str) -> None:
        super().__init__(keyword)
        self.keyword = keyword


class Attributes:
    """One data set, or one item of a sequence. An absent attribute and an empty one are the same."""

    def __init__(self, encoded: Encoded, by_tag: dict[int, Element], inherited: CharacterSet | None = None) -> None:
        self._encoded = encoded
        self._by_tag = by_tag
        if inherited is None or _CHARACTER_SET in by_tag:
            inherited = read_character_set(self.raw(_CHARACTER_SET)[:_LONGEST_NUMBERS_BYTES])
        self.character_set: CharacterSet = inherited

    @classmethod
    def of_file(cls, file: DicomFile) -> "Attributes":
        """Those before the pixel data."""
        return cls(file.encoded, file.elements)

    @classmethod
    def of_dataset(cls, dataset: Dataset) -> "Attributes":
        """Of a data set that pydicom already holds. Raises DamagedObjectError."""
        buffer = io.BytesIO()
        stream = DicomFileLike(buffer)
        is_implicit, is_little_endian = dataset.original_encoding
        stream.is_implicit_VR = bool(is_implicit)
        stream.is_little_endian = is_little_endian is not False
        with as_damage():
            write_dataset(stream, dataset[: keyword_dict["FloatPixelData"]])
            encoded = Encoded(buffer.getvalue(), stream.is_implicit_VR, stream.is_little_endian)
            by_tag, _ = elements.scan(encoded, 0, len(encoded.data))
        return cls(encoded, by_tag)

    @property
    def is_little_endian(self) -> bool:
        """The byte order of binary values."""
        return self._encoded.is_little_endian

    def __contains__(self, keyword: str) -> bool:
        return keyword_dict[keyword] in self._by_tag

    def raw(self, tag: int) -> bytes:
        """The value as it is stored."""
        element = self._by_tag.get(tag)
        return self._encoded.data[element[1] : element[2]] if element else b""

    def text(self, keyword: str) -> str:
        """Several values stay joined by backslashes."""
        element = self._by_tag.get(keyword_dict[keyword])
        if element is None:
            return ""
        raw = self._encoded.data[element[1] : element[2]][:_LONGEST_TEXT_BYTES]
        is_plain = raw.isascii() and b"\x1b" not in raw
        text = raw.decode() if is_plain else self.character_set.decode(raw)
        return text.replace("\0", "").strip()

    def codes(self, keyword: str) -> tuple[str, ...]:
        """The values of a code string, in capitals."""
        text = self.text(keyword)
        return tuple(map(str.strip, text.upper().split("\\"))) if text else ()

    def numbers(self, keyword: str, count: int) -> Numbers | None:
        """None if it is absent. Raises UnreadableValueError unless it holds just so many numbers."""
        tag = keyword_dict[keyword]
        if tag not in self._by_tag:
            return None
        numbers = self.numbers_at(tag, _dictionary_vr(tag))
        if numbers == ():
            return None
        if numbers is None or len(numbers) != count:
            raise UnreadableValueError(keyword)
        return numbers

    def number(self, keyword: str) -> float | None:
        """None if it is absent. Raises UnreadableValueError."""
        numbers = self.numbers(keyword, 1)
        return numbers[0] if numbers else None

    def number_or_none(self, keyword: str) -> float | None:
        """For an attribute whose absence leads to no default, so that an unreadable value may count as unknown."""
        try:
            return self.number(keyword)
        except UnreadableValueError:
            return None

    def numbers_at(self, tag: int, usual_vr: bytes) -> Numbers | None:
        """Nothing if it is absent, and None if it is unreadable. The usual VR serves where none is stated."""
        vr, start, end = self._by_tag.get(tag, (b"", 0, 0))
        if end - start > _LONGEST_NUMBERS_BYTES:
            return None
        raw = self._encoded.data[start:end]
        return _decode_numbers(raw, usual_vr if vr in _UNTYPED else vr, self._encoded.is_little_endian)

    def items(self, keyword: str) -> list["Attributes"]:
        """The items of a sequence. Raises DamagedObjectError if they cannot be told apart."""
        return self.items_at(keyword_dict[keyword])

    def items_at(self, tag: int) -> list["Attributes"]:
        """As `items`, for a private sequence."""
        element = self._by_tag.get(tag)
        if element is None:
            return []
        try:
            found = list(elements.items(self._encoded, element[1], element[2]))
        except (CutShortError, StructureError) as error:
            raise DamagedObjectError("one of its sequences is malformed") from error
        return [Attributes(self._encoded, by_tag, self.character_set) for by_tag in found]

    @cached_property
    def private_blocks(self) -> dict[tuple[int, str], int]:
        """The first tag of each private block, by its group and its creator (PS3.5 7.8.1)."""
        creators = [tag for tag in self._by_tag if tag & _PRIVATE_CREATOR_MASK == 0x00010000 and tag & 0xF0]
        return {
            (tag >> 16, self.raw(tag).decode("latin-1").strip("\0 ")): tag & 0xFFFF0000 | (tag & 0xFF) << 8
            for tag in creators
        }

    def only(self, keywords: Iterable[str]) -> "Attributes":
        """Without the other attributes."""
        tags = (keyword_dict[keyword] for keyword in keywords)
        return self._with({tag: self._by_tag[tag] for tag in tags if tag in self._by_tag})

    def only_group(self, group: int) -> "Attributes":
        """Without the attributes of other groups."""
        return self._with({tag: element for tag, element in self._by_tag.items() if tag >> 16 == group})

    def overlaid(self, layers: Iterable["Attributes"]) -> "Attributes":
        """With the attributes of items from the same object. Later ones take the place of earlier ones."""
        by_tag = dict(self._by_tag)
        for layer in layers:
            by_tag.update(layer._by_tag)
        return self._with(by_tag)

    def _with(self, by_tag: dict[int, Element]) -> "Attributes":
        return Attributes(self._encoded, by_tag, self.character_set)


@lru_cache
def _dictionary_vr(tag: int) -> bytes:
    return dictionary_VR(tag)[:2].encode()


@lru_cache(maxsize=1024)
def _decode_numbers(raw: bytes, vr: bytes, is_little_endian: bool) -> Numbers | None:
    """Nearly every value recurs in each image of a series, so results are remembered."""
    code = _BINARY_FORMATS.get(vr)
    if code is None:
        numbers = _decode_decimals(raw)
    else:
        order = "<" if is_little_endian else ">"
        count, rest = divmod(len(raw), struct.calcsize(order + code))
        numbers = None if rest else tuple(map(float, struct.unpack(f"{order}{count}{code}", raw)))
    return numbers if numbers is not None and all(map(math.isfinite, numbers)) else None


def _decode_decimals(raw: bytes) -> Numbers | None:
    """Software that runs under another locale writes a decimal comma, or a comma between values."""
    raw = raw.rstrip(b"\0 \\")
    if not raw:
        return ()
    has_comma_between = b"\\" not in raw and raw.count(b".") > 1
    matches = [_DECIMAL.fullmatch(part) for part in raw.split(b"," if has_comma_between else b"\\")]
    numbers = tuple(float(match[1].replace(b",", b".")) for match in matches if match)
    return numbers if len(numbers) == len(matches) else None
