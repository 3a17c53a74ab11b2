import csv

import numpy as np
import pytest

from dicomnode.clinical import Clinical
from dicomnode.errors import UsageError
from dicomnode.node.storage.recorded_settings import record_routing
from dicomnode.review import Outline, Review
from dicomnode_models.data.layouts import open_data
from dicomnode_models.data.reviews import export_reviews
from tests.support import cohorts
from tests.support.bench import PACS, Bench
from tests.support.in_process import dicomnode
from tests.support.studies import as_new_study, phantom

pytestmark = pytest.mark.slow

HELD = {"send_to": [], "destinations": [{"name": "chart", "address": PACS, "release": "held"}]}
RIGHT_MID_LPS_MM = (-12, 9, 0)


def release_with_added_target(bench, rejected=()):
    pipeline = bench.node.pipeline
    grid = pipeline.viewer(bench.node.result_folder(bench.current).analysis(pipeline)).grid
    points = grid.to_lps(np.moveaxis(np.indices(grid.shape), 0, -1))
    outline = Outline.of(np.linalg.norm(points - RIGHT_MID_LPS_MM, axis=-1) < 4)
    review = Review(
        reviewer="reader", rejected=rejected, outlines={"added_1": outline}, scores={"added_1": {"category": "4"}}
    )
    bench.actions.release(bench.current.key, Clinical(review=review))
    bench.wait(1)


def type_grades(folder, **grades):
    with (folder / "index.csv").open(encoding="utf-8-sig") as file:
        (row,) = csv.DictReader(file)
    with (folder / "index.csv").open("w", newline="") as file:
        csv.writer(file).writerows([row.keys(), (row | grades).values()])
    return row


def test_a_released_review_becomes_an_exam_with_the_readers_lesions(tmp_path, processor):
    bench, out = Bench(tmp_path / "node", processor, **HELD), tmp_path / "reviews"
    bench.send(as_new_study(phantom(), PatientID="007", StudyDate="20210301"))
    bench.wait(120)
    assert export_reviews(bench.node, out).written == 0
    assert not out.exists()

    release_with_added_target(bench)
    record_routing(bench.settings)
    assert "written to" in dicomnode("export-reviews", "--data-dir", tmp_path / "node", "--out", out).stdout
    (record,) = open_data(out).exams
    exam = record.read()
    added, accepted = sorted(exam.targets, key=lambda target: target.position_lps_mm[0])
    assert added.position_lps_mm == pytest.approx(RIGHT_MID_LPS_MM, abs=1)
    assert accepted.position_lps_mm == pytest.approx((14, 11, 0), abs=2)
    assert (added.pirads, accepted.pirads, added.is_cancer, accepted.is_cancer) == (4, None, False, False)
    assert (record.patient, exam.grade, exam.targets_complete, exam.diffusion.b_value) == ("007", None, False, 1400)
    assert np.array_equal(exam.t2.voxels, cohorts.volumes(True)["t2"].voxels)

    (tmp_path / "table.csv").write_text("MRN,Date,Left,Right\n7,2021-03-20,benign,3+3")
    cleared = open_data(out, tmp_path / "table.csv").exams[0].read()
    assert (cleared.grade, cleared.targets_complete, len(cleared.sextant_grades)) == (1, True, 3)

    places = type_grades(out)["lesion_sextants"].split(", ")
    type_grades(out, case_isup="3", lesion_isup=",".join("3" if place == "right mid" else "0" for place in places))
    assert export_reviews(bench.node, out).unchanged == 1
    graded = open_data(out).exams[0].read()
    assert [target.position_lps_mm[0] < 0 for target in graded.targets if target.is_cancer] == [True]
    assert graded.targets_complete

    release_with_added_target(bench, rejected=("lesion_1",))
    assert "type its lesion_isup again" in export_reviews(bench.node, out).notes[0]
    corrected = open_data(out).exams[0].read()
    assert (corrected.grade, [target.grade for target in corrected.targets]) == (3, [None])

    bench.actions.withdraw()
    assert "withdrawn" in export_reviews(bench.node, out).notes[0]
    assert not list(out.glob("*/*.nii.gz"))
    with pytest.raises(UsageError, match="not an earlier export"):
        export_reviews(bench.node, tmp_path)
    bench.stop()
