"""Reads a biopsy table: a row for each core, or a row for each biopsy with a column for each place.

No cell that looks like a grade is passed over in silence. It is counted, or it is a fault, or a note names it.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path

from dicomnode.errors import NodeError
from dicomnode.system.table_input import Sheet, id_key, read_sheets
from dicomnode_models.data.biopsies.columns import (
    EARLIER_WORDS,
    GRADE_ROLES,
    ID_ROLES,
    Column,
    Role,
    is_header,
    read_columns,
    settled_by_cells,
)
from dicomnode_models.data.biopsies.dates import Days, orders_in, parse_days
from dicomnode_models.data.biopsies.grades import (
    UnclearCellError,
    highest_grade_mentioned,
    is_not_given,
    tells_of_history,
)
from dicomnode_models.data.biopsies.places import PLACE_WORDS, spelt_out, words_of
from dicomnode_models.data.biopsies.results import Results
from dicomnode_models.data.biopsies.rows import TableRow, read_results
from dicomnode_models.data.biopsies.two_line_headers import whole_header

MAX_FAULTS_SHOWN = 200
_MAX_CELL_LENGTH = 2000
_TOTALS = re.compile(r"(grand |sub-?)?totals?\b.*|sum|mean|average|median|count|n ?= ?\d+", re.IGNORECASE)
_ROUNDED_BY_SPREADSHEET = re.compile(r"\d[.,]\d+E\+\d+", re.IGNORECASE)
_DITTO = {'"', "''", "〃", "ditto", "same", "as above"}
_DATE_ROLES = (Role.BIOPSY_DATE, Role.STUDY_DATE)


@dataclass(frozen=True)
class Entry:
    """One row of the table, with the names and dates that it takes from the rows above."""

    where: str
    """The row as a user finds it."""
    names: dict[Column, str]
    biopsy_days: Days
    study_days: Days
    results: Results


@dataclass
class BiopsyTable:
    """A table as it was read."""

    path: Path
    entries: list[Entry] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What was not used, and what was taken for granted."""
    faults: list[str] = field(default_factory=list)

    def raise_for_faults(self) -> None:
        """One error that lists them all."""
        if self.faults:
            count = f"{len(self.faults)} faults" if self.faults[1:] else "a fault"
            more = [f"and {len(self.faults) - MAX_FAULTS_SHOWN} more"] if self.faults[MAX_FAULTS_SHOWN:] else []
            raise NodeError("\n  ".join([f"{self.path} has {count}:", *self.faults[:MAX_FAULTS_SHOWN], *more]))


def read_biopsies(path: Path) -> BiopsyTable:
    """Reads every sheet. Its faults are gathered, so that those of matching can be reported with them."""
    table = BiopsyTable(path)
    readers = [_SheetReader(sheet, table) for sheet in read_sheets(path, is_header)]
    for reader in readers:
        reader.read()
    if not any(reader.columns for reader in readers):
        raise NodeError(f"{path} has no header row with an accession number, study or patient ID, and grades")
    if not table.entries and not table.faults:
        raise NodeError(f"{path} has no rows under its header")

    highest_by_name: dict[str, int] = defaultdict(int)
    for entry in table.entries:
        for name in map(id_key, entry.names.values()):
            highest_by_name[name] = max(highest_by_name[name], entry.results.grade or 0)
    for reader in readers:
        reader.account_for_the_rest(highest_by_name)
    return table


class _SheetReader:
    """Reads one sheet from top to bottom into the table."""

    def __init__(self, sheet: Sheet, table: BiopsyTable) -> None:
        self._sheet = sheet
        self._table = table
        self.columns: list[Column] = []
        self._orders: dict[int, tuple[str, ...]] = {}
        self._above: Entry | None = None
        self._person_above = ""
        self._repeats_names = False
        self._places_filled: set[Column] = set()
        self._filled_unused: dict[Column, None] = {}
        self._unknown_places: dict[str, None] = {}
        self._unread_cells: list[tuple[Entry, Column, str]] = []
        self._unread_lines: list[tuple[int, list[str]]] = []

    def read(self) -> None:
        lines = self._sheet.lines
        for index, line in self._lines_of_results():
            if max(map(len, line)) > _MAX_CELL_LENGTH:
                self._fault(index, f"a cell has more than {_MAX_CELL_LENGTH} characters")
            elif self._sheet.name is None and any(line[len(self.columns) :]):
                advice = "put quotation marks around a cell that holds the separator"
                self._fault(index, f"it has {len(line)} cells, but the header has {len(self.columns)}; {advice}")
            else:
                extra = [Column(place, "", Role.UNUSED) for place in range(len(self.columns), len(lines[index]))]
                self._read_row(index, TableRow([*self.columns, *extra], line))

    def _lines_of_results(self) -> Iterator[tuple[int, list[str]]]:
        """The lines under a header. A header may come again, and may take two lines."""
        lines = self._sheet.lines
        header_end = -1
        for index, line in enumerate(lines):
            if index <= header_end or not any(line):
                continue
            if not self._is_no_header(line):
                header_end = self._take_header(index)
            elif self.columns:
                yield index, line
            else:
                self._unread_lines.append((index, line))

    def _is_no_header(self, line: list[str]) -> bool:
        """A digit under an ID's heading spares most rows the full test."""
        id_cells = [line[column.index] for column in self._columns_for(*ID_ROLES) if column.index < len(line)]
        has_id = any(re.search(r"\d", cell) for cell in id_cells)
        return has_id or max(map(len, line), default=0) > _MAX_CELL_LENGTH or not is_header(line)

    def _take_header(self, index: int) -> int:
        """Returns the index of the header's last line."""
        lines = self._sheet.lines
        header, last = whole_header(lines, index)
        self.columns = read_columns(header)
        self._above = None
        body = [
            line for line in takewhile(self._is_no_header, lines[last + 1 :]) if not _TOTALS.fullmatch(_first(line))
        ]
        for column in list(self.columns):
            cells = {line[column.index] for line in body if column.index < len(line)}
            if column.role in _DATE_ROLES:
                self._orders[column.index] = orders_in(cells)
            try:
                self.columns[column.index] = settled_by_cells(column, cells, self.columns)
            except UnclearCellError as error:
                self._fault(index, str(error))
        for role in (*_DATE_ROLES, Role.X, Role.Y, Role.Z, Role.EXTENSION):
            if self._columns_for(role)[1:]:
                names = " and ".join(column.name for column in self._columns_for(role))
                self._fault(index, f"several columns give the {role}: {names}; keep one, and give each its own row")
        if set(words_of(self._sheet.name or "")) & EARLIER_WORDS and not self._columns_for(Role.BIOPSY_DATE):
            self._fault(index, "the sheet seems to hold earlier biopsies; add their dates, or remove it")
        return last

    def _columns_for(self, *roles: Role) -> list[Column]:
        return [column for column in self.columns if column.role in roles]

    def _read_row(self, index: int, row: TableRow) -> None:
        names = _names(row)
        if _is_totals(row, names):
            self._table.notes.append(f"{_sentence(self._where(index))} was skipped as a row of totals.")
            self._unread_lines.append((index, list(row.cells)))
            self._above = None
            return
        entry = self._entry(index, row, names)
        for problem in row.faults:
            self._fault(index, problem)
        if entry is None:
            return
        self._above = entry
        self._table.entries.append(entry)
        location = row.text(Role.LOCATION)
        if location and not set(spelt_out(words_of(location))) & PLACE_WORDS:
            self._unknown_places[f"'{location}'"] = None
        for column in row.columns:
            if row[column] and column.role in (Role.UNUSED, Role.HISTORY, Role.PERSON):
                self._filled_unused[column] = None
            if column.role not in (*GRADE_ROLES, *ID_ROLES, Role.HISTORY) and row[column]:
                self._unread_cells.append((entry, column, row[column]))
            if tells_of_history(row[column]):
                note = f"'{row[column]}' tells of an earlier biopsy, whose grade was not counted"
                self._table.notes.append(f"{_sentence(entry.where)}: {note}.")

    def _entry(self, index: int, row: TableRow, names: dict[Column, str]) -> Entry | None:
        """None where it is unknown whose row it is."""
        biopsy_days = self._days(row, Role.BIOPSY_DATE)
        entry = Entry(self._where(index), names, biopsy_days, self._days(row, Role.STUDY_DATE), read_results(row))
        above = self._above
        places = {column for column in row.columns_for(*GRADE_ROLES) if column.names_a_place and row[column]}
        continues = above is not None and all(
            id_key(name) == id_key(above.names.get(column, "")) for column, name in names.items()
        )
        if not names and above is None and entry.results == Results() and not _has_grade(row):
            # Such as a line of units under the header.
            row.faults.clear()
            self._table.notes.append(f"{_sentence(entry.where)} was skipped, as it has neither an ID nor a result.")
            return None
        if not names and (above is None or self._starts_another_man(row, entry, places)):
            row.faults.append("it has no ID, and does not seem to go on from the row above; give it its ID")
            return None
        if above is None or not continues:
            self._person_above = row.text(Role.PERSON)
            self._repeats_names = False
            self._places_filled = places
            return entry
        if entry.biopsy_days and entry.biopsy_days != above.biopsy_days:
            # Another biopsy of the same man, which may belong to another of his studies.
            man = {column: name for column, name in above.names.items() if column.role is Role.PATIENT}
            self._places_filled = places
            return replace(entry, names=(man | names) or above.names)
        self._places_filled |= places
        self._repeats_names |= bool(names)
        return replace(
            entry,
            names=above.names,
            biopsy_days=above.biopsy_days,
            study_days=entry.study_days or above.study_days,
        )

    def _starts_another_man(self, row: TableRow, entry: Entry, places: set[Column]) -> bool:
        """Whether a row without an ID may be another man's, or a row of totals without a label."""
        assert self._above is not None
        if self._repeats_names and entry.results.cores:
            return True
        has_other_name = row.text(Role.PERSON) and row.text(Role.PERSON) not in self._person_above
        is_same_day = not entry.biopsy_days or entry.biopsy_days == self._above.biopsy_days
        repeats_a_place = is_same_day and places & self._places_filled and not row.columns_for(Role.LOCATION)
        lacks_its_place = row.columns_for(Role.LOCATION) and not row.text(Role.LOCATION, Role.SIDE, Role.TYPE)
        return bool(has_other_name or repeats_a_place or (lacks_its_place and row.text(*GRADE_ROLES).isdigit()))

    def _days(self, row: TableRow, role: Role) -> Days:
        for column in row.columns_for(role)[:1]:
            if not is_not_given(row[column]) and row[column].casefold() not in _DITTO:
                try:
                    return parse_days(row[column], self._orders[column.index])
                except UnclearCellError as error:
                    row.fault(column, error)
        return ()

    def account_for_the_rest(self, highest_by_name: dict[str, int]) -> None:
        """Lists what was not used. A grade there is a fault if it is above the grade that was read for its man."""
        sheet_name = f"sheet '{self._sheet.name}'"
        if self._filled_unused:
            names = ", ".join(column.name for column in self._filled_unused)
            place = f" of {sheet_name}" if self._sheet.name else ""
            self._table.notes.append(f"These columns{place} were not used: {names}.")
        if self._unknown_places:
            places = ", ".join(self._unknown_places)
            self._table.notes.append(f"These locations name no side or level, so they count for the gland: {places}.")
        if not self.columns and self._unread_lines:
            self._table.notes.append(f"The {sheet_name} was not used, as it has no header with an ID and grades.")

        highest_by_biopsy: dict[object, int] = defaultdict(int)
        for entry in self._table.entries:
            highest_by_biopsy[_biopsy_key(entry)] = max(highest_by_biopsy[_biopsy_key(entry)], entry.results.grade or 0)
        for entry, column, cell in self._unread_cells:
            if (highest_grade_mentioned(cell) or 0) > highest_by_biopsy[_biopsy_key(entry)]:
                self._table.faults.append(
                    f"{entry.where}: '{cell}' looks like a cancer, but column {column.name} is not one of results; "
                    "head it with a place, 'Target' or 'Gleason' to count it, or with 'Previous' to leave it out"
                )
        self._account_for_unread_lines(highest_by_name)

    def _account_for_unread_lines(self, highest_by_name: dict[str, int]) -> None:
        man = id_key(self._sheet.name or "")
        for index, line in self._unread_lines:
            man = next((name for name in map(id_key, line) if name in highest_by_name and len(name) > 1), man)
            for cell in line:
                grade = highest_grade_mentioned(cell[:_MAX_CELL_LENGTH])
                if grade and grade > highest_by_name.get(man, grade):
                    self._fault(
                        index, f"'{cell}' looks like a cancer, but has no header with an ID and grades above it"
                    )
                elif grade:
                    note = f"'{cell}' looks like a grade, but was not used, as it is in no row of results"
                    self._table.notes.append(f"{_sentence(self._where(index))}: {note}.")

    def _where(self, index: int) -> str:
        return f"sheet '{self._sheet.name}', row {index + 1}" if self._sheet.name else f"row {index + 1}"

    def _fault(self, index: int, problem: str) -> None:
        self._table.faults.append(f"{self._where(index)}: {problem}")


def _sentence(text: str) -> str:
    return text[0].upper() + text[1:]


def _biopsy_key(entry: Entry) -> object:
    return frozenset(map(id_key, entry.names.values())), entry.biopsy_days


def _names(row: TableRow) -> dict[Column, str]:
    """A row whose only ID is `unknown` keeps it, so that it is listed and not given to the man above."""
    written = {column: row[column] for column in row.columns_for(*ID_ROLES) if row[column].strip("-")}
    written = {column: name for column, name in written.items() if name.casefold() not in _DITTO}
    for column, name in written.items():
        if _ROUNDED_BY_SPREADSHEET.fullmatch(name):
            row.fault(
                column, f"a spreadsheet has rounded the ID to {name}; format the column as text, and fill it again"
            )
    return {column: name for column, name in written.items() if not is_not_given(name)} or written


def _first(line: list[str]) -> str:
    return next(filter(None, line), "")


def _has_grade(row: TableRow) -> bool:
    return any(highest_grade_mentioned(cell) for cell in row.cells)


def _is_totals(row: TableRow, names: dict[Column, str]) -> bool:
    """Without an ID, a row that spells out a grade is the overall result of the man above."""
    if names:
        return any(_TOTALS.fullmatch(name) for name in names.values())
    return not _has_grade(row) and any(_TOTALS.fullmatch(cell) for cell in row.cells)
