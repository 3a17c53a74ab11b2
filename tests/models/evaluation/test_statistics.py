import numpy as np
import pytest

from dicomnode_models.data.labelled import Drawn, ExamRecord
from dicomnode_models.evaluation import statistics
from dicomnode_models.evaluation.comparison import Verdict, compare
from dicomnode_models.evaluation.lesion_matching import match_by_overlap
from dicomnode_models.evaluation.outcomes import (
    Detection,
    ExamOutcome,
    Flag,
    LeftOut,
    Omission,
    Outcomes,
    OutlineOutcome,
)
from dicomnode_models.evaluation.summary import Summary
from dicomnode_models.evaluation.text import as_rows


def summarise(outcomes):
    return Summary.of(outcomes).as_json()


def test_metrics_against_worked_values():
    labels = np.array([True, True, False, False, False])
    assert statistics.auc(labels, np.array([0.9, 0.4, 0.4, 0.5, 0.1])) == pytest.approx(4.5 / 6)
    assert statistics.balanced_accuracy(labels, np.array([1, 0, 1, 0, 0], bool)) == pytest.approx((1 / 2 + 2 / 3) / 2)
    assert statistics.dice(labels, np.array([1, 0, 1, 1, 0], bool)) == pytest.approx(0.4)
    assert statistics.iou(labels, np.array([1, 0, 1, 1, 0], bool)) == pytest.approx(0.25)
    assert statistics.proportion([1, 1, 1])["interval"] == [0.4385, 1.0]
    assert statistics.estimate(statistics.mean, ["a", "a", "b", "b"], [0.0, 1, 0, 1])["interval"] == [0.5, 0.5]


def test_a_figure_of_one_man_has_no_interval_as_in_the_records_of_older_bundles():
    figure = statistics.estimate(statistics.mean, ["a"], [0.25])
    assert figure == {"value": 0.25, "count": 1, "patients": 1}
    assert as_rows({"gland_dice": figure}) == [("Gland Dice", "0.250", "none", "1 in 1 man")]


def test_the_logistic_fit_recovers_known_weights():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(20_000, 2))
    labels = rng.random(20_000) < 1 / (1 + np.exp(-(features @ (1.5, -0.5) - 1)))
    assert statistics.fit_logistic(features, labels) == pytest.approx((1.5, -0.5, -1), abs=0.08)


def exam(name, significant, category=1, probability=0.0, pirads=None, scanner="", **others):
    record = ExamRecord(str(name), str(name), None, scanner)
    detections = [Detection(probability, category is not None and category >= 3, False)]
    return ExamOutcome(
        record, 3 * significant, significant, pirads, 0, False, 0.2, category=category, detections=detections, **others
    )


def outcomes_of(exams, **others):
    return Outcomes(out_of_fold=True, scores_in_file_order=False, exams=list(exams), **others)


def runs(rng, share):
    """Stretches of a line of voxels, which overlap another line's in every way."""
    return np.repeat(rng.random(12) < share, rng.integers(1, 9, 12))[:40].tolist() + [False] * 40


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_auroc_and_average_precision_equal_those_of_picai_eval(seed):
    import picai_eval
    from scipy import ndimage

    rng = np.random.default_rng(seed)
    truths, maps, exams = [], [], []
    for number in range(60):
        truth = np.array(runs(rng, rng.choice([0, 0.3, 0.6]))[:40]).reshape(1, 1, 40)
        candidates, count = ndimage.label(np.array(runs(rng, 0.45)[:40]).reshape(1, 1, 40))
        probabilities = (rng.integers(1, 32, count) / 32).tolist()
        masks = [candidates == label + 1 for label in range(count)]
        flags = match_by_overlap(masks, probabilities, truth)
        exams.append(exam(number, bool(truth.any()), probability=max(probabilities, default=0), overlap_results=flags))
        truths.append(truth)
        maps.append(np.array([0, *probabilities])[candidates])
    reference = picai_eval.evaluate(y_det=maps, y_true=truths, num_parallel_calls=1)
    figures = summarise(outcomes_of(exams))["picai"]
    assert 0.1 < reference.AP < 0.9
    assert figures["average_precision"]["value"] == pytest.approx(reference.AP, abs=1e-4)
    assert figures["auroc"]["value"] == pytest.approx(reference.auroc, abs=1e-4)


def test_as_many_cancers_as_possible_get_a_candidate():
    def line(*stretches):
        return np.isin(np.arange(30), [place for stretch in stretches for place in stretch]).reshape(1, 1, 30)

    cancers = line(range(10), range(12, 16))
    wide, narrow, stray = line(range(3, 16)), line(range(2)), line(range(20, 25))
    flags = match_by_overlap([wide, narrow, stray], [0.9, 0.2, 0.5], cancers)
    assert flags == [Flag(True, 0.2), Flag(True, 0.9), Flag(False, 0.5)]


def test_figures_by_study_against_counted_values():
    exams = [
        exam("a", True, category=5, pirads=5, scanner="A"),
        exam("b", True, category=3, pirads=4, scanner="A"),
        exam("c", True, category=2, scanner="B"),
        exam("d", False, category=4, pirads=2, scanner="B"),
        exam("e", False, category=1, pirads=3, scanner="B"),
        exam("f", False, category=2, pirads=2, scanner="B"),
        exam("g", False, category=None, pirads=2, scanner="B", refusal="no gland"),
    ]
    treated = LeftOut(ExamRecord("h", "h", None, "A"), Omission.REFUSED, "prostatectomy", 4)
    figures = summarise(outcomes_of(exams, left_out=[treated]))

    def counts(section, *names):
        return [(section[name]["hits"], section[name]["count"]) for name in names]

    measures = ("sensitivity", "specificity", "negative_predictive_value", "positive_predictive_value")
    assert counts(figures["studies"], *(f"{name}_from_3" for name in measures)) == [(2, 3), (2, 3), (2, 3), (2, 3)]
    assert counts(figures["studies"], *(f"{name}_from_4" for name in measures)) == [(1, 3), (2, 3), (2, 4), (1, 2)]
    paired = ("sensitivity_from_4_of_model", "sensitivity_from_4_of_radiologist", "specificity_from_3_of_radiologist")
    assert counts(figures["radiologist"], *paired) == [(1, 2), (2, 2), (2, 3)]
    whole = ("refused", "men_with_cancer_flagged", "cancer_free_men_flagged", "men_with_pirads_1_or_2_flagged")
    assert counts(figures["exams"], *whole) == [(2, 8), (2, 4), (1, 3), (1, 2)]
    assert counts(figures["scanners"]["A"], "refused", "sensitivity_from_3") == [(1, 3), (2, 2)]
    assert [refused["study"] for refused in figures["refused"]] == ["h", "g"]


def bundle(separation, dice=0.9, men=range(40)):
    noise = np.random.default_rng(0).random(60)
    exams = [exam(man, man % 2 == 0, probability=noise[man] + separation * (man % 2 == 0)) for man in men]
    outlines = [OutlineOutcome(str(man), str(man), Drawn.EXPERT, dice, None, None) for man in men]
    return outcomes_of(exams, outlines=outlines)


@pytest.mark.parametrize(
    ("new", "base", "verdict"),
    [
        (bundle(0.8), bundle(0.1), Verdict.BETTER),
        (bundle(0.1), bundle(0.8), Verdict.WORSE),
        (bundle(0.8, dice=0.8), bundle(0.1), Verdict.MIXED),
        (bundle(0.5), bundle(0.5, men=range(10, 60)), Verdict.NO_CLEAR_DIFFERENCE),
        (bundle(0.8, dice=0.95), bundle(0.1, men=range(36, 60)), Verdict.TOO_FEW),
    ],
)
def test_two_bundles_are_compared_on_the_patients_that_both_hold(new, base, verdict):
    comparison = compare(new, base)
    assert comparison.verdict is verdict
    assert comparison.lines()[0] == f"The new bundle is {verdict}."
    shared = {outcome.patient for outcome in new.exams} & {outcome.patient for outcome in base.exams}
    assert {difference.gain["patients"] for difference in comparison.differences} == {len(shared)}
