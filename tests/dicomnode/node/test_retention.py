"""Retention of files and of records, and erasing one patient."""

import tarfile

import pytest

from dicomnode.errors import NodeError
from dicomnode.node.admin.erasure import erase_patient
from dicomnode.node.storage.recorded_settings import record_routing
from tests.support.bench import DAY_S
from tests.support.in_process import dicomnode
from tests.support.node_toy import stray, toy_series

pytestmark = pytest.mark.slow

KNEE = toy_series(3, BodyPartExamined="KNEE")


def files_with(bench, *words):
    """The database's write-ahead log is among them."""
    files = [path for path in bench.folder.root.rglob("*") if path.is_file()]
    return {path.name for path in files if any(word.encode() in path.read_bytes() for word in words)}


def test_retention_deletes_finished_and_ignored_studies_but_no_work_in_progress(bench, pacs):
    pacs.take_only(0)
    bench.settle(KNEE + toy_series()).settle(KNEE)
    assert len(list(bench.wait(13 * DAY_S).folder.spool.iterdir())) == 2
    (shared,) = bench.wait(2 * DAY_S).folder.spool.iterdir()
    with tarfile.open(shared) as archive:
        assert [any(archive.extractfile(member).read()) for member in archive] == [False] * 3 + [True] * 3
    pacs.take_all()
    bench.deliver().wait(13 * DAY_S)
    assert shared.exists()
    bench.wait(2 * DAY_S)
    assert (list(bench.folder.spool.iterdir()), list(bench.folder.results.iterdir())) == ([], [])

    for late in (toy_series()[:1], toy_series()):
        assert (bench.settle(late).study["state"], bench.analyses) == ("analysed", 1)


def test_retention_leaves_the_file_of_an_open_association(bench):
    bench.restart(retention_days=0)
    sender = bench.send(KNEE, end="never")
    for _ in range(3):
        bench.wait(40)
    for dataset in toy_series():
        bench.store(sender, dataset)
    assert bench.releases_after(30)["status"] == "analysed"


def test_a_record_outlives_its_files_and_then_leaves_no_trace(bench):
    bench.restart(record_retention_days=100)
    bench.settle(toy_series(1)).wait(50 * DAY_S).settle(toy_series(2)).wait(49 * DAY_S)
    assert [study["impression"] for study in bench.studies(search="family1")] == ["Mean signal 101.0"]
    bench.wait(2 * DAY_S).wait(DAY_S)
    assert [study["accession_number"] for study in bench.studies()] == ["ACC2"]
    assert files_with(bench, "ID-1", "Family1", "family1", "ACC1") == set()


def test_a_held_study_keeps_its_record_for_as_long_as_it_waits(held):
    held.restart(retention_days=0, record_retention_days=0)
    assert held.settle(toy_series()).wait(1000 * DAY_S).deliveries == {("chart", "held")}


def test_erase_leaves_no_byte_of_one_patient_and_all_of_another(bench, pacs):
    bench.settle(toy_series(1) + toy_series(2)).actions_on(1).rerun()
    bench.settle().lose_index()
    bench.settle().settle(toy_series(4, PatientID="ID-1", PatientName="Family1^Given"))
    record_routing(bench.settings)
    assert {"index.sqlite-wal", "manifest.json"} <= files_with(bench, "Family1")
    command = ("erase", "ID-1", "--data-dir", bench.folder.root)

    assert "add --yes" in dicomnode(*command, expect=2).stderr
    assert len(bench.studies()) == 3
    assert pacs.received[-1].SeriesInstanceUID in dicomnode(*command, "--yes").stdout
    assert files_with(bench, "ID-1", "id-1", "Family1", "family1", "ACC1", "ACC4") == set()
    assert bench.events("erased")[0]["details"] == {"studies": [1, 3]}
    assert "holds nothing" in dicomnode(*command, "--yes", expect=1).stderr

    bench.actions.rerun()
    assert (bench.settle().study["state"], pacs.column("mean")[-1]) == ("analysed", 201)
    assert bench.settle(toy_series(5)).study["id"] == 4
    bench.lose_index()
    assert {study["accession_number"] for study in bench.settle().studies()} == {"ACC2", "ACC5"}


@pytest.mark.parametrize("stage", ["being analysed", "in its quiet wait", "pending"])
def test_a_study_that_is_erased_in_mid_work_stays_erased_and_stops_nothing(bench, pacs, stage):
    bench.send(toy_series(1))
    bench.tick()
    if stage == "being analysed":
        call = bench.call
        bench.call = lambda *task: (call(*task), erase_patient(bench.node, "ID-1", "tester"))[0]
        bench.run_analyses()
        bench.call = call
    else:
        erase_patient(bench.wait(1 if stage == "in its quiet wait" else 3).node, "ID-1", "tester")
    bench.now += 5
    bench.coordinator.tick()
    bench.settle(toy_series(2))
    assert (pacs.column("id"), files_with(bench, "ID-1", "Family1")) == (["ID-2"], set())


def test_erasing_a_misfiled_patient_leaves_the_study_that_held_his_images(bench, pacs):
    bench.send(toy_series() + stray())
    bench.tick()
    with pytest.raises(NodeError, match="erase again when it has an outcome"):
        erase_patient(bench.node, "STRAY", "tester")
    erase_patient(bench.settle().node, "STRAY", "tester")
    assert files_with(bench, "STRAY", "stray", "Misfiled", "misfiled") == set()
    assert (bench.settle().study["state"], pacs.column("id")) == ("analysed", ["ID-1"])


def test_erase_knows_whose_study_it_is_when_the_stray_came_first(bench, pacs):
    bench.settle(stray() + toy_series())
    erase_patient(bench.node, "STRAY", "test")
    assert (len(bench.settle().studies()), files_with(bench, "STRAY")) == (1, set())
    erase_patient(bench.node, "ID-1", "test")
    assert (bench.settle().studies(), pacs.received) == ([], [])


def test_erase_finds_a_patient_whose_only_object_was_dropped(bench):
    capture = toy_series(number=5, SOPClassUID="1.2.840.10008.5.1.4.1.1.7", PatientID="OTHER77")
    bench.settle(toy_series()).settle(capture)
    erase_patient(bench.node, "OTHER77", "test")
    assert (bench.study["state"], files_with(bench, "OTHER77")) == ("analysed", set())


def test_erasing_a_wrong_identity_leaves_the_corrected_study(bench, pacs):
    bench.settle(toy_series()).settle(toy_series(PatientID="NEW", PatientName="New^Man", AccessionNumber="NEW7"))
    erase_patient(bench.node, "ID-1", "tester")
    assert files_with(bench, "ID-1", "id-1", "Family1", "ACC1") == set()
    bench.actions.confirm()
    assert (bench.deliver().study["state"], pacs.column("id")) == ("analysed", ["ID-1", "NEW"])


def test_records_can_be_kept_for_good(bench):
    bench.restart(record_retention_days=float("inf"))
    assert len(bench.settle(toy_series()).wait(10_000 * DAY_S).wait(DAY_S).studies()) == 1
