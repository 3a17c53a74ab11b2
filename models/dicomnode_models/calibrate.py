"""Turns UCNet's out-of-fold evidence into probabilities, and probabilities into categories."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from dicomnode.errors import UnusableImagesError
from dicomnode.system.console import with_progress
from dicomnode_models.data.finding_slices import FindingSlice
from dicomnode_models.data.layouts import DataSet
from dicomnode_models.data.spots import findings_of
from dicomnode_models.evaluation.fold_selector import FoldSelector
from dicomnode_models.evaluation.measure import score_finding
from dicomnode_models.evaluation.outcomes import FindingOutcome
from dicomnode_models.evaluation.statistics import fit_logistic
from dicomnode_models.record import Calibrations
from dicomnode_prostate.plan import Calibration

MIN_OF_EACH_CLASS = 10
# Significant cancer for each lesion of PI-RADS v2.1 category 1 to 5: Oerther et al., 2022.
_CANCER_RATES = (0.02, 0.04, 0.20, 0.52, 0.89)


def category_thresholds() -> tuple[float, ...]:
    """A probability gets the category whose published cancer rate is nearest."""
    return tuple(round((lower + upper) / 2, 3) for lower, upper in pairwise(_CANCER_RATES))


def out_of_fold_evidence(data: DataSet, judge: FoldSelector) -> list[FindingOutcome]:
    findings: list[FindingSlice] = list(data.findings)
    for record in with_progress([] if findings else data.exams, "Calibrating"):
        exam = record.read()
        if exam.t2 and exam.diffusion:
            try:
                findings += findings_of(
                    replace(exam, gland=exam.gland or judge.analyser.outline(exam.t2).gland), record.patient
                )
            except UnusableImagesError:
                continue
    views = ((judge.view_for(one.patient), one) for one in findings if one.significant is not None)
    return [
        score_finding(view, one.patient, one.diffusion, one.position_lps_mm, one.significant)
        for view, one in views
        if "ucnet" in view.unseen_by
    ]


def fit_calibrations(evidence: Sequence[FindingOutcome]) -> Calibrations | None:
    """None where there are too few findings of either class."""
    labels = np.array([one.significant for one in evidence], bool)
    if min(labels.sum(), (~labels).sum()) < MIN_OF_EACH_CLASS:
        return None
    slope, contrast_slope, intercept = fit_logistic(
        np.array([(one.logit, one.contrast) for one in evidence]), labels
    ).round(4)
    rule_slope, rule_intercept = fit_logistic(np.array([one.log_rule for one in evidence]), labels).round(4)
    return Calibrations(
        lesion=Calibration(slope=slope, contrast_slope=contrast_slope, intercept=intercept),
        rule=Calibration(slope=rule_slope, intercept=rule_intercept),
        prevalence=round(float(labels.mean()), 4),
    )
