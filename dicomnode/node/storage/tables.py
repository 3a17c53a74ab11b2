"""The tables of studies, results and deliveries, and the audit record."""

from enum import StrEnum
from typing import Any

import sqlalchemy as sa

Row = sa.Row[*tuple[Any, ...]]


class StudyState(StrEnum):
    REQUESTED = "requested"
    """By `pull`, with no image yet."""
    WAITING = "waiting"
    ANALYSED = "analysed"
    NOT_ANALYSED = "not_analysed"
    IGNORED = "ignored"
    MIXED_PATIENTS = "mixed_patients"
    PATIENT_CHANGED = "patient_changed"
    WITHDRAWN = "withdrawn"
    FAILED = "failed"


class Withdrawal(StrEnum):
    PERSON = "person"
    """It stands until someone retries the study."""
    REJECTION_NOTE = "rejection_note"
    """New images lift it too."""


class ResultState(StrEnum):
    QUEUED = "queued"
    READY = "ready"
    PUBLISHED = "published"
    """The latest of these is the study's current result."""
    WITHDRAWN = "withdrawn"
    DISCARDED = "discarded"
    FAILED = "failed"


class DeliveryState(StrEnum):
    HELD = "held"
    PENDING = "pending"
    DELIVERED = "delivered"
    REFUSED = "refused"
    CANCELLED = "cancelled"


OUTSTANDING = (DeliveryState.HELD, DeliveryState.PENDING)

metadata = sa.MetaData()
_BIG_ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def _text(name: str, **options: Any) -> sa.Column[str]:
    return sa.Column(name, sa.Text, nullable=False, default="", **options)


def _flag(name: str) -> sa.Column[bool]:
    return sa.Column(name, sa.Boolean, nullable=False, default=False)


def _count(name: str) -> sa.Column[int]:
    return sa.Column(name, sa.Integer, nullable=False, default=0)


studies = sa.Table(
    "studies",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    _text("uid"),
    # A replay is a study of its own even under a real study's UID, so its results cannot reach the PACS.
    _flag("replay"),
    _text("accession_number", index=True),
    _text("patient_id"),
    _text("patient_name"),
    # The three above in one letter case.
    _text("search"),
    # The first that arrived, or the one that the administrator confirmed. Results under another are not sent.
    sa.Column("confirmed_patient_id", sa.Text),
    _text("caller"),
    _text("state", index=True),
    sa.Column("reason", sa.Text),
    sa.Column("withdrawn_by", sa.Text),
    _text("fingerprint"),
    _count("image_count"),
    sa.Column("last_arrival_at", sa.Double, nullable=False, index=True),
    sa.Column("closed_at", sa.Double),
    # From its last image to its outcome.
    sa.Column("settled_s", sa.Double),
    _flag("paused"),
    _flag("irregular"),
    # Whether its images and results are still on disk.
    _flag("kept"),
    # Images that arrive until then come from `pull`.
    sa.Column("pulled_until", sa.Double),
    _flag("pull_unfinished"),
    # Its results are routed only if a person asks.
    _flag("silent"),
    sa.UniqueConstraint("uid", "replay", name="uq_studies_uid"),
    sa.Index("ix_studies_kept", "kept", "closed_at"),
)
choices = sa.Table(
    "choices",
    metadata,
    sa.Column("study_id", sa.ForeignKey("studies.id"), primary_key=True),
    # The rows of `inspect`.
    sa.Column("series", sa.JSON, nullable=False),
)
spool_files = sa.Table(
    "spool_files",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("indexed_bytes", sa.BigInteger, nullable=False),
)
instances = sa.Table(
    "instances",
    metadata,
    sa.Column("id", _BIG_ID, primary_key=True, autoincrement=False),
    sa.Column("study_id", sa.ForeignKey("studies.id"), nullable=False, index=True),
    _text("spool_file", index=True),
    sa.Column("spool_offset", sa.BigInteger, nullable=False),
    sa.Column("size", sa.BigInteger, nullable=False),
    _text("digest"),
    # A repeat, or replaced, superseded or rejected. It is listed so that retention finds it.
    _flag("excluded"),
    # As JSON, to spare reading it again. Only the release that wrote it trusts it.
    _text("header"),
    _text("read_by"),
)
rejections = sa.Table(
    "rejections",
    metadata,
    sa.Column("study_id", sa.ForeignKey("studies.id"), primary_key=True),
    sa.Column("sop_instance_uid", sa.Text, primary_key=True),
)
results = sa.Table(
    "results",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("study_id", sa.ForeignKey("studies.id"), nullable=False, index=True),
    _text("state", index=True),
    _text("fingerprint"),
    sa.Column("instance_ids", sa.JSON, nullable=False),
    _count("revision"),
    sa.Column("replaces_id", sa.ForeignKey("results.id")),
    # The result whose analysis it takes over, with other clinical values or decisions.
    sa.Column("amends_id", sa.ForeignKey("results.id")),
    sa.Column("clinical", sa.JSON, nullable=False),
    sa.Column("requested_by", sa.Text),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("ready_at", sa.Double),
    # As in its folder. It outlives the folder.
    sa.Column("manifest", sa.JSON),
    sa.Column("fault", sa.Text),
    _flag("routed"),
)
deliveries = sa.Table(
    "deliveries",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("result_id", sa.ForeignKey("results.id"), nullable=False, index=True),
    _text("destination"),
    _text("output"),
    _text("state"),
    # How many of the output's objects have arrived.
    _count("sent"),
    _count("attempts"),
    _text("detail"),
    # Of the one job that may send it. Any other does nothing.
    _text("token"),
    sa.Column("changed_at", sa.Double, nullable=False),
    sa.Index("ix_deliveries_state", "state", "destination"),
)
audit = sa.Table(
    "audit",
    metadata,
    sa.Column("id", _BIG_ID, primary_key=True),
    sa.Column("at", sa.Double, nullable=False),
    sa.Column("study_id", sa.ForeignKey("studies.id"), index=True),
    _text("event"),
    _text("actor"),
    sa.Column("facts", sa.JSON, nullable=False),
)
workers = sa.Table("workers", metadata, sa.Column("id", sa.Text, primary_key=True), _count("beat"))
