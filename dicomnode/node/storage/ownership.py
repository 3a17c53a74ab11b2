"""Ties a PostgreSQL database to one data folder and one running node. An SQLite index lies in its folder anyway."""

import contextlib

import sqlalchemy as sa

from dicomnode.errors import NodeError
from dicomnode.node.storage import database, index_facts, tables
from dicomnode.node.storage.data_folder import DataFolder
from dicomnode.node.storage.database import cause_in_words
from dicomnode.node.storage.index_facts import IndexFact
from dicomnode.node.storage.tables import spool_files

# Any number serves, if every node uses the same.
_ADVISORY_LOCK = int.from_bytes(b"dicom")
# The server drops the session of a node whose machine has died after about 20 s, and with it the lock.
_KEEPALIVES = {"tcp_keepalives_idle": 10, "tcp_keepalives_interval": 3, "tcp_keepalives_count": 3}
_WAIT_FOR_LOCK = "3s"


class SecondNodeError(NodeError):
    """Another node holds the database."""


class NodeLock:
    """Keeps a second node out of a PostgreSQL database, also one that runs on a copy of the data folder."""

    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine
        self._connection: sa.Connection | None = None

    def take(self) -> None:
        """Waits a moment, as the session of a node that was just killed may linger."""
        try:
            connection = self._engine.connect().execution_options(isolation_level="AUTOCOMMIT")
        except sa.exc.DatabaseError as error:
            raise NodeError(f"cannot open the database: {cause_in_words(error)}") from error
        self._connection = connection
        for name, value in {**_KEEPALIVES, "lock_timeout": _WAIT_FOR_LOCK}.items():
            connection.execute(sa.select(sa.func.set_config(name, str(value), False)))
        try:
            connection.execute(sa.select(sa.func.pg_advisory_lock(_ADVISORY_LOCK)))
        except sa.exc.OperationalError as error:
            self.release()
            if error.connection_invalidated:
                raise
            raise SecondNodeError("another node is running on this database; start this one as a `worker`") from error

    def keep(self) -> None:
        """Takes the lock again if it was lost, as when the server restarted."""
        if self._connection is not None:
            with contextlib.suppress(sa.exc.DatabaseError):
                self._connection.execute(sa.select(1))
                return
        self.release()
        self.take()

    def release(self) -> None:
        """Ends the session, so the lock does not go back into the pool with it."""
        if self._connection is not None:
            self._connection.invalidate()
            self._connection.close()
            self._connection = None


def migrate_as_own(engine: sa.Engine, folder: DataFolder) -> None:
    """For `serve`. A database that knows no folder yet takes this one, unless it lists another folder's files."""
    if database.format_version(engine) is not None and _folder_id(engine) is None:
        with engine.connect() as connection:
            listed = connection.execute(sa.select(spool_files.c.name)).scalars().all()
        if listed and not any((folder.spool / name).exists() for name in listed):
            raise NodeError(f"the database belongs to another data folder: {folder.root} has none of its images")
    database.migrate(engine)
    if _folder_id(engine) is None:
        with engine.begin() as connection:
            index_facts.write(connection, IndexFact.FOLDER_ID, folder.read_id())
    check(engine, folder)


def _folder_id(engine: sa.Engine) -> str | None:
    """Release 0.1.0 recorded none."""
    with engine.connect() as connection:
        has_table = sa.inspect(connection).has_table(tables.index_facts.name)
        return index_facts.read(connection, IndexFact.FOLDER_ID) if has_table else None


def check(engine: sa.Engine, folder: DataFolder) -> None:
    """Raises NodeError if the database describes another data folder."""
    if engine.name == "sqlite":
        return
    expected = _folder_id(engine)
    if not folder.id_file.exists() or expected != folder.read_id():
        raise NodeError(
            f"the database belongs to another data folder than {folder.root}; give each node a database of its own. "
            f"If that folder is lost for good, write {expected} into {folder.id_file}"
        )
