"""Each trial at a size that suits every change. The trials assert what matters."""

import os
import signal

import httpx
import pytest

from dicomnode.network.round_trip import Inbox
from tests.endurance import cohort, faults, kills, load, upgrade
from tests.support.processes import dicomnode, reports, toy_node, until
from tests.support.servers import postgresql
from tests.support.studies import small_study

pytestmark = pytest.mark.slow


def test_kills_lose_nothing_and_double_nothing(tmp_path):
    assert kills.trial(tmp_path, 0, kills=4)["studies"] > 0


def test_many_senders_at_once_mix_no_patients(tmp_path):
    assert load.many_senders(tmp_path, 0, senders=32, studies=2)["associations"] == 132


def test_every_page_works_on_a_large_index(tmp_path):
    assert "status" in load.large_index(tmp_path, 0, studies=2000)


@pytest.mark.parametrize("on_postgresql", [False, True], ids=["SQLite", "PostgreSQL"])
def test_a_data_folder_of_the_first_release_is_finished_and_a_resend_makes_nothing_new(tmp_path, on_postgresql):
    assert upgrade.trial(tmp_path, 0, on_postgresql)["studies"] == 6


def test_faults_leave_the_node_serving(tmp_path):
    assert "full disk" in faults.trial(tmp_path, 0)


def test_a_killed_cohort_resumes_to_the_same_tables(tmp_path):
    assert cohort.trial(tmp_path, 0, studies=6)["killed after"] >= 3


def test_a_dead_workers_study_goes_to_another_on_postgresql(tmp_path):
    hold = tmp_path / "hold"
    reached, config = hold.with_suffix(".reached"), f'[analysis]\nhold_while = "{hold}"'
    hold.touch()
    with (
        postgresql() as url,
        Inbox("PACS", ("127.0.0.1", 0)) as pacs,
        toy_node(tmp_path, pacs.port, config=config, database_url=url, worker_timeout_s=2) as node,
    ):
        (first, first_uid), (second, second_uid) = small_study(), small_study(AccessionNumber="A2")
        node.send(first)
        until(reached.exists)
        with node.worker(1) as doomed:
            node.send(second)
            until(lambda: reached.read_text() == str(doomed.process.pid))
            os.kill(doomed.process.pid, signal.SIGKILL)
        with node.worker(2) as heir:
            until(lambda: reached.read_text() == str(heir.process.pid))
            hold.unlink()
            assert [node.outcome(uid)["state"] for uid in (first_uid, second_uid)] == ["analysed"] * 2
            assert [len(reports(pacs, uid)) for uid in (first_uid, second_uid)] == [1, 1]
            assert node.command("status", "--search", "a2").stdout.count("delivered") == 1
            assert node.command("status", "--problems").stdout.count("delivered") == 0
            assert "1 workers" in node.command("doctor").stdout
            node.command("retry", "A2", "--rerun")
            node.outcome(second_uid, revision=2)
            assert "Remove these" in node.command("withdraw", "A2").stdout
            assert ",withdrawn," in node.command("audit").stdout
            second = ("serve", "--config", node.config, "--port", 0, "--web-port", 0, "--data-dir", tmp_path / "other")
            assert "another node is running on this database" in dicomnode(*second, expect=1).stderr
            assert httpx.get(f"{node.url}/metrics", trust_env=False).status_code == 200
            heir.process.terminate()
            assert (heir.process.wait(15), node.status()["workers"]) == (0, [])
