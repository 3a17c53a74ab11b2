"""Builds figures from lists of outcomes. A figure that the data cannot give is None, and is left out of its section."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Protocol, TypeVar

import numpy as np

from dicomnode_models.evaluation.outcomes import ExamOutcome, Flag
from dicomnode_models.evaluation.statistics import Figure, estimate, proportion

Section = dict[str, Figure]
"""Figures by name."""
Metric = Callable[..., float]


class _OfPatient(Protocol):
    @property
    def patient(self) -> str: ...


Item = TypeVar("Item", bound=_OfPatient)


def section(figures: Mapping[str, Figure | None]) -> Section:
    """Those that could be measured."""
    return {name: figure for name, figure in figures.items() if figure is not None}


def over(items: Sequence[Item], metric: Metric, *columns: Callable[[Item], float | None]) -> Figure | None:
    """A metric of the values that `columns` take from each item. An item that lacks one is left out."""
    kept = [item for item in items if all(column(item) is not None for column in columns)]
    values = [np.array([column(item) for item in kept]) for column in columns]
    return estimate(metric, [item.patient for item in kept], *values)


def over_flags(
    exams: Sequence[ExamOutcome], metric: Metric, flags_of: Callable[[ExamOutcome], Iterable[Flag]]
) -> Figure | None:
    """A metric of the truths and scores of several flags an exam."""
    patients = [exam.patient for exam in exams for _ in flags_of(exam)]
    flags = [flag for exam in exams for flag in flags_of(exam)]
    return estimate(metric, patients, [flag.truth for flag in flags], [float(flag.score) for flag in flags])


def accuracy(flags: Sequence[Flag], positive_from: float) -> dict[str, Figure | None]:
    """The four proportions of a test that is positive from this score on."""
    truths = np.array([flag.truth for flag in flags], bool)
    calls = np.array([flag.score >= positive_from for flag in flags], bool)
    return {
        "sensitivity": proportion(calls[truths]),
        "specificity": proportion(~calls[~truths]),
        "negative_predictive_value": proportion(~truths[~calls]),
        "positive_predictive_value": proportion(truths[calls]),
    }
