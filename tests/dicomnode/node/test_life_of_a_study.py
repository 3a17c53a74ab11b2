"""The node's own intake, assembly, analysis and release, on a fake clock and without sockets."""

import random
from collections import defaultdict
from functools import partial

import pytest
import sqlalchemy as sa
from pydicom.uid import CTImageStorage, SecondaryCaptureImageStorage
from pydicom.valuerep import TM

from dicomnode.network.acceptor import Sender
from dicomnode.network.round_trip import Inbox
from dicomnode.network.statuses import CANNOT_UNDERSTAND
from dicomnode.node.dispatch import backoff_s
from dicomnode.node.storage import tables as index
from tests.support.bench import PACS, REPLAY, Bench
from tests.support.needs import STUDY_NAMES
from tests.support.studies import (
    ADC,
    HIGH_B,
    T2,
    changed,
    encoded,
    phantom,
    read_folder,
    repeated,
    series,
    with_pixels,
    without,
)


@pytest.fixture
def bench(tmp_path, processor):
    return Bench(tmp_path, processor)


@pytest.mark.parametrize("name", STUDY_NAMES)
def test_a_real_study_at_its_header_times_gives_one_result_ten_minutes_after_the_scan(bench, data, name):
    by_time = defaultdict(list)
    for dataset in read_folder(data / "studies" / name):
        time = TM(dataset.SeriesTime)
        by_time[3600 * time.hour + 60 * time.minute + time.second].append(dataset)
    times = sorted(by_time)
    for previous, time in zip([times[0], *times], times, strict=False):
        bench.wait(time - previous)
        bench.send(by_time[time])
    assert bench.released == []
    findings = bench.releases_after(600)
    assert findings["status"] == "analysed"
    if name == "ProstateX-0001":
        later_t2 = next(one for sent in by_time.values() for one in sent if one.SeriesNumber == 10)
        assert findings["series"]["t2"] == later_t2.SeriesInstanceUID


def test_a_complete_study_in_any_order_is_analysed_during_its_two_seconds(bench):
    datasets = phantom()
    random.Random(0).shuffle(datasets)
    bench.send(datasets[:30])
    bench.send(datasets[30:])
    bench.wait(1)
    assert (bench.analyses, bench.released) == (1, [])
    assert bench.releases_after(1)["status"] == "analysed"
    assert bench.analyses == 1


@pytest.mark.parametrize("end", ["abort", "never"])
def test_an_association_that_is_not_released_makes_the_wait_thirty_seconds(bench, end):
    bench.send(phantom(), end=end)
    bench.releases_after(30)


def test_one_image_an_association_makes_the_wait_thirty_seconds(bench):
    for dataset in phantom():
        bench.send([dataset])
    bench.releases_after(30)


def test_an_image_that_must_be_derived_makes_the_wait_thirty_seconds(bench):
    bench.send(without(phantom(), HIGH_B) + changed(series(phantom(), HIGH_B), DiffusionBValue=800))
    assert bench.releases_after(30)["series"]["high_b"] is None


def test_too_little_is_reported_after_fifteen_minutes_and_the_rest_then_replaces_the_report(bench):
    bench.send(series(phantom(), T2))
    findings = bench.releases_after(900)
    assert (findings["status"], findings["reason"], findings["lesions"]) == (
        "not_analysed",
        "no diffusion series",
        None,
    )
    bench.send(without(phantom(), T2))
    assert bench.releases_after(600)["status"] == "analysed"


def test_each_caller_can_have_its_own_waits(tmp_path, processor):
    bench = Bench(tmp_path, processor, callers=[{"ae_title": "SLOW", "waits": {"complete_s": 45}}])
    bench.send(phantom(), caller="SLOW")
    bench.releases_after(45)


def test_a_result_whose_inputs_are_no_longer_chosen_is_never_sent(bench):
    bench.send(phantom())
    bench.wait(1.5)
    later = repeated(series(phantom(), T2), 9)
    bench.send(later)
    assert bench.releases_after(2)["series"]["t2"] == later[0].SeriesInstanceUID
    assert (bench.analyses, bench.study["revision"]) == (2, 1)


def test_a_late_series_gives_a_revision_that_names_what_it_replaces(bench):
    bench.send(phantom())
    bench.releases_after(2)
    with Inbox("PACS", ("127.0.0.1", int(PACS.rpartition(":")[2]))):
        bench.deliver()
    bench.send(repeated(series(phantom(), T2), 9))
    bench.releases_after(2)
    first, second = bench.report(0), bench.report(1)
    named = second.PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0].ReferencedSOPSequence[0]
    assert named.ReferencedSOPInstanceUID == first.SOPInstanceUID != second.SOPInstanceUID
    assert second.SeriesDescription.endswith("rev 2")
    with bench.engine.connect() as connection:
        states = connection.execute(sa.select(index.deliveries.c.state).order_by(index.deliveries.c.id)).scalars()
        assert list(states) == ["delivered"] * 4 + ["pending"] * 4


def test_a_resend_a_fragment_and_an_unused_series_rerun_nothing(bench):
    bench.send(phantom())
    bench.releases_after(2)
    fragment = repeated(series(phantom(), T2)[:10], 9)
    for late in (phantom(), fragment, repeated(series(phantom(), T2), 10, EchoTime=5)):
        bench.restart()
        bench.send(late)
        bench.wait(2000)
    assert (bench.analyses, len(bench.released), bench.study["state"]) == (1, 1, "analysed")


def test_later_images_that_cannot_be_analysed_leave_the_earlier_result_standing(bench):
    bench.send(phantom())
    bench.releases_after(2)
    bench.send(with_pixels(repeated(series(phantom(), ADC), 9), lambda pixels: 0 * pixels))
    bench.wait(2000)
    assert (len(bench.released), bench.study["state"]) == (1, "analysed")
    assert "blank" in bench.study["reason"]


def test_useless_objects_and_returned_results_restart_no_wait(bench):
    bench.send(phantom())
    bench.wait(1.5)
    bench.send(repeated(phantom()[:1], 50, SOPClassUID=SecondaryCaptureImageStorage))
    bench.send(repeated(series(phantom(), T2), 51, Manufacturer="dicomnode"))
    bench.releases_after(0.5)
    assert bench.study["images"] == 66


@pytest.mark.parametrize(
    ("change", "state"),
    [
        (partial(changed, BodyPartExamined="KNEE", StudyDescription="Knee"), "ignored"),
        (partial(changed, SOPClassUID=CTImageStorage), "ignored"),
        (lambda datasets: datasets[:-1] + changed(datasets[-1:], PatientID="OTHER"), "mixed_patients"),
    ],
)
def test_nothing_is_sent_for_other_studies_or_mixed_patients(bench, change, state):
    bench.send(change(phantom()))
    bench.wait(2000)
    assert (bench.study["state"], bench.analyses, bench.released) == (state, 0, [])


def test_a_delivery_waits_while_later_images_may_replace_its_result(bench):
    bench.send(phantom())
    bench.releases_after(2)
    bench.send(repeated(series(phantom(), T2), 9, EchoTime=5))
    bench.wait(0.1)
    bench.deliver()
    assert [(one["state"], one["attempts"]) for one in bench.study["deliveries"]] == [("pending", 0)] * 4
    bench.wait(3)
    bench.deliver()
    assert [(one["state"], one["attempts"]) for one in bench.study["deliveries"]] == [("pending", 1)] * 4


def test_a_second_patient_cancels_what_was_not_yet_delivered(bench):
    bench.send(phantom())
    bench.releases_after(2)
    bench.send(changed(phantom()[:5], PatientID="OTHER"))
    bench.wait(3)
    assert {one["state"] for one in bench.study["deliveries"]} == {"cancelled"}


def test_a_replay_under_a_real_studys_uid_stays_apart_from_it(bench):
    bench.send(phantom())
    bench.send(phantom(), caller="REPLAY")
    bench.wait(3)
    assert sorted(destination for _, destination in bench.released) == [PACS, REPLAY]
    assert len({result_id for result_id, _ in bench.released}) == 2


@pytest.mark.parametrize("lose_index", [False, True])
def test_acknowledged_images_survive_a_restart_before_they_were_indexed(bench, lose_index):
    bench.send(phantom()[:30])
    bench.wait(1)
    bench.send(phantom()[30:])
    if lose_index:
        bench.lose_index()
    else:
        bench.restart()
    assert bench.releases_after(30)["status"] == "analysed"


def test_an_unreadable_object_is_refused_and_a_resend_repairs_a_truncated_one(bench):
    datasets = phantom()
    assert bench.store(Sender("SCANNER", "127.0.0.1"), encoded(datasets[0])[:400]) == CANNOT_UNDERSTAND
    bench.send(changed(datasets[:1], PixelData=b"\0\0") + datasets[1:])
    assert "damaged or missing pixel data" in bench.releases_after(2)["reason"]
    bench.send(datasets)
    assert bench.releases_after(2)["status"] == "analysed"


def test_backoff_doubles_up_to_a_minute():
    assert [backoff_s(attempt) for attempt in (0, 1, 2, 3, 7, 10_000)] == [0, 1, 2, 4, 60, 60]
