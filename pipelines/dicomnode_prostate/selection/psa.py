"""Finds the PSA in a referral's text. It is only ever offered: a person decides whether it is the right one."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from dicomnode.clinical import Offer
from dicomnode_prostate.selection.treatment import folded
from dicomnode_prostate.selection.vocabulary import RELATIVE

_MAX_PSA_NG_ML = 100_000
_REACH = 80
_MAX_MENTIONS = 16

_NAME = re.compile(r"(?<![a-z])(?:t?psa|prostate[ -]specific antigen)(?![a-z])")
_DATE = (
    r"\d{1,4}[/-]\d{1,2}[/-]\d{2,4}|\d{1,2}\.\d{1,2}\.\d{2,4}|\d{1,2}/\d{2,4}|(?:19|20)\d\d(?![\d]|[.,]\d| ?[nuµμ]g)"
)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_LINKS = (
    r"level|value|wert|waarde|total|serum|of|is|was|at|on|in|von|van|de|ca|approx|about|around|now|currently|current|today|"
    r"aktuell|latest|raised|elevated|high|rising|risen|rose|rise|increased|increasing|has|stable|up|from|to|auf|naar"
)
_UNIT = r" ?(?:ng ?/ ?ml|[uµμ]g ?/ ?l|mcg ?/ ?l)"
_OTHER_UNITS = r"years?|yrs?|y/?o|months?|weeks?|days?|cc|ml|mm|g|x|ng/ml/\w+"
# A number that is a part of a date, a share, a density or a span of time is no PSA.
_VALUE = (
    rf"(?P<value>\d+(?:[.,]\d+)?)(?![\d/%+]|[.,]\d|-\d| %| ?(?:{_OTHER_UNITS})\b)"
    rf"(?P<unit>{_UNIT})?"
)
_GAP = rf"(?:[\s:=~(),-]|\.(?=\s*\d)|(?:{_LINKS}|{_MONTH})(?![a-z])|{_DATE}|{_UNIT.lstrip(' ?')})*"
_FIRST = re.compile(rf"(?>{_GAP}){_VALUE}")
_LATER = re.compile(rf"(?:[\s(),]|in\b|{_MONTH}|{_DATE})*(?:to|auf|naar|now|currently|up to|-+>|=>|>|→)\s*{_VALUE}")
_OTHER_MEASURE = re.compile(r"(?:free|frei(?:es)?|%|f/t)[ -]?$")
_OUTDATED = re.compile(r"\b(?:previous(?:ly)?|prior|prev|initial|baseline|earlier|old|nadir|peak|first)\W*$")
_CURRENT = re.compile(r"\b(?:now|current(?:ly)?|latest|recent|today|aktuell)\b")


class _Stated(NamedTuple):
    offer: Offer
    is_current: bool


def psa_offer(texts: Iterable[str]) -> Offer | None:
    """None unless the texts give one value, or mark one of several as the latest."""
    stated = [found for text in texts for found in _stated_in(text)]
    current = [found for found in stated if found.is_current] or stated
    return current[0].offer if len({found.offer.value for found in current}) == 1 else None


def _is_doubtful(match: re.Match[str]) -> bool:
    """In "PSA, 3 biopsies" the number starts another clause. In "1,500" the comma could mark decimals or thousands."""
    starts_clause = match.re is _FIRST and re.search(r"[.,]\s*$", match.string[: match.start("value")])
    if starts_clause and match["value"].isdigit() and not match["unit"]:
        return True
    return re.fullmatch(r"[1-9]\d{0,2},\d{3}", match["value"]) is not None


def _stated_in(text: str) -> list[_Stated]:
    plain = folded(text)
    stated = []
    for name in list(_NAME.finditer(plain))[:_MAX_MENTIONS]:
        before = re.split(r"[.,;|\n]", plain[max(name.start() - _REACH, 0) : name.start()])[-1]
        if _OTHER_MEASURE.search(before) or _OUTDATED.search(before) or re.search(RELATIVE, before):
            continue
        end = name.end() + _REACH
        match = _FIRST.match(plain, name.end(), end)
        while match and (later := _LATER.match(plain, match.end(), end)):
            match = later
        if match is None or _is_doubtful(match):
            continue
        value = float(match["value"].replace(",", "."))
        if value <= _MAX_PSA_NG_ML:
            quote = " ".join(text[name.start() : match.end()].split())
            is_current = _CURRENT.search(before + plain[name.start() : match.end()]) is not None
            stated.append(_Stated(Offer(value, quote), is_current))
    return stated
