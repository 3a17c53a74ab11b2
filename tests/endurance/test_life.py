"""The stateful test of a study's life, and proof that it notices two faults that release 0.1.0 had."""

import pytest

from dicomnode.node import dispatch
from dicomnode.node.storage import result_folder
from tests.endurance import life

pytestmark = pytest.mark.slow


def test_any_sequence_keeps_the_four_promises(tmp_path):
    assert life.trial(tmp_path, seed=0, examples=15, steps=25)["sequences"] == 15


def test_it_fails_when_a_result_folder_is_trusted_by_its_number(tmp_path, monkeypatch):
    monkeypatch.setattr(result_folder, "finished_before", lambda folder, key: result_folder.read_manifest(folder))
    with pytest.raises(AssertionError) as broken:
        life.trial(tmp_path, seed=0, examples=200, steps=10, only=("send_all", "correct", "lose_the_index"))
    assert broken.traceback[-1].name.startswith("check_")


def test_it_fails_when_a_corrected_study_stays_cancelled(tmp_path, monkeypatch):
    route = dispatch.route_if_due

    def route_only_once(node, connection, study, result):
        if not result.routed:
            route(node, connection, study, result)

    monkeypatch.setattr(dispatch, "route_if_due", route_only_once)
    with pytest.raises(AssertionError) as broken:
        life.trial(
            tmp_path,
            seed=0,
            examples=200,
            steps=6,
            only=("send_all", "misfile_a_series", "the_right_images_repair_a_study"),
        )
    assert broken.traceback[-1].name == "the_right_images_repair_a_study"
