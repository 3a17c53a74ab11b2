"""The database: its format, whose it is, and how it is reached."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from dicomnode.errors import NodeError
from dicomnode.node.admin.erasure import erase_patient
from dicomnode.node.storage import database, ownership, tables
from dicomnode.node.storage.data_folder import DataFolder
from dicomnode.settings.model import Settings
from tests.support import release
from tests.support.bench import DAY_S, Bench
from tests.support.node_toy import stray, toy_processor, toy_series
from tests.support.processes import until
from tests.support.servers import certificates, postgresql
from tests.support.studies import rejection_note, write_study


def test_the_migrations_build_the_tables_that_the_code_uses(tmp_path):
    engine = database.connect(Settings(data_dir=tmp_path))
    database.migrate(engine)
    database.migrate(engine)
    database.require_current_format(engine)
    with engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []


def test_a_newer_database_or_folder_is_refused(bench):
    with bench.engine.begin() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '99'")
    with pytest.raises(NodeError, match="newer release"):
        database.migrate(bench.engine)
    (bench.folder.root / "format-version").write_text("99")
    with pytest.raises(NodeError, match="format version 99"), bench.folder.claimed():
        pass


@pytest.mark.parametrize(
    ("url", "mode"),
    [
        ("postgresql://node@db.example.org/node", "require"),
        ("postgresql://node@192.0.2.7/node", "require"),
        ("postgresql://node@/node?host=db.example.org", "require"),
        ("postgresql://node@db.example.org/node?sslmode=verify-full", "verify-full"),
        ("postgresql://node@db.example.org/node?sslmode=disable", "disable"),
        ("postgresql://node@localhost/node", None),
        ("postgresql://node@/node?host=/run/postgresql", None),
    ],
)
def test_a_server_on_another_machine_needs_tls_unless_the_url_says_otherwise(url, mode, monkeypatch):
    """Only the URL is made. Nothing connects to it."""
    monkeypatch.delenv("PGSSLMODE", raising=False)
    assert database.database_url(Settings(database_url=url)).query.get("sslmode") == mode


# Runs under release 0.1.0, and lets study 2 take the result of study 1 as that release did.
_MIX_UP = """
import sys
from pathlib import Path
from pydicom import dcmread
from dicomnode.processing import Processor
from dicomnode.settings import Settings
from tests.support.bench import Bench

root, first, second = map(Path, sys.argv[1:4])
bench = Bench(root, Processor(Settings(pipeline="toy")), pipeline="toy", send_to=[sys.argv[4]])
bench.send(map(dcmread, sorted(first.iterdir())))
bench.wait(3)
bench.actions.rerun()
bench.wait(3)
bench.engine.dispose()
bench.folder.database.unlink()
bench.restart()
bench.wait(40)
bench.send(map(dcmread, sorted(second.iterdir())))
bench.wait(3)
assert bench.study["accession_number"] == "ACC1"
bench.engine.dispose()
"""


@pytest.mark.slow
def test_a_study_to_which_the_first_release_gave_anothers_result_gets_its_own(tmp_path, pacs):
    folders = [write_study(toy_series(number), tmp_path / str(number)) for number in (1, 2)]
    release.python(_MIX_UP, tmp_path / "data", *folders, pacs.address)
    bench = Bench(tmp_path / "data", toy_processor(), pipeline="full_toy", send_to=[pacs.address])
    (second,) = (study for study in bench.settle().studies() if study["study_uid"] == "2.25.2")
    assert (second["accession_number"], second["impression"]) == ("ACC2", "Mean signal 201.0")
    assert sorted(zip(pacs.column("id"), pacs.column("mean"), strict=True)) == [("ID-1", 101), ("ID-2", 201)]


@pytest.fixture(scope="module")
def server():
    with postgresql() as url:
        yield url


@pytest.mark.slow
def test_postgresql_takes_one_data_folder_and_one_node(server, tmp_path, pacs):
    bench = Bench(tmp_path / "own", toy_processor(), pipeline="full_toy", database_url=server, send_to=[pacs.address])
    bench.settle(toy_series(1))
    other = DataFolder(tmp_path / "other")
    with other.claimed():
        for _ in ("before it knows its folder", "afterwards"):
            with pytest.raises(NodeError, match="belongs to another data folder"):
                ownership.migrate_as_own(bench.engine, other)
            ownership.migrate_as_own(bench.engine, bench.folder)
    first, second = ownership.NodeLock(bench.engine), ownership.NodeLock(bench.engine)
    first.take()
    first.keep()
    with pytest.raises(ownership.SecondNodeError):
        second.take()
    first.release()
    second.take()
    second.release()

    # The statements that only corrections, retention and erasing use.
    bench.settle(toy_series(2), stray(2)).settle(toy_series(2)).release()
    bench.settle([rejection_note(toy_series(1))])
    for patient_id in ("STRAY", "ID-1"):
        erase_patient(bench.node, patient_id, "tester")
    assert ([study["accession_number"] for study in bench.studies()], bench.problems) == (["ACC2"], [])
    assert bench.wait(800 * DAY_S).wait(DAY_S).studies() == []
    bench.stop()


# The user is changed after the imports, as the installation may be closed to other users.
_IS_ENCRYPTED = """
import os, sys
import sqlalchemy as sa
from dicomnode.node.storage import database
from dicomnode.settings.model import Settings

settings = Settings(database_url=sys.argv[1])
database.connect(settings).connect().close()
if os.geteuid() == 0:
    os.setuid(65534)
plain = sa.create_engine(sys.argv[1].replace("postgresql:", "postgresql+psycopg:"))
for engine in (plain, database.connect(settings)):
    with engine.connect() as connection:
        print(connection.exec_driver_sql("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()").scalar())
"""


@pytest.mark.slow
def test_a_home_folder_that_cannot_be_read_does_not_turn_off_tls(server, tmp_path):
    files = certificates(tmp_path / "tls")
    engine = database.connect(Settings(database_url=server)).execution_options(isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        folder = Path(connection.exec_driver_sql("SHOW data_directory").scalar_one())
        for source, name in ((files["certificate"], "server.crt"), (files["key"], "server.key")):
            Path(shutil.copy(source, folder / name)).chmod(0o600)
            shutil.chown(folder / name, folder.stat().st_uid)
        connection.exec_driver_sql("ALTER SYSTEM SET ssl = on")
        connection.execute(sa.select(sa.func.pg_reload_conf()))
        until(lambda: connection.exec_driver_sql("SHOW ssl").scalar() == "on")
    engine.dispose()
    with tempfile.TemporaryDirectory() as home:
        Path(home).chmod(0)
        command = [sys.executable, "-c", _IS_ENCRYPTED, server]
        done = subprocess.run(command, env=os.environ | {"HOME": home}, capture_output=True, text=True)
    assert done.stdout.split() == ["False", "True"], done.stderr
