"""Corrected identities, withdrawal, routing, review and retention, on a fake clock."""

import io
import tarfile

import pytest

from dicomnode.clinical import Clinical
from dicomnode.errors import NodeError
from dicomnode.network.acceptor import Sender
from dicomnode.network.round_trip import Inbox
from dicomnode.network.statuses import OUT_OF_RESOURCES
from dicomnode.node.admin.audit import audit_table
from dicomnode.review import Review
from dicomnode.system.tables import TableWriter
from tests.support.bench import DAY_S, HELD, PACS, Bench
from tests.support.ports import free_port
from tests.support.studies import (
    T2,
    as_new_study,
    changed,
    encoded,
    phantom,
    rejection_note,
    repeated,
    series,
    with_pixels,
)


@pytest.fixture
def bench(tmp_path, processor):
    return Bench(tmp_path, processor)


@pytest.fixture
def pacs():
    with Inbox("PACS", ("127.0.0.1", int(PACS.rpartition(":")[2]))) as inbox:
        yield inbox


def analysed(bench, datasets=None, **options):
    bench.send(datasets or phantom(), **options)
    bench.wait(3)
    return bench


def with_new_uids(datasets, **attributes):
    return [one for number in (1, 2, 3) for one in repeated(series(datasets, number), number, **attributes)]


@pytest.mark.parametrize("resend", [changed, with_new_uids])
def test_a_complete_resend_with_a_corrected_name_supersedes_the_old_images(bench, resend):
    analysed(analysed(bench), resend(phantom(), PatientName="Corrected^Name"))
    first, second = bench.report(0), bench.report(1)
    assert (second.PatientName, bench.study["state"], bench.study["images"]) == ("Corrected^Name", "analysed", 66)
    assert second.SOPInstanceUID != first.SOPInstanceUID


def test_other_pixels_under_another_name_are_no_correction(bench):
    other = with_new_uids(with_pixels(phantom(), lambda pixels: pixels + 1), PatientName="Other^Name")
    analysed(analysed(bench), other)
    assert (bench.study["state"], bench.deliveries) == ("mixed_patients", {(PACS, "cancelled")})


@pytest.mark.parametrize("resend", [changed, with_new_uids])
def test_a_changed_patient_id_is_held_until_it_is_confirmed_and_inherits_no_psa(bench, pacs, resend):
    analysed(bench).save(psa_ng_ml=9)
    analysed(bench, resend(phantom(), PatientID="NEW"))
    bench.restart()
    bench.wait(100 * DAY_S)
    bench.deliver()
    assert (bench.study["state"], bench.findings["psa_ng_ml"], pacs.received) == ("patient_changed", None, [])
    with pytest.raises(NodeError, match="Patient ID changed"):
        bench.actions.resend()
    bench.actions.confirm()
    bench.deliver()
    assert ({one.PatientID for one in pacs.received}, bench.study["state"]) == ({"NEW"}, "analysed")


def test_withdrawal_lists_what_was_sent_and_stands_until_a_retry(tmp_path, processor, pacs):
    bench = analysed(
        Bench(tmp_path, processor, destinations=[{"name": "down", "address": f"A@127.0.0.1:{free_port()}"}])
    )
    bench.attempts = [one for one in bench.attempts if one[1] == PACS]
    bench.deliver()
    sent = bench.actions.withdraw()
    assert {(one.destination, one.series_uid) for one in sent} == {
        (PACS, one.SeriesInstanceUID) for one in pacs.received
    }
    assert bench.deliveries == {(PACS, "delivered"), ("down", "cancelled")}
    analysed(bench, repeated(series(phantom(), T2), 9))
    assert (bench.study["state"], bench.analyses) == ("withdrawn", 1)
    bench.actions.retry()
    bench.wait(1)
    assert (bench.study["state"], bench.study["revision"]) == ("analysed", 2)


def test_withdrawal_during_the_quiet_wait_sends_nothing(bench):
    bench.send(phantom())
    bench.wait(1)
    assert bench.actions.withdraw() == []
    bench.wait(100)
    assert (bench.study["state"], bench.released) == ("withdrawn", [])


@pytest.mark.parametrize("restart", [False, True])
def test_a_rejection_note_withdraws_and_its_images_are_never_used_again(bench, restart):
    later = repeated(series(phantom(), T2), 9)
    analysed(bench, phantom() + later).send([rejection_note(later, "113001")])
    if restart:
        bench.restart()
    bench.wait(1)
    assert (bench.study["state"], bench.deliveries) == ("withdrawn", {(PACS, "cancelled")})
    assert analysed(bench, later).study["state"] == "withdrawn"
    analysed(bench, repeated(series(phantom(), T2), 10, EchoTime=5))
    assert (bench.study["state"], bench.findings["series"]["t2"]) == ("analysed", phantom()[0].SeriesInstanceUID)


def test_a_note_of_key_images_withdraws_nothing(bench):
    analysed(analysed(bench), [rejection_note(phantom()[:2], "113000")])
    assert (bench.study["state"], bench.deliveries) == ("analysed", {(PACS, "pending")})


def test_results_that_come_back_under_rewritten_uids_are_dropped(bench, pacs):
    analysed(bench).deliver()
    analysed(bench, as_new_study(pacs.received))
    assert (bench.study["id"], bench.analyses, len(list(bench.folder.spool.iterdir()))) == (1, 1, 1)


@pytest.mark.parametrize(
    ("caller", "date", "state"),
    [("PACS", "20000101", "ignored"), ("PACS", "", "analysed"), ("MR", "20000101", "analysed")],
)
def test_a_callers_old_studies_are_left_alone(tmp_path, processor, caller, date, state):
    bench = Bench(tmp_path, processor, callers=[{"ae_title": "PACS", "max_study_age_days": 30}])
    assert analysed(bench, changed(phantom(), StudyDate=date), caller=caller).study["state"] == state
    assert bench.analyses == (state == "analysed")


def test_each_destination_gets_its_own_outputs_for_its_own_callers_and_fusion_is_held(tmp_path, processor):
    destinations = [
        {"name": "pictures", "address": PACS, "outputs": ["summary", "PDF"]},
        {"name": "fusion", "address": PACS, "outputs": ["source_t2", "rtstruct"]},
        {"name": "other site", "address": PACS, "callers": "OTHER"},
        {"name": "off", "address": PACS, "release": "off"},
    ]
    bench = analysed(Bench(tmp_path, processor, send_to=[], destinations=destinations))
    assert [tuple(one.values())[:3] for one in bench.study["deliveries"]] == [
        ("pictures", "summary", "pending"),
        ("pictures", "pdf", "pending"),
        ("fusion", "source_t2", "held"),
        ("fusion", "rtstruct", "held"),
    ]


def test_a_held_study_survives_restarts_and_retention_and_only_a_review_releases_it(
    tmp_path, processor, pacs, monkeypatch
):
    bench = analysed(Bench(tmp_path, processor, **HELD))
    monkeypatch.setattr(processor.analyser, "analyse", None)  # What follows must run no model.
    bench.restart()
    bench.wait(100 * DAY_S)
    bench.actions.resend()
    first = bench.current.key
    bench.save(psa_ng_ml=5)
    bench.deliver()
    assert (bench.deliveries, bench.study["revision"], pacs.received) == ({("chart", "held")}, 1, [])
    released = Clinical(values={"psa_ng_ml": 5}, review=Review(reviewer="reader"))
    with pytest.raises(NodeError, match="newer result"):
        bench.actions.release(first, released)
    bench.release(psa_ng_ml=5)
    bench.deliver()
    assert bench.deliveries == {("chart", "delivered")}
    assert [one.SeriesDescription for one in pacs.received if " rev " in one.SeriesDescription] == []
    assert "PredecessorDocumentsSequence" not in bench.report(-1)


def test_a_later_series_keeps_the_psa_but_needs_a_new_review(tmp_path, processor):
    bench = analysed(Bench(tmp_path, processor, **HELD))
    bench.release(psa_ng_ml=5)
    analysed(bench, repeated(series(phantom(), T2), 9))
    assert (bench.deliveries, bench.findings["psa_ng_ml"], bench.findings["review"]) == ({("chart", "held")}, 5, None)


def test_retention_deletes_finished_and_ignored_studies_but_no_work_in_progress(bench, pacs):
    knee = as_new_study(phantom()[:5], BodyPartExamined="KNEE", StudyDescription="Knee", PatientName="Expired^Knee")
    analysed(bench, knee + phantom())
    analysed(bench, knee)
    bench.wait(13 * DAY_S)
    assert len(list(bench.folder.spool.iterdir())) == 2
    bench.wait(2 * DAY_S)
    (shared,) = bench.folder.spool.iterdir()
    with tarfile.open(shared) as archive:
        assert [any(archive.extractfile(member).read()) for member in archive] == [False] * 5 + [True] * 66
    bench.deliver()
    bench.wait(13 * DAY_S)
    assert shared.exists()
    bench.wait(2 * DAY_S)
    assert (list(bench.folder.spool.iterdir()), list(bench.folder.results.iterdir())) == ([], [])

    for late in (phantom()[:3], phantom()):
        bench.send(late)
        bench.wait(2000)
        assert (bench.study["state"], bench.analyses) == ("analysed", 1)


def test_retention_leaves_the_file_of_an_open_association(tmp_path, processor):
    bench = Bench(tmp_path, processor, retention_days=0)
    association = bench.send(as_new_study(phantom()[:5], BodyPartExamined="KNEE", StudyDescription="Knee"), end="never")
    for _ in range(3):
        bench.wait(40)
    for dataset in phantom():
        bench.store(association, encoded(dataset))
    assert bench.releases_after(30)["status"] == "analysed"


def test_below_the_watermark_images_are_refused_and_nothing_is_written(tmp_path, processor):
    bench = Bench(tmp_path, processor, min_free_mb=1 << 40)
    assert bench.store(Sender("SCANNER", "127.0.0.1"), encoded(phantom()[0])) == OUT_OF_RESOURCES
    assert list(bench.folder.spool.iterdir()) == []


def test_the_audit_record_says_what_came_from_and_went_to_whom(bench, pacs):
    analysed(bench, changed(phantom(), AccessionNumber="=1+1")).deliver()
    text = io.StringIO()
    table = audit_table(bench.engine)
    TableWriter(text, table.columns).write(table.rows)
    received, *delivered = text.getvalue().splitlines()[1:]
    assert ",'=1+1," in received
    assert received.endswith('received,SCANNER,"{""address"": ""127.0.0.1"", ""objects"": 66}"')
    assert [f",delivered,{PACS}," in line for line in delivered] == [True] * 4
    assert "phantom" not in text.getvalue().lower()
