"""Gleason scores and ISUP grade groups, as people type them. What is unclear is refused, never guessed."""

import re
from enum import Enum, auto


class Scale(Enum):
    """What a bare number means in a column."""

    GLEASON = auto()
    GRADE_GROUP = auto()
    UNSTATED = auto()
    """Up to 5 is a grade group, and above that a Gleason score."""


class UnclearCellError(ValueError):
    """A cell cannot be read with certainty. The message says what to write in its place."""


class OpenSevenError(UnclearCellError):
    """A Gleason score of 7, which another column may settle."""


class UngradedCancerError(UnclearCellError):
    """A cancer in words alone, to which another column may give a grade."""


_NOT_GIVEN = re.compile(
    r"-*|n[/.]?a|#n/a|nan|null|nd|n/d|unknown|not (done|sampled|biopsied|taken|performed|applicable)"
    r"|no (biopsy|bx|cores?|sample|target|(prostat(e|ic) )?tissue)( taken)?"
    r"|(inadequate|insufficient)( tissue| sample)?|non-?diagnostic"
)
_CANCER_WORD = r"(?:\w*carcinoma\w*|adenoca\w*|cancer\w*|malignan\w+|tumou?rs?|neoplasia|neoplasm|pca|ca)"
_NO_CANCER = re.compile(
    rf"\b(?:no|not|non|negative for|neg for|free of|without)[ -]"
    rf"(?:(?:evidence|signs?|of|for|invasive|prostat\w+|pin|hgpin|atypia|dysplasia|or|{_CANCER_WORD})[ /]+)*"
    rf"{_CANCER_WORD}\b|\b{_CANCER_WORD}[ -]free\b"
)
_BENIGN_WORD = re.compile(
    r"\b(?:benign\w*|neg|negative|normal|nad|nem|nil|clear|unremarkable|no abnormalit\w+|bph|bpe|hyperplas\w+"
    r"|\w*prostatitis|inflam\w+|atroph\w+|adenosis|(?:[hl]g-?)?pin|asap|atypical small acinar proliferation)\b"
)
_BENIGN_FIRST = re.compile(r"(?:benign|neg|negative|normal|nad)\b")
_PIN = re.compile(r"(?:prostatic )?intra-?epithelial neoplasia")
_CANCER = re.compile(rf"\b(?:{_CANCER_WORD}|pos|positive|idc|intraductal|cribriform|gleason|pni)\b|carc|malig")
_DOUBT = re.compile(r"\?|\b(?:not|non|pending|await\w*|see|except|but|other|elsewhere)\b")
_CARCINOMA = re.compile(r"carcinoma|\badenoca")

_PATTERNS = re.compile(r"(?<![\d.])(\d)\s*\+\s*(\d)(?!\d)(\s*\+\s*\d)?(?:\s*=\s*(\d+)[ab]?)?")
_NAMED_GROUP = re.compile(
    r"\b(?:isup|who|gleason(?= grade group)|grade ?group|ggg?)(?:[ -]?(?:grade|group|gg))*[ :=-]*(\d+|iv|v|i{1,3})\b"
    r"([/-]\d)?"
)
_NAMED_SUM = re.compile(r"\b(?:gleason(?: score| sum| grade)?|gs|gl)[ :=]*(\d+[ab]?)\b(?!\s*\+)")
_AMOUNT = re.compile(
    r"(?:\bin )?(?:\d+\s*(?:/|of|out of)\s*\d+(?:\s*cores?)?|\d+\s*cores?)(?: positive| pos| involved)?"
    r"|\d+(?:[.,]\d+)?\s*(?:%|mm|cm)|\bx\s*\d+|\d+\s*x\b"
)
_POSITIVE_CORES = re.compile(r"(?<![\d/])(?<!of )[1-9]\d*(?:\s*(?:/|of)\s*\d+)?(?: cores?)? (?:pos|involved)")
_BARE_NUMBER = re.compile(r"(?:grade |group )?(\d+|iv|v|i{1,3})(?:[.,]0+)? ?([ab]?)")
_HEDGED = re.compile(r"(?:\b(?:no|not|without|negative for|at least|less than)\b(?: gleason| gs)?|[<>≤≥?]=?) ?$")
_BRACKETS = re.compile(r"\(([^()]*)\)")
_CLAUSE_END = re.compile(r"[;()\[\]]|,(?!\d)|(?<!prev)\. |(?=\bnow\b)|(?=\bprev\w*\.? (?:gleason|gs|gg|isup|\d))")
_EARLIER = re.compile(
    r"^[ -]*(?:on )?(?:prev\w*|prior|earlier|formerly|history of|h/o|hx|last time|in (?:19|20)\d\d)\b"
    r"|^ *was (?:gleason|gs|gg|isup|benign|\d)"
    r"|\b(?:previously|last time|in (?:19|20)\d\d) *$"
)
_ROMAN = {"i": "1", "ii": "2", "iii": "3", "iv": "4", "v": "5"}
_GROUP_OF_SUM = {"0": 0, "6": 1, "7a": 2, "7b": 3, "8": 4, "9": 5, "10": 5}


def is_not_given(cell: str) -> bool:
    """Whether a cell is empty, or says that there is no value."""
    return bool(_NOT_GIVEN.fullmatch(_plain(cell)))


def parse_grade(cell: str, scale: Scale = Scale.UNSTATED) -> int | None:
    """The grade group, 0 for benign, or None where no biopsy was taken. A remark on an earlier biopsy is left out."""
    if is_not_given(cell):
        return None
    text = _without_history(_plain(cell))
    if not text:
        raise UnclearCellError(f"'{cell}' tells only of an earlier biopsy; write this biopsy's result first")
    if is_not_given(text):
        return None
    stated = _stated_grade(text, cell)
    if stated and (_BENIGN_FIRST.match(text) or _NO_CANCER.match(text)):
        raise UnclearCellError(f"'{cell}' gives both benign and a grade; write this biopsy's highest result alone")
    if stated is not None:
        return stated

    words = _AMOUNT.sub(" ", text)
    bare = _BARE_NUMBER.fullmatch(words.strip(" ,:-"))
    if bare:
        return _bare_grade(_ROMAN.get(bare[1], bare[1]), bare[2], scale)
    return _grade_of_words(words, cell)


def tells_of_history(cell: str) -> bool:
    """Whether `parse_grade` leaves out a grade in this cell as that of an earlier biopsy."""
    text = _plain(cell)
    return _grades_in(text) != _grades_in(_without_history(text))


def highest_grade_mentioned(cell: str) -> int | None:
    """For free text: the highest grade group that it might mean. A carcinoma without a grade counts as 1."""
    text = _without_history(_plain(cell))
    if _CARCINOMA.search(_NO_CANCER.sub(" ", text)):
        return max(_grades_in(text), default=1)
    return max(_grades_in(text), default=None)


def _plain(cell: str) -> str:
    return " ".join(cell.casefold().split()).rstrip(".").lstrip("'")


def _without_history(text: str) -> str:
    current = _BRACKETS.sub(lambda remark: "," if _EARLIER.match(remark[1]) else remark[0], text)
    clauses = _CLAUSE_END.split(current.replace(" - ", ", "))
    return ", ".join(clause.strip() for clause in clauses if clause.strip() and not _EARLIER.search(clause))


def _grades_in(text: str) -> list[int]:
    """Each cancer grade that the text spells out. An open 7 counts as the higher of its two groups."""
    patterns = [match for match in _PATTERNS.finditer(text) if {match[1], match[2]} <= set("345")]
    grades = [_group_of_patterns(match[1], match[2]) for match in patterns]
    numbers = (_ROMAN.get(match[1], match[1]) for match in _NAMED_GROUP.finditer(text))
    grades += [int(number) for number in numbers if number in _ROMAN.values()]
    if text in ("7a", "7b"):
        grades.append(_GROUP_OF_SUM[text])
    if not grades:
        grades = [(_GROUP_OF_SUM | {"7": 3}).get(total, 0) for total in _NAMED_SUM.findall(text)]
    return [grade for grade in grades if grade]


def _stated_grade(text: str, cell: str) -> int | None:
    """Of patterns, named groups and named sums. Several cores give their highest, and all notations must agree."""
    for notation in (_PATTERNS, _NAMED_GROUP, _NAMED_SUM):
        if any(_HEDGED.search(text[: match.start()]) for match in notation.finditer(text)):
            raise UnclearCellError(f"'{cell}' denies or doubts a grade; write the result alone")
    by_patterns = [_checked_patterns(match) for match in _PATTERNS.finditer(text)]
    by_group = [_checked_group(match, cell) for match in _NAMED_GROUP.finditer(text)]
    sums = _NAMED_SUM.findall(text)
    if {2, 3} & {*by_patterns, *by_group}:
        sums = [total for total in sums if total != "7"]
    by_sum = [_group_of_sum(total) for total in sums]

    highest = {max(grades) for grades in (by_patterns, by_group, by_sum) if grades}
    if not highest:
        return None
    if len(highest) > 1:
        raise UnclearCellError(f"'{cell}' gives several different grades; give each core its own row")
    grade = highest.pop()
    # A number that is left over may be a higher grade in a notation that was not understood.
    rest = _AMOUNT.sub(" ", _NAMED_SUM.sub(" ", _NAMED_GROUP.sub(" ", _PATTERNS.sub(" ", text))))
    numbers = set(re.findall(r"\d+", rest))
    is_below_a_sum = any(_GROUP_OF_SUM.get(number, 0) > grade for number in numbers)
    if is_below_a_sum or (grade <= 1 and numbers - {"0", "1", "6"}):
        raise UnclearCellError(f"'{cell}' holds a number that is neither its grade nor a count, such as 2/6")
    return grade


def _checked_patterns(match: re.Match[str]) -> int:
    primary, secondary, third, written_sum = match.groups()
    if primary == secondary == "0":
        return 0
    sum_is_wrong = written_sum and int(written_sum) != int(primary) + int(secondary)
    if third or sum_is_wrong or not {primary, secondary} <= set("2345"):
        raise UnclearCellError(f"{match[0]} is not a Gleason score")
    return _group_of_patterns(primary, secondary)


def _checked_group(match: re.Match[str], cell: str) -> int:
    if match[2]:
        raise UnclearCellError(f"'{cell}' gives a range of grade groups; write the highest alone")
    return _grade_group(_ROMAN.get(match[1], match[1]))


def _group_of_patterns(primary: str, secondary: str) -> int:
    total = int(primary) + int(secondary)
    if total <= 6:
        return 1
    if total == 7:
        return 3 if primary > secondary else 2
    return _GROUP_OF_SUM[str(total)]


def _bare_grade(digits: str, letter: str, scale: Scale) -> int:
    number = int(digits[:4])
    if scale is Scale.GLEASON or (scale is Scale.UNSTATED and number > 5):
        return _group_of_sum(f"{number}{letter}")
    return _grade_group(f"{number}{letter}")


def _grade_group(number: str) -> int:
    if number not in ("0", "1", "2", "3", "4", "5"):
        raise UnclearCellError(f"{number} is not a grade group, which runs from 1 to 5")
    return int(number)


def _group_of_sum(total: str) -> int:
    if total == "7":
        raise OpenSevenError("Gleason 7 can be grade group 2 or 3; write 3+4 or 4+3")
    if total not in _GROUP_OF_SUM:
        raise UnclearCellError(f"{total} is not a Gleason score, which runs from 6 to 10")
    return _GROUP_OF_SUM[total]


def _grade_of_words(text: str, cell: str) -> int:
    """Benign needs a word that says so, and no word or number that could say otherwise."""
    rest, denials = _NO_CANCER.subn(" ", _PIN.sub("pin", text))
    problem = f"'{cell}' is not a Gleason score (3+4), a grade group (GG2) or 'benign'"
    if _CANCER.search(rest) or _POSITIVE_CORES.search(cell.casefold()):
        raise UngradedCancerError(problem)
    if re.search(r"\d", rest) or _DOUBT.search(rest) or not (denials or _BENIGN_WORD.search(rest)):
        raise UnclearCellError(problem)
    return 0
