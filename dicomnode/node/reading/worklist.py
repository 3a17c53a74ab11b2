"""The list of studies, and its search."""

from dataclasses import dataclass

import sqlalchemy as sa

from dicomnode.node.admin import status
from dicomnode.node.admin.status import Shown, StudySummary
from dicomnode.node.storage.records import StudyRecord
from dicomnode.node.storage.search import searchable
from dicomnode.node.storage.tables import drafts, outlines, studies

PAGE_SIZE = 50
MAX_SEARCH_CHARACTERS = 200

_WAS_SEEN = sa.exists().where(drafts.c.study_id == outlines.c.study_id, drafts.c.saved_at >= outlines.c.received_at)
_HAS_NEW_OUTLINES = sa.and_(studies.c.kept, studies.c.id.in_(sa.select(outlines.c.study_id).where(~_WAS_SEEN)))
_AWAITS_REVIEW = sa.or_(status.IS_HELD, _HAS_NEW_OUTLINES)
_CONDITIONS = {Shown.ALL: sa.true(), Shown.HELD: _AWAITS_REVIEW, Shown.PROBLEMS: status.IS_PROBLEM}


@dataclass(frozen=True)
class WorklistRow:
    """One study in the list."""

    study: StudyRecord
    summary: StudySummary
    has_new_outlines: bool
    draft_saved_by: str | None
    """None where there is no draft."""


@dataclass(frozen=True)
class Worklist:
    """One page of the list."""

    rows: list[WorklistRow]
    has_more: bool
    held_count: int
    problem_count: int


def read_worklist(engine: sa.Engine, shown: Shown, search: str, page_number: int) -> Worklist:
    """The newest studies first. In a search, exact matches come before them."""
    search = search[:MAX_SEARCH_CHARACTERS].replace("\0", "").strip()
    query = sa.select(studies).where(_CONDITIONS[shown], *status.search_conditions(search))
    if search:
        query = query.order_by(_rank(search))
    query = query.order_by(studies.c.last_arrival_at.desc(), studies.c.id.desc())
    query = query.offset((page_number - 1) * PAGE_SIZE).limit(PAGE_SIZE + 1)
    with engine.connect() as connection:
        found = [StudyRecord.of(row) for row in connection.execute(query)]
        return Worklist(
            rows=_rows(connection, found[:PAGE_SIZE]),
            has_more=len(found) > PAGE_SIZE,
            held_count=_count(connection, _AWAITS_REVIEW),
            problem_count=_count(connection, status.IS_PROBLEM),
        )


def ids_with_accession(engine: sa.Engine, accession_number: str) -> list[int]:
    """Two at most, which tells one study from several."""
    accession_number = accession_number.replace("\0", "").strip()
    if not accession_number:
        return []
    matches = (studies.c.accession_number == accession_number, ~studies.c.replay)
    with engine.connect() as connection:
        return list(connection.execute(sa.select(studies.c.id).where(*matches).limit(2)).scalars())


def _rank(search: str) -> sa.Case[int]:
    """A whole accession number or Patient ID, then whole words, then parts of words."""
    is_number = sa.or_(
        sa.func.lower(studies.c.accession_number) == search.lower(),
        sa.func.lower(studies.c.patient_id) == search.lower(),
        studies.c.accession_number == search,
        studies.c.patient_id == search,
    )
    padded = sa.literal(" ") + studies.c.search + " "
    whole_words = [padded.contains(f" {word} ", autoescape=True) for word in searchable(search).split()[:8]]
    return sa.case((is_number, 0), (sa.and_(sa.true(), *whole_words), 1), else_=2)


def _count(connection: sa.Connection, condition: sa.ColumnElement[bool]) -> int:
    query = sa.select(sa.func.count()).select_from(studies).where(condition)
    return connection.execute(query).scalar_one()


def _rows(connection: sa.Connection, found: list[StudyRecord]) -> list[WorklistRow]:
    ids = [study.id for study in found]
    with_outlines = set(connection.scalars(sa.select(studies.c.id).where(studies.c.id.in_(ids), _HAS_NEW_OUTLINES)))
    saved = connection.execute(sa.select(drafts.c.study_id, drafts.c.saved_by).where(drafts.c.study_id.in_(ids)))
    saved_by = {row.study_id: row.saved_by for row in saved}
    return [
        WorklistRow(study, summary, study.id in with_outlines, saved_by.get(study.id))
        for study, summary in zip(found, status.summaries(connection, found), strict=True)
    ]
