"""Fits probabilities and thresholds to what a lesion finder said of labelled data. No weight of a network changes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dicomnode_models.evaluation.outcomes import ExamOutcome, Outcomes
from dicomnode_models.evaluation.slices import SliceOutcome
from dicomnode_models.evaluation.statistics import fit_logistic
from dicomnode_prostate.plan import PUBLISHED_THRESHOLDS, Calibration, logit_of

MIN_OF_EACH_CLASS = 10
_MIN_SLOPE = 0.05
_LOWEST_THRESHOLD = 0.002
# Thresholds are whole thousandths, as the probabilities of the findings are.
_STEPS = 1000


class Case(NamedTuple):
    """One study or slice, by the probabilities of its candidates."""

    patient: str
    cancers: list[float]
    """For each cancer, its best candidate's probability, or 0 where it has none."""
    false_lesions: list[float]
    highest: float | None
    """For a case with cancer: the probability that decides whether it is flagged."""


def cases_of(outcomes: Outcomes) -> list[Case]:
    """Outlined slices where the data has them, as their men may be among its exams too. Else the exams."""
    slices = [_slice_case(outcome) for outcome in outcomes.slices if outcome.truth]
    return slices or [_exam_case(exam) for exam in outcomes.scored if exam.significant is not None]


def _slice_case(outcome: SliceOutcome) -> Case:
    false_lesions = [detection["probability"] for detection in outcome.false_lesions]
    if not (outcome.truth and outcome.truth.has_cancer):
        return Case(outcome.patient, [], false_lesions, None)
    best = max((hit["probability"] for hit in outcome.hits), default=0.0)
    return Case(outcome.patient, [best], false_lesions, best)


def _exam_case(exam: ExamOutcome) -> Case:
    hits = [detection.probability for detection in exam.detections if detection.finds_cancer]
    others = [detection.probability for detection in exam.detections if not detection.finds_cancer]
    if not exam.significant:
        return Case(exam.patient, [], others, None)
    if not exam.cancers:
        # Only his biopsy is known. His most probable lesion stands for the cancer, and the others say nothing.
        return Case(exam.patient, [exam.probability], [], exam.probability)
    missed = [0.0] * (exam.cancers - len(hits))
    return Case(exam.patient, hits + missed, others if exam.cancers_complete else [], exam.probability)


def fit_calibration(cases: Sequence[Case]) -> Calibration | None:
    """A logistic regression on the logit of each candidate's probability. None where the data cannot give one."""
    cancers = [probability for case in cases for probability in case.cancers if probability]
    false_lesions = [probability for case in cases for probability in case.false_lesions]
    if min(len(cancers), len(false_lesions)) < MIN_OF_EACH_CLASS:
        return None
    labels = np.arange(len(cancers) + len(false_lesions)) < len(cancers)
    slope, intercept = fit_logistic(logit_of(np.array(cancers + false_lesions)), labels).round(4).tolist()
    # A slope near or below zero would flatten the map, or turn it upside down.
    return Calibration(slope=slope, intercept=intercept) if slope >= _MIN_SLOPE else None


def after(first: Calibration, second: Calibration) -> Calibration:
    """The one calibration that does what these two do in turn."""
    return Calibration(
        slope=round(second.slope * first.slope, 4),
        volume_slope=round(second.slope * first.volume_slope, 4),
        later_lesion=round(second.slope * first.later_lesion, 4),
        intercept=round(second.logit(first.intercept), 4),
    )


def threshold_for_sensitivity(cases: Sequence[Case], calibration: Calibration, sensitivity: float) -> float:
    """The highest threshold that flags this share of the cases with cancer, as far as the lesion finder can."""
    with_cancer = [case.highest for case in cases if case.highest is not None]
    # A cancer without any candidate cannot be flagged, except by flagging every man.
    highest = sorted((probability for probability in with_cancer if probability > 0), reverse=True)
    needed = min(math.ceil(sensitivity * len(with_cancer) - 1e-9), len(highest))
    last_flagged = calibration.probability(logit_of(highest[max(needed, 1) - 1]))
    return max(math.floor(last_flagged * _STEPS) / _STEPS, _LOWEST_THRESHOLD)


def threshold_for_false_rate(cases: Sequence[Case], calibration: Calibration, false_a_case: float) -> float:
    """The lowest threshold that reports no more false lesions than this."""
    false_lesions = sorted((probability for case in cases for probability in case.false_lesions), reverse=True)
    first_too_many = [*false_lesions, 0.0][min(int(false_a_case * len(cases)), len(false_lesions))]
    return math.ceil(calibration.probability(logit_of(first_too_many)) * _STEPS) / _STEPS


def thresholds_around(reporting_threshold: float) -> tuple[float, ...]:
    """Those of categories 2, 3 and 4. The outer two stay the published ones, unless they have to make room."""
    lowest_of_2, _, lowest_of_4 = PUBLISHED_THRESHOLDS
    return (
        min(lowest_of_2, reporting_threshold / 2),
        reporting_threshold,
        max(lowest_of_4, round(min(1.5 * reporting_threshold, (1 + reporting_threshold) / 2), 4)),
    )
