"""A real node on real sockets. It runs the toy pipeline, which also shows that it knows nothing of prostates."""

import json
import signal
import socket
import subprocess

import pytest

from dicomnode.errors import NodeError
from dicomnode.network.round_trip import Inbox
from tests.support import in_process, needs
from tests.support.ports import free_port
from tests.support.processes import dicomnode, reports, toy_node, until
from tests.support.studies import small_study

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def pacs():
    with Inbox("PACS", ("127.0.0.1", 0)) as inbox:
        yield inbox


@pytest.fixture(scope="module")
def node(tmp_path_factory, pacs):
    with toy_node(tmp_path_factory.mktemp("node"), pacs.port, analysis_timeout_s=4) as running:
        yield running


def test_it_answers_dcmtks_echo(node):
    assert subprocess.run([needs.dcmtk("echoscu"), "127.0.0.1", str(node.port)]).returncode == 0


@pytest.mark.parametrize(
    ("misbehaviour", "reason"),
    [("crash", "crashed"), ("hang", "longer than 4 s"), ("raise", "internal error (KeyError)")],
)
def test_a_study_that_breaks_the_analysis_is_reported_and_does_not_stop_the_next(node, pacs, misbehaviour, reason):
    (bad, bad_uid), (good, good_uid) = small_study(StudyDescription=misbehaviour), small_study()
    node.send(bad)
    node.send(good)
    assert (node.outcome(bad_uid)["state"], node.outcome(good_uid)["state"]) == ("not_analysed", "analysed")
    (report,) = reports(pacs, bad_uid)
    assert reason in report["reason"]
    assert reports(pacs, good_uid)[0]["mean"] > 0
    assert "phantom" not in node.log.read_text().lower()


def test_status_shows_the_study_and_its_delivery(node, pacs):
    datasets, uid = small_study(AccessionNumber="[bold]A1")
    node.send(datasets)
    node.outcome(uid)
    row = next(
        line for line in in_process.dicomnode("status", "--config", node.config).stdout.splitlines() if uid in line
    )
    assert "[bold]A1" in row
    assert f"report to PACS@127.0.0.1:{pacs.port} delivered" in row
    printed = in_process.dicomnode("status", "--data-dir", node.data_dir, "--json").stdout
    assert json.loads(printed)["counts"]["analysed"] >= 1


def test_its_files_are_private(node):
    assert [path for path in (node.data_dir, *node.data_dir.rglob("*")) if path.stat().st_mode & 0o077] == []


def test_the_replay_caller_is_refused_without_a_replay_destination(node):
    with pytest.raises(NodeError, match="rejected the association"):
        node.send(small_study()[0], caller="REPLAY")
    assert "no replay_to destination" in node.log.read_text()


def test_a_busy_port_or_data_folder_is_named(node, tmp_path):
    busy = dicomnode(
        "serve", "--port", node.port, "--web-port", 0, "--data-dir", tmp_path, expect=1, DICOMNODE_PIPELINE="toy"
    )
    assert f"port {node.port}: Address already in use" in busy.stderr
    assert "another node is running" in dicomnode("serve", "--config", node.config, "--port", 0, expect=1).stderr


def test_a_dead_destination_is_retried_across_a_kill_and_holds_up_no_other(tmp_path, pacs):
    dead_port, (datasets, uid) = free_port(), small_study()
    with toy_node(tmp_path, dead_port, pacs.port) as node:
        node.send(datasets)
        until(lambda: [one["attempts"] > 1 for one in node.study(uid).get("deliveries", ())] == [True, False])
        (first,) = (one for one in pacs.received if one.StudyInstanceUID == uid)
        node.kill()
        with Inbox("PACS", ("127.0.0.1", dead_port)) as revived:
            node.start()
            node.outcome(uid)
    assert revived.received == [first]
    assert len(reports(pacs, uid)) == 1


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_a_stop_in_mid_analysis_loses_nothing_and_doubles_nothing(tmp_path, pacs, stop):
    hold, (datasets, uid) = tmp_path / "hold", small_study()
    hold.touch()
    with toy_node(tmp_path, pacs.port, config=f'[analysis]\nhold_while = "{hold}"') as node:
        node.send(datasets)
        until(hold.with_suffix(".reached").exists)
        node.process.send_signal(stop)
        assert node.process.wait(30) == (0 if stop == signal.SIGTERM else -stop)
        hold.unlink()
        node.start()
        assert node.outcome(uid)["state"] == "analysed"
    assert len(reports(pacs, uid)) == 1
    assert "Traceback" not in node.log.read_text()


def test_junk_on_the_port_leaves_it_serving(node):
    with socket.create_connection(("127.0.0.1", node.port)) as connection:
        connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
    datasets, uid = small_study()
    node.send(datasets)
    assert node.outcome(uid)["state"] == "analysed"
