"""All that the database holds about one study, read in one go for its page."""

from dataclasses import dataclass
from typing import Self

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict, Field

from dicomnode.errors import NodeError
from dicomnode.node.admin.actions import why_not_releasable
from dicomnode.node.states import DeliveryState, ResultState
from dicomnode.node.storage import queries
from dicomnode.node.storage.records import DeliveryRecord, OutlinesRecord, ResultRecord, StudyRecord
from dicomnode.node.storage.tables import drafts
from dicomnode.review import MAX_KEYS, Key, Review

MAX_TYPED_CHARACTERS = 40


class NoSuchStudyError(NodeError):
    """The study never existed, or has been erased."""


class DraftContent(BaseModel):
    """What is on a reader's screen. Values stay as they were typed, so that a half-typed one is not lost."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    typed: dict[Key, str] = Field(default_factory=dict, max_length=MAX_KEYS)
    review: Review = Review()
    outlines_seen: str = Field(default="", max_length=400)
    """The mark of the last outlines from another program that were taken or turned down."""


class StoredDraft(BaseModel):
    """A study's row in the table of drafts."""

    model_config = ConfigDict(frozen=True)

    analysis_key: str
    saved_by: str
    saved_at: float
    content: DraftContent
    patient_id: str
    images_digest: str
    """Of the images that the outlines were drawn on."""


@dataclass(frozen=True)
class Case:
    """A study with its results, deliveries and draft."""

    study: StudyRecord
    history: list[ResultRecord]
    """The newest first."""
    deliveries: list[DeliveryRecord]
    outlines: OutlinesRecord | None
    """The newest that a reader's own viewer has sent."""
    stored_draft: StoredDraft | None

    @classmethod
    def read(cls, connection: sa.Connection, study_id: int) -> Self:
        study = queries.study(connection, study_id)
        if study is None:
            raise NoSuchStudyError("there is no such study")
        outlines = queries.outlines_of(connection, study_id, study.patient_id)
        return cls(
            study,
            queries.results_of(connection, study_id),
            queries.deliveries_of(connection, study_id),
            outlines[0] if outlines else None,
            _stored_draft(connection, study_id),
        )

    @property
    def shown(self) -> ResultRecord | None:
        """The result that the page shows. There is none while it could be taken for another patient's."""
        current = queries.current_of(self.history)
        if current is None or not self.study.kept or not self.study.state.shows_result:
            return None
        return current if current.made.patient_id == self.study.patient_id else None

    @property
    def latest(self) -> ResultRecord | None:
        """The result that was ordered last, whatever became of it."""
        return self.history[0] if self.history else None

    @property
    def is_preparing(self) -> bool:
        return self.latest is not None and self.latest.state is ResultState.QUEUED

    @property
    def held_for(self) -> list[str]:
        """The destinations that wait for a reader."""
        held = (delivery.destination for delivery in self.deliveries if delivery.state is DeliveryState.HELD)
        return list(dict.fromkeys(held))

    @property
    def obstacle(self) -> str | None:
        """Why the study cannot be released now, whatever its draft says."""
        return why_not_releasable(self.study, self.history)


def _stored_draft(connection: sa.Connection, study_id: int) -> StoredDraft | None:
    row = connection.execute(sa.select(drafts).where(drafts.c.study_id == study_id)).first()
    if row is None:
        return None
    return StoredDraft(analysis_key=row.analysis_key, saved_by=row.saved_by, saved_at=row.saved_at, **row.content)


def store_draft(connection: sa.Connection, study_id: int, draft: StoredDraft) -> None:
    """The study must be locked."""
    columns = {"analysis_key", "saved_by", "saved_at"}
    row = draft.model_dump(include=columns) | {"content": draft.model_dump(mode="json", exclude=columns)}
    connection.execute(sa.delete(drafts).where(drafts.c.study_id == study_id))
    connection.execute(sa.insert(drafts), {"study_id": study_id, **row})
