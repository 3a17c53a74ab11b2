"""The database: SQLite in the data folder, or PostgreSQL by URL."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from dicomnode.errors import NodeError, UsageError
from dicomnode.node.storage.data_folder import DataFolder
from dicomnode.settings.model import Settings


def database_url(settings: Settings) -> sa.URL:
    if settings.database_url is None:
        return sa.URL.create("sqlite", database=str(DataFolder(settings.data_dir).database.resolve()))
    try:
        url = sa.make_url(settings.database_url.get_secret_value())
        if url.get_backend_name() in ("postgresql", "postgres"):
            return url.set(drivername="postgresql+psycopg")
    except (sa.exc.ArgumentError, ValueError):
        pass
    raise UsageError("database_url: it is not of the form postgresql://USER:PASSWORD@HOST/DATABASE")


def connect(settings: Settings) -> sa.Engine:
    # Parameters stay out of error messages, which reach the log.
    url = database_url(settings)
    if settings.database_url:
        return sa.create_engine(url, connect_args={"connect_timeout": 10}, hide_parameters=True, pool_pre_ping=True)
    engine = sa.create_engine(url, connect_args={"timeout": 30}, hide_parameters=True)

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        # A write takes the lock at once. Upgrading to it after a read would fail instead of waiting.
        connection.isolation_level = "IMMEDIATE"
        connection.execute("PRAGMA journal_mode=WAL")
        connection.execute("PRAGMA foreign_keys=ON")

    return engine


@contextmanager
def existing(settings: Settings) -> Iterator[sa.Engine]:
    """For commands that work beside a node, running or not."""
    if settings.database_url is None and not DataFolder(settings.data_dir).database.exists():
        raise NodeError(f"no node has run on {settings.data_dir}; give its data folder with --data-dir or --config")
    engine = connect(settings)
    try:
        yield engine
    except sa.exc.DatabaseError as error:
        raise NodeError(f"cannot use the database {engine.url}: {_first_line(error)}") from error
    finally:
        engine.dispose()


def _first_line(error: sa.exc.DBAPIError) -> str:
    return str(error.orig).splitlines()[0]


def _alembic_settings() -> Any:
    from alembic.config import Config

    settings = Config()
    settings.set_main_option("script_location", "dicomnode.node.storage:migrations")
    return settings


def migrate(engine: sa.Engine) -> None:
    from alembic import command, util

    settings = _alembic_settings()
    try:
        with engine.begin() as connection:
            if engine.name == "sqlite":
                connection.exec_driver_sql("BEGIN IMMEDIATE")  # The driver would commit each CREATE TABLE by itself.
            settings.attributes["connection"] = connection
            command.upgrade(settings, "head")
    except util.CommandError as error:
        raise NodeError(f"{engine.url} was written by a newer release: {error}") from error
    except sa.exc.DatabaseError as error:
        raise NodeError(f"cannot open the database {engine.url}: {_first_line(error)}") from error


def format_version(engine: sa.Engine) -> str | None:
    with engine.connect() as connection:
        has_table = sa.inspect(connection).has_table("alembic_version")
        return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar() if has_table else None


def require_current_format(engine: sa.Engine) -> None:
    """Only `serve` migrates, so that no two processes do at once."""
    from alembic.script import ScriptDirectory

    found = format_version(engine)
    if found != (own := ScriptDirectory.from_config(_alembic_settings()).get_current_head()):
        raise NodeError(
            f"the database has format version {found or 'none'}, and this release uses {own}; "
            "start `dicomnode serve` of the same release first"
        )
