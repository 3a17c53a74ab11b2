import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from dicomnode.errors import NodeError
from dicomnode.node.storage import database
from dicomnode.node.storage import tables as index
from dicomnode.node.storage.data_folder import DataFolder
from dicomnode.settings.model import Settings


def test_the_migrations_build_the_tables_that_the_code_uses(tmp_path):
    engine = database.connect(Settings(data_dir=tmp_path))
    database.migrate(engine)
    database.migrate(engine)
    with engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), index.metadata) == []


def test_a_newer_database_or_folder_is_refused(tmp_path):
    engine = database.connect(Settings(data_dir=tmp_path))
    database.migrate(engine)
    with engine.begin() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '99'")
    with pytest.raises(NodeError, match="newer release"):
        database.migrate(engine)
    (tmp_path / "format-version").write_text("99")
    with pytest.raises(NodeError, match="format version 99"), DataFolder(tmp_path).claimed():
        pass
