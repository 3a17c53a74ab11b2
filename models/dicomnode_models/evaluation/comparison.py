"""Says whether a new bundle is better than its base, on the patients that neither has seen."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from dicomnode.imaging.grid import Floats, Mask
from dicomnode_models.evaluation.figures import Metric
from dicomnode_models.evaluation.outcomes import ExamOutcome, Outcomes
from dicomnode_models.evaluation.statistics import Figure, auc, estimate
from dicomnode_prostate.scoring import REPORTED_FROM_CATEGORY

MIN_CASES = 5
"""Of each class. With fewer, resampling gives intervals that are far too narrow."""
_LEAST_GAIN = 0.005


class Verdict(StrEnum):
    """How the new bundle compares with its base."""

    BETTER = "better than its base"
    WORSE = "worse than its base"
    MIXED = "better than its base in one measure, and worse in another"
    NO_CLEAR_DIFFERENCE = "not clearly better or worse than its base"
    TOO_FEW = "not shown to be better or worse than its base, as there are too few unseen patients"


class _Case(NamedTuple):
    patient: str
    truth: bool
    score: float


@dataclass(frozen=True)
class Difference:
    """One measure of both bundles, on the same cases."""

    measure: str
    new: float
    base: float
    gain: Figure
    """New minus base, with its interval by resampling patients."""
    decides: bool
    """Whether the verdict rests on it."""

    def __str__(self) -> str:
        interval = self.gain.get("interval")
        spread = " (95% interval {:+.3f} to {:+.3f})".format(*interval) if interval else ""
        return (
            f"{self.measure}: {self.new:.3f} against {self.base:.3f}, a gain of {self.gain['value']:+.3f}{spread}, "
            f"in {self.gain['patients']} men."
        )


@dataclass(frozen=True)
class Comparison:
    """The measures of two bundles, and what follows from them."""

    differences: list[Difference]

    @property
    def verdict(self) -> Verdict:
        """A difference counts only if its whole interval lies on one side of zero."""
        gains = [difference.gain for difference in self.differences if difference.decides]
        if not gains:
            return Verdict.TOO_FEW
        clear = [gain["value"] for gain in gains if "interval" in gain and np.prod(gain["interval"]) > 0]
        is_better = any(value >= _LEAST_GAIN for value in clear)
        is_worse = any(value <= -_LEAST_GAIN for value in clear)
        if is_better:
            return Verdict.MIXED if is_worse else Verdict.BETTER
        return Verdict.WORSE if is_worse else Verdict.NO_CLEAR_DIFFERENCE

    def lines(self) -> list[str]:
        """The verdict, then each measure."""
        return [f"The new bundle is {self.verdict}.", *map(str, self.differences)]


def compare(new: Outcomes, base: Outcomes) -> Comparison:
    """Both are `measure` of one data set. Only the cases that both hold count, so each may leave out those it saw."""
    by_category = (_studies(new, attrgetter("flagged")), _studies(base, attrgetter("flagged")))
    by_probability = (_studies(new, attrgetter("probability")), _studies(base, attrgetter("probability")))
    differences = [
        _difference("Study AUROC", auc, *by_probability),
        _difference("AUC over marked findings", auc, _findings(new), _findings(base)),
        _difference("Gland Dice", _mean_of_positives, _glands(new), _glands(base), classes=(True,)),
        _difference(f"Sensitivity from {REPORTED_FROM_CATEGORY}", _mean_of_positives, *by_category, classes=None),
        _difference(f"Specificity from {REPORTED_FROM_CATEGORY}", _specificity, *by_category, classes=None),
    ]
    return Comparison([difference for difference in differences if difference])


def _studies(outcomes: Outcomes, score: Callable[[ExamOutcome], float]) -> dict[object, _Case]:
    """A study that one bundle refuses scores 0 with it, so that refusing hard cases gains nothing."""
    return {
        exam.record.name: _Case(exam.patient, exam.significant, float(score(exam)))
        for exam in outcomes.exams
        if exam.significant is not None
    }


def _findings(outcomes: Outcomes) -> dict[object, _Case]:
    """A man's findings come in the same order from both bundles."""
    cases: dict[object, _Case] = {}
    totals = Counter(finding.patient for finding in outcomes.findings)
    numbers: Counter[str] = Counter()
    for finding in outcomes.findings:
        numbers[finding.patient] += 1
        if finding.significant is not None:
            key = (finding.patient, numbers[finding.patient], totals[finding.patient])
            cases[key] = _Case(finding.patient, finding.significant, finding.probability)
    return cases


def _glands(outcomes: Outcomes) -> dict[object, _Case]:
    return {outline.study: _Case(outline.patient, True, outline.gland) for outline in outcomes.outlines}


def _mean_of_positives(truths: Mask, scores: Floats) -> float:
    return float(scores[truths].mean()) if truths.any() else np.nan


def _specificity(truths: Mask, scores: Floats) -> float:
    return 1 - _mean_of_positives(~truths, scores)


def _difference(
    measure: str,
    metric: Metric,
    new: dict[object, _Case],
    base: dict[object, _Case],
    classes: Sequence[bool] | None = (True, False),
) -> Difference | None:
    """`classes` are those of which the measure needs enough men to decide. With None, it only informs."""
    shared = [key for key in new if key in base]
    truths = np.array([new[key].truth for key in shared], bool)
    new_scores = np.array([new[key].score for key in shared])
    base_scores = np.array([base[key].score for key in shared])

    def gain(labels: Mask, of_new: Floats, of_base: Floats) -> float:
        return metric(labels, of_new) - metric(labels, of_base)

    figure = estimate(gain, [new[key].patient for key in shared], truths, new_scores, base_scores)
    if figure is None:
        return None
    men = [{new[key].patient for key in shared if new[key].truth == truth} for truth in classes or ()]
    decides = classes is not None and all(len(patients) >= MIN_CASES for patients in men)
    return Difference(measure, metric(truths, new_scores), metric(truths, base_scores), figure, decides)
