"""What a result copies from its images to join their patient and study.

Archives match identity byte for byte, so it is copied as stored, valid or not. All else is repaired or left empty.
"""

import hashlib
import re
from collections.abc import Callable, Iterable
from functools import cached_property

from pydicom import DataElement, Dataset, config
from pydicom.datadict import dictionary_VM, dictionary_VR, keyword_dict

from dicomnode.imaging.attributes import Attributes
from dicomnode.imaging.character_sets import LATIN_1, UTF_8, CharacterSet
from dicomnode.imaging.dates import valid_date, valid_time
from dicomnode.imaging.parsing import DamagedObjectError

TYPE_2 = (
    "PatientName",
    "PatientID",
    "PatientBirthDate",
    "PatientSex",
    "StudyDate",
    "StudyTime",
    "StudyID",
    "AccessionNumber",
    "ReferringPhysicianName",
)
"""Present in every object, even if empty."""

_IDENTIFIERS = ("PatientID", "IssuerOfPatientID", "AccessionNumber", "StudyID")
_IDENTITY = ("PatientName", *_IDENTIFIERS)
_TEXTS = (
    "ReferringPhysicianName",
    "StudyDescription",
    "DeidentificationMethod",
    "DeidentificationMethodCodeSequence",
    "IssuerOfPatientIDQualifiersSequence",
    "IssuerOfAccessionNumberSequence",
)
# What the items of those sequences hold: PS3.3 tables 8.8-1, 10-17 and 10-18.
_OF_ITEMS = (
    "CodeValue",
    "CodingSchemeDesignator",
    "CodingSchemeVersion",
    "CodeMeaning",
    "LocalNamespaceEntityID",
    "UniversalEntityID",
    "UniversalEntityIDType",
    "IdentifierTypeCode",
    "AssigningFacilitySequence",
    "AssigningJurisdictionCodeSequence",
    "AssigningAgencyOrDepartmentCodeSequence",
)
_MAX_ITEMS = 64
_MAX_IDENTITY_BYTES = 1024
_MAX_CHARACTERS = {"CS": 16, "SH": 16, "LO": 64, "PN": 64, "UT": 1024}
_SEXES = {"M": "M", "MALE": "M", "F": "F", "FEMALE": "F", "O": "O", "OTHER": "O"}
_AGE = re.compile(r"0*([0-9]{1,3}) ?(?:(Y)(?:RS?|EARS?)?|([DWM]))?")


def _valid_age(text: str) -> str:
    """A bare number is taken as years."""
    match = _AGE.fullmatch(text.upper())
    return f"{int(match[1]):03d}{match[3] or 'Y'}" if match else ""


def _one_of(*terms: str) -> Callable[[str], str]:
    return lambda text: text.upper() if text.upper() in terms else ""


_REPAIRS: dict[str, Callable[[str], str]] = {
    "PatientBirthDate": valid_date,
    "PatientSex": lambda text: _SEXES.get(text.upper(), ""),
    "PatientAge": _valid_age,
    "StudyDate": valid_date,
    "StudyTime": valid_time,
    "PatientIdentityRemoved": _one_of("YES", "NO"),
    "LongitudinalTemporalInformationModified": _one_of("UNMODIFIED", "MODIFIED", "REMOVED"),
}


class PatientAndStudy:
    """The patient's and the study's attributes in one image."""

    def __init__(self, attributes: Attributes) -> None:
        self._attributes = attributes
        stored = {keyword: attributes.raw(keyword_dict[keyword])[:_MAX_IDENTITY_BYTES] for keyword in _IDENTITY}
        self._identity = {keyword: raw.rstrip(b"\0 ") for keyword, raw in stored.items()}

    @cached_property
    def character_set(self) -> CharacterSet:
        """The image's own. In place of one that DICOM does not have, the one that its identity is written in."""
        declared = self._attributes.character_set
        identity = b" ".join(self._identity.values())
        if not declared.is_unknown:
            return declared
        if identity.isascii():
            return CharacterSet()
        is_utf_8 = CharacterSet((UTF_8,)).decode_strictly(identity) is not None
        return CharacterSet((UTF_8 if is_utf_8 else LATIN_1,))

    @property
    def can_change_character_set(self) -> bool:
        """Whether, in UTF-8, every identifier would keep its bytes and the name its letters."""
        identifiers = b"".join(self._identity[keyword] for keyword in _IDENTIFIERS)
        name = self.character_set.decode_strictly(self._identity["PatientName"])
        return identifiers.isascii() and b"\x1b" not in identifiers and name is not None

    def identity_elements(self, character_set: CharacterSet) -> list[DataElement]:
        """With bytes as their values, which pydicom writes as they are."""
        values = dict(self._identity)
        if character_set != self.character_set:
            values["PatientName"] = self.character_set.decode(values["PatientName"]).encode()
        return [unchecked_element(keyword, raw) for keyword, raw in values.items() if raw or keyword in TYPE_2]

    @cached_property
    def descriptions(self) -> Dataset:
        """All that is not identity, with valid values only."""
        dataset = self._valid_texts(self._attributes, _TEXTS, depth=0)
        for keyword, repair in _REPAIRS.items():
            value = repair(self._attributes.text(keyword))
            if value:
                dataset.add(unchecked_element(keyword, value))
        for keyword in TYPE_2:
            if keyword not in dataset and keyword not in _IDENTITY:
                dataset.add(unchecked_element(keyword, None))
        return dataset

    @property
    def digest(self) -> str:
        """Changes with anything that is copied."""
        described = [(element.tag, element.value) for element in self.descriptions.iterall() if element.VR != "SQ"]
        return hashlib.sha256(repr((self._identity, self.character_set, described)).encode()).hexdigest()

    def _valid_texts(self, attributes: Attributes, keywords: Iterable[str], depth: int) -> Dataset:
        dataset = Dataset()
        for keyword in (keyword for keyword in keywords if keyword in attributes):
            value: object
            if dictionary_VR(keyword) == "SQ":
                value = self._valid_items(attributes, keyword, depth)
            else:
                value = self._valid_text(attributes, keyword)
            if value:
                dataset.add(unchecked_element(keyword, value))
        return dataset

    def _valid_items(self, attributes: Attributes, keyword: str, depth: int) -> list[Dataset]:
        try:
            items = attributes.items(keyword)[:_MAX_ITEMS] if depth < 2 else []
        except DamagedObjectError:
            return []
        copies = (self._valid_texts(item, _OF_ITEMS, depth + 1) for item in items)
        return [copy for copy in copies if copy]

    def _valid_text(self, attributes: Attributes, keyword: str) -> str:
        """Empty for text that breaks the character set, as nothing says what it meant."""
        text = self.character_set.decode_strictly(attributes.raw(keyword_dict[keyword])[:_MAX_IDENTITY_BYTES]) or ""
        text = re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text).strip()
        values = text.split("\\") if dictionary_VM(keyword) != "1" else [text.replace("\\", "/")]
        return "\\".join(value[: _MAX_CHARACTERS[dictionary_VR(keyword)]] for value in values)


def unchecked_element(keyword: str, value: object) -> DataElement:
    """An element for a value from an image, which pydicom would warn about and so write into the log."""
    tag = keyword_dict[keyword]
    return DataElement(tag, dictionary_VR(tag), value, validation_mode=config.IGNORE)
