"""From outcomes to the figures that `evaluate` prints, and that the report and the model cards show."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter

import numpy as np

from dicomnode.imaging.grid import Floats, Mask
from dicomnode_models.data.labelled import Drawn
from dicomnode_models.evaluation.figures import Section, accuracy, over, over_flags, section
from dicomnode_models.evaluation.outcomes import (
    Detection,
    ExamOutcome,
    FindingOutcome,
    Flag,
    Outcomes,
    OutlineOutcome,
    highest_probability,
)
from dicomnode_models.evaluation.slices import slice_figures
from dicomnode_models.evaluation.statistics import (
    Figure,
    auc,
    average_precision,
    balanced_accuracy,
    estimate,
    geometric_mean,
    mean,
    proportion,
)
from dicomnode_prostate.plan import SIGNIFICANT_GRADE
from dicomnode_prostate.scoring import REPORTED_FROM_CATEGORY

CUT_OFFS = (3, 4)
"""The categories from which a study counts as positive, in the figures by study."""
UNKNOWN_SCANNER = "not stated"
_PIRADS_CUT_OFFS = (3, 4, 5)
_truth = attrgetter("significant")


@dataclass(frozen=True)
class Summary:
    """The figures of one run, with the outcomes behind them."""

    outcomes: Outcomes
    sections: dict[str, Section]
    """By the keys of `text.SECTIONS`. None is empty."""
    scanners: dict[str, Section]

    @classmethod
    def of(cls, outcomes: Outcomes) -> "Summary":
        scored = outcomes.scored
        sections = {
            "slices": slice_figures(outcomes.slices),
            "studies": _studies(scored),
            "radiologist": _beside_radiologist(scored),
            "picai": _picai(scored),
            "outlines": _outlines(outcomes.outlines),
            "findings": _findings([finding for finding in outcomes.findings if finding.significant is not None]),
            "exams": _exams(outcomes),
            "sextants": _sextants(scored),
            "extension": _extension(scored),
        }
        return cls(outcomes, {key: figures for key, figures in sections.items() if figures}, _scanners(outcomes))

    def as_json(self) -> dict[str, object]:
        """The object that `evaluate --json` prints. A key that would have no value is left out."""
        outcomes = self.outcomes
        dices = [outline.gland for outline in outcomes.outlines]
        finding_auc = self.sections.get("findings", {}).get("auc")
        scores = [finding.probability for finding in outcomes.findings]
        detections = [outcome.detections for outcome in outcomes.slices]
        values = {
            "out_of_fold": outcomes.out_of_fold,
            "gland_dice": round(float(np.mean(dices)), 4) if dices else None,
            "finding_scores": scores if outcomes.scores_in_file_order else None,
            "slice_detections": detections if outcomes.scores_in_file_order else None,
            "finding_auc": finding_auc["value"] if finding_auc else None,
            **self.sections,
            "scanners": self.scanners,
            "refused": [
                {"study": exam.record.name, "reason": exam.reason, "grade_group": exam.grade}
                for exam in outcomes.refused
            ],
            "unmatched": [
                {"name": item.name, "reason": item.reason, "grade_group": item.grade} for item in outcomes.unmatched
            ],
            "unreadable": [exam.reason for exam in outcomes.unreadable],
            "notes": outcomes.notes,
        }
        return {key: value for key, value in values.items() if value not in (None, {}, [])}


def _at_cut_offs(exams: Sequence[ExamOutcome], score: Callable[[ExamOutcome], int | None], suffix: str = "") -> Section:
    flags = [Flag(exam.significant, score(exam) or 0) for exam in exams if exam.significant is not None]
    return section(
        {
            f"{name}_from_{cut_off}{suffix}": figure
            for cut_off in CUT_OFFS
            for name, figure in accuracy(flags, cut_off).items()
        }
    )


def _studies(exams: Sequence[ExamOutcome]) -> Section:
    labels = [exam.significant for exam in exams if exam.significant is not None]
    return section({"significant": proportion(labels)}) | _at_cut_offs(exams, attrgetter("category"))


def _beside_radiologist(exams: Sequence[ExamOutcome]) -> Section:
    """On the studies that have a PI-RADS category, so that both are judged on the same men."""
    rated = [exam for exam in exams if exam.pirads]
    of_radiologist = _at_cut_offs(rated, attrgetter("pirads"), "_of_radiologist")
    return of_radiologist | _at_cut_offs(rated, attrgetter("category"), "_of_model")


def _picai(exams: Sequence[ExamOutcome]) -> Section:
    outlined = [exam for exam in exams if exam.overlap_results is not None]
    # A flag that scores 0 and is false changes nothing. It keeps a man without lesions among those resampled.
    precision = over_flags(outlined, average_precision, lambda exam: [*(exam.overlap_results or ()), Flag(False, 0)])
    if precision:
        precision["count"] -= len(outlined)
    return section({"auroc": over(exams, auc, _truth, attrgetter("probability")), "average_precision": precision})


def _scanners(outcomes: Outcomes) -> dict[str, Section]:
    scored: dict[str, list[ExamOutcome]] = defaultdict(list)
    for exam in outcomes.scored:
        scored[exam.record.scanner or UNKNOWN_SCANNER].append(exam)
    refused = [exam.record.scanner or UNKNOWN_SCANNER for exam in outcomes.refused]
    by_scanner = {}
    for scanner in sorted({*scored, *refused}):
        exams = scored[scanner]
        figures = {
            "refused": proportion([True] * refused.count(scanner) + [False] * len(exams)),
            "auroc": over(exams, auc, _truth, attrgetter("probability")),
        }
        by_scanner[scanner] = section(figures) | _studies(exams)
    return by_scanner


def _outlines(outlines: Sequence[OutlineOutcome]) -> Section:
    figures = {}
    for part in ("gland", "peripheral", "transition"):
        for drawn_by in Drawn:
            alike = [outline for outline in outlines if outline.drawn_by is drawn_by]
            figures[f"{part}_dice_{drawn_by}_masks"] = over(alike, mean, attrgetter(part))
    return section(figures)


def _by_pirads(items: Sequence[ExamOutcome | FindingOutcome]) -> dict[str, Figure | None]:
    def is_positive(cut_off: int, item: ExamOutcome | FindingOutcome) -> bool | None:
        return item.pirads >= cut_off if item.pirads else None

    return {
        f"balanced_accuracy_pirads_{cut_off}_or_more": over(
            items, balanced_accuracy, _truth, partial(is_positive, cut_off)
        )
        for cut_off in _PIRADS_CUT_OFFS
    }


def _auc_gain(labels: Mask, model: Floats, rule: Floats) -> float:
    """By how much one score's AUC exceeds another's, on the same cases."""
    return auc(labels, model) - auc(labels, rule)


def _findings(findings: Sequence[FindingOutcome]) -> Section:
    model = attrgetter("probability")
    rule = attrgetter("log_rule")
    figures = {
        "significant": proportion([_truth(finding) for finding in findings]),
        "auc": over(findings, auc, _truth, model),
        "auc_of_rule": over(findings, auc, _truth, rule),
        "auc_gain_over_rule": over(findings, _auc_gain, _truth, model, rule),
        "balanced_accuracy": over(
            findings, balanced_accuracy, _truth, lambda finding: finding.probability >= finding.threshold
        ),
        "balanced_accuracy_of_rule": over(
            findings, balanced_accuracy, _truth, lambda finding: finding.rule_probability >= finding.threshold
        ),
        **_by_pirads(findings),
        "brier_score": over(findings, mean, lambda finding: (finding.probability - _truth(finding)) ** 2),
        "brier_score_of_rule": over(findings, mean, lambda finding: (finding.rule_probability - _truth(finding)) ** 2),
    }
    for category in range(1, 6):
        labels = [_truth(finding) for finding in findings if finding.category == category]
        figures[f"significant_in_category_{category}"] = proportion(labels)
    return section(figures)


def _exams(outcomes: Outcomes) -> Section:
    """A refusal never flatters a figure here: its cancers count as missed, and it counts as no man cleared."""
    scored = outcomes.scored
    cancer_free = [exam for exam in scored if exam.significant is False]
    flagged_by_rule = [any(found.reported for found in exam.rule_detections) for exam in cancer_free]
    low_pirads = [exam for exam in scored if exam.pirads and exam.pirads < REPORTED_FROM_CATEGORY]
    refused_cancers = sum((exam.grade or 0) >= SIGNIFICANT_GRADE for exam in outcomes.refused)
    errors = [(exam.patient, error) for exam in scored for error in exam.size_errors]
    measured = [patient for patient, _ in errors]
    figures = {
        "refused": proportion([True] * len(outcomes.refused) + [False] * len(scored)),
        **_detection(outcomes, attrgetter("detections"), ""),
        "cancer_free_men_flagged": proportion([exam.flagged for exam in cancer_free]),
        "men_with_pirads_1_or_2_flagged": proportion([exam.flagged for exam in low_pirads]),
        "men_with_cancer_flagged": proportion(
            [exam.flagged for exam in scored if exam.significant] + [False] * refused_cancers
        ),
        **_detection(outcomes, attrgetter("rule_detections"), "_of_rule"),
        "cancer_free_men_flagged_of_rule": proportion(flagged_by_rule),
        "gland_balanced_accuracy_by_targets": over(scored, balanced_accuracy, _has_cancer_in_target, _calls_a_target),
        **_by_pirads(scored),
        "lesion_iou": over(scored, mean, attrgetter("iou")),
        "lesion_volume_over_reader": estimate(geometric_mean, measured, [error.volume_ratio for _, error in errors]),
        "lesion_size_minus_reader_mm": estimate(mean, measured, [error.size_difference_mm for _, error in errors]),
    }
    return section(figures)


def _has_cancer_in_target(exam: ExamOutcome) -> bool | None:
    return any(flag.truth for flag in exam.marked) if exam.marked else None


def _calls_a_target(exam: ExamOutcome) -> bool:
    return any(flag.score >= exam.threshold for flag in exam.marked)


def _detection(
    outcomes: Outcomes, detections: Callable[[ExamOutcome], list[Detection]], suffix: str
) -> dict[str, Figure | None]:
    def false_lesions(exam: ExamOutcome) -> int | None:
        count = sum(detection.reported and not detection.finds_cancer for detection in detections(exam))
        return count if exam.cancers_complete else None

    def highest(exam: ExamOutcome) -> float:
        return highest_probability(detections(exam))

    scored = outcomes.scored
    found = sum(detection.reported and detection.finds_cancer for exam in scored for detection in detections(exam))
    cancers = sum(exam.cancers for exam in outcomes.exams)
    figures = {
        "cancers_found": proportion(np.arange(cancers) < found),
        "false_lesions_an_exam": over(scored, mean, false_lesions),
        "gland_auc": over(scored, auc, _truth, highest),
        "gland_balanced_accuracy": over(
            scored, balanced_accuracy, _truth, lambda exam: highest(exam) >= exam.threshold
        ),
    }
    return {name + suffix: figure for name, figure in figures.items()}


def _sextants(exams: Sequence[ExamOutcome]) -> Section:
    truths = [flag.truth for exam in exams for flag in exam.sextants]
    return section({"significant": proportion(truths), "auc": over_flags(exams, auc, attrgetter("sextants"))})


def _by_patient(flags: list[Flag]) -> list[Flag]:
    return [Flag(any(flag.truth for flag in flags), max(flag.score for flag in flags))] if flags else []


def _extension(exams: Sequence[ExamOutcome]) -> Section:
    judged = [exam for exam in exams if exam.extension_reported is not None]
    cancer_free = [exam for exam in judged if exam.significant is False]
    figures = {
        "reported_in_exams": proportion([bool(exam.extension_reported) for exam in judged]),
        "reported_in_cancer_free_men": proportion([bool(exam.extension_reported) for exam in cancer_free]),
    }
    levels: dict[str, Callable[[list[Flag]], list[Flag]]] = {"patient": _by_patient, "sextant": list}
    swept = [exam for exam in judged if exam.extension_sweep]
    for level, pooled in levels.items():
        proportions = accuracy([flag for exam in judged for flag in pooled(exam.extension)], positive_from=1)
        figures[f"{level}_sensitivity"] = proportions["sensitivity"]
        figures[f"{level}_specificity"] = proportions["specificity"]
        for contact_mm in sorted({contact_mm for exam in swept for contact_mm, _ in exam.extension_sweep}):
            flags_of = partial(_by_highest_alpha, contact_mm, pooled)
            figures[f"{level}_auc_over_alpha_at_{contact_mm:g}_mm"] = over_flags(swept, auc, flags_of)
    return section(figures)


def _by_highest_alpha(contact_mm: float, pooled: Callable[[list[Flag]], list[Flag]], exam: ExamOutcome) -> list[Flag]:
    """Scores each sextant by the highest alpha that still flags it, which traces the ROC curve over alpha."""
    by_alpha = {alpha: flags for (length_mm, alpha), flags in exam.extension_sweep.items() if length_mm == contact_mm}
    scored = []
    for index, labelled in enumerate(exam.extension):
        flagging = [alpha for alpha, flags in by_alpha.items() if flags[index].score]
        scored.append(Flag(labelled.truth, max(flagging, default=0.0)))
    return pooled(scored)
