"""A user's table of clinical values, with a row for each study or patient, matched to the cases of a cohort."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from dicomnode.clinical import Clinical, ClinicalField, parse_values
from dicomnode.cohort.cases import Case, StudyCase
from dicomnode.cohort.one_case import identity_of
from dicomnode.cohort.records import CaseIdentity
from dicomnode.errors import NodeError, UsageError
from dicomnode.imaging.files import read_studies
from dicomnode.system.table_input import STUDY_HEADINGS, Row, heading_key, id_key, read_table

_NO_VALUE = ("", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none", "unknown", "notdone", "missing")
_COLUMN_NAMES = {
    "studyuid": "Study Instance UID",
    "accessionnumber": "accession number",
    "study": "study",
    "patientid": "Patient ID",
}
_MOST_FAULTS_SHOWN = 20


@dataclass(frozen=True)
class MatchedTable:
    """The values that a table gives to the cases."""

    clinical: dict[str, Clinical]
    """By the name of the case."""
    unmatched_rows: list[int]
    """The numbers of the rows that have a value and name no case."""


class ClinicalTable:
    """The rows that have a value. A fault in any row raises UsageError, which lists all such faults."""

    def __init__(self, path: Path, fields: Sequence[ClinicalField]) -> None:
        if not fields:
            raise UsageError(f"{path} cannot be used, because this pipeline takes no clinical values")
        self._path = path
        self._rows: list[tuple[Row, Clinical]] = []
        faults = []
        for row in _read_rows(path, fields):
            try:
                clinical = _values_of(row, fields)
            except UsageError as error:
                faults.append(str(row.error(str(error))))
                continue
            if clinical.values:
                self._rows.append((row, clinical))
        _raise_faults(faults)

    def match(self, cases: Iterable[CaseIdentity]) -> MatchedTable:
        """Give each row to the one case that it names. A value never goes to a case that is in doubt."""
        index = _CaseIndex(cases)
        matched: dict[str, tuple[Row, Clinical]] = {}
        unmatched_rows = []
        faults = []
        for row, clinical in self._rows:
            try:
                case = index.case_of(row)
            except NodeError as error:
                faults.append(str(error))
                continue
            if case is None:
                unmatched_rows.append(row.number)
                continue
            first_row, first_clinical = matched.setdefault(case.folder, (row, clinical))
            if first_clinical != clinical:
                faults.append(str(row.error(f"row {first_row.number} gives another value for the same study")))
        _raise_faults(faults)
        if not matched:
            raise UsageError(f"no row of {self._path} both has a value and names a study that was given")
        return MatchedTable({name: clinical for name, (_, clinical) in matched.items()}, unmatched_rows)


def read_identity(case: Case) -> CaseIdentity:
    """What names a case, from the first of its files that is readable."""
    files = case.files if isinstance(case, StudyCase) else []
    for file in files:
        studies = read_studies(Path(case.source), [file]).studies
        if studies:
            return identity_of(studies[0], case.name, case.source)
    return CaseIdentity(folder=case.name, source=case.source)


class _CaseIndex:
    """Finds cases by the cells that name them."""

    def __init__(self, cases: Iterable[CaseIdentity]) -> None:
        self._cases: dict[tuple[str, str], list[CaseIdentity]] = defaultdict(list)
        for case in cases:
            for column in _COLUMN_NAMES:
                for key in {id_key(name) for name in _names(case, column)}:
                    self._cases[column, key].append(case)

    def case_of(self, row: Row) -> CaseIdentity | None:
        """The surest column that finds a case decides. Raises NodeError if the row is ambiguous or contradicts it."""
        filled = [column for column in _COLUMN_NAMES if row[column]]
        if not filled:
            raise row.error("it has a value, but names no study or patient")
        for column in filled:
            found = self._cases.get((column, id_key(row[column])), [])
            agreeing = [case for case in found if not _contradicted_columns(row, case)]
            if len(agreeing) > 1:
                agreeing = [case for case in agreeing if row[column] in _names(case, column)] or agreeing
            if len(agreeing) > 1:
                raise row.error(
                    f"its {_COLUMN_NAMES[column]} fits {len(agreeing)} studies; give the accession number of each"
                )
            if agreeing:
                return agreeing[0]
            # A patient may well have another study that is not in the cohort, but a study has only one patient.
            if found and column != "patientid":
                other = _COLUMN_NAMES[_contradicted_columns(row, found[0])[0]]
                raise row.error(f"the study with this {_COLUMN_NAMES[column]} has another {other}")
        return None


def _names(case: CaseIdentity, column: str) -> list[str]:
    """What a cell in this column may hold for the case. An exam in image files goes by its name in any column."""
    places = [case.folder, case.source, PurePosixPath(case.source).name, case.source.removesuffix(".zip")]
    if case.study_uid is None:
        return [name for name in places if name]
    in_headers = {"studyuid": case.study_uid, "accessionnumber": case.accession_number, "patientid": case.patient_id}
    names = [*places, *in_headers.values()] if column == "study" else [in_headers[column]]
    return [name for name in names if name]


def _contradicted_columns(row: Row, case: CaseIdentity) -> list[str]:
    """The columns in which the row differs from what the headers say. A site's own study number is in no header."""
    if case.study_uid is None:
        return []
    contradicted = []
    for column in ("studyuid", "accessionnumber", "patientid"):
        keys = [id_key(name) for name in _names(case, column)]
        if row[column] and keys and id_key(row[column]) not in keys:
            contradicted.append(column)
    return contradicted


def _read_rows(path: Path, fields: Sequence[ClinicalField]) -> list[Row]:
    value_columns = {heading_key(field.key): _other_headings(field) for field in fields}

    def is_header(columns: list[str]) -> bool:
        return bool(STUDY_HEADINGS.keys() & columns) and bool(value_columns.keys() & columns)

    keys = " or ".join(field.key for field in fields)
    needs = f"a column that names the study (accession_number, study_uid, patient_id or study), and a column {keys}"
    try:
        return read_table(path, {}, {**STUDY_HEADINGS, **value_columns}, is_header, needs)
    except NodeError as error:
        raise UsageError(str(error)) from error


def _other_headings(field: ClinicalField) -> list[str]:
    label = heading_key(field.label)
    return [label, f"{label}value", f"{label}level", f"{label}result"]


def _values_of(row: Row, fields: Sequence[ClinicalField]) -> Clinical:
    cells = {field.key: row[heading_key(field.key)] for field in fields}
    typed = {key: text for key, text in cells.items() if text.casefold().replace(" ", "") not in _NO_VALUE}
    return Clinical(values=parse_values(fields, typed))


def _raise_faults(faults: Sequence[str]) -> None:
    if not faults:
        return
    lines = list(faults[:_MOST_FAULTS_SHOWN])
    if len(faults) > len(lines):
        lines.append(f"There are {len(faults) - len(lines)} more faults.")
    raise UsageError("\n".join(lines))
