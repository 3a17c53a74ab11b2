"""Tables as people save them: CSV with any usual separator, or Excel, with titles and empty rows about."""

import csv
import io
import re
import unicodedata
import zipfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from dicomnode.errors import NodeError

MAX_TABLE_BYTES = 50 << 20
_HEADER_WITHIN_ROWS = 30

Columns = Mapping[str, Sequence[str]]
"""For each column, the other headings that it goes by. All are written as `heading_key` gives them."""


@dataclass(frozen=True)
class Row:
    source: Path
    number: int
    """As a spreadsheet shows it."""
    cells: Mapping[str, str]

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")

    def error(self, problem: str) -> NodeError:
        return NodeError(f"{self.source}, row {self.number}: {problem}")


def heading_key(heading: str) -> str:
    """Lower-case letters and digits, less any remark in brackets."""
    return re.sub(r"\(.*?\)|\[.*?\]|[\W_]", "", heading.casefold())


def read_table(
    path: Path,
    required: Columns,
    optional: Columns | None = None,
    is_header: Callable[[list[str]], bool] = lambda columns: True,
    needs: str = "",
) -> list[Row]:
    """The header is the first row that has all the required columns and passes `is_header`, which `needs` words."""
    names = {alias: name for name, aliases in {**required, **(optional or {})}.items() for alias in (name, *aliases)}
    for lines in _readings(path):
        for top, line in enumerate(lines[:_HEADER_WITHIN_ROWS]):
            header = [names.get(heading_key(cell), heading_key(cell)) for cell in line]
            if required.keys() <= set(header) and len(header) > 1 and is_header(header):
                return _rows(path, header, lines[top + 1 :], top + 2, set(names.values()))
    raise NodeError(f"{path} has no header row with {needs or 'the columns ' + ', '.join(required)}")


def _rows(path: Path, header: list[str], lines: list[list[str]], first_number: int, known: set[str]) -> list[Row]:
    if repeated := sorted(name for name in known if header.count(name) > 1):
        raise NodeError(f"{path}: several columns give the {repeated[0]}; keep one")
    rows = []
    for number, line in enumerate(lines, first_number):
        cells = [" ".join(unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-").split()) for cell in line]
        row = Row(path, number, dict(zip(header, cells + [""] * len(header), strict=False)))
        if any(cells[len(header) :]):
            raise row.error(f"it has {len(cells)} cells, but the header has {len(header)}")
        if any(cells):
            rows.append(row)
    return rows


def _readings(path: Path) -> Iterable[list[list[str]]]:
    """The file's cells under each separator in turn, or each sheet of a workbook."""
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise NodeError(f"{path} is larger than {MAX_TABLE_BYTES >> 20} MiB")
        if path.suffix.lower() == ".xlsx":
            import openpyxl

            for sheet in openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True):
                yield [["" if cell is None else str(cell) for cell in row] for row in sheet.iter_rows(values_only=True)]
        else:
            text = path.read_text(encoding="utf-8-sig")
            for separator in ",;\t|":
                yield list(csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True))
    except UnicodeDecodeError as error:
        raise NodeError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8' or as .xlsx") from error
    except (OSError, csv.Error, zipfile.BadZipFile, KeyError) as error:
        raise NodeError(f"cannot read {path}: {error}") from error
