"""What each column of a biopsy table holds, going by its heading."""

import re
from dataclasses import dataclass, replace
from enum import StrEnum

from openpyxl.utils import get_column_letter

from dicomnode.system.table_input import STUDY_HEADINGS, heading_key
from dicomnode_models.data.biopsies.grades import Scale, UnclearCellError, is_not_given
from dicomnode_models.data.biopsies.places import PLACE_WORDS, WHOLE_WORDS, place_of, spelt_out, words_of


class Role(StrEnum):
    """What a column holds. The first four are the keys of STUDY_HEADINGS."""

    STUDY_UID = "studyuid"
    ACCESSION = "accessionnumber"
    STUDY = "study"
    PATIENT = "patientid"
    PERSON = "name or date of birth"
    BIOPSY_DATE = "biopsy date"
    STUDY_DATE = "MRI date"
    LOCATION = "location"
    SIDE = "side"
    LEVEL = "level"
    TYPE = "type"
    RESULT = "result"
    PRIMARY = "primary pattern"
    SECONDARY = "secondary pattern"
    PIRADS = "PI-RADS"
    EXTENSION = "extension"
    X = "x"
    Y = "y"
    Z = "z"
    HISTORY = "an earlier biopsy"
    UNUSED = "unused"


ID_ROLES = (Role.STUDY_UID, Role.ACCESSION, Role.STUDY, Role.PATIENT)
GRADE_ROLES = (Role.RESULT, Role.PRIMARY, Role.SECONDARY)

_EXACT: dict[Role, tuple[str, ...]] = {
    **{Role(name): (name, *aliases) for name, aliases in STUDY_HEADINGS.items()},
    Role.PERSON: ("name", "patientname", "surname", "lastname", "dob", "dateofbirth", "birthdate", "initials"),
    Role.SIDE: ("side", "laterality", "lobe"),
    Role.LEVEL: ("level",),
    Role.TYPE: ("type", "biopsytype", "kind", "coretype"),
    Role.EXTENSION: ("epe", "extension", "extraprostaticextension", "ece", "extracapsularextension"),
    **{Role(axis): (axis, f"{axis}mm", f"lps{axis}", f"{axis}lps", f"{axis}lpsmm") for axis in "xyz"},
}
_ROLE_OF_KEY = {key: role for role, keys in _EXACT.items() for key in keys}
_SPACED_HEADINGS = (
    *("grade group", "gleason score", "gleason grade", "gleason pattern", "isup grade", "isup grade group", "isup gg"),
    *("biopsy site", "core location", "biopsy date", "study date", "mri date"),
)
_GLUED = {heading.replace(" ", ""): heading for heading in _SPACED_HEADINGS}

_GLEASON_WORDS = {"gleason", "gs", "gl", "pattern", "patterns"}
_GROUP_WORDS = {"isup", "gg", "ggg", "group"}
_RESULT_WORDS = {"result", "results", "grade", "histology", "histo", "pathology", "path", "histopathology", "diagnosis"}
_RESULT_WORDS |= {"finding", "findings"}
_PRIMARY_WORDS = {"primary", "prim", "major", "dominant"}
_SECONDARY_WORDS = {"secondary", "sec", "minor"}
_GRADE_WORDS = _GLEASON_WORDS | _GROUP_WORDS | _RESULT_WORDS | _PRIMARY_WORDS | _SECONDARY_WORDS
_DATE_WORDS = {"date", "year"}
_LOCATION_WORDS = {"location", "sextant", "site", "region", "position", "zone", "sector", "specimen", "pot"}
_BIOPSY_WORDS = {"biopsy", "biopsies", "bx", "core", "procedure", "sample", "collected", "collection", "taken"}
_FILLER_WORDS = {"score", "sum", "of", "the", "who", "in", "and"}
_ROW_NUMBER = re.compile(r"[1-9]\d{0,3}")
_TICKS = {"y", "n", "yes", "no", "true", "false", "x"}
_MRI_WORDS = {"mr", "mri", "mpmri", "scan", "study", "exam", "imaging"}
_OTHER_DATE_WORDS = {"performed", "done", "visit", "trus", "latp", "tp", "op", "report", "reported", "received"}
EARLIER_WORDS = {"previous", "prev", "prior", "earlier", "past", "history"}
# A heading with one of these gives an amount, or the result of another test.
_OTHER_MEASURES = (
    {"%", "#", "percent", "percentage", "pct", "length", "mm", "cm", "ml", "size", "volume", "number", "no", "n"}
    | {"count", "cores", "positive", "pos", "involved", "involvement", "tertiary", "psa", "dre", "age", "risk"}
    | {"comment", "comments", "note", "notes", "stage", "ethnic", "blood", "lab", "by", "ref", "id", "code"}
)


@dataclass(frozen=True)
class Column:
    """One column of a biopsy table."""

    index: int
    heading: str
    role: Role
    scale: Scale = Scale.UNSTATED
    subject: tuple[str, ...] = ()
    """The rest of the heading, such as `target 1`. Columns with one subject tell of one core."""

    @property
    def name(self) -> str:
        return f"'{self.heading}'" if self.heading else get_column_letter(self.index + 1)

    @property
    def names_a_place(self) -> bool:
        return bool(set(self.subject) & PLACE_WORDS)


def read_columns(line: list[str]) -> list[Column]:
    """The columns of a header line."""
    columns = [_column(index, heading) for index, heading in enumerate(line)]
    # One pair of initials, such as LA or ML, is as likely to mean something else.
    initials = [column for column in columns if column.role is Role.RESULT and len(heading_key(column.heading)) == 2]
    initials = [column for column in initials if column.names_a_place and len(column.subject) == 2]
    if len(initials) == 1:
        columns[initials[0].index] = replace(initials[0], role=Role.UNUSED)
    # Beside the date of the biopsy itself, that of its report is not needed.
    dates = [column for column in columns if column.role is Role.BIOPSY_DATE]
    vague_dates = [column for column in dates if not set(_heading_words(column.heading)) & _BIOPSY_WORDS]
    if len(dates) == len(vague_dates) + 1:
        for column in vague_dates:
            columns[column.index] = replace(column, role=Role.UNUSED)
    return columns


def settled_by_cells(column: Column, cells: set[str], columns: list[Column]) -> Column:
    """A heading that names only a place, such as `Lesion`, may stand over grades, places, ticks or numbers.

    `ID` may stand over row numbers.

    Raises UnclearCellError where bare numbers could as well be counts as grade groups.
    """
    filled = {cell.casefold() for cell in cells if not is_not_given(cell)}
    other_ids = [other for other in columns if other.role in ID_ROLES and other is not column]
    if heading_key(column.heading) == "id" and other_ids and all(_ROW_NUMBER.fullmatch(cell) for cell in filled):
        return replace(column, role=Role.UNUSED)
    has_grade_word = bool(set(_heading_words(column.heading)) & _GRADE_WORDS)
    if column.role is not Role.RESULT or has_grade_word or place_of(column.subject).sextant or not filled:
        return column
    if all(set(spelt_out(words_of(cell))) <= PLACE_WORDS for cell in filled):
        return replace(column, role=Role.LOCATION, subject=tuple(word for word in column.subject if word != "side"))
    if filled <= _TICKS:
        return replace(column, role=Role.UNUSED)
    others = [other for other in columns if other.role in GRADE_ROLES and other is not column]
    has_grade_column = any(not other.names_a_place for other in others if "core" not in other.heading.casefold())
    has_sextants = any(place_of(other.subject).sextant for other in others)
    if has_sextants or not has_grade_column or not all(cell.isdigit() for cell in filled):
        return column
    if any(other.role in (Role.LOCATION, Role.SIDE) for other in columns):
        return replace(column, role=Role.UNUSED)
    raise UnclearCellError(
        f"the numbers in column {column.name} may be grade groups or counts; add 'GG' or 'number' to its heading"
    )


def is_header(line: list[str]) -> bool:
    """Whether a line has a heading for the study and one for results."""
    roles = {column.role for column in read_columns(line)}
    return bool(roles.intersection(ID_ROLES) and roles.intersection(GRADE_ROLES))


def _heading_words(heading: str) -> list[str]:
    return words_of(_GLUED.get(heading.casefold(), heading))


def _column(index: int, heading: str) -> Column:
    key = heading_key(heading)
    if key in _ROLE_OF_KEY:
        return Column(index, heading, _ROLE_OF_KEY[key])
    words = _heading_words(heading)
    outside_brackets = _heading_words(re.sub(r"\(.*?\)", "", heading))
    # In `Gleason (positive cores)`, a count follows each grade.
    if "cores" in words and set(outside_brackets) & _GRADE_WORDS:
        words = outside_brackets
    present = set(words)
    if present & EARLIER_WORDS:
        return Column(index, heading, Role.HISTORY)
    if present & _DATE_WORDS:
        return Column(index, heading, _date_role(set(outside_brackets) or present))
    if re.search("pirads|likert", "".join(words)):
        return Column(index, heading, Role.PIRADS)
    if present & _OTHER_MEASURES or (present & _MRI_WORDS and not present & (PLACE_WORDS | _BIOPSY_WORDS)):
        return Column(index, heading, Role.UNUSED)
    return _result_or_location(index, heading, words)


def _date_role(words: set[str]) -> Role:
    rest = {word for word in words - _FILLER_WORDS - _DATE_WORDS - {"repeat", "first", "second"} if not word.isdigit()}
    if rest & _BIOPSY_WORDS or rest <= _RESULT_WORDS | _OTHER_DATE_WORDS | {"specimen"}:
        return Role.BIOPSY_DATE
    return Role.STUDY_DATE if rest <= _MRI_WORDS else Role.UNUSED


def _result_or_location(index: int, heading: str, words: list[str]) -> Column:
    present = set(words)
    subject = spelt_out([word for word in words if word not in _GRADE_WORDS | _BIOPSY_WORDS | _FILLER_WORDS])
    named = {word for word in subject if not word.isdigit()}
    is_pattern_number = bool(present & {"pattern", "patterns"} and present & {"3", "4", "5"})
    if is_pattern_number or present == {"group"}:
        return Column(index, heading, Role.UNUSED)
    if present & _GRADE_WORDS:
        return Column(index, heading, _grade_role(present), _scale(present), tuple(subject))

    # `Zone` and `Site 2` hold a place, but `Zone 5` and `Left peripheral zone` are one.
    holds_a_place = present & (_LOCATION_WORDS - {"zone", "sector", "sextant"}) or set(subject) <= _LOCATION_WORDS
    if holds_a_place and named & _LOCATION_WORDS:
        return Column(index, heading, Role.LOCATION, subject=tuple(w for w in subject if w not in _LOCATION_WORDS))
    is_place = named <= PLACE_WORDS | _MRI_WORDS | {"sextant"} and bool(named - WHOLE_WORDS or "systematic" in named)
    is_numbered_core = "core" in present and not named and bool(subject)
    if is_place or is_numbered_core:
        return Column(index, heading, Role.RESULT, subject=tuple(subject))
    return Column(index, heading, Role.UNUSED)


def _grade_role(words: set[str]) -> Role:
    if words & _PRIMARY_WORDS:
        return Role.PRIMARY
    return Role.SECONDARY if words & _SECONDARY_WORDS else Role.RESULT


def _scale(words: set[str]) -> Scale:
    is_gleason = bool(words & _GLEASON_WORDS)
    if words & _GROUP_WORDS:
        return Scale.UNSTATED if is_gleason and "isup" in words and "group" not in words else Scale.GRADE_GROUP
    return Scale.GLEASON if is_gleason else Scale.UNSTATED
