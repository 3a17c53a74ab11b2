"""A lost or restored index, damaged files, and objects that the node itself refused."""

import shutil

import pytest

from dicomnode.errors import NodeError
from dicomnode.network.acceptor import Sender
from dicomnode.network.statuses import OUT_OF_RESOURCES
from dicomnode.node.storage.result_folder import LostResultError
from tests.support.bench import DAY_S
from tests.support.node_toy import toy_series
from tests.support.studies import encoded


def own_results(bench):
    return {study["study_uid"]: (study["accession_number"], study["impression"]) for study in bench.studies()}


OWN_RESULTS = {"2.25.1": ("ACC1", "Mean signal 101.0"), "2.25.2": ("ACC2", "Mean signal 201.0")}


def test_after_the_index_is_rebuilt_no_study_takes_anothers_result(bench, pacs):
    bench.settle(toy_series(1)).actions.rerun()
    bench.settle().lose_index()
    bench.settle().settle(toy_series(2))
    assert own_results(bench) == OWN_RESULTS
    assert pacs.reports[-1] | {"id": "ID-2", "mean": 201, "study_uid": "2.25.2"} == pacs.reports[-1]


def test_a_backup_that_is_restored_over_a_live_folder_gives_no_study_anothers_result(bench, tmp_path):
    bench.settle(toy_series(1)).stop()
    backup = shutil.copytree(bench.folder.root, tmp_path / "backup")
    bench.actions.rerun()
    bench.settle().stop()
    shutil.copytree(backup, bench.folder.root, dirs_exist_ok=True)
    bench.restart()
    assert own_results(bench.settle(toy_series(2))) == OWN_RESULTS


def test_a_restored_index_whose_held_result_is_now_anothers_makes_it_again(held, tmp_path):
    held.settle(toy_series(1)).stop()
    backup = shutil.copy(held.folder.database, tmp_path / "backup")
    old = held.current
    shutil.rmtree(held.folder.result(1))
    held.settle(toy_series(2)).stop()
    held.folder.result(2).rename(held.folder.result(1))
    shutil.copy(backup, held.folder.database)
    with pytest.raises(LostResultError):
        held.node.result_folder(old).analysis(held.node.pipeline)
    held.restart()
    assert own_results(held.settle()) == OWN_RESULTS
    assert {delivery["state"] for study in held.studies() for delivery in study["deliveries"]} == {"held"}


def test_folders_that_no_result_claims_go_with_retention(bench):
    bench.settle(toy_series())
    for _ in range(2):
        bench.actions.rerun()
        bench.settle()
    bench.lose_index()
    assert len(list(bench.settle().wait(13 * DAY_S).folder.results.iterdir())) == 4
    assert list(bench.wait(2 * DAY_S).folder.results.iterdir()) == []


def zero_pixels(path):
    content = path.read_bytes()
    pixels = toy_series()[1].PixelData
    path.write_bytes(content.replace(pixels, bytes(len(pixels))))


def cut_short(path):
    path.write_bytes(path.read_bytes()[:2000])


DAMAGES = pytest.mark.parametrize("damage", [zero_pixels, cut_short, lambda path: path.unlink()])


@DAMAGES
def test_a_damaged_spool_is_never_analysed_and_a_resend_repairs_it(bench, pacs, damage):
    bench.send(toy_series())
    bench.tick()
    damage(next(bench.folder.spool.iterdir()))
    assert (bench.settle().study["state"], pacs.received) == ("failed", [])
    assert bench.problems[0].endswith("; send the study again")
    assert (bench.settle(toy_series()).study["state"], pacs.column("mean")) == ("analysed", [101])


@DAMAGES
def test_a_release_fails_on_a_damaged_spool_and_succeeds_after_a_resend(held, pacs, damage):
    damage(next(held.settle(toy_series()).folder.spool.iterdir()))
    first_image = toy_series()[0].PixelData
    for path in held.folder.spool.iterdir():
        path.write_bytes(path.read_bytes().replace(first_image, bytes(len(first_image))))
    held.release()
    assert "the release failed" in held.problems[0]
    held.settle(toy_series()).release()
    assert (held.deliver().problems, pacs.column("reviewer")) == ([], ["reader"])


@pytest.mark.parametrize("damage", [lambda path: path.write_bytes(b"junk"), lambda path: path.unlink(), "folder"])
@pytest.mark.parametrize("repair", ["resend the images", "retry"])
def test_an_unreadable_result_file_holds_up_nothing_else_and_can_be_repaired(bench, pacs, damage, repair):
    bench.send(toy_series(1))
    report = bench.wait(3).folder.result(1) / "report.dcm"
    if damage == "folder":
        report.unlink()
        report.mkdir()
    else:
        damage(report)
    bench.settle(toy_series(2))
    assert (pacs.column("id"), len(pacs.received)) == (["ID-2"], 7)
    assert "its file report.dcm" in bench.problems[0]
    if repair == "retry":
        bench.actions_on(1).retry()
    else:
        bench.send(toy_series(1))
    assert (bench.settle().problems, pacs.column("id")) == ([], ["ID-2", "ID-1"])


def test_a_partial_resend_after_retention_replaces_no_result(bench, pacs):
    best, worse = toy_series(number=1), toy_series(number=2)
    bench.settle(best + worse).wait(15 * DAY_S)
    assert "the earlier result stands" in bench.settle(worse).study["reason"]
    assert (bench.settle(best).study["reason"], pacs.column("mean"), bench.analyses) == (None, [101], 1)


def test_a_whole_corrected_resend_after_retention_replaces_the_result(bench, pacs):
    bench.settle(toy_series()).wait(15 * DAY_S)
    bench.settle(toy_series(copy=1, PatientName="Corrected^Name"))
    assert pacs.column("name") == ["Family1^Given", "Corrected^Name"]


def refuse_the_last(bench, datasets):
    sender = bench.send(datasets[:-1], end="never")
    bench.settings.__dict__["min_free_mb"] = 1 << 40
    assert bench.store(sender, datasets[-1]) == OUT_OF_RESOURCES
    bench.settings.__dict__["min_free_mb"] = 0
    bench.coordinator.intake.end(sender, released=True)


@pytest.mark.parametrize("restart", [False, True])
def test_a_study_whose_last_image_the_node_refused_is_not_sent_until_that_comes(bench, pacs, restart):
    datasets = toy_series(count=5)
    refuse_the_last(bench, datasets)
    bench.tick()
    if restart:
        bench.restart()
    assert (bench.settle().study["state"], pacs.received) == ("incomplete", [])
    assert "less than min_free_mb" in bench.problems[0]
    assert bench.settle(datasets[:2]).study["state"] == "incomplete"
    assert (bench.settle(datasets[-1:]).study["state"], bench.study["images"]) == ("analysed", 5)


def test_a_retry_analyses_an_incomplete_study_as_it_is(bench):
    refuse_the_last(bench, toy_series(count=5))
    with pytest.raises(NodeError, match="no result to send"):
        bench.settle().actions.resend()
    bench.actions.retry()
    assert (bench.settle().study["state"], bench.study["images"]) == ("analysed", 4)


def test_an_object_too_damaged_to_name_itself_is_made_up_for_by_a_whole_resend(bench):
    sender = bench.send(toy_series(), end="never")
    bench.store(sender, encoded(toy_series(number=2)[0])[:300])
    bench.coordinator.intake.end(sender, released=True)
    assert bench.settle().study["state"] == "incomplete"
    assert bench.settle(toy_series()).study["state"] == "analysed"


def test_below_the_watermark_images_are_refused_and_nothing_is_written(bench):
    bench.restart(min_free_mb=1 << 40)
    assert bench.store(Sender("SCANNER", "127.0.0.1"), toy_series()[0]) == OUT_OF_RESOURCES
    assert (list(bench.folder.spool.iterdir()), bench.settle().study["state"]) == ([], "incomplete")
