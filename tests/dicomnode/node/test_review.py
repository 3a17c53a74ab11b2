"""The node's side of a reader's work: releases, revisions, decisions, and outlines from other programs."""

import pytest
from openpyxl import load_workbook
from pydicom.uid import RTStructureSetStorage, SegmentationStorage

from dicomnode.clinical import Clinical
from dicomnode.errors import NodeError
from dicomnode.node.admin.audit import decisions_table
from dicomnode.node.admin.status import Shown
from dicomnode.node.storage import queries
from dicomnode.node.storage.recorded_settings import record_routing
from dicomnode.review import Review
from tests.support.bench import DAY_S
from tests.support.in_process import dicomnode
from tests.support.node_toy import localizer, toy_series

REVIEWED = Clinical(review=Review(reviewer="reader"))


def decisions(bench):
    rows = decisions_table(bench.engine, bench.node.pipeline).rows
    return [(row["reviewer"], row["revision"], row["item"], row["decision"], row.get("category")) for row in rows]


def state_of(bench, result):
    with bench.engine.connect() as connection:
        return queries.result(connection, result.id).state


def test_a_held_study_survives_restarts_and_retention_and_only_a_review_releases_it(held, pacs, monkeypatch):
    held.settle(toy_series())
    monkeypatch.setattr(held.processor.analyser, "analyse", None)  # What follows must run no model.
    held.restart()
    held.wait(100 * DAY_S).actions.resend()
    first = held.current
    held.save(weight_kg=70)
    assert (held.deliver().deliveries, pacs.received) == ({("chart", "held")}, [])
    assert (len(held.studies(Shown.HELD)), held.current.analysis_key) == (1, first.analysis_key)
    with pytest.raises(NodeError, match="newer result"):
        held.actions.release(first.key, REVIEWED)
    held.release(weight_kg=70)
    assert (held.deliver().deliveries, pacs.column("weight_kg")) == ({("chart", "delivered")}, [70])


@pytest.mark.parametrize("release", ["held", "automatic"])
def test_the_first_result_that_a_pacs_gets_is_revision_one(bench, pacs, release):
    bench.restart(send_to=[], destinations=[{"name": "chart", "address": pacs.address, "release": release}])
    pacs.take_only(0)
    bench.settle(toy_series())
    for weight_kg in (70, 80, 90):
        bench.save(weight_kg=weight_kg)
        bench.deliver()
    pacs.take_all()
    for _ in range(2):
        bench.release(weight_kg=len(pacs.reports))
        bench.deliver()
    assert pacs.column("description") == ["AI toy (research)", "AI toy (research) rev 2"]


def test_nothing_leaves_between_the_order_of_a_result_and_its_publication(bench, pacs):
    bench.send(toy_series())
    bench.wait(3).actions.release(bench.current.key, REVIEWED)
    assert bench.deliver().study["sent"] == []
    bench.settle()
    assert (pacs.column("reviewer"), bench.study["revision"]) == (["reader"], 1)


def test_a_double_click_releases_once(held, pacs):
    seen_key = held.settle(toy_series()).current.key
    first, second = (held.actions.release(seen_key, REVIEWED) for _ in range(2))
    assert held.events("released") == []
    held.settle()
    assert first.key == second.key == held.actions.release(seen_key, REVIEWED).key
    assert (len(held.settle().events("released")), len(pacs.reports)) == (1, 1)


def test_of_two_readers_only_the_first_releases(held):
    seen_key = held.settle(toy_series()).current.key
    held.actions.release(seen_key, REVIEWED)
    for _ in ("while it is made", "afterwards"):
        with pytest.raises(NodeError, match="newer result"):
            held.actions.release(seen_key, Clinical(review=Review(reviewer="second")))
        held.settle()


def test_a_release_that_fails_is_listed_and_never_recorded_as_released(held, pacs):
    failed = held.settle(toy_series()).release("raise")
    assert (state_of(held, failed), held.deliver().deliveries) == ("failed", {("chart", "held")})
    assert (held.events("released", "decided"), decisions(held), pacs.received) == ([], [], [])
    assert held.problems[0].startswith("the release failed")
    assert (state_of(held, held.release()), held.problems) == ("published", [])


def test_a_review_survives_a_saved_value_an_unused_series_and_a_restart(held, pacs):
    held.settle(toy_series()).release(rejected=("signal",))
    held.deliver().save(weight_kg=70)
    held.deliver().settle(localizer()).restart()
    held.settle()
    assert (pacs.column("rejected"), pacs.column("weight_kg")) == ([["signal"]] * 2, [None, 70])


def test_a_release_is_taken_while_an_unused_series_waits_and_not_while_a_used_one_does(held, pacs):
    held.settle(toy_series(number=2)).send(localizer())
    held.wait(1).release()
    assert (held.deliver().study["state"], pacs.received) == ("waiting", [])
    held.settle().send(toy_series(number=1))
    with pytest.raises(NodeError, match="still arriving"):
        held.wait(1).release()
    assert pacs.column("mean") == [102]


def test_a_later_series_keeps_the_clinical_values_but_needs_a_new_review(held):
    held.settle(toy_series(number=2)).release(weight_kg=70)
    held.settle(toy_series(number=1))
    assert (held.deliveries, held.findings["weight_kg"], held.findings["reviewer"]) == ({("chart", "held")}, 70, None)


def test_the_table_has_each_standing_decision_once_under_the_revision_that_was_released(held):
    held.settle(toy_series()).release("first")
    assert decisions(held) == [("first", 1, "signal", "accepted", 3)]
    held.deliver().release("second", rejected=("signal",))
    held.deliver().save(weight_kg=70)
    assert decisions(held.deliver().wait(20 * DAY_S)) == [("second", 2, "signal", "rejected", 3)]
    held.actions.withdraw()
    assert decisions(held) == []


def test_a_release_with_nothing_to_decide_has_a_row(held):
    held.settle(localizer()).release()
    assert decisions(held) == [("reader", 1, "nothing_to_decide", "released", None)]


@pytest.mark.parametrize("sop_class", [SegmentationStorage, RTStructureSetStorage])
def test_outlines_from_another_program_are_kept_and_neither_reopen_nor_release_the_study(held, pacs, sop_class):
    def outlines(number, **attributes):
        return toy_series(number=number, count=1, SOPClassUID=sop_class, SeriesDescription="Mine", **attributes)

    held.settle(toy_series())
    held.send(outlines(20) + outlines(20) + outlines(21, PatientID="OTHER"), caller="VIEWER")
    held.tick()
    assert held.study["state"] == "analysed"
    held.lose_index()
    assert (held.settle().deliveries, held.study["images"], pacs.received) == ({("chart", "held")}, 3, [])
    with held.engine.connect() as connection:
        (kept,) = queries.outlines_of(connection, 1, "ID-1")
    assert (kept.caller, kept.description, held.node.read_outlines(kept).SOPClassUID) == ("VIEWER", "Mine", sop_class)


def test_the_audit_and_the_decisions_are_written_with_text_cells(bench, tmp_path):
    bench.settle(toy_series(AccessionNumber="00012345")).release("=1+1")
    record_routing(bench.settings)
    for options in ((), ("--decisions",)):
        dicomnode("audit", *options, "--data-dir", bench.folder.root, "--out", tmp_path / "table.xlsx")
        _, first_row, *_ = load_workbook(tmp_path / "table.xlsx").active.values
        assert "00012345" in first_row
    assert ",'=1+1,2," in dicomnode("audit", "--decisions", "--data-dir", bench.folder.root).stdout
