"""Single values about the index as a whole."""

from enum import StrEnum

import sqlalchemy as sa

from dicomnode.node.storage.tables import index_facts


class IndexFact(StrEnum):
    """The name of a value."""

    FOLDER_ID = "folder_id"
    """Of the data folder that this index describes."""
    LAST_ERASED_STUDY = "last_erased_study"
    """The highest number that an erased study had."""


def read(connection: sa.Connection, fact: IndexFact) -> str | None:
    """None if it was never written."""
    return connection.execute(sa.select(index_facts.c.value).where(index_facts.c.name == fact)).scalar()


def write(connection: sa.Connection, fact: IndexFact, value: str) -> None:
    """Replaces any earlier value."""
    connection.execute(sa.delete(index_facts).where(index_facts.c.name == fact))
    connection.execute(sa.insert(index_facts), {"name": fact, "value": value})
