"""A site's biopsy table: a row for each core, or a row for each study with a column for each sextant."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from dicomnode.errors import NodeError
from dicomnode.system.table_input import Row, read_table
from dicomnode_models.data.grades import NOT_GIVEN, parse_grade
from dicomnode_models.data.labelled import Target
from dicomnode_prostate.anatomy.sextants import Sextant

# From the surest to the least sure.
KEYS = {
    "studyuid": ("studyinstanceuid",),
    "accessionnumber": ("accession", "accessionno", "accno", "acc"),
    "study": ("studyid", "case", "caseid", "exam", "folder"),
    "patientid": ("patient", "mrn", "id"),
}
_GRADES = {"gleason": True, "gradegroup": False, "result": None}
_COLUMNS = {
    "gleason": ("gleasonscore", "gs", "gleasongrade", "gleasonpattern"),
    "gradegroup": ("isup", "isupgrade", "isupgradegroup", "gg", "ggg", "isupgg"),
    "result": ("grade", "histology", "pathology", "diagnosis"),
    "location": ("sextant", "site", "region", "position", "biopsysite", "corelocation"),
    "side": ("laterality",),
    "level": (),
    "type": ("biopsytype", "kind", "coretype"),
    "pirads": ("piradsscore", "piradscategory"),
    "epe": ("extension", "extraprostaticextension", "ece"),
    **{axis: (f"{axis}mm", f"lps{axis}", f"{axis}lps", f"{axis}lpsmm") for axis in "xyz"},
}
_SIDES = {"left": r"l|lt|left", "right": r"r|rt|right"}
_LEVELS = {"apex": r"a|apex|apical", "mid": r"m|mid|middle|midgland", "base": r"b|base|basal"}
_YES_NO = {"yes": True, "y": True, "true": True, "1": True, "present": True, "positive": True}
_YES_NO |= {"no": False, "n": False, "false": False, "0": False, "absent": False, "negative": False}


@dataclass
class Biopsies:
    """All the results of one study."""

    first_row: Row
    sextant_grades: dict[Sextant, int] = field(default_factory=dict)
    sextant_extension: dict[Sextant, bool] = field(default_factory=dict)
    targets: list[Target] = field(default_factory=list)
    grades: list[int] = field(default_factory=list)
    pirads: list[int] = field(default_factory=list)

    def add(self, sextant: Sextant | None, grade: int | None, systematic: bool = True) -> None:
        if grade is not None:
            self.grades.append(grade)
            # A benign target does not clear the rest of its sextant.
            if sextant and (systematic or grade):
                self.sextant_grades[sextant] = max(grade, self.sextant_grades.get(sextant, 0))


def parse_sextant(text: str) -> Sextant | None:
    """`Left apex`, `R-mid lateral` and `LB` all name one. Two sides or two levels name none."""
    lowered = text.casefold()
    sides, levels = "|".join(_SIDES.values()), "|".join(_LEVELS.values())
    glued = re.fullmatch(rf"({sides})({levels})|({levels})(left|right|l|r)", re.sub(r"[\W\d_]", "", lowered))
    # Within a longer text, a lone A or M could as well mean anterior or medial.
    words = (
        [word for word in glued.groups() if word]
        if glued
        else [w for w in re.findall(r"[a-z]+", lowered) if w not in "amb"]
    )
    named = [
        [name for name, pattern in part.items() if any(re.fullmatch(pattern, word) for word in words)]
        for part in (_SIDES, _LEVELS)
    ]
    return Sextant(f"{named[0][0]}_{named[1][0]}") if [len(names) for names in named] == [1, 1] else None


def read_biopsies(path: Path) -> tuple[str, dict[str, Biopsies]]:
    """The column that names the studies, and the results under each name."""
    rows = read_table(
        path, {}, KEYS | _COLUMNS, is_header=_is_header, needs="an accession number, study or patient ID, and grades"
    )
    if not rows:
        raise NodeError(f"{path} has no rows under its header")
    key = next(name for name in KEYS if name in rows[0].cells)
    sextant_columns = {column: sextant for column in rows[0].cells if (sextant := _sextant_heading(column))}
    studies: dict[str, Biopsies] = {}
    for row in rows:
        if not row[key]:
            raise row.error(f"its {key} is empty; repeat it on every row")
        if not any(text for column, text in row.cells.items() if column != key):
            raise row.error(f"it holds nothing but its {key}")
        biopsies = studies.setdefault(row[key], Biopsies(row))
        try:
            for column, sextant in sextant_columns.items():
                biopsies.add(sextant, parse_grade(row[column], True if "gleason" in column else None))
            _add_core(biopsies, row, wide=bool(sextant_columns))
        except ValueError as error:
            raise row.error(str(error)) from error
    return key, studies


def _sextant_heading(key: str) -> Sextant | None:
    return parse_sextant(re.sub(r"gleason|score|isup|gradegroup|grade|gg|lateral|medial", "", key))


def _is_header(columns: list[str]) -> bool:
    has_grades = any(column in _GRADES or _sextant_heading(column) for column in columns)
    return has_grades and any(column in KEYS for column in columns)


def _add_core(biopsies: Biopsies, row: Row, wide: bool) -> None:
    grade = _grade(row)
    location = " ".join(row[column] for column in ("location", "side", "level")).strip()
    sextant, position = parse_sextant(location), [row[axis] for axis in "xyz"]
    has_position = any(number.casefold() not in NOT_GIVEN for number in position)
    targeted = has_position or bool(
        re.search(r"target|lesion|fusion|\broi|\bmri?\b", f"{row['type']} {location}".casefold())
    )
    if location and not sextant and not targeted:
        raise ValueError(f"'{location}' names no sextant; write a side and a level, such as 'left apex', or 'target'")
    if sextant and grade is None and not row["epe"] and not targeted and not any(row[column] for column in _GRADES):
        raise ValueError(f"'{location}' has no result; write 'benign', a grade, or 'not done'")
    biopsies.add(sextant, grade, systematic=not targeted)

    pirads = None
    if row["pirads"].casefold() not in NOT_GIVEN:
        if not (match := re.fullmatch(r"(?:pi-?rads ?)?([1-5])(?:[.,]0+)?", row["pirads"].casefold())):
            raise ValueError(f"PI-RADS is '{row['pirads']}'; expected 1 to 5")
        biopsies.pirads.append(pirads := int(match[1]))
    if has_position:
        if not all(re.fullmatch(r"[-+]?\d+([.,]\d+)?([eE][-+]?\d{1,2})?", number) for number in position):
            raise ValueError(f"x, y and z must all be numbers, in LPS millimetres, not {position}")
        biopsies.targets.append(
            Target(np.array([float(number.replace(",", ".")) for number in position]), grade, pirads=pirads)
        )
    if row["epe"].casefold() not in NOT_GIVEN:
        if (extends := _YES_NO.get(row["epe"].casefold())) is None:
            raise ValueError(f"extension is '{row['epe']}'; expected yes or no")
        if extends and not sextant:
            raise ValueError("extension needs a row that names its sextant")
        for one in [sextant] if sextant else list(Sextant) if wide or not targeted else []:
            biopsies.sextant_extension[one] = extends or biopsies.sextant_extension.get(one, False)


def _grade(row: Row) -> int | None:
    """Where several columns give the grade, they must agree. One that is unclear is settled by one that is not."""
    grades, unclear = set(), []
    for column, bare_number_is_gleason in _GRADES.items():
        try:
            grades.add(parse_grade(row[column], bare_number_is_gleason))
        except ValueError as error:
            unclear.append((column, error))
    grades -= {None}
    for column, fault in unclear:
        settled = (column == "result" and grades - {0}) or (row[column] == "7" and grades & {2, 3})
        if not settled:
            raise fault
    if len(grades) > 1:
        raise ValueError(f"its columns disagree: they give grade groups {' and '.join(sorted(map(str, grades)))}")
    return next(iter(grades), None)
