"""`replay`, of the local code and of an installed node."""

import json
import shutil
from xml.etree import ElementTree

import pytest

from dicomnode.network.round_trip import Inbox
from tests.support.in_process import dicomnode
from tests.support.ports import free_port
from tests.support.processes import Node
from tests.support.studies import T2, as_new_study, phantom, series, write_study


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    root = tmp_path_factory.mktemp("replay")
    write_study(phantom(), root / "cases" / "lesion")
    write_study(as_new_study(series(phantom(), T2)), root / "cases" / "t2-only")
    write_study(as_new_study(phantom()[:2], BodyPartExamined="KNEE", StudyDescription=""), root / "cases" / "knee")
    dicomnode("replay", root / "cases", "--baseline", root / "baseline", "--update")
    return root


def test_an_unchanged_run_passes(recorded):
    assert (
        "3 unchanged, 0 changed" in dicomnode("replay", recorded / "cases", "--baseline", recorded / "baseline").stdout
    )


def test_a_change_a_missing_baseline_and_a_missing_case_each_fail(recorded, tmp_path):
    baseline = shutil.copytree(recorded / "baseline", tmp_path / "baseline")
    findings = json.loads((baseline / "lesion.json").read_text())
    findings["gland"]["volume_ml"] += 5
    (baseline / "lesion.json").write_text(json.dumps(findings))
    (baseline / "knee.json").rename(baseline / "gone.json")
    shown = dicomnode(
        "replay", recorded / "cases", "--baseline", baseline, "--junit", tmp_path / "out.xml", expect=1
    ).stdout
    assert "gland.volume_ml" in shown
    assert "(-5, tolerance" in shown
    suite = ElementTree.parse(tmp_path / "out.xml").getroot()
    outcomes = {case.get("name"): [child.tag for child in case] for case in suite}
    assert outcomes == {"knee": ["error"], "lesion": ["failure"], "t2-only": [], "gone": ["error"]}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--timeout", 5], "needs --via"),
        (["--via", "NODE@127.0.0.1:1", "--listen", 1, "--device", "cpu"], "uses its own"),
    ],
)
def test_an_option_that_would_be_ignored_is_refused(tmp_path, arguments, message):
    assert message in dicomnode("replay", tmp_path, "--baseline", tmp_path, *arguments, expect=2).stderr


def test_a_folder_and_a_zip_cannot_share_a_baseline(tmp_path):
    (tmp_path / "case").mkdir()
    (tmp_path / "case.zip").touch()
    assert "share the baseline" in dicomnode("replay", tmp_path, "--baseline", tmp_path / "kept", expect=2).stderr


@pytest.mark.slow
def test_via_checks_an_installed_node_and_nothing_reaches_its_pacs(recorded, tmp_path):
    port = free_port()
    with (
        Inbox("PACS", ("127.0.0.1", 0)) as pacs,
        Node(tmp_path, send_to=[f"PACS@127.0.0.1:{pacs.port}"], replay_to=f"REPLAY@127.0.0.1:{port}") as node,
    ):
        arguments = ("replay", recorded / "cases", "--baseline", recorded / "baseline", "--via", node.address)
        assert "3 unchanged" in dicomnode(*arguments, "--listen", port).stdout
        assert node.study(phantom()[0].StudyInstanceUID)["state"] == "waiting", "the UIDs were not renewed"
    assert pacs.received == []
    assert "go together" in dicomnode(*arguments, expect=2).stderr
    assert "does not answer" in dicomnode(*arguments, "--listen", port, expect=1).stdout
