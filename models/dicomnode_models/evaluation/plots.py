"""ROC, FROC and calibration plots, each with the contrast rule beside the model."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dicomnode.imaging.grid import Floats, Mask
from dicomnode_models.evaluation.outcomes import Outcomes
from dicomnode_models.evaluation.statistics import auc, proportion

_COLOURS = {"Model": "#0072B2", "Contrast rule": "#E69F00"}
_CALIBRATION_BINS = 5


@contextmanager
def _plot(path: Path, title: str, across: str, up: str) -> Iterator[Axes]:
    figure = Figure(figsize=(5, 5), layout="constrained")
    axes = figure.subplots()
    axes.set(title=title, xlabel=across, ylabel=up, ylim=(0, 1.02))
    yield axes
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=130)


def _counts_above(scores: Floats, hits: Mask) -> tuple[Floats, Floats]:
    """False and true calls at each threshold, from the highest down."""
    thresholds = np.r_[np.inf, np.unique(scores)[::-1]]
    false, true = (np.sort(scores[chosen]) for chosen in (~hits, hits))
    false_calls, true_calls = (np.subtract(len(one), np.searchsorted(one, thresholds)) for one in (false, true))
    return np.asarray(false_calls, float), np.asarray(true_calls, float)


def draw_plots(outcomes: Outcomes, folder: Path) -> None:
    """Draws those that the labels allow."""
    folder.mkdir(parents=True, exist_ok=True)
    findings = [one for one in outcomes.findings if one.significant is not None]
    labels = np.array([one.significant for one in findings], bool)
    if labels.any() and not labels.all():
        scores = dict(
            zip(_COLOURS, np.array([(one.probability, one.rule_probability) for one in findings]).T, strict=True)
        )
        title = f"{len(labels)} findings, {labels.sum()} significant"
        with _plot(folder / "roc.png", title, "1 - specificity", "Sensitivity") as axes:
            for name, score in scores.items():
                false, true = _counts_above(score, labels)
                axes.plot(
                    false / false[-1],
                    true / true[-1],
                    color=_COLOURS[name],
                    label=f"{name}, AUC {auc(labels, score):.2f}",
                )
        with _plot(
            folder / "calibration.png", title, "Predicted probability", "Share significant, with 95% interval"
        ) as axes:
            axes.plot((0, 1), (0, 1), ":", color="grey")
            for name, score in scores.items():
                bins = np.array_split(np.argsort(score), min(_CALIBRATION_BINS, len(score)))
                shares = [proportion(labels[rows]) or {} for rows in bins]
                errors = np.abs([np.subtract(share["interval"], share["value"]) for share in shares]).T
                values = [share["value"] for share in shares]
                axes.errorbar(
                    [score[rows].mean() for rows in bins], values, errors, fmt="o-", color=_COLOURS[name], label=name
                )

    exams = [one for one in outcomes.exams if one.cancers is not None]
    if cancers := sum(one.cancers or 0 for one in exams):
        with _plot(
            folder / "froc.png", f"{len(exams)} exams, {cancers} cancers", "False lesions an exam", "Cancers found"
        ) as axes:
            for name, kind in zip(_COLOURS, ("detections", "rule_detections"), strict=True):
                found = [each for one in exams for each in getattr(one, kind)]
                false, true = _counts_above(
                    np.array([e.probability for e in found]), np.array([e.finds_cancer for e in found], bool)
                )
                axes.step(false / len(exams), true / cancers, where="post", color=_COLOURS[name], label=name)
