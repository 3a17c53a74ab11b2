import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from dicomnode.imaging.files import read_studies
from dicomnode.imaging.volume import Volume
from dicomnode_models.calibrate import category_thresholds
from dicomnode_models.data.finding_slices import FindingSlice
from dicomnode_models.data.folds import fold_of
from dicomnode_models.data.labelled import LabelledExam, Target
from dicomnode_models.data.layouts import DataSet, open_data
from dicomnode_models.evaluation import statistics
from dicomnode_models.evaluation.fold_selector import FoldSelector
from dicomnode_models.evaluation.measure import measure
from dicomnode_models.evaluation.positions import without_stray_positions
from dicomnode_models.evaluation.summary import summarise
from dicomnode_prostate.analysis.extension import Surroundings
from dicomnode_prostate.analysis.lesion_input import at_target_b
from dicomnode_prostate.analysis.lesions import run_ucnet
from dicomnode_prostate.anatomy.sextants import SextantFrame
from dicomnode_prostate.anatomy.zones import Anatomy
from dicomnode_prostate.pipeline import shipped_bundle
from dicomnode_prostate.selection.exam import Diffusion, read_diffusion, read_t2
from tests.support import cohorts
from tests.support.in_process import dicomnode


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
    arrays = {name: array[:40] for name, array in np.load(data / "finding-slices.npz").items()}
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


def equalised(voxels):
    return np.searchsorted(np.sort(voxels.ravel()), voxels, "right") / voxels.size


def test_a_slice_cut_through_a_served_lesion_gets_that_lesions_probability(data, processor, judge, tmp_path):
    """In true units the cut gives nearly the same number. The file keeps only ranks, which costs up to 0.2."""
    served, cuts, analyser = [], {"adc": [], "high_b": [], "adc_index_to_lps": []}, processor.analyser
    for folder in sorted((data / "studies").glob("ProstateX-000*")):
        (study,) = read_studies(folder).studies
        choice, findings = processor.pipeline.choose(study), processor.process(study).findings
        if not findings.lesions:
            continue
        anatomy = Anatomy(findings.maps.zones)
        diffusion, gland = analyser.align(read_t2(choice), read_diffusion(choice), anatomy), anatomy.gland
        around = (Surroundings(gland), SextantFrame.of(gland))
        candidates = run_ucnet(
            analyser.networks["ucnet"], analyser.plan.ucnet, read_t2(choice), diffusion, *around
        ).candidates
        peak = next(one.peak_lps_mm for one in candidates if np.array_equal(one.mask, findings.maps.lesions[0]))
        plane, row, column = np.round(diffusion.adc.grid.to_index(peak)).astype(int)
        for name, voxels in (("adc", diffusion.adc.voxels), ("high_b", at_target_b(diffusion).voxels.round())):
            cuts[name].append(equalised(voxels)[plane, row - 15 : row + 17, column - 16 : column + 16])
        cuts["adc_index_to_lps"].append(np.pad(diffusion.adc.grid.steps_lps_mm[::-1].T, (0, 1)))
        served.append(findings.lesions[0].probability)
        box = np.s_[plane : plane + 1, row - 15 : row + 17, column - 16 : column + 16]
        cut = Diffusion(diffusion.adc.cropped(box), at_target_b(diffusion).cropped(box), 1400)
        in_true_units = DataSet("", findings=[FindingSlice("", cut, cut.adc.grid.to_lps((0, 15, 16)), None)])
        assert measure(in_true_units, judge).findings[0].probability == pytest.approx(served[-1], abs=0.05)
    np.savez(tmp_path / "cut.npz", **cuts)
    scores = summarise(measure(open_data(tmp_path / "cut.npz"), judge))["finding_scores"]
    assert len(served) >= 4
    assert np.abs(np.subtract(scores, served)).mean() < 0.07
    assert scores == pytest.approx(served, abs=0.2)


def test_out_of_fold_uses_only_the_member_that_never_saw_the_patient(data):
    judge = FoldSelector(shipped_bundle(), "cpu", out_of_fold=True)
    assert fold_of("ProstateX-0007") == 1
    assert judge.view_for("ProstateX-0007").analyser.plan.members["ucnet"] == ("ucnet-1",)
    assert "gland" not in judge.view_for("ProstateX-0001").unseen_by
    figures = summarise(measure(DataSet("", findings=open_data(data / "finding-slices.npz").findings), judge))
    assert figures["finding_auc"] == pytest.approx(judge.record.figures["findings"]["auc"]["value"], abs=0.003)


def test_categories_start_between_the_published_cancer_rates():
    assert category_thresholds() == (0.03, 0.12, 0.36, 0.705)
