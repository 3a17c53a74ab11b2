"""From outcomes to the figures that `evaluate --json` prints. A figure that the data cannot give is left out."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from dicomnode.imaging.grid import Floats, Mask
from dicomnode_models.data.labelled import Drawn
from dicomnode_models.evaluation.outcomes import Detection, ExamOutcome, FindingOutcome, Flag, Outcomes, OutlineOutcome
from dicomnode_models.evaluation.statistics import Figure, auc, balanced_accuracy, estimate, mean, proportion
from dicomnode_prostate.findings import REPORTED_FROM_CATEGORY

_PIRADS_CUT_OFFS = (3, 4, 5)


def summarise(outcomes: Outcomes) -> dict[str, Any]:
    labelled = [one for one in outcomes.findings if one.significant is not None]
    findings = _findings(labelled)
    figures = {
        "out_of_fold": outcomes.out_of_fold,
        "gland_dice": round(float(np.mean([one.gland for one in outcomes.outlines])), 4) if outcomes.outlines else None,
        "finding_scores": [one.probability for one in outcomes.findings] if outcomes.scores_in_file_order else None,
        "finding_auc": (findings["auc"] or {}).get("value"),
        "outlines": _outlines(outcomes.outlines),
        "findings": findings,
        "exams": _exams(outcomes.exams),
        "sextants": _sextants(outcomes.exams),
        "extension": _extension(outcomes.exams),
        "unreadable": outcomes.unreadable or None,
    }
    return _pruned(figures)


def _pruned(figures: dict[str, Any]) -> dict[str, Any]:
    inner = {key: _pruned(value) if isinstance(value, dict) else value for key, value in figures.items()}
    return {key: value for key, value in inner.items() if value is not None and value != {}}


def _over(items: Sequence[Any], metric: Callable[..., float], *columns: Callable[[Any], Any]) -> Figure | None:
    """Leaves out the items that lack a value."""
    kept = [item for item in items if all(column(item) is not None for column in columns)]
    return estimate(metric, [item.patient for item in kept], *([column(item) for item in kept] for column in columns))


def _outlines(outlines: Sequence[OutlineOutcome]) -> dict[str, Any]:
    return {
        f"{part}_dice_{drawn}_masks": _over([one for one in outlines if one.drawn_by is drawn], mean, attrgetter(part))
        for part in ("gland", "peripheral", "transition")
        for drawn in Drawn
    }


def _by_pirads(items: Sequence[Any]) -> dict[str, Any]:
    rated = [one for one in items if one.pirads]
    return {
        f"balanced_accuracy_pirads_{cut}_or_more": _over(
            rated,
            balanced_accuracy,
            attrgetter("significant"),
            lambda one, cut=cut: one.pirads >= cut,  # type: ignore[misc]
        )
        for cut in _PIRADS_CUT_OFFS
    }


def _auc_gain(labels: Mask, ours: Floats, theirs: Floats) -> float:
    return auc(labels, ours) - auc(labels, theirs)


def _findings(findings: Sequence[FindingOutcome]) -> dict[str, Any]:
    truth, ours, rule = attrgetter("significant"), attrgetter("probability"), attrgetter("log_rule")
    return {
        "significant": proportion([truth(one) for one in findings]),
        "auc": _over(findings, auc, truth, ours),
        "auc_of_rule": _over(findings, auc, truth, rule),
        "auc_gain_over_rule": _over(findings, _auc_gain, truth, ours, rule),
        "auc_of_network_alone": _over(findings, auc, truth, attrgetter("logit")),
        "auc_of_contrast_term_alone": _over(findings, auc, truth, attrgetter("contrast")),
        "balanced_accuracy": _over(findings, balanced_accuracy, truth, lambda one: one.probability >= one.threshold),
        "balanced_accuracy_of_rule": _over(
            findings, balanced_accuracy, truth, lambda one: one.rule_probability >= one.threshold
        ),
        **_by_pirads(findings),
        "brier_score": _over(findings, mean, lambda one: (one.probability - one.significant) ** 2),
        "brier_score_of_rule": _over(findings, mean, lambda one: (one.rule_probability - one.significant) ** 2),
        **{
            f"significant_in_category_{category}": proportion(
                [truth(one) for one in findings if one.category == category]
            )
            for category in range(1, 6)
        },
    }


def _exams(exams: Sequence[ExamOutcome]) -> dict[str, Any]:
    cancer_free = [one for one in exams if one.significant is False]
    flagged = [(one.category or 0) >= REPORTED_FROM_CATEGORY for one in cancer_free]
    return {
        "refused": proportion([one.refused for one in exams]),
        **_detection(exams, attrgetter("detections"), "", flagged),
        **_detection(
            exams,
            attrgetter("rule_detections"),
            "_of_rule",
            [any(found.reported for found in one.rule_detections) for one in cancer_free],
        ),
        "men_with_cancer_flagged": proportion(
            [(one.category or 0) >= REPORTED_FROM_CATEGORY for one in exams if one.significant]
        ),
        **_by_pirads(exams),
        "lesion_iou": _over(exams, mean, attrgetter("iou")),
    }


def _detection(
    exams: Sequence[ExamOutcome], detections: Callable[[ExamOutcome], list[Detection]], suffix: str, flagged: list[bool]
) -> dict[str, Any]:
    located = [one for one in exams if one.cancers is not None]
    found = sum(each.reported and each.finds_cancer for one in located for each in detections(one))

    def highest(exam: ExamOutcome) -> float:
        return max((each.probability for each in detections(exam)), default=0.0)

    truth = attrgetter("significant")
    figures = {
        "cancers_found": proportion(np.arange(sum(one.cancers or 0 for one in located)) < found),
        "false_lesions_an_exam": _over(
            located, mean, lambda one: sum(each.reported and not each.finds_cancer for each in detections(one))
        ),
        "cancer_free_men_flagged": proportion(flagged),
        "gland_auc": _over(exams, auc, truth, highest),
        "gland_balanced_accuracy": _over(exams, balanced_accuracy, truth, lambda one: highest(one) >= one.threshold),
    }
    return {name + suffix: figure for name, figure in figures.items()}


def _flags(exams: Sequence[ExamOutcome], flags: Callable[[ExamOutcome], list[Flag]]) -> tuple[list[str], Mask, Floats]:
    rows = [(one.patient, flag) for one in exams for flag in flags(one)]
    truths, scores = np.array([flag.truth for _, flag in rows], bool), np.array([flag.score for _, flag in rows], float)
    return [patient for patient, _ in rows], truths, scores


def _sextants(exams: Sequence[ExamOutcome]) -> dict[str, Any]:
    patients, truths, scores = _flags(exams, attrgetter("sextants"))
    return {"significant": proportion(truths), "auc": estimate(auc, patients, truths, scores)}


def _by_patient(flags: list[Flag]) -> list[Flag]:
    return [Flag(any(flag.truth for flag in flags), max(flag.score for flag in flags))] if flags else []


def _extension(exams: Sequence[ExamOutcome]) -> dict[str, Any]:
    exams = [one for one in exams if one.extension_reported is not None]
    figures: dict[str, Any] = {
        "reported_in_exams": proportion([bool(one.extension_reported) for one in exams]),
        "reported_in_cancer_free_men": proportion(
            [bool(one.extension_reported) for one in exams if one.significant is False]
        ),
    }
    levels: dict[str, Callable[[list[Flag]], list[Flag]]] = {"patient": _by_patient, "sextant": list}
    swept = [one for one in exams if one.extension_sweep]
    for level, pooled in levels.items():
        _, truths, calls = _flags(exams, lambda one, pooled=pooled: pooled(one.extension))  # type: ignore[misc]
        figures[f"{level}_sensitivity"] = proportion(calls[truths] > 0)
        figures[f"{level}_specificity"] = proportion(calls[~truths] == 0)
        for contact_mm in sorted({contact_mm for one in swept for contact_mm, _ in one.extension_sweep}):
            scored = _flags(swept, lambda one, pooled=pooled, mm=contact_mm: pooled(_highest_alpha(one, mm)))  # type: ignore[misc]
            figures[f"{level}_auc_over_alpha_at_{contact_mm:g}_mm"] = estimate(auc, *scored)
    return figures


def _highest_alpha(exam: ExamOutcome, contact_mm: float) -> list[Flag]:
    """Scores each sextant by the highest alpha that still flags it, which traces the ROC curve over alpha."""
    by_alpha = {alpha: flags for (mm, alpha), flags in exam.extension_sweep.items() if mm == contact_mm}
    return [
        Flag(flag.truth, max((alpha for alpha, flags in by_alpha.items() if flags[index].score), default=0.0))
        for index, flag in enumerate(exam.extension)
    ]
