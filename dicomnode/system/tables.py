"""Writes tables for people, as CSV or as .xlsx. In both, text stays text and never becomes a formula."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO

ENCODING = "utf-8-sig"
XLSX_MEDIA_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"

TableRow = Mapping[str, object]
"""Values by column. A missing column gives an empty cell."""

_STARTS_A_FORMULA = ("=", "+", "-", "@")
_NOT_ALLOWED_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_TEXT_FORMAT = "@"


class TableWriter:
    """Writes CSV to a file that was opened with `ENCODING` and `newline=""`."""

    def __init__(self, file: IO[str], columns: Sequence[str]) -> None:
        self._columns = columns
        self._writer = csv.writer(file)
        self._writer.writerow(columns)

    def write(self, rows: Iterable[TableRow]) -> None:
        for row in rows:
            self._writer.writerow(_csv_cell(row.get(column)) for column in self._columns)


def write_xlsx(file: IO[bytes], columns: Sequence[str], rows: Iterable[TableRow], title: str = "table") -> None:
    """Write a workbook of one sheet. Strings become text cells, so `00012345` and `12E5` stay as they are."""
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet(title)
    sheet.freeze_panes = "A2"

    def cell(value: object) -> object:
        if value is None or isinstance(value, bool | int | float):
            return value
        text = WriteOnlyCell(sheet, _NOT_ALLOWED_IN_XML.sub("\N{REPLACEMENT CHARACTER}", str(value)))
        text.data_type = "s"  # openpyxl would take "=..." for a formula, and "#N/A" for an error.
        text.number_format = _TEXT_FORMAT
        return text

    sheet.append([cell(column) for column in columns])
    for row in rows:
        sheet.append([cell(row.get(column)) for column in columns])
    workbook.save(file)


def write_table(path: Path, columns: Sequence[str], rows: Iterable[TableRow]) -> None:
    """Write a workbook if the name ends in .xlsx, and CSV otherwise."""
    if path.suffix.lower() == ".xlsx":
        with path.open("wb") as workbook:
            write_xlsx(workbook, columns, rows)
    else:
        with path.open("w", encoding=ENCODING, newline="") as text:
            TableWriter(text, columns).write(rows)


def _csv_cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str) and (value.lstrip().startswith(_STARTS_A_FORMULA) or value.startswith(("\t", "\r"))):
        return f"'{value}"
    return value
