"""The rows of the index as typed records. Times are seconds since 1970."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import sqlalchemy as sa
from pydantic import JsonValue

from dicomnode.clinical import Clinical
from dicomnode.node.states import DeliveryState, PullState, Purpose, ResultState, StudyState, Withdrawal
from dicomnode.node.storage.manifest import ImageMark, Manifest


class Record:
    """A record has one field for each column of its table."""

    @classmethod
    def of(cls, row: sa.Row[*tuple[Any, ...]]) -> Self:
        """Takes a row that holds all columns of the table, and no others."""
        return cls(**row._asdict())


@dataclass(frozen=True, repr=False)
class Identity(Record):
    """Whom an image or a result is filed under."""

    accession_number: str
    patient_id: str
    patient_name: str


@dataclass(frozen=True)
class StudyRecord(Record):
    """A study. It carries the identity of its current result, or of its first image while it has no result."""

    id: int
    uid: str
    replay: bool
    """A replay is a study of its own even under a real study's UID, so its results cannot reach the PACS."""
    accession_number: str = field(repr=False)
    patient_id: str = field(repr=False)
    patient_name: str = field(repr=False)
    study_date: str = field(repr=False)
    """YYYYMMDD, or empty."""
    search: str = field(repr=False)
    """Every identity that it has carried, as `search.searchable` spells them."""
    confirmed_patient_id: str | None = field(repr=False)
    """The first that arrived, or the one that the administrator confirmed. Results under another are not sent."""
    caller: str
    """The sender of its latest new image."""
    state: StudyState
    reason: str | None
    warns: bool
    """The reason is one that a person should look at."""
    withdrawn_by: Withdrawal | None
    rerun_by: str | None
    """Who has asked for a rerun that is not ordered yet."""
    fingerprint: str
    """Of its images as they were last chosen. It is empty while new images wait for that."""
    image_count: int
    last_arrival_at: float
    closed_at: float | None
    settled_s: float | None
    """From its last image to its outcome."""
    settled_through: int
    """The number of the last image that came before its last outcome."""
    paused: bool
    irregular: bool
    kept: bool
    """Whether its images and results are still on disk."""
    pull: PullState | None
    """None for a study that arrived live."""
    archive_title: str
    archive_names_originator: bool
    silent: bool
    """Its results are sent only if a person asks."""

    @property
    def is_withdrawn(self) -> bool:
        return self.withdrawn_by in (Withdrawal.PERSON, Withdrawal.REJECTION_NOTE)


@dataclass(frozen=True)
class InstanceRecord(Record):
    """An object in the spool. Their numbers rise in the order of arrival."""

    id: int
    study_id: int
    spool_file: str
    spool_offset: int
    size: int
    digest: str
    excluded: bool
    """It is no image, or was repeated, replaced or rejected. It is listed so that retention finds it."""
    header: str = field(repr=False)
    """As JSON, to spare reading it again."""
    read_by: str
    """The format of `header`."""


@dataclass(frozen=True)
class OutlinesRecord(Record):
    """A SEG or RTSTRUCT that another program sent for a study."""

    id: int
    """That of its instance."""
    study_id: int
    sop_instance_uid: str
    patient_id: str = field(repr=False)
    description: str = field(repr=False)
    caller: str
    received_at: float


@dataclass(frozen=True)
class ResultRecord(Record):
    """One set of findings with its encoded objects."""

    id: int
    """It names the folder. A rebuilt or restored index gives the same numbers out again."""
    key: str
    """Random, so that no other result ever has it."""
    analysis_key: str
    """The same for all results that amend one analysis."""
    study_id: int
    study_uid: str
    state: ResultState
    purpose: Purpose
    fingerprint: str
    instance_ids: list[int] = field(repr=False)
    """The images that the study had. Retention empties it."""
    inputs: list[ImageMark] | None = field(repr=False)
    """The images that were chosen. Release 0.1.0 did not record them."""
    revision: int
    replaces_id: int | None
    amends_id: int | None
    clinical: Clinical = field(repr=False)
    requested_by: str | None
    created_at: float
    ready_at: float | None
    manifest: Manifest | None = field(repr=False)
    findings_json: str | None = field(repr=False)
    """The text of its `findings.json`, which outlives the folder."""
    fault: str | None
    routed: bool

    @property
    def made(self) -> Manifest:
        """The manifest of a result that is known to be finished."""
        assert self.manifest is not None
        return self.manifest


@dataclass(frozen=True)
class DeliveryRecord(Record):
    """One output of a result on its way to one destination."""

    id: int
    result_id: int
    destination: str
    output: str
    state: DeliveryState
    sent: int
    """How many of its objects are stored in this round. A resend starts from zero."""
    arrived: int
    """How many the destination has ever confirmed."""
    offered: int
    """How many may have reached it. This is written before each object leaves."""
    attempts: int
    detail: str
    token: str
    """Of the one job that may send it. Any other does nothing."""
    changed_at: float


@dataclass(frozen=True)
class AuditRecord(Record):
    """Something that happened, under the identity that it happened under."""

    id: int
    at: float
    study_id: int | None
    accession_number: str = field(repr=False)
    patient_id: str = field(repr=False)
    event: str
    actor: str
    facts: Mapping[str, JsonValue]
