"""Corrected identities and text, misfiled series, rejection notes and withdrawals."""

import pytest

from dicomnode.errors import NodeError
from dicomnode.node.admin.actions import Actions, find_study
from dicomnode.processing.model_process import AnalysisLostError
from tests.support.bench import DAY_S
from tests.support.node_toy import localizer, stray, toy_series
from tests.support.ports import free_port
from tests.support.studies import rejection_note

SAME_AND_NEW_UIDS = pytest.mark.parametrize("copy", [0, 1], ids=["same UIDs", "new UIDs"])
TREATED = {"AdditionalPatientHistory": "organ removed"}


@SAME_AND_NEW_UIDS
def test_a_complete_resend_with_a_corrected_name_supersedes_the_old_images(bench, pacs, copy):
    bench.settle(toy_series()).settle(toy_series(copy=copy, PatientName="Corrected^Name"))
    assert pacs.column("name") == ["Family1^Given", "Corrected^Name"]
    assert (bench.study["state"], bench.study["images"]) == ("analysed", 3)
    assert len({dataset.SOPInstanceUID for dataset in pacs.received}) == 8


def test_other_pixels_under_another_name_are_no_correction(bench, pacs):
    bench.send(toy_series())
    bench.wait(3).settle(toy_series(copy=1, signal=500, PatientName="Other^Name"))
    assert (bench.study["state"], bench.deliveries) == ("mixed_patients", {(pacs.address, "cancelled")})
    assert (bench.study["impression"], pacs.received) == (None, [])


@SAME_AND_NEW_UIDS
def test_a_changed_patient_id_is_held_until_it_is_confirmed_and_inherits_no_value(bench, pacs, copy):
    bench.send(toy_series())
    bench.wait(3).save(weight_kg=90)
    bench.settle(toy_series(copy=copy, PatientID="NEW"))
    bench.restart()
    bench.wait(100 * DAY_S).deliver()
    assert (bench.study["state"], bench.findings["weight_kg"], pacs.received) == ("patient_changed", None, [])
    for action in (bench.actions.resend, bench.actions.retry, bench.release):
        with pytest.raises(NodeError, match="Patient ID changed"):
            action()
    bench.actions.confirm()
    assert (bench.deliver().study["state"], pacs.column("id")) == ("analysed", ["NEW"])


def test_what_went_out_under_a_wrong_identity_stays_on_record_under_it(bench, pacs):
    bench.settle(toy_series()).settle(toy_series(PatientID="NEW", PatientName="New^Man", AccessionNumber="NEW7"))
    bench.actions.confirm()
    bench.deliver()
    listed = [(row["accession_number"], row["event"]) for row in bench.events("received", "delivered")]
    assert listed == [
        (number, event) for number in ("ACC1", "NEW7") for event in ("received", "delivered", "delivered")
    ]
    assert [len(bench.studies(search=words)) for words in ("id-1", "family1", "acc1", "new7", "acc2")] == [
        1,
        1,
        1,
        1,
        0,
    ]
    with bench.engine.connect() as connection:
        assert find_study(connection, "ACC1") == find_study(connection, "NEW7") == 1
    sent = {(series.revision, series.patient_id, series.accession_number) for series in bench.actions.withdraw()}
    assert sent == {(1, "ID-1", "ACC1"), (2, "NEW", "NEW7")}


def test_a_resend_that_corrects_only_text_changes_the_result_both_ways(bench, pacs):
    bench.settle(toy_series()).settle(toy_series(**TREATED)).settle(toy_series())
    assert pacs.column("status") == ["analysed", "not_analysed", "analysed"]


def test_corrected_text_that_changes_no_finding_makes_no_revision_and_keeps_the_review(held, pacs):
    held.settle(toy_series()).release()
    held.settle(toy_series(StudyComments="Reported by phone"))
    assert (pacs.column("reviewer"), held.deliveries) == (["reader"], {("chart", "delivered")})
    held.save(weight_kg=70)
    assert held.findings["reviewer"] == "reader"


def test_a_correction_to_other_anatomy_stops_the_result_and_says_where_it_went(bench, pacs):
    bench.settle(toy_series()).settle(toy_series(BodyPartExamined="KNEE"))
    assert (bench.study["state"], bench.study["impression"]) == ("ignored", None)
    assert bench.problems == [f"it is a knee; an earlier result was already sent to {pacs.address}"]


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("wrong", [stray(), toy_series(PatientID="OTHER")[:1]], ids=["stray series", "same UID"])
def test_a_study_that_passed_through_mixed_patients_is_delivered_once_it_is_sent_right(bench, pacs, wrong, restart):
    bench.send(toy_series())
    bench.wait(3).settle(wrong)
    assert (bench.study["state"], bench.deliveries) == ("mixed_patients", {(pacs.address, "cancelled")})
    bench.send(toy_series())
    if restart:
        bench.restart()
    assert (bench.settle().study["state"], pacs.column("id"), bench.analyses) == ("analysed", ["ID-1"], 1)
    assert bench.problems == []


@SAME_AND_NEW_UIDS
@pytest.mark.parametrize(("keyword", "state"), [("PatientName", "analysed"), ("PatientID", "patient_changed")])
def test_one_resend_can_both_correct_the_identity_and_leave_out_a_stray(bench, copy, keyword, state):
    bench.settle(toy_series() + stray()).settle(toy_series(copy=copy, **{keyword: "Mended"}))
    assert (bench.study["state"], bench.study["images"]) == (state, 3)


@SAME_AND_NEW_UIDS
def test_most_of_a_study_under_another_name_is_no_correction(bench, pacs, copy):
    bench.settle(toy_series(count=5) + toy_series(number=2))
    bench.settle(toy_series(count=5, copy=copy, PatientName="Other^Name"))
    assert (bench.study["state"], len(pacs.reports)) == ("mixed_patients", 1)


def test_headers_that_trip_the_pipeline_stop_neither_a_note_nor_another_study(bench, pacs, monkeypatch):
    choose = bench.node.pipeline.choose
    monkeypatch.setattr(bench.node.pipeline, "choose", lambda study: choose(study if study.uid != "2.25.1" else None))
    assert "internal error" in bench.settle(toy_series(1)).problems[0]
    bench.settle([rejection_note(toy_series(1)[:1])], toy_series(2))
    assert pacs.column("id") == ["ID-2"]


def test_a_held_study_that_passed_through_mixed_patients_is_held_again(held, pacs):
    held.settle(toy_series()).settle(stray()).settle(toy_series())
    assert (held.deliveries, pacs.received) == ({("chart", "held")}, [])


def test_a_stray_that_came_first_does_not_become_the_studys_patient(bench, pacs):
    assert bench.settle(stray() + toy_series()).study["state"] == "mixed_patients"
    assert (bench.settle(toy_series()).study["state"], pacs.column("id")) == ("analysed", ["ID-1"])


@pytest.mark.parametrize(
    "resent",
    [stray(), stray() + toy_series(), toy_series() + stray(), toy_series()[:2]],
    ids=["the stray", "all, stray first", "all, stray last", "a part"],
)
def test_no_other_resend_clears_mixed_patients(bench, pacs, resent):
    bench.settle(toy_series() + stray()).settle(resent)
    assert (bench.study["state"], pacs.received) == ("mixed_patients", [])


def test_a_rejection_note_for_the_misfiled_series_clears_mixed_patients(bench, pacs):
    bench.settle(toy_series(number=8) + stray()).settle([rejection_note(stray())])
    assert (bench.study["state"], pacs.column("mean")) == ("analysed", [108])


def test_withdrawal_lists_what_was_sent_and_stands_until_a_retry(bench, pacs):
    bench.restart(destinations=[{"name": "down", "address": f"A@127.0.0.1:{free_port()}"}])
    sent = bench.settle(toy_series(number=2)).actions.withdraw()
    assert {(series.destination, series.series_uid) for series in sent} == {
        (pacs.address, dataset.SeriesInstanceUID) for dataset in pacs.received
    }
    assert bench.deliveries == {(pacs.address, "delivered"), ("down", "cancelled")}
    bench.settle(toy_series(number=1), toy_series(number=2))
    assert (bench.study["state"], bench.analyses) == ("withdrawn", 1)
    bench.actions.retry()
    assert (bench.settle().study["state"], bench.study["revision"], pacs.column("mean")) == ("analysed", 2, [102, 101])


def test_withdrawal_during_the_quiet_wait_sends_nothing(bench):
    bench.send(toy_series())
    assert bench.wait(1).actions.withdraw() == []
    assert (bench.settle().study["state"], bench.released) == ("withdrawn", [])


def test_a_rerun_never_lifts_a_withdrawal_and_a_retry_says_whose_it_lifts(bench):
    Actions(bench.settle(toy_series()).node, 1, "colleague").withdraw()
    with pytest.raises(NodeError, match="colleague has withdrawn it"):
        bench.actions.rerun()
    assert bench.settle().study["state"] == "withdrawn"
    assert "withdrawal by colleague is lifted" in bench.actions.retry()
    assert [(row["actor"], row["details"]) for row in bench.events("reinstated")] == [
        ("tester", {"withdrawn_by": "colleague"})
    ]


@pytest.mark.parametrize(
    ("correction", "state"),
    [
        ({"PatientID": "NEW"}, "patient_changed"),
        ({"AccessionNumber": "NEW"}, "corrected"),
        ({"PatientName": "New^Man", "copy": 1}, "corrected"),
        (TREATED, "corrected"),
    ],
)
def test_a_withdrawn_studys_correction_is_analysed_and_waits_for_a_person(bench, pacs, correction, state):
    bench.settle(toy_series()).actions.withdraw()
    bench.settle(toy_series(**correction))
    assert (bench.study["state"], len(bench.problems), len(pacs.reports)) == (state, 1, 1)
    bench.actions.confirm()
    bench.deliver()
    assert pacs.reports[-1]["description"].endswith("rev 2")


@pytest.mark.parametrize("restart", [False, True])
def test_a_rejection_note_withdraws_and_its_images_are_never_used_again(bench, pacs, restart):
    bench.send(toy_series() + toy_series(number=2))
    bench.wait(3).send([rejection_note(toy_series(), "113001")])
    if restart:
        bench.restart()
    assert (bench.settle().study["state"], bench.deliveries) == ("withdrawn", {(pacs.address, "cancelled")})
    assert bench.settle(toy_series()).study["state"] == "withdrawn"
    assert (bench.settle(localizer()).study["state"], pacs.column("mean")) == ("analysed", [102])


def test_rejected_images_that_come_again_under_the_right_identity_are_analysed(bench, pacs):
    bench.settle(toy_series()).settle([rejection_note(toy_series())])
    bench.settle(toy_series(AccessionNumber="RIGHT"))
    assert (bench.study["state"], pacs.column("accession")) == ("analysed", ["ACC1", "RIGHT"])


@pytest.mark.parametrize("days", [0, 20], ids=["kept", "after retention"])
def test_only_a_note_on_images_that_the_result_used_withdraws_it(bench, pacs, days):
    bench.settle(toy_series() + localizer()).wait(days * DAY_S)
    bench.settle([rejection_note(localizer(), "113001")])
    assert (bench.study["state"], bench.analyses, bench.problems) == ("analysed", 1, [])
    bench.settle([rejection_note(toy_series()[:1], "113001")])
    assert bench.study["reason"] == f"by a rejection note; already sent to {pacs.address}"


def test_a_note_on_an_unused_image_does_not_stop_a_study_that_is_still_waiting(bench, pacs):
    bench.settle(toy_series() + localizer(), [rejection_note(localizer(), "113001")])
    assert (pacs.column("mean"), bench.study["images"]) == ([101], 3)


def test_a_note_of_key_images_withdraws_nothing(bench):
    bench.settle(toy_series()).settle([rejection_note(toy_series(), "113000")])
    assert bench.study["state"] == "analysed"


def test_a_note_does_not_weaken_a_persons_withdrawal(bench):
    bench.settle(toy_series()).actions.withdraw()
    bench.settle([rejection_note(toy_series())]).settle(toy_series(number=2))
    assert bench.study["state"] == "withdrawn"


def test_a_study_that_crashed_the_analysis_is_repaired_by_a_resend_or_stays_as_it_is(bench, pacs, monkeypatch):
    def crash(task, request):
        if request.processing.refuse_with is None:
            raise AnalysisLostError("the analysis crashed")
        return task(bench.processor, request)

    with monkeypatch.context() as patch:
        patch.setattr(bench, "call", crash)
        bench.settle(toy_series()).settle(toy_series())
    assert pacs.column("reason") == ["the analysis crashed"]
    assert (bench.settle(toy_series()).study["state"], pacs.column("mean")) == ("analysed", [None, 101])
