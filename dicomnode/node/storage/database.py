"""The database: SQLite in the data folder, or PostgreSQL by URL."""

import ipaddress
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import sqlalchemy as sa

from dicomnode.errors import NodeError, UsageError
from dicomnode.network.causes import describe_os_error
from dicomnode.node.storage.data_folder import DataFolder
from dicomnode.node.storage.tables import metadata
from dicomnode.settings.model import Settings

if TYPE_CHECKING:
    from alembic.config import Config

SCHEMA_VERSION = "2"
"""The revision of the latest migration."""

_LOCK_TIMEOUT_S = 30
# The files that libpq looks for in ~/.postgresql, with the variable that names another place for each.
_TLS_FILES = {"sslcert": "PGSSLCERT", "sslrootcert": "PGSSLROOTCERT", "sslcrl": "PGSSLCRL"}
_NO_SUCH_FILE = "/nonexistent/file"
_SQLITE_CAUSES = {
    sqlite3.SQLITE_FULL: "the disk is full",
    sqlite3.SQLITE_IOERR: "the disk refuses to read or write it, and may be full",
    sqlite3.SQLITE_CORRUPT: "it is corrupt",
    sqlite3.SQLITE_NOTADB: "it is corrupt, or no database",
    sqlite3.SQLITE_BUSY: "another program keeps it locked",
}


def database_url(settings: Settings) -> sa.URL:
    """The URL that every connection uses."""
    if settings.database_url is None:
        return sa.URL.create("sqlite", database=str(DataFolder(settings.data_dir).database.resolve()))
    wrong_form = UsageError("database_url: it is not of the form postgresql://USER:PASSWORD@HOST/DATABASE")
    try:
        url = sa.make_url(settings.database_url.get_secret_value())
    except (sa.exc.ArgumentError, ValueError):
        raise wrong_form from None
    if url.get_backend_name() not in ("postgresql", "postgres"):
        raise wrong_form
    return url.set(drivername="postgresql+psycopg").update_query_dict(_tls_defaults(url))


def _tls_defaults(url: sa.URL) -> dict[str, str]:
    """By default libpq goes on without TLS when anything about TLS fails, and says nothing."""
    defaults = {}
    if not _is_local(url) and "PGSSLMODE" not in os.environ:
        defaults["sslmode"] = "require"
    # A file that is not there is fine with libpq. One in a folder that it may not search is such a failure.
    if not _can_search(Path("~/.postgresql").expanduser()):
        defaults |= {option: _NO_SUCH_FILE for option, variable in _TLS_FILES.items() if variable not in os.environ}
    return {option: value for option, value in defaults.items() if option not in url.query}


def _is_local(url: sa.URL) -> bool:
    named = [*url.normalized_query.get("host", ()), *url.normalized_query.get("hostaddr", ())]
    hosts = ",".join(named) or url.host or os.environ.get("PGHOST", "")
    return all(_is_local_host(host) for host in hosts.split(","))


def _is_local_host(host: str) -> bool:
    """An empty name or a folder stands for a Unix socket."""
    if host in ("", "localhost") or host.startswith(("/", "@")):
        return True
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _can_search(folder: Path) -> bool:
    try:
        (folder / "postgresql.crt").stat()
    except PermissionError:
        return False
    except OSError:
        pass
    return True


def connect(settings: Settings) -> sa.Engine:
    """Parameters stay out of error messages, which reach the log."""
    url = database_url(settings)
    if settings.database_url:
        return sa.create_engine(url, connect_args={"connect_timeout": 10}, hide_parameters=True, pool_pre_ping=True)
    engine = sa.create_engine(url, connect_args={"timeout": _LOCK_TIMEOUT_S}, hide_parameters=True)

    @sa.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        # A write takes the lock at once. Upgrading to it after a read would fail instead of waiting.
        connection.isolation_level = "IMMEDIATE"
        connection.execute("PRAGMA journal_mode=WAL")
        connection.execute("PRAGMA foreign_keys=ON")
        connection.execute("PRAGMA secure_delete=ON")

    return engine


@contextmanager
def existing(settings: Settings) -> Iterator[sa.Engine]:
    """For commands that work beside a node, running or not."""
    folder = DataFolder(settings.data_dir)
    if settings.database_url is None and not folder.database.exists():
        folder.require_existing()
        raise NodeError(f"the index {folder.database} is missing; the node rebuilds it when it next starts")
    engine = connect(settings)
    try:
        yield engine
    except sa.exc.DatabaseError as error:
        raise NodeError(f"cannot use the database {_name(engine)}: {cause_in_words(error)}") from error
    finally:
        engine.dispose()


def cause_in_words(error: sa.exc.DBAPIError | OSError) -> str:
    """Why the database or the disk failed. It quotes no value of any row."""
    if isinstance(error, OSError):
        return describe_os_error(error)
    primary_code = getattr(error.orig, "sqlite_errorcode", 0) & 0xFF
    return _SQLITE_CAUSES.get(primary_code) or str(error.orig).partition("\n")[0]


def _name(engine: sa.Engine) -> str:
    """Without the password, which a URL may also hold among its options."""
    return engine.url.set(query={}).render_as_string(hide_password=True)


def _alembic_settings() -> "Config":
    from alembic.config import Config

    settings = Config()
    settings.set_main_option("script_location", "dicomnode.node.storage:migrations")
    return settings


def migrate(engine: sa.Engine) -> None:
    """Creates the tables, or brings them to this release's format, in one transaction."""
    try:
        if format_version(engine) != SCHEMA_VERSION:
            _run_migrations(engine)
    except sa.exc.DatabaseError as error:
        raise NodeError(f"cannot open the database {_name(engine)}: {cause_in_words(error)}") from error


def _run_migrations(engine: sa.Engine) -> None:
    from alembic import command, util

    settings = _alembic_settings()
    try:
        with engine.begin() as connection:
            if engine.name == "sqlite":
                connection.exec_driver_sql("BEGIN IMMEDIATE")  # The driver would commit each CREATE TABLE by itself.
            settings.attributes["connection"] = connection
            command.upgrade(settings, "head")
    except util.CommandError as error:
        raise NodeError(f"{_name(engine)} was written by a newer release: {error}") from error


def format_version(engine: sa.Engine) -> str | None:
    """None for a database without tables."""
    with engine.connect() as connection:
        if not sa.inspect(connection).has_table("alembic_version"):
            return None
        return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()


def require_current_format(engine: sa.Engine) -> None:
    """Only `serve` migrates, so that no two processes do at once."""
    found = format_version(engine)
    if found != SCHEMA_VERSION:
        raise NodeError(
            f"the database has format version {found or 'none'}, and this release uses {SCHEMA_VERSION}; "
            "start `dicomnode serve` of the same release first"
        )


def empty_write_ahead_log(engine: sa.Engine, wait: bool) -> bool:
    """SQLite's log keeps old copies of deleted rows. Returns False if a reader stood in the way."""
    if engine.name != "sqlite":
        return True
    with engine.connect() as connection:
        connection.exec_driver_sql(f"PRAGMA busy_timeout={1000 * _LOCK_TIMEOUT_S if wait else 200}")
        try:
            was_busy, *_ = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()
        finally:
            connection.exec_driver_sql(f"PRAGMA busy_timeout={1000 * _LOCK_TIMEOUT_S}")
    return not was_busy


def remove_deleted_rows(engine: sa.Engine) -> None:
    """Writes the database's files anew, so that they keep no trace of what was deleted."""
    with engine.connect() as connection:
        if engine.name == "sqlite":
            connection.exec_driver_sql("VACUUM")
        else:
            connection.execution_options(isolation_level="AUTOCOMMIT")
            for table in metadata.tables:
                connection.exec_driver_sql(f"VACUUM (FULL, ANALYZE) {table}")
    if not empty_write_ahead_log(engine, wait=True):
        raise NodeError("another program is reading the index, so its log could not be emptied; erase again")
