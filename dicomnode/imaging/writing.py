"""Elements that are encoded once and written many times, and the character set of a finished object."""

import io
import unicodedata
from collections.abc import Iterator

from pydicom import DataElement, Dataset
from pydicom.charset import convert_encodings, default_encoding
from pydicom.dataelem import RawDataElement
from pydicom.filebase import DicomFileLike
from pydicom.filereader import data_element_generator
from pydicom.filewriter import correct_ambiguous_vr, write_dataset
from pydicom.multival import MultiValue
from pydicom.tag import BaseTag
from pydicom.valuerep import AMBIGUOUS_VR, CUSTOMIZABLE_CHARSET_VR

from dicomnode.imaging.character_sets import CharacterSet

Elements = dict[BaseTag, DataElement | RawDataElement]


def encoded_elements(dataset: Dataset, character_set: CharacterSet | None = None) -> Elements:
    """In Explicit VR Little Endian. They cannot be changed, so any number of data sets can share them."""
    buffer = io.BytesIO()
    stream = DicomFileLike(buffer)
    stream.is_implicit_VR = False
    stream.is_little_endian = True
    write_dataset(stream, dataset, list(character_set.terms) if character_set else [])
    buffer.seek(0)
    # pydicom takes an element without a value for one that it has yet to read, and would decode it.
    return {
        element.tag: element._replace(value=element.value or b"") if isinstance(element, RawDataElement) else element
        for element in data_element_generator(buffer, is_implicit_VR=False, is_little_endian=True)
    }


class OwnText:
    """The text beyond ASCII that an encoder has put into an object."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._has_ambiguous_vr = False
        self._elements = list(self._beyond_ascii(dataset))

    def fits(self, character_set: CharacterSet) -> bool:
        """Whether all of it can be written in a character set."""
        return all(character_set.can_write(text) for element in self._elements for text in _texts(element))

    def declare(self, character_set: CharacterSet) -> None:
        """Gives the object a character set. A letter that it lacks loses its accent, or becomes a question mark."""
        for element in self._elements:
            texts = ["".join(_writable(letter, character_set) for letter in text) for text in _texts(element)]
            element.value = texts if len(texts) > 1 else texts[0]
        dataset = self._dataset
        if self._has_ambiguous_vr:
            correct_ambiguous_vr(dataset, is_little_endian=True)
        dataset.pop("SpecificCharacterSet", None)
        terms = list(character_set.terms)
        if terms:
            dataset.SpecificCharacterSet = terms if len(terms) > 1 else terms[0]
        # pydicom writes encoded elements as they are, if it believes that they were read in the target encoding.
        dataset.set_original_encoding(False, True, convert_encodings(terms) if terms else default_encoding)

    def _beyond_ascii(self, dataset: Dataset) -> Iterator[DataElement]:
        for stored in list(dataset.values()):
            if isinstance(stored, RawDataElement) and _is_ready(stored):
                continue
            element = dataset[stored.tag] if isinstance(stored, RawDataElement) else stored
            if element.VR == "SQ":
                for item in element.value:
                    yield from self._beyond_ascii(item)
            elif element.VR in CUSTOMIZABLE_CHARSET_VR and not all(map(str.isascii, _texts(element))):
                yield element
            elif element.VR in AMBIGUOUS_VR:
                self._has_ambiguous_vr = True


def _is_ready(element: RawDataElement) -> bool:
    """Whether it can be written as it is, in any character set. Encoded sequences are their maker's business."""
    if element.is_implicit_VR or not element.is_little_endian:
        return False
    return element.VR not in CUSTOMIZABLE_CHARSET_VR or (element.value or b"").isascii()


def _texts(element: DataElement) -> list[str]:
    values = element.value if isinstance(element.value, MultiValue) else [element.value or ""]
    return [str(value) for value in values]


def _writable(letter: str, character_set: CharacterSet) -> str:
    if character_set.can_write(letter):
        return letter
    return unicodedata.normalize("NFKD", letter).encode("ascii", "ignore").decode() or "?"
