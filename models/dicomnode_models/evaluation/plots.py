"""ROC, FROC and calibration plots, each with the contrast rule beside the model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dicomnode.imaging.grid import Floats, Mask
from dicomnode_models.evaluation.outcomes import ExamOutcome, FindingOutcome, Outcomes, highest_probability
from dicomnode_models.evaluation.statistics import auc, calls_at_thresholds, proportion
from dicomnode_models.evaluation.summary import CUT_OFFS

PLOT_FILES = ("categories.png", "study-roc.png", "froc.png", "roc.png", "calibration.png")
NOTHING_TO_PLOT = (
    "No plot was drawn: that needs studies with a biopsy result, or marked findings with and without cancer."
)
_MODEL = "Model"
_RULE = "Contrast rule"
_RADIOLOGIST = "Radiologist"
_COLOURS = {_MODEL: "#0072B2", _RULE: "#E69F00", _RADIOLOGIST: "#009E73"}
_CALIBRATION_BINS = 5


def draw_plots(outcomes: Outcomes, folder: Path) -> list[Path]:
    """Draws those that the labels allow, and returns their files. It makes the folder only if there is one."""
    paths = [folder / name for name in PLOT_FILES]
    categories, study_roc, froc, roc, calibration = paths
    for path in paths:
        path.unlink(missing_ok=True)
    exams = [exam for exam in outcomes.scored if exam.significant is not None]
    if exams:
        _draw_categories(exams, categories)
    if len({exam.significant for exam in exams}) == 2:
        _draw_study_roc(exams, study_roc)
    complete = [exam for exam in outcomes.exams if exam.cancers_complete]
    if any(exam.cancers for exam in complete):
        _draw_froc(complete, froc)
    findings = [finding for finding in outcomes.findings if finding.significant is not None]
    if len({finding.significant for finding in findings}) == 2:
        _draw_findings(findings, roc, calibration)
    return [path for path in paths if path.exists()]


@contextmanager
def _plot(
    path: Path, title: str, across: str, up: str, legend_at: Literal["lower right", "best"] = "lower right"
) -> Iterator[Axes]:
    figure = Figure(figsize=(5, 4.6), layout="constrained")
    axes = figure.subplots()
    axes.set(title=title, xlabel=across, ylabel=up)
    axes.spines[["top", "right"]].set_visible(False)
    yield axes
    axes.legend(loc=legend_at, fontsize=9)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=150)


def _draw_categories(exams: Sequence[ExamOutcome], path: Path) -> None:
    with _plot(path, f"{len(exams)} studies by category", "The model's category", "Studies", "best") as axes:
        for significant, offset, colour in ((False, -0.2, "#999999"), (True, 0.2, "#D55E00")):
            counts = np.bincount([exam.category or 0 for exam in exams if exam.significant == significant], minlength=6)
            label = "Significant cancer" if significant else "No significant cancer"
            axes.bar_label(axes.bar(np.arange(1, 6) + offset, counts[1:], 0.4, color=colour, label=label))
        axes.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
        axes.margins(y=0.25)


def _roc_curve(axes: Axes, name: str, labels: Mask, scores: Floats) -> None:
    false_calls, true_calls = calls_at_thresholds(labels, scores)
    label = f"{name}, AUC {auc(labels, scores):.2f}"
    style = "-" if name == _MODEL else "--"
    axes.plot(false_calls / false_calls[-1], true_calls / true_calls[-1], style, color=_COLOURS[name], label=label)


def _draw_study_roc(exams: Sequence[ExamOutcome], path: Path) -> None:
    labels = np.array([exam.significant for exam in exams], bool)
    title = f"{len(labels)} studies, {labels.sum()} with significant cancer"
    with _plot(path, title, "1 - specificity", "Sensitivity") as axes:
        _roc_curve(axes, _MODEL, labels, np.array([exam.probability for exam in exams]))
        _roc_curve(axes, _RULE, labels, np.array([highest_probability(exam.rule_detections) for exam in exams]))
        _operating_points(axes, _MODEL, labels, np.array([exam.category for exam in exams]))
        rated = np.array([bool(exam.pirads) for exam in exams])
        if labels[rated].any() and not labels[rated].all():
            _operating_points(axes, _RADIOLOGIST, labels[rated], np.array([exam.pirads or 0 for exam in exams])[rated])


def _operating_points(axes: Axes, name: str, labels: Mask, categories: Floats) -> None:
    for cut_off, marker in zip(CUT_OFFS, "os", strict=True):
        calls = categories >= cut_off
        point = (calls[~labels].mean(), calls[labels].mean())
        # The radiologist's are larger, so that both show where they coincide.
        size = 12 if name == _RADIOLOGIST else 7
        label = f"{name}, from category {cut_off}"
        axes.plot(*point, marker, color=_COLOURS[name], fillstyle="none", markersize=size, label=label)


def _draw_froc(exams: Sequence[ExamOutcome], path: Path) -> None:
    cancers = sum(exam.cancers for exam in exams)
    with _plot(path, f"{len(exams)} exams, {cancers} cancers", "False lesions an exam", "Cancers found") as axes:
        by_name = {
            _MODEL: [detection for exam in exams for detection in exam.detections],
            _RULE: [detection for exam in exams for detection in exam.rule_detections],
        }
        for name, detections in by_name.items():
            hits = np.array([detection.finds_cancer for detection in detections], bool)
            false_calls, true_calls = calls_at_thresholds(hits, np.array([found.probability for found in detections]))
            axes.step(false_calls / len(exams), true_calls / cancers, where="post", color=_COLOURS[name], label=name)
        axes.set_ylim(0, 1.02)


def _draw_findings(findings: Sequence[FindingOutcome], roc: Path, calibration: Path) -> None:
    labels = np.array([finding.significant for finding in findings], bool)
    by_name = {
        _MODEL: np.array([finding.probability for finding in findings]),
        _RULE: np.array([finding.rule_probability for finding in findings]),
    }
    title = f"{len(labels)} findings, {labels.sum()} significant"
    with _plot(roc, title, "1 - specificity", "Sensitivity") as axes:
        for name, scores in by_name.items():
            _roc_curve(axes, name, labels, scores)
    with _plot(calibration, title, "Predicted probability", "Share significant, with 95% interval") as axes:
        axes.plot((0, 1), (0, 1), ":", color="grey")
        for name, scores in by_name.items():
            _calibration_curve(axes, name, labels, scores)


def _calibration_curve(axes: Axes, name: str, labels: Mask, scores: Floats) -> None:
    bins = np.array_split(np.argsort(scores), min(_CALIBRATION_BINS, len(scores)))
    shares = [share for share in (proportion(labels[rows]) for rows in bins) if share]
    values = [share["value"] for share in shares]
    errors = np.abs(np.array([share["interval"] for share in shares]).T - values)
    axes.errorbar([scores[rows].mean() for rows in bins], values, errors, fmt="o-", color=_COLOURS[name], label=name)
