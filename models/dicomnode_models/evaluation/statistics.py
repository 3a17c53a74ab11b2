"""Metrics, and their intervals by resampling patients."""

from collections.abc import Callable, Sequence
from typing import NotRequired, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dicomnode.imaging.grid import Floats, Mask

_RESAMPLES = 1000
_Z_95 = 1.959964
_RIDGE = 0.5


class Figure(TypedDict):
    """A measured value with its 95% interval, as the JSON and the bundle's record hold it."""

    value: float
    interval: NotRequired[list[float]]
    """One patient gives none."""
    count: int
    hits: NotRequired[int]
    """Of a proportion."""
    patients: NotRequired[int]
    """Of any other figure."""


def dice(first: Mask, second: Mask) -> float:
    """Two empty masks agree fully."""
    total = first.sum() + second.sum()
    return float(2 * (first & second).sum() / total) if total else 1.0


def iou(first: Mask, second: Mask) -> float:
    """Intersection over union."""
    overlap = dice(first, second)
    return overlap / (2 - overlap)


def auc(labels: Mask, scores: Floats) -> float:
    """Ties count half. NaN without both classes."""
    negatives = np.sort(scores[~labels])
    positives = scores[labels]
    if not len(negatives) or not len(positives):
        return np.nan
    below = np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")
    return float(below.mean() / 2 / len(negatives))


def calls_at_thresholds(labels: Mask, scores: Floats) -> tuple[Floats, Floats]:
    """The numbers of false and of true calls at each score, from none down to the lowest."""
    thresholds = np.r_[np.inf, np.unique(scores)[::-1]]

    def calls(chosen: Floats) -> Floats:
        return np.asarray(len(chosen) - np.searchsorted(np.sort(chosen), thresholds), float)

    return calls(scores[~labels]), calls(scores[labels])


def average_precision(labels: Mask, scores: Floats) -> float:
    """As PI-CAI defines it. A cancer with the score 0 was never found, and adds nothing. NaN without a cancer."""
    if not labels.any():
        return np.nan
    false_calls, true_calls = calls_at_thresholds(labels[scores > 0], scores[scores > 0])
    precision = true_calls[1:] / (true_calls[1:] + false_calls[1:])
    return float(np.diff(true_calls) @ precision / labels.sum())


def balanced_accuracy(labels: Mask, calls: Mask) -> float:
    """The mean of sensitivity and specificity. NaN without both classes."""
    if labels.all() or not labels.any():
        return np.nan
    return float((calls[labels].mean() + 1 - calls[~labels].mean()) / 2)


def mean(values: Floats) -> float:
    """As a metric for `estimate`."""
    return float(values.mean())


def geometric_mean(ratios: Floats) -> float:
    """Twice too large and half too small cancel out."""
    return float(np.exp(np.log(ratios).mean()))


def estimate(metric: Callable[..., float], patients: Sequence[str], *columns: ArrayLike) -> Figure | None:
    """A metric with its 95% percentile interval. One man's findings are alike, so they are drawn together."""
    arrays = [np.asarray(column) for column in columns]
    value = metric(*arrays) if patients else np.nan
    if np.isnan(value):
        return None
    numbers = {patient: number for number, patient in enumerate(dict.fromkeys(patients))}
    patient_of_row = np.array([numbers[patient] for patient in patients])
    rng = np.random.default_rng(0)
    resampled = []
    for _ in range(_RESAMPLES):
        times_drawn = np.bincount(rng.integers(len(numbers), size=len(numbers)), minlength=len(numbers))
        rows = np.repeat(np.arange(len(patients)), times_drawn[patient_of_row])
        resampled.append(metric(*(array[rows] for array in arrays)))
    figure = Figure(value=round(value, 4), count=len(patients), patients=len(numbers))
    if len(numbers) > 1:
        figure["interval"] = np.nanpercentile(resampled, (2.5, 97.5)).round(4).tolist()
    return figure


def proportion(hits: ArrayLike) -> Figure | None:
    """With Wilson's interval. Resampling would claim certainty for 3 out of 3."""
    count = np.size(hits)
    found = int(np.sum(hits))
    if not count:
        return None
    centre = (found + _Z_95**2 / 2) / (count + _Z_95**2)
    half = _Z_95 * np.sqrt(found * (count - found) / count + _Z_95**2 / 4) / (count + _Z_95**2)
    interval = [round(float(abs(end)), 4) for end in (centre - half, centre + half)]
    return Figure(value=round(found / count, 4), interval=interval, hits=found, count=count)


def fit_logistic(features: Floats, labels: Mask) -> NDArray[np.float64]:
    """Slopes, then the intercept. A slight ridge keeps them finite where the classes separate."""
    design = np.column_stack([features, np.ones(len(labels))])
    ridge = np.diag([_RIDGE] * (design.shape[1] - 1) + [1e-6])
    weights = np.zeros(design.shape[1])
    for _ in range(50):
        probability = 0.5 + 0.5 * np.tanh(design @ weights / 2)
        curvature = (design.T * probability * (1 - probability)) @ design + ridge
        weights -= np.linalg.solve(curvature, design.T @ (probability - labels) + ridge @ weights)
    return weights
