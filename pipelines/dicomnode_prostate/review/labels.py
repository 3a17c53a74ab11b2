"""What the label of a reader's outline says: the kind of structure, and a PI-RADS category."""

import re
from enum import Enum, auto

from dicomnode.errors import NodeError
from dicomnode.imaging.segments import Segment
from dicomnode_prostate import codes


class Meaning(Enum):
    """What an outline stands for."""

    GLAND = auto()
    PERIPHERAL = auto()
    TRANSITION = auto()
    LESION = auto()
    UNUSED = auto()
    """Another organ, or something that the node works out anew."""


_SCALE = r"(?:pi[ -]?rads|category)"
# The first that matches applies. Editors give new segments a default code, so labels come before codes.
_MEANING_OF_LABEL = (
    (r"^(extension|sextant)\b", Meaning.UNUSED),
    (rf"l[eéä]sion|tumou?r|target|cancer|nodule|focus|\b(gtv|dil) ?\d*\b|{_SCALE}", Meaning.LESION),
    (r"urethra|rect(um|al)|bladder|vesicle|neurovascular|\b(sv|nvb|body|external)\b", Meaning.UNUSED),
    (r"peripheral|\bpz\b", Meaning.PERIPHERAL),
    (r"transition|central gland|\btz\b", Meaning.TRANSITION),
    (r"prostat|gland", Meaning.GLAND),
)
# The codes of a SEG, and the interpreted type of an RTSTRUCT's region.
_MEANING_OF_CODE = {
    codes.ABNORMAL_STRUCTURE.value: Meaning.LESION,
    codes.PROSTATE.value: Meaning.GLAND,
    codes.ZONES["peripheral"].value: Meaning.PERIPHERAL,
    codes.ZONES["transition"].value: Meaning.TRANSITION,
    "GTV": Meaning.LESION,
}
_NUMERALS = {"i": 1, "ii": 2, "iii": 3, "iv": 4, "v": 5}
_VERSION = r"(?:\(?(?:v|version) ?2(?:\.[01])?\)?|2\.[01])"
_STATEMENT = re.compile(
    rf"{_SCALE}®?(?: ?{_VERSION})?(?: (?:assessment|score|category|grade|of))*[ :=,.#(-]*(?P<rest>.*)"
)


def meaning_of(segment: Segment) -> Meaning | None:
    """By its label, or else by its codes. None where neither says."""
    label = _plain(segment.label)
    for pattern, meaning in _MEANING_OF_LABEL:
        if re.search(pattern, label):
            return meaning
    return _MEANING_OF_CODE.get(segment.category_code) or _MEANING_OF_CODE.get(segment.type_code)


def category_in(label: str) -> int | None:
    """The category in a label such as "Target PI-RADS 4". Raises NodeError where it is not clear which is meant."""
    statement = _STATEMENT.search(_plain(label))
    if statement is None:
        return None
    rest = statement["rest"]
    if re.match(r"3 ?\+ ?1\b", rest):
        return 4
    given = re.match(r"(\d+|iv|v|i{1,3})\b", rest)
    if given is None:
        return None
    category = _NUMERALS.get(given[1]) or int(given[1])
    after = rest[given.end() :]
    another_follows = re.match(r"(?:[.,]| ?(?:[-/+>]+|or|to) ?)[1-5]\b(?! ?[cm]m)", after)
    if not 1 <= category <= 5 or another_follows or category_in(after) not in (None, category):
        raise NodeError(f"the label '{label}' does not give one PI-RADS category from 1 to 5")
    return category


def _plain(label: str) -> str:
    """In lower case, with plain spaces and hyphens."""
    return " ".join(re.sub("[\u2010-\u2015\u2212]", "-", label).replace("_", " ").lower().split())
