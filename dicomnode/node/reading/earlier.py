"""The earlier studies of the same patient, set beside the report on screen."""

from dataclasses import dataclass

import sqlalchemy as sa

from dicomnode.node.reading.report import Report
from dicomnode.node.storage import queries
from dicomnode.node.storage.records import StudyRecord
from dicomnode.node.storage.search import searchable
from dicomnode.node.storage.tables import studies
from dicomnode.review import Comparison

MAX_EARLIER_STUDIES = 10


@dataclass(frozen=True)
class EarlierStudy:
    """An earlier study, and how the report on screen differs from it."""

    study: StudyRecord
    comparison: Comparison


def compared_with_earlier(report: Report) -> list[EarlierStudy]:
    """The newest first. Each has the findings of its current result, which are a reader's where one was released."""
    node = report.desk.node
    compared = []
    with node.engine.connect() as connection:
        for study in _earlier_studies(connection, report.case.study):
            result = queries.current_of(queries.results_of(connection, study.id))
            if result is None or result.made.patient_id != study.patient_id:
                continue
            findings = report.desk.earlier_findings(result)
            if findings is not None:
                comparison = node.pipeline.compare_with_earlier(report.measured.findings, findings)
                compared.append(EarlierStudy(study, comparison))
    return compared


def _earlier_studies(connection: sa.Connection, study: StudyRecord) -> list[StudyRecord]:
    """Two hospitals can give one ID to two people, so the family name must agree as well."""
    if not study.patient_id or not study.study_date:
        return []
    query = sa.select(studies).where(
        ~studies.c.replay,
        studies.c.patient_id == study.patient_id,
        studies.c.study_date != "",
        studies.c.study_date < study.study_date,
    )
    rows = connection.execute(query.order_by(studies.c.study_date.desc()).limit(MAX_EARLIER_STUDIES))
    candidates = [StudyRecord.of(row) for row in rows]
    return [other for other in candidates if other.state.sends and _family_name(other) == _family_name(study)]


def _family_name(study: StudyRecord) -> str:
    return searchable(study.patient_name.partition("^")[0]).strip()
