"""The node with the prostate pipeline, where its series, outputs or real studies matter."""

from collections import defaultdict

import pytest
from pydicom.valuerep import TM

from tests.support.bench import PACS, Bench
from tests.support.needs import STUDY_NAMES
from tests.support.studies import HIGH_B, T2, changed, phantom, read_folder, repeated, series, without

pytestmark = pytest.mark.slow


@pytest.fixture
def bench(tmp_path, processor, pacs):
    return Bench(tmp_path, processor, send_to=[pacs.address])


@pytest.mark.parametrize("name", [STUDY_NAMES[0], STUDY_NAMES[1], STUDY_NAMES[-1]])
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
        later_t2 = next(image for sent in by_time.values() for image in sent if image.SeriesNumber == 10)
        assert findings["series"]["t2"] == later_t2.SeriesInstanceUID


def test_an_image_that_must_be_derived_makes_the_wait_thirty_seconds(bench):
    bench.send(without(phantom(), HIGH_B) + changed(series(phantom(), HIGH_B), DiffusionBValue=800))
    assert bench.releases_after(30)["series"]["high_b"] is None


def test_only_a_series_that_is_chosen_gives_a_revision_and_that_names_what_it_replaces(bench):
    datasets = phantom()
    t2 = series(datasets, T2)
    bench.settle(datasets).release(psa_ng_ml=5)
    bench.deliver()
    for late in (datasets, repeated(t2[:10], 9), repeated(t2, 10, EchoTime=5)):
        bench.restart()
        bench.settle(late)
    assert (bench.analyses, bench.study["state"], bench.findings["review"]["reviewer"]) == (2, "analysed", "reader")

    bench.settle(repeated(t2, 11))
    replaced, latest = bench.report(1), bench.report(2)
    named = latest.PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0].ReferencedSOPSequence[0]
    assert named.ReferencedSOPInstanceUID == replaced.SOPInstanceUID != latest.SOPInstanceUID
    assert latest.SeriesDescription.endswith("rev 3")
    assert (bench.findings["psa_ng_ml"], bench.findings["review"]) == (5, None)


def test_a_history_of_prostatectomy_that_is_added_or_removed_changes_the_result(bench):
    datasets = phantom()
    treated = changed(datasets, AdditionalPatientHistory="Post prostatectomy")
    states = [bench.settle(sent).study["state"] for sent in (datasets, treated, datasets)]
    assert (states, bench.study["revision"]) == (["analysed", "not_analysed", "analysed"], 3)


def test_each_destination_gets_its_own_outputs_for_its_own_callers_and_fusion_is_held(bench):
    destinations = [
        {"name": "pictures", "address": PACS, "outputs": ["summary", "PDF"]},
        {"name": "fusion", "address": PACS, "outputs": ["source_t2", "rtstruct"]},
        {"name": "other site", "address": PACS, "callers": "OTHER"},
        {"name": "off", "address": PACS, "release": "off"},
    ]
    bench.restart(send_to=[], destinations=destinations)
    bench.send(phantom())
    assert [tuple(delivery.values())[:3] for delivery in bench.wait(3).study["deliveries"]] == [
        ("pictures", "summary", "pending"),
        ("pictures", "pdf", "pending"),
        ("fusion", "source_t2", "held"),
        ("fusion", "rtstruct", "held"),
    ]
