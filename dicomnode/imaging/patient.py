"""Whose an image is, and whether two spellings can be one person."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

from dicomnode.imaging.dates import valid_date

_SPELT_OUT = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ø": "oe", "å": "aa", "æ": "ae"})
_WITHOUT_STROKE = str.maketrans({"ø": "o", "ł": "l", "đ": "d"})
_APOSTROPHES = re.compile("['`\N{RIGHT SINGLE QUOTATION MARK}]")
# More spellings than this in one study are not the work of a few workstations.
_MAX_SPELLINGS = 16


@dataclass(frozen=True, slots=True)
class Patient:
    """A patient's identity as one image states it."""

    id: str
    name: str
    birth_date: str

    def __repr__(self) -> str:
        return "Patient(...)"  # Keeps identity out of logs and tracebacks.

    @property
    def key(self) -> tuple[str, str, str]:
        """Equal whatever the letter case, the marks between the parts of the name, and the form of the date."""
        name = re.sub(r"\s*[,^]\s*", "^", self.name.casefold()).rstrip("^= ")
        digits = re.sub(r"\D", "", self.birth_date).lstrip("0")
        return self.id, name, valid_date(self.birth_date) or digits

    def may_be(self, other: "Patient") -> bool:
        """Whether nothing contradicts that both are one person. Workstations respell names, and leave things out."""
        patient_id, name, birth_date = self.key
        other_id, other_name, other_birth_date = other.key
        if patient_id != other_id or (birth_date and other_birth_date and birth_date != other_birth_date):
            return False
        # Without an ID, the name is all that tells two people apart.
        if name == other_name or not patient_id:
            return name == other_name
        if not name or not other_name:
            return True
        return any(
            _words_agree(words, other_words) for words in _spellings(name) for other_words in _spellings(other_name)
        )


def count_patients(patients: Iterable[Patient]) -> int:
    """At least how many people these are."""
    spellings = sorted(set(patients), key=lambda patient: patient.key)
    if len(spellings) > _MAX_SPELLINGS:
        return len({patient.key for patient in spellings})
    people: list[list[Patient]] = []
    for patient in spellings:
        person = next((person for person in people if all(map(patient.may_be, person))), None)
        if person is None:
            people.append([patient])
        else:
            person.append(patient)
    return len(people)


def _spellings(name: str) -> list[list[str]]:
    """The words of each script that the name is written in, with accents dropped, and with umlauts spelt out."""
    spellings = []
    for script in _APOSTROPHES.sub("", unicodedata.normalize("NFC", name)).split("=")[:3]:
        for letters in (script.translate(_WITHOUT_STROKE), script.translate(_SPELT_OUT)):
            plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", letters))
            spellings.append(re.findall(r"[^\W_]+", unicodedata.normalize("NFC", plain)))
    return [words for words in spellings if words]


def _words_agree(words: list[str], other_words: list[str]) -> bool:
    """A family name and a given name must both agree. A middle name or a title may be missing."""
    fewer, more = sorted((set(words), set(other_words)), key=len)
    return "".join(words) == "".join(other_words) or (len(fewer) >= 2 and fewer <= more)
