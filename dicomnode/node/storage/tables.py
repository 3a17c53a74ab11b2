"""The tables of the index. `records` has a typed record for each, and says what the columns mean."""

from typing import Any

import sqlalchemy as sa

from dicomnode.choice import SeriesRow
from dicomnode.clinical import Clinical
from dicomnode.node.states import DeliveryState, PullState, Purpose, ResultState, StudyState, Withdrawal
from dicomnode.node.storage.column_types import EnumText, TypedJson
from dicomnode.node.storage.manifest import ImageMark, Manifest

metadata = sa.MetaData()
_BIG_ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def _text(name: str, **options: Any) -> sa.Column[str]:
    return sa.Column(name, sa.Text, nullable=False, default="", **options)


def _flag(name: str) -> sa.Column[bool]:
    return sa.Column(name, sa.Boolean, nullable=False, default=False)


def _count(name: str) -> sa.Column[int]:
    return sa.Column(name, sa.Integer, nullable=False, default=0)


def _study_id(**options: Any) -> sa.Column[int]:
    return sa.Column("study_id", sa.ForeignKey("studies.id"), nullable=False, **options)


studies = sa.Table(
    "studies",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    _text("uid"),
    _flag("replay"),
    _text("accession_number", index=True),
    _text("patient_id", index=True),
    _text("patient_name"),
    _text("study_date"),
    _text("search"),
    sa.Column("confirmed_patient_id", sa.Text),
    _text("caller"),
    sa.Column("state", EnumText(StudyState), nullable=False, index=True),
    sa.Column("reason", sa.Text),
    _flag("warns"),
    sa.Column("withdrawn_by", EnumText(Withdrawal)),
    sa.Column("rerun_by", sa.Text),
    _text("fingerprint"),
    _count("image_count"),
    sa.Column("last_arrival_at", sa.Double, nullable=False, index=True),
    sa.Column("closed_at", sa.Double),
    sa.Column("settled_s", sa.Double),
    sa.Column("settled_through", sa.BigInteger, nullable=False, default=0),
    _flag("paused"),
    _flag("irregular"),
    _flag("kept"),
    sa.Column("pull", EnumText(PullState)),
    _text("archive_title"),
    _flag("archive_names_originator"),
    _flag("silent"),
    sa.UniqueConstraint("uid", "replay", name="uq_studies_uid"),
    sa.Index("ix_studies_kept", "kept", "closed_at"),
)
# Every identity that a study's images have carried.
identities = sa.Table(
    "identities",
    metadata,
    _study_id(primary_key=True),
    _text("accession_number", primary_key=True, index=True),
    _text("patient_id", primary_key=True, index=True),
    _text("patient_name", primary_key=True),
)
# Why each series of a study was chosen or not.
choices = sa.Table(
    "choices",
    metadata,
    _study_id(primary_key=True),
    sa.Column("series", TypedJson(list[SeriesRow]), nullable=False),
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
    _study_id(index=True),
    _text("spool_file", index=True),
    sa.Column("spool_offset", sa.BigInteger, nullable=False),
    sa.Column("size", sa.BigInteger, nullable=False),
    _text("digest"),
    _flag("excluded"),
    _text("header"),
    _text("read_by"),
)
outlines = sa.Table(
    "outlines",
    metadata,
    sa.Column("id", _BIG_ID, sa.ForeignKey("instances.id"), primary_key=True, autoincrement=False),
    _study_id(index=True),
    _text("sop_instance_uid"),
    _text("patient_id"),
    _text("description"),
    _text("caller"),
    sa.Column("received_at", sa.Double, nullable=False),
)
# The images that rejection notes have named. One that comes again under another identity is a correction.
rejections = sa.Table(
    "rejections",
    metadata,
    _study_id(primary_key=True),
    sa.Column("sop_instance_uid", sa.Text, primary_key=True),
    sa.Column("identity_digest", sa.Text),
)
# The objects that the node itself did not take, until they come again.
refusals = sa.Table(
    "refusals",
    metadata,
    _study_id(primary_key=True),
    sa.Column("sop_instance_uid", sa.Text, primary_key=True),
    _text("reason"),
)
results = sa.Table(
    "results",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    _text("key", index=True),
    _text("analysis_key"),
    _study_id(index=True),
    _text("study_uid"),
    sa.Column("state", EnumText(ResultState), nullable=False, index=True),
    sa.Column("purpose", EnumText(Purpose), nullable=False),
    _text("fingerprint"),
    sa.Column("instance_ids", sa.JSON, nullable=False),
    sa.Column("inputs", TypedJson(list[ImageMark])),
    _count("revision"),
    sa.Column("replaces_id", sa.ForeignKey("results.id")),
    sa.Column("amends_id", sa.ForeignKey("results.id")),
    sa.Column("clinical", TypedJson(Clinical), nullable=False),
    sa.Column("requested_by", sa.Text),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("ready_at", sa.Double),
    sa.Column("manifest", TypedJson(Manifest)),
    sa.Column("findings_json", sa.Text),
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
    sa.Column("state", EnumText(DeliveryState), nullable=False),
    _count("sent"),
    _count("arrived"),
    _count("offered"),
    _count("attempts"),
    _text("detail"),
    _text("token"),
    sa.Column("changed_at", sa.Double, nullable=False),
    sa.Index("ix_deliveries_state", "state", "destination"),
)
# A reader's unreleased report. `node.reading.drafts` reads and writes it.
drafts = sa.Table(
    "drafts",
    metadata,
    _study_id(primary_key=True),
    _text("analysis_key"),
    sa.Column("content", sa.JSON, nullable=False),
    _text("saved_by"),
    sa.Column("saved_at", sa.Double, nullable=False),
)
audit = sa.Table(
    "audit",
    metadata,
    sa.Column("id", _BIG_ID, primary_key=True),
    sa.Column("at", sa.Double, nullable=False),
    sa.Column("study_id", sa.ForeignKey("studies.id"), index=True),
    _text("accession_number"),
    _text("patient_id"),
    _text("event"),
    _text("actor"),
    sa.Column("facts", sa.JSON, nullable=False),
)
workers = sa.Table("workers", metadata, sa.Column("id", sa.Text, primary_key=True), _count("beat"))
# Single values about the index as a whole, by the names in `index_facts`.
index_facts = sa.Table("index_facts", metadata, sa.Column("name", sa.Text, primary_key=True), _text("value"))
