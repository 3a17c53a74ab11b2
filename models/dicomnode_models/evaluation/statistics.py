"""Metrics, and their intervals by resampling patients."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dicomnode.imaging.grid import Floats, Mask

_RESAMPLES = 1000
_Z_95 = 1.959964
_RIDGE = 0.5

Figure = dict[str, Any]


def dice(first: Mask, second: Mask) -> float:
    total = first.sum() + second.sum()
    return float(2 * (first & second).sum() / total) if total else 1.0


def iou(first: Mask, second: Mask) -> float:
    overlap = dice(first, second)
    return overlap / (2 - overlap)


def auc(labels: Mask, scores: Floats) -> float:
    """Ties count half. NaN without both classes."""
    negatives, positives = np.sort(scores[~labels]), scores[labels]
    if not len(negatives) or not len(positives):
        return np.nan
    below = np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")
    return float(below.mean() / 2 / len(negatives))


def balanced_accuracy(labels: Mask, calls: Mask) -> float:
    if labels.all() or not labels.any():
        return np.nan
    return float((calls[labels].mean() + 1 - calls[~labels].mean()) / 2)


def mean(values: Floats) -> float:
    return float(values.mean())


def estimate(metric: Callable[..., float], patients: Sequence[str], *columns: ArrayLike) -> Figure | None:
    """A metric with its 95% percentile interval. One man's findings are alike, so they are drawn together."""
    arrays = [np.asarray(column) for column in columns]
    if not len(patients) or np.isnan(value := metric(*arrays)):
        return None
    rows_by_patient: dict[str, list[int]] = defaultdict(list)
    for row, patient in enumerate(patients):
        rows_by_patient[patient].append(row)
    groups, rng = list(rows_by_patient.values()), np.random.default_rng(0)
    draws = (
        [row for pick in rng.integers(len(groups), size=len(groups)) for row in groups[pick]] for _ in range(_RESAMPLES)
    )
    interval = np.nanpercentile([metric(*(array[rows] for array in arrays)) for rows in draws], (2.5, 97.5))
    return {
        "value": round(value, 4),
        "interval": interval.round(4).tolist() if len(groups) > 1 else None,
        "count": len(patients),
        "patients": len(groups),
    }


def proportion(hits: ArrayLike) -> Figure | None:
    """With Wilson's interval. Resampling would claim certainty for 3 out of 3."""
    count, found = np.size(hits), int(np.sum(hits))
    if not count:
        return None
    centre = (found + _Z_95**2 / 2) / (count + _Z_95**2)
    half = _Z_95 * np.sqrt(found * (count - found) / count + _Z_95**2 / 4) / (count + _Z_95**2)
    interval = [round(float(abs(end)), 4) for end in (centre - half, centre + half)]
    return {"value": round(found / count, 4), "interval": interval, "hits": found, "count": count}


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
