"""The database of studies, results and deliveries. Pixels and patient names stay out of it."""

from enum import StrEnum
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from dicomnode.errors import NodeError


class StudyState(StrEnum):
    WAITING = "waiting"
    ANALYSED = "analysed"
    NOT_ANALYSED = "not_analysed"
    IGNORED = "ignored"
    MIXED_PATIENTS = "mixed_patients"
    FAILED = "failed"


class ResultState(StrEnum):
    QUEUED = "queued"
    READY = "ready"
    RELEASED = "released"
    DISCARDED = "discarded"
    FAILED = "failed"


class DeliveryState(StrEnum):
    PENDING = "pending"
    DELIVERED = "delivered"
    REFUSED = "refused"
    CANCELLED = "cancelled"


metadata = sa.MetaData()

studies = sa.Table(
    "studies",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("uid", sa.Text, nullable=False),
    # A replay is a study of its own even under a real study's UID, so its results cannot reach the PACS.
    sa.Column("replay", sa.Boolean, nullable=False),
    sa.Column("accession_number", sa.Text, nullable=False),
    sa.Column("caller", sa.Text, nullable=False),
    sa.Column("state", sa.Text, nullable=False, index=True),
    sa.Column("reason", sa.Text),
    sa.Column("image_count", sa.Integer, nullable=False),
    sa.Column("last_arrival_at", sa.Double, nullable=False, index=True),
    sa.Column("paused", sa.Boolean, nullable=False),
    sa.Column("irregular", sa.Boolean, nullable=False),
    sa.UniqueConstraint("uid", "replay", name="uq_studies_uid"),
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
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("study_id", sa.ForeignKey("studies.id"), nullable=False, index=True),
    sa.Column("digest", sa.Text, nullable=False),
    sa.Column("spool_file", sa.Text, nullable=False),
    sa.Column("spool_offset", sa.BigInteger, nullable=False),
    sa.Column("size", sa.BigInteger, nullable=False),
)
results = sa.Table(
    "results",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("study_id", sa.ForeignKey("studies.id"), nullable=False, index=True),
    sa.Column("fingerprint", sa.Text, nullable=False),
    sa.Column("last_instance_id", sa.Integer, nullable=False),
    sa.Column("revision", sa.Integer, nullable=False),
    sa.Column("replaces_id", sa.ForeignKey("results.id")),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("status", sa.Text),
    sa.Column("reason", sa.Text),
    # By output name: SOP class, series and SOP instance UID.
    sa.Column("objects", sa.JSON),
)
deliveries = sa.Table(
    "deliveries",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("result_id", sa.ForeignKey("results.id"), nullable=False, index=True),
    sa.Column("destination", sa.Text, nullable=False),
    sa.Column("output", sa.Text, nullable=False),
    sa.Column("state", sa.Text, nullable=False, index=True),
    sa.Column("attempts", sa.Integer, nullable=False),
    sa.Column("detail", sa.Text, nullable=False),
)


def database_url(database: Path) -> str:
    return sa.URL.create("sqlite", database=str(database.resolve())).render_as_string()


def connect(database: Path) -> sa.Engine:
    # Parameters stay out of error messages, which reach the log.
    engine = sa.create_engine(database_url(database), connect_args={"timeout": 30}, hide_parameters=True)

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        # A write takes the lock at once. Upgrading to it after a read would fail instead of waiting.
        connection.isolation_level = "IMMEDIATE"
        connection.execute("PRAGMA journal_mode=WAL")
        connection.execute("PRAGMA foreign_keys=ON")

    return engine


def migrate(engine: sa.Engine) -> None:
    from alembic import command, config, util

    settings = config.Config()
    settings.set_main_option("script_location", "dicomnode.node:migrations")
    try:
        with engine.begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")  # The driver would commit each CREATE TABLE by itself.
            settings.attributes["connection"] = connection
            command.upgrade(settings, "head")
    except util.CommandError as error:
        raise NodeError(f"{engine.url.database} was written by a newer release: {error}") from error
    except sa.exc.DatabaseError as error:
        raise NodeError(f"cannot open the database {engine.url.database}: {error.orig}") from error
