"""Reads tables as people save them: CSV with any usual separator, or Excel, with titles and empty rows about."""

import csv
import datetime
import io
import re
import unicodedata
import zipfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from xml.etree.ElementTree import ParseError

from dicomnode.errors import NodeError

if TYPE_CHECKING:
    from openpyxl.cell import Cell, MergedCell

MAX_TABLE_BYTES = 50 << 20
MAX_CELLS = 5_000_000
HEADER_WITHIN_ROWS = 30
_MAX_UNPACKED_BYTES = 200 << 20
_END = "end"
_SEPARATORS = ",;\t|"
# Excel takes a typed Gleason score such as +3+4 or =3+4 for a sum.
_TYPED_SUM = re.compile(r"=\+?(\d\s*\+\s*\d)")
_DIGIT_WITH_EXPONENT = re.compile(r"^(\d)(?:[.,]0+)?[eE]\+00$")
_LOOKALIKES = dict.fromkeys([0x2010, 0x2011, 0x2013, 0x2014, 0x2212], "-") | dict.fromkeys([0x200B, 0x200E, 0xFEFF], "")

Columns = Mapping[str, Sequence[str]]
"""For each column, the other headings that it goes by. All are written as `heading_key` gives them."""

_OWNERS_OF_NUMBERS = (
    *("patient", "pat", "pt", "participant", "hospital", "hosp", "clinic", "unit", "record", "medicalrecord", "medrec"),
    *("chart", "file", "mrn", "pas", "epr", "local", "anon", "research", "trial"),
)
STUDY_HEADINGS: Columns = {
    "studyuid": ("studyinstanceuid",),
    "accessionnumber": ("accession", "accessionno", "accno", "acc", "accnumber", "mriaccession", "mriaccessionnumber"),
    "study": (
        "studyid",
        "case",
        "caseid",
        "exam",
        "examid",
        "folder",
        "studyno",
        "studynumber",
        "caseno",
        "casenumber",
    ),
    "patientid": (
        *(
            owner + number
            for owner in _OWNERS_OF_NUMBERS
            for number in ("id", "no", "nr", "num", "number", "identifier", "code", "ref")
        ),
        *(owner + number for owner in ("nhs", "chi", "ur", "urn", "subject") for number in ("", "id", "no", "number")),
        *("mrn", "mrno", "mrnumber", "pid", "hn", "patientmrn", "casenoteno", "casenotenumber", "patient", "id"),
    ),
}
"""The headings of the columns that name a study, from the surest to the least sure."""


@dataclass(frozen=True)
class Sheet:
    """A CSV file, or one sheet of a workbook, as cleaned text."""

    path: Path
    name: str | None
    """None for a CSV file."""
    lines: list[list[str]]

    def __str__(self) -> str:
        return str(self.path) if self.name is None else f"{self.path}, sheet '{self.name}'"

    def header_index(self, is_header: Callable[[list[str]], bool]) -> int | None:
        """The place of the first line near the top that passes for the header."""
        return next((index for index, line in enumerate(self.lines[:HEADER_WITHIN_ROWS]) if is_header(line)), None)


@dataclass(frozen=True)
class Row:
    """One row's cells by column. A column that the table lacks reads as empty."""

    source: str
    number: int
    """As a spreadsheet shows it."""
    cells: Mapping[str, str]

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")

    def error(self, problem: str) -> NodeError:
        return NodeError(f"{self.source}, row {self.number}: {problem}")


def heading_key(heading: str) -> str:
    """Lower-case letters and digits, less any remark in brackets. `Chart #` gives `chartno`."""
    return re.sub(r"\(.*?\)|\[.*?\]|[\W_]", "", re.sub(r"(?<=\w) ?#", "no", heading.casefold()))


def id_key(identifier: str) -> str:
    """Equal for two spellings of one ID. Spreadsheets drop leading zeros, and people change case and add spaces."""
    plain = re.sub(r"\s", "", identifier.casefold()).lstrip("'")
    digits = re.fullmatch(r"(\d+)\.0", plain)
    if digits:
        plain = digits[1]
    return plain.lstrip("0") or plain[:1]


def read_table(
    path: Path,
    required: Columns,
    optional: Columns | None = None,
    is_header: Callable[[list[str]], bool] = lambda columns: True,
    needs: str = "",
) -> list[Row]:
    """The rows of every sheet that has a header: a line with all the required columns that passes `is_header`.

    `needs` puts `is_header` into words, for the error where there is no such line.
    """
    columns = {**required, **(optional or {})}
    names = {alias: name for name, aliases in columns.items() for alias in (name, *aliases)}

    def named(line: list[str]) -> list[str]:
        return [names.get(key, key) for key in map(heading_key, line)]

    def fits(line: list[str]) -> bool:
        return len(line) > 1 and required.keys() <= set(named(line)) and is_header(named(line))

    rows = []
    has_header = False
    for sheet in read_sheets(path, fits):
        top = sheet.header_index(fits)
        if top is not None:
            has_header = True
            rows += _rows(sheet, top, named(sheet.lines[top]), columns)
    if not has_header:
        raise NodeError(f"{path} has no header row with {needs or 'the columns ' + ', '.join(required)}")
    return rows


def _rows(sheet: Sheet, top: int, header: list[str], known: Columns) -> list[Row]:
    for name in known:
        if header.count(name) > 1:
            raise NodeError(f"{sheet}: several columns give the {name}; keep one")
    rows = []
    for number, cells in enumerate(sheet.lines[top + 1 :], top + 2):
        row = Row(str(sheet), number, dict(zip(header, cells + [""] * len(header), strict=False)))
        if any(cells[len(header) :]):
            raise row.error(f"it has {len(cells)} cells, but the header has {len(header)}")
        if any(cells):
            rows.append(row)
    return rows


def read_sheets(path: Path, is_header: Callable[[list[str]], bool]) -> list[Sheet]:
    """Each sheet of a workbook, or a CSV file split at the separator that gives it a header."""
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise NodeError(f"{path} is larger than {MAX_TABLE_BYTES >> 20} MiB")
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            return _workbook_sheets(path)
        if path.suffix.lower() in (".xls", ".ods", ".numbers"):
            raise NodeError(f"{path} is in a format that cannot be read; save it as .xlsx or as 'CSV UTF-8'")
        return _csv_sheets(path, is_header)
    except UnicodeDecodeError as error:
        raise NodeError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8' or as .xlsx") from error
    except OSError as error:
        raise NodeError(f"cannot read {path}: {error.strerror or error}") from error
    except (csv.Error, zipfile.BadZipFile, KeyError, ParseError) as error:
        raise NodeError(f"cannot read {path}: {error}") from error


def _csv_sheets(path: Path, is_header: Callable[[list[str]], bool]) -> list[Sheet]:
    text = path.read_text(encoding="utf-8-sig")
    for separator in _SEPARATORS:
        lines = list(csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True))
        if any(is_header(_cleaned(line)) for line in lines[:HEADER_WITHIN_ROWS]):
            _check_quotes(path, text, separator)
            return [Sheet(path, None, [_cleaned(line) for line in lines])]
    return []


def _check_quotes(path: Path, text: str, separator: str) -> None:
    """A quotation mark that is never closed would take all the rows after it into one cell."""
    lines = list(csv.reader(io.StringIO(f"{text}\n{_END}"), delimiter=separator, skipinitialspace=True))
    if lines[-1] != [_END]:
        raise NodeError(f"{path}, row {len(lines)}: a quotation mark is never closed")


def _workbook_sheets(path: Path) -> list[Sheet]:
    import openpyxl

    content = path.read_bytes()
    if sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist()) > _MAX_UNPACKED_BYTES:
        raise NodeError(f"{path} unpacks to more than {_MAX_UNPACKED_BYTES >> 20} MiB")
    computed = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    typed = openpyxl.load_workbook(io.BytesIO(content), read_only=True)
    sheets = []
    cell_count = 0
    for values, formulas in zip(computed.worksheets, typed.worksheets, strict=True):
        # Some programs state a sheet's size wrongly, and the rows past it would be left out.
        for sheet in (values, formulas):
            sheet.reset_dimensions()
        lines = []
        for value_row, formula_row in zip(values.iter_rows(), formulas.values, strict=True):
            cell_count += len(value_row) + 1
            if cell_count > MAX_CELLS:
                raise NodeError(f"{path} has more than {MAX_CELLS:,} cells")
            lines.append(_cleaned(map(_cell_text, value_row, formula_row)))
        width = max(map(len, lines[: 10 * HEADER_WITHIN_ROWS]), default=0)
        header_lines = [line + [""] * (width - len(line)) for line in lines[:HEADER_WITHIN_ROWS]]
        sheets.append(Sheet(path, values.title, header_lines + lines[HEADER_WITHIN_ROWS:]))
    return sheets


def _cell_text(cell: "Cell | MergedCell", formula: object) -> str:
    value = cell.value
    typed_sum = _TYPED_SUM.fullmatch(str(formula))
    if typed_sum:
        return typed_sum[1]
    if value is None:
        # A formula that no spreadsheet has yet computed is not an empty cell.
        return "" if formula is None or cell.data_type == "str" else str(formula)
    if isinstance(value, datetime.datetime):
        return value.date().isoformat()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def _cleaned(cells: Iterable[str]) -> list[str]:
    """One form for each character, plain hyphens, single spaces, and nothing that cannot be seen."""
    plain = (unicodedata.normalize("NFKC", cell).translate(_LOOKALIKES) for cell in cells)
    return [_DIGIT_WITH_EXPONENT.sub(r"\1", " ".join(cell.split())) for cell in plain]
