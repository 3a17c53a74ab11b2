import json
import shutil

import numpy as np
import pytest

from dicomnode.errors import NodeError
from dicomnode.imaging.files import read_studies
from dicomnode_models.calibrate import category_thresholds
from dicomnode_models.data.finding_slices import FindingSlice
from dicomnode_models.data.folds import fold_of
from dicomnode_models.data.layouts import DataSet, open_data
from dicomnode_models.evaluation import statistics
from dicomnode_models.evaluation.fold_selector import FoldSelector
from dicomnode_models.evaluation.measure import measure
from dicomnode_models.evaluation.summary import summarise
from dicomnode_prostate.analysis.extension import Surroundings
from dicomnode_prostate.analysis.lesion_input import at_target_b
from dicomnode_prostate.analysis.lesions import run_ucnet
from dicomnode_prostate.anatomy.sextants import SextantFrame
from dicomnode_prostate.anatomy.zones import Anatomy
from dicomnode_prostate.pipeline import shipped_bundle
from dicomnode_prostate.selection.exam import Diffusion, read_diffusion, read_t2
from tests.support import cohorts
from tests.support.processes import dicomnode


@pytest.fixture(scope="module")
def judge():
    return FoldSelector(shipped_bundle(), "cpu", out_of_fold=False)


@pytest.mark.parametrize("write", [cohorts.exam_folders, cohorts.picai, cohorts.prostate158, cohorts.nnunet])
def test_each_layout_gives_the_same_exams(tmp_path, judge, write):
    write(tmp_path)
    data = open_data(tmp_path)
    positive, negative = (record.read() for record in data.exams)
    assert positive.targets[0].position_lps_mm == pytest.approx((14, 11, 0), abs=0.3)
    assert (negative.targets, negative.targets_complete, negative.grade) == ((), True, 0)
    assert np.array_equal(negative.zones.voxels, cohorts.volumes(False)["zones"].voxels)
    figures = summarise(measure(data, judge))
    assert figures["gland_dice"] > 0.85
    assert [
        figures["exams"][key]["value"] for key in ("cancers_found", "false_lesions_an_exam", "cancer_free_men_flagged")
    ] == [1, 0, 0]


def test_a_site_measures_the_node_against_its_own_biopsies(tmp_path, judge):
    cohorts.site(tmp_path)
    figures = summarise(measure(open_data(tmp_path), judge, extension_sweep=True))
    assert (figures["sextants"]["auc"]["value"], figures["sextants"]["auc"]["count"]) == (1, 8)
    assert figures["exams"]["gland_balanced_accuracy"]["value"] == 1
    assert figures["extension"]["sextant_specificity"]["hits"] == 7
    assert figures["extension"]["patient_sensitivity"]["count"] == 1
    assert len([name for name in figures["extension"] if "over_alpha" in name]) == 2 * 8
    (tmp_path / "biopsies.csv").write_text("accession,gleason\n97,3+3\n99,3+3")
    with pytest.raises(NodeError, match="row 3: no subfolder or zip"):
        open_data(tmp_path)


def test_the_command_gives_gland_dice_for_t2_only_exams_without_an_index(data, tmp_path):
    unseen = [path for path in sorted((data / "exams").glob("ProstateX-01*")) if fold_of(path.name) == 0][:4]
    for path in unseen:
        shutil.copytree(path, tmp_path / path.name)
    figures = json.loads(dicomnode("evaluate", tmp_path, "--json", "--out-of-fold").stdout)
    assert figures["gland_dice"] >= 0.85
    assert figures["outlines"]["gland_dice_ai_masks"]["count"] == 4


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


def test_metrics_against_worked_values():
    labels = np.array([True, True, False, False, False])
    assert statistics.auc(labels, np.array([0.9, 0.4, 0.4, 0.5, 0.1])) == pytest.approx(4.5 / 6)
    assert statistics.balanced_accuracy(labels, np.array([1, 0, 1, 0, 0], bool)) == pytest.approx((1 / 2 + 2 / 3) / 2)
    assert statistics.dice(labels, np.array([1, 0, 1, 1, 0], bool)) == pytest.approx(0.4)
    assert statistics.iou(labels, np.array([1, 0, 1, 1, 0], bool)) == pytest.approx(0.25)
    assert statistics.proportion([1, 1, 1])["interval"] == [0.4385, 1.0]
    assert statistics.estimate(statistics.mean, ["a", "a", "b", "b"], [0.0, 1, 0, 1])["interval"] == [0.5, 0.5]
    assert category_thresholds() == (0.03, 0.12, 0.36, 0.705)


def test_the_logistic_fit_recovers_known_weights():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(20_000, 2))
    labels = rng.random(20_000) < 1 / (1 + np.exp(-(features @ (1.5, -0.5) - 1)))
    assert statistics.fit_logistic(features, labels) == pytest.approx((1.5, -0.5, -1), abs=0.08)
