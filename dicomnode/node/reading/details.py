"""The records below the images on a study's page."""

from dataclasses import dataclass

import sqlalchemy as sa

from dicomnode.choice import SeriesRow
from dicomnode.node.admin import status
from dicomnode.node.admin.status import StudySummary
from dicomnode.node.dispatch import SentSeries
from dicomnode.node.storage import queries
from dicomnode.node.storage.records import AuditRecord, StudyRecord

_SHOWN_EVENTS = 100


@dataclass(frozen=True)
class Details:
    """How a study's series were chosen, and what has happened to it."""

    summary: StudySummary
    series: list[SeriesRow]
    events: list[AuditRecord]
    already_sent: list[SentSeries]
    """What a withdrawn study, or one whose patient has changed, has left at its destinations."""


def read_details(engine: sa.Engine, study: StudyRecord) -> Details:
    """Reads what the page lists below the images."""
    with engine.connect() as connection:
        (summary,) = status.summaries(connection, [study])
        return Details(
            summary=summary,
            series=queries.series_of(connection, study.id),
            events=queries.events_of(connection, study.id, _SHOWN_EVENTS),
            already_sent=[sent for sent in summary.sent if study.withdrawn_by or sent.patient_id != study.patient_id],
        )
