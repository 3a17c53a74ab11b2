"""Faults of a node as a whole, as `/readyz`, the metrics and `doctor` get them."""

from types import SimpleNamespace

import httpx
import pytest
from prometheus_client import generate_latest
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage

from dicomnode.errors import NodeError
from dicomnode.network import sender
from dicomnode.node import metrics
from dicomnode.node.admin import checkup
from dicomnode.node.monitor import Monitor
from dicomnode.node.storage.recorded_settings import record_routing
from tests.support.node_toy import toy_series
from tests.support.processes import toy_node, until


@pytest.fixture
def monitor(bench):
    record_routing(bench.settings)
    return Monitor(bench.node, bench.coordinator, SimpleNamespace(is_analysing=lambda: False, failures=list))


def reported(bench, monitor):
    """The kinds of fault that the metrics and `/readyz` show."""
    monitor.look()
    scraped = generate_latest(metrics.registry(bench.node)).decode().splitlines()
    kinds = {line.split('"')[1] for line in scraped if line.startswith("dicomnode_fault{") and line.endswith("1.0")}
    assert kinds == {fault.kind for fault in monitor.faults()}
    return kinds


def test_a_healthy_node_has_no_fault(bench, monitor):
    bench.settle(toy_series())
    assert (reported(bench, monitor), checkup.faults(bench.settings)) == (set(), [])


def test_a_deleted_index_is_reported(bench, monitor):
    bench.folder.database.unlink()
    assert reported(bench, monitor) == {"index"}
    assert "deleted" in checkup.faults(bench.settings)[0].what


@pytest.mark.parametrize("offset", [0, 16384], ids=["its header", "pages within"])
def test_a_corrupt_index_is_reported(bench, monitor, offset):
    bench.settle(toy_series()).stop()
    with bench.folder.database.open("r+b") as file:
        file.seek(offset)
        file.write(b"\xff" * 8192)
    assert reported(bench, monitor) == {"index"}
    assert "corrupt" in checkup.faults(bench.settings)[0].what


def test_a_queue_of_analyses_that_stands_still_is_reported_until_it_moves(bench, monitor):
    bench.send(toy_series())
    for seconds, faults in ((0, set()), (140, set()), (20, {"queue"})):
        bench.now += seconds
        bench.tick()
        assert reported(bench, monitor) == faults
    assert reported(bench.settle(), monitor) == set()


def test_a_delivery_that_is_never_tried_is_reported_and_one_that_fails_is_no_fault_of_the_node(bench, monitor, pacs):
    pacs.take_only(0)
    bench.send(toy_series())
    assert reported(bench.wait(3).wait(400), monitor) == {"queue"}
    assert reported(bench.deliver().wait(400), monitor) == set()


def test_a_full_disk_is_named_in_words(bench, monitor, monkeypatch):
    def no_space(events):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(bench.coordinator.assembler, "absorb", no_space)
        bench.send(toy_series())
        bench.now += 31
        bench.coordinator.tick()
    assert [fault.what for fault in monitor.faults()] == ["studies are not moving on: the disk is full"]
    bench.now += 3
    assert (bench.settle().study["state"], monitor.faults()) == ("analysed", [])


@pytest.mark.slow
def test_a_running_node_reports_refusals_and_a_deleted_index_everywhere(tmp_path):
    with toy_node(tmp_path, max_associations=1) as node, httpx.Client(base_url=node.url, trust_env=False) as client:
        assert client.get("/readyz").status_code == 200
        with sender.associated(node.address, "A", [(MRImageStorage, ExplicitVRLittleEndian)]), pytest.raises(NodeError):
            node.send(toy_series())
        (node.data_dir / "index.sqlite").unlink()
        faults = node.data_dir / "faults.json"
        until(lambda: faults.exists() and "deleted" in faults.read_text())
        ready = client.get("/readyz")
        scraped = client.get("/metrics").text
        doctor = node.command("doctor", expect=1).stdout
    assert ready.status_code == 503
    for words, kind in (("max_associations", "associations"), ("was deleted", "index")):
        assert (words in ready.text, words in doctor, f'dicomnode_fault{{kind="{kind}"}} 1' in scraped) == (True,) * 3
