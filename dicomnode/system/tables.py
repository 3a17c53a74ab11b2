"""CSV files that a spreadsheet opens as they are meant."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, Any

ENCODING = "utf-8-sig"
_STARTS_A_FORMULA = ("=", "+", "-", "@")


class TableWriter:
    def __init__(self, file: IO[str], columns: Sequence[str]) -> None:
        self._writer, self._columns = csv.writer(file), columns
        self._writer.writerow(columns)

    def write(self, rows: Iterable[Mapping[str, Any]]) -> None:
        self._writer.writerows([_cell(row.get(column)) for column in self._columns] for row in rows)


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str) and (value.lstrip().startswith(_STARTS_A_FORMULA) or value.startswith(("\t", "\r"))):
        return f"'{value}"
    return value
