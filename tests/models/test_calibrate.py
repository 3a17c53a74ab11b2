"""Probabilities and thresholds that are fitted to data, and the slices that they are fitted on."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from dicomnode.bundle import Bundle
from dicomnode_models.calibrate import (
    Case,
    after,
    fit_calibration,
    threshold_for_false_rate,
    threshold_for_sensitivity,
    thresholds_around,
)
from dicomnode_models.data.finding_slices import read_finding_slices, recover_high_b
from dicomnode_models.evaluation.slices import mean_sensitivity
from dicomnode_models.record import TrainingRecord
from dicomnode_prostate.pipeline import shipped_bundle
from dicomnode_prostate.plan import PUBLISHED_THRESHOLDS, Calibration, Plan, probability_of
from tests.support import in_process

LABELS = ("lesion", "significant", "outlined", "pirads", "grade_group", "psa_ng_ml", "zone", "position_lps_mm")


def overconfident_cases(count=3000):
    """The true logit is half the model's, less 1."""
    rng = np.random.default_rng(0)
    cases = []
    for number, logit in enumerate(rng.normal(0, 3, count).tolist()):
        said = float(probability_of(logit))
        is_cancer = rng.random() < probability_of(logit / 2 - 1)
        cases.append(Case(str(number), [said], [], said) if is_cancer else Case(str(number), [], [said], None))
    return cases


def test_a_fit_finds_the_true_odds_and_needs_enough_of_both_classes():
    fitted = fit_calibration(overconfident_cases())
    assert (fitted.slope, fitted.intercept) == pytest.approx((0.5, -1), abs=0.1)
    assert fit_calibration(overconfident_cases(15)) is None


def test_a_model_that_ranks_cancers_last_is_not_calibrated():
    cases = [Case(str(number), [0.1], [0.9], 0.1) for number in range(30)]
    assert fit_calibration(cases) is None


@pytest.mark.parametrize("wanted", [0.5, 0.9, 1.0])
def test_the_threshold_is_the_highest_that_gives_the_wanted_sensitivity(wanted):
    highest = np.linspace(0.0505, 0.9505, 20)
    cases = [Case("", [probability], [], probability) for probability in highest.tolist()]
    assert (highest >= threshold_for_sensitivity(cases, Calibration(), wanted)).mean() == wanted


def test_cancers_without_a_candidate_do_not_pull_the_threshold_down_to_every_man():
    flat = Calibration(slope=0.15)
    cases = [Case("", [highest], [], highest) for highest in [0.0] * 6 + [0.9] * 34]
    assert threshold_for_sensitivity(cases, flat, 0.9) > flat.probability(0)


def test_the_threshold_for_a_false_rate_lets_no_more_through():
    false = np.linspace(0.0105, 0.8005, 40)
    cases = [Case("", [], [probability], None) for probability in false.tolist()]
    assert (false >= threshold_for_false_rate(cases, Calibration(), 0.25)).sum() == 10


@pytest.mark.parametrize("threshold", [0.002, 0.03, 0.12, 0.36, 0.9])
def test_the_categories_stay_in_order_around_any_reporting_threshold(threshold):
    low, middle, high = thresholds_around(threshold)
    assert 0 < low < middle == threshold < high < 1
    assert thresholds_around(0.12) == PUBLISHED_THRESHOLDS


def test_two_calibrations_in_turn_are_one():
    first, second = Calibration(slope=2, volume_slope=-1.4, intercept=1), Calibration(slope=0.5, intercept=-3)
    both = after(first, second)
    in_turn = second.logit(first.logit(0.7) + first.volume_prior(80))
    assert both.logit(0.7) + both.volume_prior(80) == pytest.approx(in_turn)


def test_mean_sensitivity_counts_the_cancers_above_each_rate_of_false_lesions():
    false = np.column_stack([np.linspace(1, 0.05, 20), np.full(20, -np.inf)])
    best = np.r_[0.99, 0.85, 0.7, -np.inf, np.full(16, -np.inf)]
    assert mean_sensitivity(np.arange(20) < 4, best, false) == (1 + 1 + 2 + 3) / 16


def test_high_b_values_that_a_slice_skips_are_restored():
    values = np.r_[np.arange(30), 32, 35].astype(float)
    assert recover_high_b(1 - np.exp(-0.15 * (values + 1))).tolist() == values.tolist()


@pytest.fixture(scope="module")
def some_slices(data, tmp_path_factory):
    with np.load(data / "outlined-slices.npz") as file:
        arrays = {name: array[:60] for name, array in file.items()}
    path = tmp_path_factory.mktemp("slices") / "some.npz"
    np.savez(path, **arrays)
    return path, arrays


def evaluated(path, *options):
    return json.loads(in_process.dicomnode("evaluate", path, "--json", *options).stdout)


def test_detections_use_no_label_and_do_not_care_where_in_the_slice_a_finding_lies(some_slices, tmp_path):
    path, arrays = some_slices
    labelled = evaluated(path)["slice_detections"]
    unlabelled = {name: array for name, array in arrays.items() if name not in LABELS}
    np.savez(tmp_path / "unlabelled.npz", **unlabelled)
    assert evaluated(tmp_path / "unlabelled.npz")["slice_detections"] == labelled
    assert any(detection["category"] < 3 for found in labelled for detection in found)

    # The glands of these slices lie well inside them, so a roll moves nothing else that matters.
    inside = [row for row, zones in enumerate(arrays["zones"]) if not (zones[:, :12].any() or zones[:, -28:].any())]
    pixels = {"adc": 4, "high_b": 4, "zones": 16}
    rolled = {name: np.roll(unlabelled[name], by, axis=2) for name, by in pixels.items()}
    np.savez(tmp_path / "rolled.npz", **(unlabelled | rolled))
    moved = evaluated(tmp_path / "rolled.npz")["slice_detections"]
    assert inside
    for row in inside:
        before, now = labelled[row][0], moved[row][0]
        assert (now["row"], now["column"] - 4) == pytest.approx((before["row"], before["column"]), abs=0.1)
        assert now["probability"] == pytest.approx(before["probability"], abs=0.02)


def test_the_card_gives_the_figures_that_the_outlined_slices_give_out_of_fold(data):
    figures = evaluated(data / "outlined-slices.npz", "--out-of-fold")["slices"]
    on_card = TrainingRecord.read(shipped_bundle()).figures["slices"]
    assert figures["mean_sensitivity"]["value"] == pytest.approx(on_card["mean_sensitivity"]["value"], abs=0.02)
    assert figures["mean_sensitivity"]["value"] > 0.69
    assert figures["cancers_found"]["count"] == 51


def test_a_slices_masks_lie_where_its_finding_is(data):
    with np.load(data / "outlined-slices.npz") as file:
        marks = file["position_lps_mm"]
    places = [finding.position_lps_mm for finding in read_finding_slices(data / "outlined-slices.npz")]
    assert np.median(np.linalg.norm(places - marks, axis=1)) < 2


@pytest.mark.slow
def test_calibrate_needs_no_torch_and_its_bundle_reaches_the_wanted_sensitivity(data, tmp_path):
    slices, bundle = data / "outlined-slices.npz", tmp_path / "bundle"
    code = "import sys; sys.modules['torch'] = None; from dicomnode.cli.main import main; main()"
    options = ["calibrate", slices, "--out", bundle, "--sensitivity", "0.94"]
    done = subprocess.run([sys.executable, "-c", code, *options], capture_output=True, text=True, check=True)
    assert "With each man judged by a fit to other men" in done.stdout
    plan = Bundle.open(bundle).read_plan(Plan)
    assert plan.site_calibration
    assert "219 local slices" in plan.calibration_note
    assert (bundle / "ucnet-0.onnx").read_bytes() == Path(shipped_bundle(), "ucnet-0.onnx").read_bytes()
    assert evaluated(slices, "--models", bundle)["slices"]["cancers_found"]["hits"] >= 48


def test_calibrate_says_what_is_missing_and_writes_nothing(some_slices, tmp_path):
    np.savez(tmp_path / "few.npz", **{name: array[:8] for name, array in some_slices[1].items()})
    done = in_process.dicomnode("calibrate", tmp_path / "few.npz", "--out", tmp_path / "bundle", expect=1)
    assert "needs 10 cancers" in done.stderr
    assert not (tmp_path / "bundle").exists()
