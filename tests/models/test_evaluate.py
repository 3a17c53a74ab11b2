import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from dicomnode.imaging.volume import Volume
from dicomnode_models.data.finding_slices import read_collection_slices
from dicomnode_models.data.folds import fold_of
from dicomnode_models.data.labelled import LabelledExam, Target
from dicomnode_models.data.layouts import DataSet, open_data
from dicomnode_models.evaluation import statistics
from dicomnode_models.evaluation.fold_selector import FoldSelector
from dicomnode_models.evaluation.measure import measure
from dicomnode_models.evaluation.positions import without_stray_positions
from dicomnode_models.evaluation.summary import Summary
from dicomnode_models.record import TrainingRecord
from dicomnode_prostate.pipeline import shipped_bundle
from tests.support import cohorts
from tests.support.in_process import dicomnode


def summarise(outcomes):
    return Summary.of(outcomes).as_json()


@pytest.fixture(scope="module")
def judge():
    return FoldSelector(shipped_bundle(), "cpu", out_of_fold=False)


def test_outlined_exams_give_detection_overlap_and_the_bias_of_size(tmp_path, judge):
    cohorts.picai(tmp_path)
    figures = summarise(measure(open_data(tmp_path), judge))
    assert figures["gland_dice"] > 0.85
    assert [
        figures["exams"][key]["value"] for key in ("cancers_found", "false_lesions_an_exam", "cancer_free_men_flagged")
    ] == [1, 0, 0]
    assert (figures["picai"]["auroc"]["value"], figures["picai"]["average_precision"]["value"]) == (1, 1)
    assert 0.5 < figures["exams"]["lesion_volume_over_reader"]["value"] < 2
    assert abs(figures["exams"]["lesion_size_minus_reader_mm"]["value"]) < 5


def test_ucsf_gives_the_measures_of_the_ucnet_paper(tmp_path, judge):
    cohorts.ucsf(tmp_path, first_axis_to_left=False)
    figures = summarise(measure(open_data(tmp_path), judge))
    assert (figures["findings"]["auc"]["value"], figures["findings"]["auc"]["count"]) == (1, 4)
    assert figures["findings"]["balanced_accuracy_pirads_4_or_more"]["value"] == pytest.approx(5 / 6, abs=1e-3)
    assert figures["exams"]["gland_balanced_accuracy_by_targets"]["value"] == 1
    assert figures["exams"]["lesion_iou"]["value"] > 0.1
    assert (figures["sextants"]["auc"]["value"], figures["sextants"]["auc"]["count"]) == (1, 12)
    assert "lesion_volume_over_reader" not in figures["exams"]


def test_a_position_outside_the_gland_is_named_and_its_cancer_still_counts_for_the_man():
    gland = cohorts.volumes(True)["gland"]
    gland = Volume(gland.voxels, replace(gland.grid, origin_lps_mm=gland.grid.origin_lps_mm + np.array([0, 40, 0])))
    inside, in_ras = Target(np.array([14, 51, 0]), 0), Target(np.array([-14, -51, 0]), 3)
    exam = LabelledExam(None, targets=(inside, in_ras), targets_complete=True, grade=3)
    checked, (problem,) = without_stray_positions(exam, gland)
    assert ([target.grade for target in checked.targets], checked.targets_complete, checked.grade) == ([0], False, 3)
    assert "It seems to be in RAS" in problem


def test_a_site_measures_the_node_against_its_own_biopsies(tmp_path, judge):
    cohorts.site(tmp_path)
    figures = summarise(measure(open_data(tmp_path), judge, extension_sweep=True))
    assert (figures["sextants"]["auc"]["value"], figures["sextants"]["auc"]["count"]) == (1, 8)
    assert figures["exams"]["gland_balanced_accuracy"]["value"] == 1
    assert figures["extension"]["sextant_specificity"]["hits"] == 7
    assert figures["extension"]["patient_sensitivity"]["count"] == 1
    assert len([name for name in figures["extension"] if "over_alpha" in name]) == 2 * 8
    (tmp_path / "biopsies.csv").write_text("accession,gleason\n97,3+3\n99,3+3")
    assert [item.name for item in open_data(tmp_path).unmatched] == ["99 (row 3)", "b"]


@pytest.mark.slow
def test_the_command_gives_gland_dice_for_t2_only_exams_without_an_index(data, tmp_path):
    unseen = [path for path in sorted((data / "exams").glob("ProstateX-01*")) if fold_of(path.name) == 0][:4]
    for path in unseen:
        shutil.copytree(path, tmp_path / path.name)
    figures = json.loads(dicomnode("evaluate", tmp_path, "--json", "--out-of-fold").stdout)
    assert figures["gland_dice"] >= 0.85
    assert figures["outlines"]["gland_dice_ai_masks"]["count"] == 4


@pytest.mark.slow
def test_the_command_scores_finding_slices_with_or_without_labels(data, tmp_path):
    arrays = {name: array[:20] for name, array in np.load(data / "finding-slices.npz").items()}
    np.savez(tmp_path / "labelled.npz", **arrays)
    labels = arrays.pop("significant")
    np.savez(tmp_path / "unlabelled.npz", **{name: array[::-1] for name, array in arrays.items()})
    labelled = json.loads(dicomnode("evaluate", tmp_path / "labelled.npz", "--json", "--plots", tmp_path).stdout)
    unlabelled = json.loads(dicomnode("evaluate", tmp_path / "unlabelled.npz", "--json").stdout)
    assert labelled["finding_auc"] == pytest.approx(
        statistics.auc(labels, np.array(labelled["finding_scores"])), abs=1e-4
    )
    assert unlabelled["finding_scores"][::-1] == pytest.approx(labelled["finding_scores"])
    assert "finding_auc" not in unlabelled
    assert {path.name for path in tmp_path.glob("*.png")} == {"roc.png", "calibration.png"}


@pytest.mark.slow
def test_outlined_slices_give_the_same_detections_with_or_without_labels(data, tmp_path):
    arrays = {name: array[:12] for name, array in np.load(data / "outlined-slices.npz").items()}
    np.savez(tmp_path / "labelled.npz", **arrays)
    labels = ("significant", "lesion", "outlined", "pirads", "grade_group")
    np.savez(tmp_path / "unlabelled.npz", **{name: array for name, array in arrays.items() if name not in labels})
    labelled, unlabelled = (
        json.loads(dicomnode("evaluate", tmp_path / name, "--json", "--out-of-fold").stdout)
        for name in ("labelled.npz", "unlabelled.npz")
    )
    assert len(labelled["slice_detections"]) == 12
    assert labelled["slice_detections"] == unlabelled["slice_detections"]
    assert set(next(filter(None, labelled["slice_detections"]))[0]) == {"row", "column", "probability", "category"}
    assert labelled["slices"]["cancers_found"]["count"] == arrays["significant"].sum()
    assert "slices" not in unlabelled


@pytest.mark.slow
def test_out_of_fold_uses_only_the_member_that_never_saw_the_patient(data):
    judge = FoldSelector(shipped_bundle(), "cpu", out_of_fold=True)
    assert fold_of("ProstateX-0007") == 1
    assert judge.view_for("ProstateX-0007").analyser.plan.members["ucnet"] == ("ucnet-1",)
    assert fold_of("ProstateX-0001") > 1
    assert judge.view_for("ProstateX-0001").unseen_by == {"locator", "gland", "ucnet"}
    assert "epenet" in judge.view_for("ProstateX-0007").unseen_by
    figures = summarise(measure(DataSet("", findings=read_collection_slices(data)), judge))
    recorded = TrainingRecord.read(shipped_bundle()).figures
    assert figures["finding_auc"] == pytest.approx(recorded["findings"]["auc"]["value"], abs=0.003)
