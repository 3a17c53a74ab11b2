"""The report's table, with a row for each study."""

from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path

from dicomnode.system.tables import write_table
from dicomnode_models.data.labelled import ExamRecord, Identity
from dicomnode_models.evaluation.outcomes import ExamOutcome, Omission, Outcomes

CASE_FILES = ("cases.csv", "cases.xlsx")
_ANALYSED = "analysed"


@dataclass(frozen=True)
class CaseRow:
    """One study. What is not known, or was not measured, is None."""

    study: str
    grade_group: int | None = None
    category: int | None = None
    probability: float | None = None
    radiologist_pirads: int | None = None
    outcome: str | None = None
    """At category 3."""
    status: str = _ANALYSED
    reason: str | None = None
    cancers_located: int | None = None
    cancers_found: int | None = None
    false_lesions: int | None = None
    gland_dice: float | None = None
    scanner: str = ""
    patient: str = ""
    accession_number: str = ""
    study_date: str | None = None
    study_uid: str = ""


def case_rows(outcomes: Outcomes) -> list[CaseRow]:
    """In the order of their names."""
    rows = [_analysed(exam) for exam in outcomes.exams]
    for exam in outcomes.left_out:
        rows.append(replace(_named(exam.record), grade_group=exam.grade, status=exam.omission, reason=exam.reason))
    dices = {outline.study: round(outline.gland, 4) for outline in outcomes.outlines}
    return [replace(row, gland_dice=dices.get(row.study)) for row in sorted(rows, key=lambda row: row.study)]


def write_cases(rows: list[CaseRow], folder: Path) -> None:
    """As CSV, and as a workbook in which IDs stay text."""
    for name in CASE_FILES:
        write_table(folder / name, [column.name for column in fields(CaseRow)], map(asdict, rows))


def _named(record: ExamRecord) -> CaseRow:
    identity = record.identity or Identity(record.name)
    return CaseRow(
        record.name,
        scanner=record.scanner,
        patient=record.patient,
        accession_number=identity.accession_number,
        study_date=identity.study_day.isoformat() if identity.study_day else None,
        study_uid=identity.study_uid,
    )


def _analysed(exam: ExamOutcome) -> CaseRow:
    row = replace(_named(exam.record), grade_group=exam.grade, radiologist_pirads=exam.pirads)
    if exam.refusal:
        return replace(row, status=Omission.REFUSED, reason=exam.refusal)
    return replace(
        row,
        category=exam.category,
        probability=round(exam.probability, 6),
        outcome=_outcome(exam),
        cancers_located=exam.cancers,
        cancers_found=exam.cancers_found,
        false_lesions=exam.false_lesions,
    )


def _outcome(exam: ExamOutcome) -> str | None:
    if exam.significant is None:
        return None
    correctness = "true" if exam.significant == exam.flagged else "false"
    return f"{correctness} {'positive' if exam.flagged else 'negative'}"
