"""Writes a cohort's tables from the records of its cases, as CSV and as .xlsx."""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from dicomnode.cohort.output_folder import OutputFolder
from dicomnode.cohort.records import CaseOutcome, CaseRecord, read_record
from dicomnode.cohort.unlisted_outputs import unlisted_tables
from dicomnode.errors import NodeError
from dicomnode.system.tables import ENCODING, TableRow, TableWriter, write_xlsx

_STUDIES = "studies"
_JOINING_COLUMNS = ("folder", "accession_number", "study_uid")


class CohortTables:
    """The tables in a cohort's output folder. Raises ForeignFileError at once if one of their names is taken."""

    def __init__(self, out: Path, columns: Mapping[str, Sequence[str]]) -> None:
        self._out = out
        self._columns = columns
        self._folder = OutputFolder(out, "tables", partial(unlisted_tables, tables=list(columns)))
        self._folder.check(f"{table}{suffix}" for table in columns for suffix in (".csv", ".xlsx"))

    def write(self, case_names: Sequence[str], unrecorded: Mapping[str, CaseOutcome]) -> None:
        """`unrecorded` has the outcomes, by case name, that could not be written into their folders."""
        files = {}
        for table, pipeline_columns in self._columns.items():
            first_columns = CaseOutcome.model_fields if table == _STUDIES else _JOINING_COLUMNS
            columns = (*first_columns, *pipeline_columns)
            text = io.StringIO(newline="")
            TableWriter(text, columns).write(_rows(table, self._records(case_names, unrecorded)))
            files[f"{table}.csv"] = text.getvalue().encode(ENCODING)
            workbook = io.BytesIO()
            write_xlsx(workbook, columns, _rows(table, self._records(case_names, unrecorded)), table)
            files[f"{table}.xlsx"] = workbook.getvalue()
        self._folder.replace(files)

    def _records(self, case_names: Sequence[str], unrecorded: Mapping[str, CaseOutcome]) -> Iterator[CaseRecord]:
        for name in case_names:
            if name in unrecorded:
                yield CaseRecord(key=None, shared=unrecorded[name], rows={_STUDIES: [{}]})
                continue
            record = read_record(self._out / name)
            if record is None:
                raise NodeError(f"{self._out / name} was changed during the run; run the same command again")
            yield record


def _rows(table: str, records: Iterable[CaseRecord]) -> Iterator[TableRow]:
    for record in records:
        outcome = record.shared.model_dump(mode="json")
        for row in record.rows.get(table, ()):
            yield outcome | row
