"""`dicomnode doctor`, with the toy pipeline."""

import os

import pytest
from pydicom.uid import CTImageStorage
from pynetdicom import AE

from dicomnode.errors import NodeError
from dicomnode.network import sender
from dicomnode.network.listener import AccessPolicy
from dicomnode.network.round_trip import Inbox
from dicomnode.network.tls import server_context
from dicomnode.node.admin import checkup
from dicomnode.node.admin.doctor import Verdict, examine
from dicomnode.node.health import Fault, FaultKind
from dicomnode.settings.model import Settings, load_settings
from dicomnode.settings.peers import Tls
from tests.support import in_process
from tests.support.ports import free_port
from tests.support.processes import toy_node, until
from tests.support.servers import certificates
from tests.support.studies import small_study


@pytest.fixture
def examined(tmp_path):
    def findings(**settings):
        defaults = {"pipeline": "toy", "data_dir": tmp_path / "data", "port": 0, "min_free_mb": 0}
        with in_process.toy_installed():
            return {finding.subject: finding for finding in examine(Settings(**defaults | settings))}

    return findings


@pytest.mark.parametrize(
    ("card", "device", "verdict", "words"),
    [
        ("Tesla V100-SXM2-16GB, 7.0, 580.65.06, 16000", "auto", Verdict.WARNING, "no code for the Tesla V100"),
        ("Tesla P40, 6.1, 580.65.06, 24000", "cuda", Verdict.FAULT, "no code for the Tesla P40"),
        ("NVIDIA B200, 10.0, 580.65.06, 180000", "cuda", Verdict.FAULT, "no code for the NVIDIA B200"),
        ("NVIDIA L4, 8.9, 550.1, 23000", "auto", Verdict.WARNING, "580 or newer"),
        ("NVIDIA L4, 8.9, 580.65.06, 900", "auto", Verdict.WARNING, "900 MiB free"),
        ("NVIDIA L4, 8.9, 580.65.06, 23000", "auto", Verdict.OK, "NVIDIA L4"),
    ],
)
def test_it_says_whether_the_card_can_be_used(examined, tmp_path, monkeypatch, card, device, verdict, words):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{card}'\n")
    (tmp_path / "nvidia-smi").chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    finding = examined(device=device)["GPU"]
    assert finding.verdict is verdict
    assert words in finding.text
    assert "GPU" not in examined(device="cpu")


def test_it_names_the_cause_for_each_destination(examined, tmp_path, pacs):
    ours, theirs = certificates(tmp_path / "ours"), certificates(tmp_path / "theirs")
    entity = AE("CT")
    entity.add_supported_context(CTImageStorage)
    ct_only = entity.start_server(("127.0.0.1", 0), block=False)
    with Inbox("PACS", ("127.0.0.1", 0), AccessPolicy(tls=server_context(Tls(**theirs), ""))) as impostor:
        destinations = {
            "it accepts report": {"address": pacs.peer},
            "certificate verify failed": {"address": impostor.peer, "tls": ours},
            "whether both sides use TLS": {"address": impostor.peer},
            "leave it out of its outputs": {"address": f"CT@127.0.0.1:{ct_only.server_address[1]}"},
            "nothing listens on that port": {"stow_url": f"http://127.0.0.1:{free_port()}"},
        }
        found = examined(destinations=[{"name": words, **keys} for words, keys in destinations.items()])
    entity.shutdown()
    assert [words for words in destinations if words not in found[f"Destination {words}"].text] == []
    assert sum(finding.verdict is Verdict.FAULT for finding in found.values()) == 4


@pytest.mark.slow
def test_a_template_that_fails_is_a_fault_and_one_that_speaks_of_that_is_not(
    examined, tmp_path, processor, monkeypatch
):
    monkeypatch.setattr("dicomnode.node.admin.doctor.Processor", lambda settings: processor)
    template = tmp_path / "report.jinja"
    template.write_text("The last template failed the audit.")
    assert examined(report_template=template)["Models"].verdict is Verdict.OK
    template.write_text("{{ no_such_value }}")
    assert "no_such_value" in examined(report_template=template)["Models"].text


def test_each_kind_of_fault_in_a_running_node_is_shown_once_with_its_fix(examined, monkeypatch):
    for kind in set(FaultKind) - {FaultKind.DISK}:
        monkeypatch.setattr(checkup, "faults", lambda settings, kind=kind: [Fault(kind, "what", "fix")])
        faults = [finding for finding in examined().values() if finding.verdict is not Verdict.OK]
        assert [(fault.verdict, fault.text, fault.fix) for fault in faults] == [(Verdict.FAULT, "what", "fix")]
    assert "less than min_free_mb" in examined(min_free_mb=1 << 40)["Disk"].text


@pytest.mark.slow
def test_it_reports_refused_callers_and_a_corrupt_or_deleted_index(tmp_path):
    def doctor(expect):
        return in_process.dicomnode("doctor", "--config", node.config, expect=expect).stdout

    datasets, uid = small_study()
    with in_process.toy_installed():
        with toy_node(tmp_path, max_associations=1) as node:
            node.send(datasets)
            node.outcome(uid)
            assert "FAULT" not in doctor(0)
            with sender.associated(node.address, "A", map(sender.kind_of, datasets)), pytest.raises(NodeError):
                node.send(datasets)
            until(lambda: any("max_associations" in fault.what for fault in checkup.faults(load_settings(node.config))))
            assert "max_associations" in doctor(1)
        index = node.data_dir / "index.sqlite"
        for path in node.data_dir.glob("index.sqlite-*"):
            path.unlink()
        index.write_bytes(b"junk" * 4096)
        assert "FAULT  Database: the index cannot be used" in doctor(1)
        index.unlink()
        shown = doctor(1)
    assert "was deleted" in shown
    assert "ok     Database" not in shown
