"""When a study is analysed and sent, on a fake clock."""

import random
from functools import partial

import pytest
from pydicom.uid import CTImageStorage, SecondaryCaptureImageStorage

from dicomnode.network.acceptor import Sender
from dicomnode.network.statuses import CANNOT_UNDERSTAND
from dicomnode.node.dispatch import backoff_s
from tests.support.bench import REPLAY
from tests.support.node_toy import localizer, toy_series
from tests.support.studies import as_new_study, changed, encoded, with_pixels


def test_a_complete_study_in_any_order_is_analysed_during_its_two_seconds(bench):
    datasets = toy_series(count=8)
    random.Random(0).shuffle(datasets)
    bench.send(datasets[:4])
    bench.send(datasets[4:])
    bench.wait(1)
    assert (bench.analyses, bench.released) == (1, [])
    assert bench.releases_after(1)["status"] == "analysed"
    assert bench.analyses == 1


@pytest.mark.parametrize("end", ["abort", "never"])
def test_an_association_that_is_not_released_makes_the_wait_thirty_seconds(bench, end):
    bench.send(toy_series(), end=end)
    bench.releases_after(30)


def test_one_image_an_association_makes_the_wait_thirty_seconds(bench):
    for dataset in toy_series():
        bench.send([dataset])
    bench.releases_after(30)


def test_too_little_is_reported_after_fifteen_minutes_and_the_rest_then_replaces_the_report(bench):
    bench.send(localizer())
    assert bench.releases_after(900)["reason"] == "too few images"
    bench.send(toy_series())
    assert bench.releases_after(600)["status"] == "analysed"


def test_each_caller_can_have_its_own_waits(bench):
    bench.restart(callers=[{"ae_title": "SLOW", "waits": {"complete_s": 45}}])
    bench.send(toy_series(), caller="SLOW")
    bench.releases_after(45)


def test_a_result_whose_inputs_are_no_longer_chosen_is_never_sent(bench):
    bench.send(toy_series(number=2))
    bench.wait(1.5)
    bench.send(toy_series(number=1))
    assert bench.releases_after(2)["mean"] == 101
    assert (bench.analyses, bench.study["revision"]) == (2, 1)


def test_later_images_that_cannot_be_analysed_leave_the_earlier_result_standing(bench, pacs):
    bench.settle(toy_series(number=2))
    bench.settle(changed(toy_series(number=1), PixelData=b"\0\0"))
    assert (pacs.column("mean"), bench.study["state"]) == ([102], "analysed")
    assert bench.problems == [bench.study["reason"]]
    assert "the earlier result stands" in bench.study["reason"]


def test_useless_objects_and_returned_results_restart_no_wait(bench):
    bench.send(toy_series())
    bench.wait(1.5)
    bench.send(toy_series(number=50, SOPClassUID=SecondaryCaptureImageStorage))
    bench.send(toy_series(number=51, Manufacturer="dicomnode"))
    bench.releases_after(0.5)
    assert bench.study["images"] == 3


def test_results_that_come_back_under_rewritten_uids_are_dropped(bench, pacs):
    bench.settle(toy_series())
    bench.settle(as_new_study(pacs.received))
    assert (len(bench.studies()), bench.analyses, len(list(bench.folder.spool.iterdir()))) == (1, 1, 1)


@pytest.mark.parametrize(
    ("change", "state"),
    [
        (partial(changed, BodyPartExamined="KNEE"), "ignored"),
        (partial(changed, SOPClassUID=CTImageStorage), "ignored"),
        (lambda datasets: datasets[:-1] + changed(datasets[-1:], PatientID="OTHER"), "mixed_patients"),
    ],
)
def test_nothing_is_sent_for_other_studies_or_mixed_patients(bench, change, state):
    bench.settle(change(toy_series()))
    assert (bench.study["state"], bench.analyses, bench.released) == (state, 0, [])


@pytest.mark.parametrize(
    ("caller", "date", "state"),
    [("PACS", "20000101", "ignored"), ("PACS", "", "analysed"), ("MR", "20000101", "analysed")],
)
def test_a_callers_old_studies_are_left_alone_until_a_retry(bench, caller, date, state):
    bench.restart(callers=[{"ae_title": "PACS", "max_study_age_days": 30}])
    assert bench.settle(toy_series(StudyDate=date), caller=caller).study["state"] == state
    assert bench.analyses == (state == "analysed")
    bench.actions.retry()
    assert (bench.settle().study["state"], bench.analyses) == ("analysed", 1)


def test_a_delivery_waits_while_later_images_may_replace_its_result(bench, pacs):
    bench.send(toy_series())
    bench.releases_after(2)
    bench.send(toy_series(number=2))
    bench.wait(0.1).deliver()
    assert (pacs.received, bench.deliveries) == ([], {(pacs.address, "pending")})
    assert bench.wait(3).deliver().deliveries == {(pacs.address, "delivered")}


def test_a_replay_under_a_real_studys_uid_stays_apart_from_it(bench, pacs):
    bench.send(toy_series())
    bench.send(toy_series(), caller="REPLAY")
    bench.wait(3)
    assert sorted(destination for _, destination in bench.released) == [pacs.address, REPLAY]
    assert len({result_id for result_id, _ in bench.released}) == 2


@pytest.mark.parametrize("restart", ["restart", "lose_index"])
def test_acknowledged_images_survive_a_restart_before_they_were_indexed(bench, restart):
    datasets = toy_series(count=6)
    bench.send(datasets[:3])
    bench.wait(1)
    bench.send(datasets[3:])
    getattr(bench, restart)()
    assert bench.releases_after(30)["status"] == "analysed"
    assert bench.study["images"] == 6


def test_an_unreadable_object_is_refused_and_a_resend_repairs_a_truncated_one(bench):
    datasets = toy_series()
    assert bench.store(Sender("SCANNER", "127.0.0.1"), encoded(datasets[0])[:300]) == CANNOT_UNDERSTAND
    bench.send(changed(datasets[:1], PixelData=b"\0\0") + datasets[1:])
    assert "damaged" in bench.releases_after(2)["reason"]
    bench.send(datasets)
    assert bench.releases_after(2)["status"] == "analysed"


def test_other_pixels_under_the_same_uids_give_a_new_result(bench, pacs):
    bench.settle(toy_series())
    bench.settle(with_pixels(toy_series(), lambda pixels: pixels + 5))
    assert pacs.column("mean") == [101, 106]


def test_backoff_doubles_up_to_a_minute():
    assert [backoff_s(attempt) for attempt in (0, 1, 2, 3, 7, 10_000)] == [0, 1, 2, 4, 60, 60]
