"""The rules that give a category: from the model's probability, or from a reader's scores by PI-RADS v2.1."""

from collections.abc import Sequence
from typing import Literal

from dicomnode_prostate.anatomy.zones import Zone

REPORTED_FROM_CATEGORY = 3
LARGE_LESION_MM = 15.0
"""From this size on, a lesion of category 4 is of category 5."""
RAISED_PSA_DENSITY = 0.15
DOUBTFUL_SHARE_OUTSIDE = 0.1
"""With this much of a lesion outside the gland, either it extends or an outline is wrong. Nothing says which."""

DwiScore = Literal[1, 2, 3, 4, 5, "X"]
"""X is the score of diffusion images that are missing or too poor to read."""


def estimated_category(probability: float, thresholds: Sequence[float]) -> int:
    """1, 2, 3, or 4 for "4 or more". The thresholds are the lowest probabilities of categories 2, 3 and 4."""
    return 1 + sum(probability >= threshold for threshold in thresholds)


def category_by_size(category: int, size_mm: float) -> int:
    """Size alone decides between 4 and 5. The model's extension is unvalidated, and raises nothing."""
    if category < 4:
        return category
    return 5 if size_mm >= LARGE_LESION_MM else 4


def rounded_between(value: float, limits: Sequence[float], digits: int) -> float:
    """Rounds a number, but never across a limit, so that it cannot contradict what was decided from it."""
    rounded = round(value, digits)
    crossed = sum(rounded >= limit for limit in limits) - sum(value >= limit for limit in limits)
    if crossed > 0:
        return round(rounded - 10.0**-digits, digits)
    if crossed < 0:
        return round(rounded + 10.0**-digits, digits)
    return rounded


def pi_rads_category(zone: Zone, t2: int | None, dwi: DwiScore | None, enhances: bool | None) -> int | None:
    """The category that the scores give, or None while one that it needs is missing.

    Without contrast images, `enhances` is None, and a category of 3 stays 3.
    """
    if dwi == "X":
        return _raised_by_enhancement(t2, enhances)
    if zone == "peripheral":
        return _raised_by_enhancement(dwi, enhances)
    if t2 not in (2, 3):
        return t2
    if dwi is None:
        return None
    if t2 == 2:
        return 3 if dwi >= 4 else 2
    return 4 if dwi == 5 else 3


def _raised_by_enhancement(score: int | None, enhances: bool | None) -> int | None:
    return 4 if score == 3 and enhances else score
