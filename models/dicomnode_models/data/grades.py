"""Gleason scores and ISUP grade groups, as people type them."""

import re

from dicomnode.system.table_input import Row

NOT_GIVEN = {"", "-", "n/a", "na", "n.a", "nan", "null", "not done", "not sampled", "not biopsied", "unknown"}
_BENIGN = re.compile(
    r"benign( tissue| prostatic tissue)?|neg(ative|\.)?|normal|no (cancer|carcinoma|malignancy|tumou?r)|bph"
    r"|(chronic )?(prostatitis|inflammation)|(hg-?)?pin|asap|atrophy"
)
_PATTERNS = re.compile(r"(?<![\d.])([0-9])\s*\+\s*([0-9])(?:\s*=\s*(\d+))?")
_NAMED_GROUP = re.compile(r"\b(?:isup(?: grade)?(?: group)?|grade ?group|ggg?)[ :]*([0-9]+|iv|v|i{1,3})\b")
_NAMED_SUM = re.compile(r"\b(?:gleason(?: score| sum)?|gs)[ :]*(\d+[ab]?)\b(?!\s*\+)")
_ROMAN = {"i": "1", "ii": "2", "iii": "3", "iv": "4", "v": "5"}
_GROUP_OF_SUM = {"0": 0, "6": 1, "7a": 2, "7b": 3, "8": 4, "9": 5, "10": 5}


def parse_grade(cell: str, bare_number_is_gleason: bool | None) -> int | None:
    """The grade group, 0 for benign, or None where no biopsy was taken. Raises ValueError where it is unclear.

    `bare_number_is_gleason` is what the column's heading says, if it says anything.
    """
    text = " ".join(cell.casefold().split()).rstrip(".")
    if text in NOT_GIVEN:
        return None
    if _BENIGN.fullmatch(text):
        return 0
    stated = [_group_of_patterns(*found) for found in _PATTERNS.findall(text)]
    stated += [_group(_ROMAN.get(found, found)) for found in _NAMED_GROUP.findall(text)]
    # A sum of 7 is open, but harmless beside patterns or a group that settle it.
    stated += [_group_of_sum(found) for found in _NAMED_SUM.findall(text) if found != "7" or not stated]
    if len(set(stated)) > 1:
        raise ValueError(f"'{cell}' gives several different grades; give each core its own row")
    if stated:
        return stated[0]
    if bare := re.fullmatch(r"(\d+)(?:[.,]0+)? ?([ab]?)", _ROMAN.get(text, text)):
        number = f"{int(bare[1])}{bare[2]}"
        is_gleason = int(bare[1]) > 5 if bare_number_is_gleason is None else bare_number_is_gleason
        return _group_of_sum(number) if is_gleason else _group(number)
    raise ValueError(f"'{cell}' is not a Gleason score (3+4), a grade group (GG2) or 'benign'")


def _group(number: str) -> int:
    if number not in ("0", "1", "2", "3", "4", "5"):
        raise ValueError(f"{number} is not a grade group, which runs from 1 to 5")
    return int(number)


def _group_of_sum(total: str) -> int:
    if total == "7":
        raise ValueError("Gleason 7 can be grade group 2 or 3; write 3+4 or 4+3")
    if total not in _GROUP_OF_SUM:
        raise ValueError(f"{total} is not a Gleason score, which runs from 6 to 10")
    return _GROUP_OF_SUM[total]


def _group_of_patterns(first: str, second: str, written_sum: str) -> int:
    total = int(first) + int(second)
    if total == 0:
        return 0
    if not {first, second} <= set("2345") or (written_sum and int(written_sum) != total):
        raise ValueError(f"{first}+{second}{'=' + written_sum if written_sum else ''} is not a Gleason score")
    return 1 if total <= 6 else (3 if first > second else 2) if total == 7 else _GROUP_OF_SUM[str(total)]


def highest_listed(row: Row, column: str) -> int | None:
    """The highest of a cell such as `4,N/A,2`, which lists a grade or a PI-RADS category for each lesion."""
    items = [item.strip() for item in row[column].split(",") if item.strip().casefold() not in NOT_GIVEN]
    if not all(re.fullmatch(r"[0-5](\.0+)?", item) for item in items):
        raise row.error(f"{column} is '{row[column]}'; expected whole numbers from 0 to 5")
    return max((int(item[0]) for item in items), default=None)
