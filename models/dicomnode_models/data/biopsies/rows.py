"""Reads the results in one row of a biopsy table."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dicomnode.imaging.grid import Floats
from dicomnode_models.data.biopsies.columns import GRADE_ROLES, Column, Role
from dicomnode_models.data.biopsies.grades import (
    OpenSevenError,
    Scale,
    UnclearCellError,
    UngradedCancerError,
    is_not_given,
    parse_grade,
)
from dicomnode_models.data.biopsies.places import Place, place_of, spelt_out, words_of
from dicomnode_models.data.biopsies.results import Core, Results
from dicomnode_models.data.labelled import Target
from dicomnode_prostate.anatomy.sextants import SEXTANTS

_YES = {"yes", "y", "true", "1", "present", "positive"}
_NO = {"no", "n", "false", "0", "absent", "negative"}
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?([eE][-+]?\d{1,2})?")
_NEGATIVE_MRI = re.compile(r"neg(ative)?|normal|no lesions?|1 ?(-|/|or) ?2|(≤|<=) ?2|< ?3")
_PATTERN = re.compile(r"([0-5])(?:[.,]0+)?")


@dataclass
class TableRow:
    """One row under its columns. Reading it gathers its faults, so that all of them can be reported."""

    columns: Sequence[Column]
    cells: Sequence[str]
    faults: list[str] = field(default_factory=list)

    def __getitem__(self, column: Column) -> str:
        return self.cells[column.index] if column.index < len(self.cells) else ""

    def columns_for(self, *roles: Role) -> list[Column]:
        return [column for column in self.columns if column.role in roles]

    def text(self, *roles: Role) -> str:
        """What the columns of these roles hold."""
        return " ".join(self[column] for column in self.columns_for(*roles) if not is_not_given(self[column]))

    def fault(self, column: Column, problem: object) -> None:
        self.faults.append(f"{problem} (column {column.name})")


def read_results(row: TableRow) -> Results:
    """A cell that is unclear is left out of the results, and added to the row's faults."""
    position = _position(row)
    row_place = _row_place(row, _unpaired_locations(row))
    if position is not None:
        row_place = replace(row_place, targeted=True)

    results = Results(pirads=_pirads(row))
    for columns in _columns_by_core(row):
        grade = _agreed_grade(row, columns)
        if grade is not None:
            place = _place_of_core(row, columns[0], row_place)
            results.cores.append(Core(place, grade, has_position=place.targeted and position is not None))
    location = row.text(Role.LOCATION, Role.SIDE, Role.LEVEL)
    is_empty = not any(row[column] for column in row.columns_for(*GRADE_ROLES, Role.EXTENSION))
    if location and is_empty and not row_place.targeted:
        row.faults.append(f"'{location}' has no result; write 'benign', a grade, or 'not done'")
    if position is not None:
        grades = [core.grade for core in results.cores if core.has_position]
        results.targets.append(Target(position, max(grades, default=None), pirads=max(results.pirads, default=None)))
    _add_extension(row, row_place, results)
    return results


def _repeats_its_headings(row: TableRow) -> bool:
    """Whether pairs of `Site` and `Gleason` follow each other, one for each core."""
    headings = [column.heading for column in row.columns_for(Role.LOCATION)]
    return len(set(headings)) < len(headings)


def _unpaired_locations(row: TableRow) -> list[Column]:
    """The location columns that together describe the whole row, such as `Sextant` and `Zone`."""
    subjects = {column.subject for column in row.columns_for(*GRADE_ROLES)} - {()}
    return [column for column in row.columns_for(Role.LOCATION) if column.subject not in subjects]


def _row_place(row: TableRow, locations: Sequence[Column]) -> Place:
    texts = [row[column] for column in [*locations, *row.columns_for(Role.SIDE, Role.LEVEL)]]
    place = place_of(spelt_out(words_of(" ".join(text for text in texts if not is_not_given(text)))))
    kind = words_of(row.text(Role.TYPE))
    # "Systematic and targeted" describes the whole procedure, not this core.
    is_target = place_of(kind).targeted and "systematic" not in kind
    is_of_target = any(place_of(column.subject).targeted and row[column] for column in locations)
    return replace(place, targeted=place.targeted or is_target or is_of_target)


def _place_of_core(row: TableRow, column: Column, row_place: Place) -> Place:
    """From its heading, or from the location column that belongs to it."""
    locations = row.columns_for(Role.LOCATION)
    paired = [
        location for location in locations if location.subject == column.subject and location.index < column.index
    ]
    if paired and (column.subject or _repeats_its_headings(row)):
        return _row_place(row, paired[-1:])
    if column.names_a_place:
        return place_of(column.subject)
    is_plain = all(word.isdigit() for word in column.subject)
    return row_place if is_plain else Place()


def _columns_by_core(row: TableRow) -> list[list[Column]]:
    """Columns with one subject give one core in different notations. A heading that comes again is another core."""
    cores: dict[tuple[tuple[str, ...], int], list[Column]] = defaultdict(list)
    repeats: dict[tuple[object, ...], int] = defaultdict(int)
    for column in _with_numbered_patterns(row):
        kind = (column.subject, column.role, column.scale)
        cores[column.subject, repeats[kind]].append(column)
        repeats[kind] += 1
    return list(cores.values())


def _with_numbered_patterns(row: TableRow) -> list[Column]:
    """The grade columns. `Gleason 1` and `Gleason 2` are the two patterns of one score, where they hold patterns."""
    columns = row.columns_for(*GRADE_ROLES)
    roles: dict[tuple[str, ...], Role] = {("1",): Role.PRIMARY, ("2",): Role.SECONDARY}
    numbered = [column for column in columns if column.scale is Scale.GLEASON and column.subject in roles]
    if len(numbered) != 2 or not all(_PATTERN.fullmatch(row[column]) for column in numbered):
        return columns
    patterns = [replace(column, role=roles[column.subject], subject=()) for column in numbered]
    return [column for column in columns if column not in numbered] + patterns


def _notations(row: TableRow, columns: list[Column]) -> list[tuple[Column, str, Scale]]:
    """Each cell with its scale. A primary and a secondary pattern make one Gleason score."""
    halves = sorted((column for column in columns if column.role is not Role.RESULT), key=lambda column: column.role)
    notations = [(column, row[column], column.scale) for column in columns if column.role is Role.RESULT]
    patterns = [match[1] for match in (_PATTERN.fullmatch(row[column]) for column in halves) if match]
    if len(patterns) == len(halves) == 2:
        return [*notations, (halves[0], "+".join(patterns), Scale.GLEASON)]
    return notations + [(column, row[column], Scale.GLEASON) for column in halves]


def _agreed_grade(row: TableRow, columns: list[Column]) -> int | None:
    """Where several columns give the grade, they must agree. One that is unclear is settled by one that is not."""
    grades = set()
    unclear = []
    for column, text, scale in _notations(row, columns):
        try:
            grade = parse_grade(text, scale)
        except UnclearCellError as error:
            unclear.append((column, error))
        else:
            if grade is not None:
                grades.add(grade)
    for column, fault in unclear:
        is_settled_seven = isinstance(fault, OpenSevenError) and bool(grades & {2, 3})
        is_graded_cancer = isinstance(fault, UngradedCancerError) and bool(grades - {0})
        if not is_settled_seven and not is_graded_cancer:
            row.fault(column, fault)
    if len(grades) > 1:
        names = " and ".join(column.name for column in columns)
        row.faults.append(f"its columns disagree: {names} give grade groups {' and '.join(map(str, sorted(grades)))}")
    return max(grades, default=None)


def _pirads(row: TableRow) -> list[int]:
    categories = []
    for column in row.columns_for(Role.PIRADS):
        text = row[column].casefold()
        listed = re.split(r" ?[,;&] ?| and ", re.sub(r"pi-?rads ?|likert ?|[.,]0+\b", "", text))
        if _NEGATIVE_MRI.fullmatch(text):
            categories.append(2)
        elif set(listed) <= set("12345"):
            categories += map(int, listed)
        elif not is_not_given(text):
            row.fault(column, f"PI-RADS is '{row[column]}'; expected 1 to 5")
    return categories


def _position(row: TableRow) -> Floats | None:
    numbers = [row.text(axis) for axis in (Role.X, Role.Y, Role.Z)]
    if not any(numbers):
        return None
    if not all(_NUMBER.fullmatch(number) for number in numbers):
        row.faults.append(f"x, y and z must all be numbers, in LPS millimetres, not {numbers}")
        return None
    return np.array([float(number.replace(",", ".")) for number in numbers])


def _add_extension(row: TableRow, place: Place, results: Results) -> None:
    answer = row.text(Role.EXTENSION).casefold()
    if not answer:
        return
    if answer not in _YES | _NO:
        row.faults.append(f"extension is '{answer}'; expected yes or no")
    elif place.sextant:
        results.extension.append((place.sextant, answer in _YES))
    elif answer in _YES:
        row.faults.append("extension needs a row that names its sextant")
    elif not place.targeted:
        results.extension += [(sextant, False) for sextant in SEXTANTS if sextant in place.sextants]
