"""Which of several usable stacks is the better one, and why."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from dicomnode.imaging.header import Header
from dicomnode.imaging.stack import Stack
from dicomnode.imaging.study import order
from dicomnode_prostate.selection.roles import is_axial, is_fat_suppressed, words_of

# As in `roles`, the limits lie just beside round values.
_WIDE_FIELD_MM = 277
_USUAL_SLICE_MM = (1.9, 5.1)

# Siemens writes ND, for "no distortion correction", into the type and the name of such a copy.
_UNCORRECTED_WORDS = {"ND", "NODIS", "NODIST", "UNCORR", "UNCORRECTED"}
_CORRECTED_TYPES = {"DIS2D", "DIS3D"}
# GE keeps the conventional reconstruction as "ORIG: ..." beside the one that radiologists read.
_KEPT_BESIDE_WORDS = {"ORIG", "ORIGINAL", "CONV", "CONVENTIONAL", "NODL", "NONDL", "UNFILTERED", "UNFILT"}
_DEEP_LEARNING_WORDS = {"DL", "DLR", "ARDL", "DRB", "DRG", "DRS", "AICE", "PIQE", "SMARTSPEED"}
_NEGATIONS = {"NO", "NON", "WITHOUT", "OFF"}
_COIL_FILTER_WORDS = {"NORM", "PURE", "SCIC", "SCENIC", "CLEAR"}


class Preference(NamedTuple):
    """One ground for taking a stack before another."""

    score: Callable[[Stack], float]
    why: str
    """What the better stack has, as words that follow "it"."""
    tolerance: float = 0.0


@dataclass
class Ranking:
    """Picks the best of several stacks, and remembers on what ground each of the others lost."""

    lost_by: dict[Stack, Preference] = field(default_factory=dict)

    def best(self, stacks: Sequence[Stack], preferences: Sequence[Preference]) -> Stack | None:
        """Each preference decides only among those that the earlier ones left equal. Then the latest wins."""
        remaining = list(stacks)
        for preference in preferences if len(remaining) > 1 else ():
            scores = {stack: preference.score(stack) for stack in remaining}
            enough = max(scores.values()) - preference.tolerance
            remaining = [stack for stack, score in scores.items() if score >= enough]
            for stack in scores.keys() - remaining:
                self.lost_by.setdefault(stack, preference)
        return max(remaining, key=lambda stack: (order(stack.header), stack.repeats), default=None)


def _labels(header: Header) -> set[str]:
    return words_of(header.series_description) | set(header.image_type)


def _is_corrected(stack: Stack) -> bool:
    """Siemens' derived maps can be typed both ways, and are then corrected."""
    header = stack.header
    is_typed_uncorrected = "ND" in header.image_type and _CORRECTED_TYPES.isdisjoint(header.image_type)
    return not is_typed_uncorrected and _UNCORRECTED_WORDS.isdisjoint(words_of(header.series_description))


def _reconstruction_rank(stack: Stack) -> int:
    words = words_of(stack.header.series_description)
    names_deep_learning = bool(_labels(stack.header) & _DEEP_LEARNING_WORDS)
    if words & _KEPT_BESIDE_WORDS or (names_deep_learning and words & _NEGATIONS):
        return -1
    return int(names_deep_learning)


def _has_small_field(stack: Stack) -> bool:
    return bool(min(stack.grid.shape[1:] * stack.grid.spacing_mm[1:]) < _WIDE_FIELD_MM)


def _has_usual_slices(stack: Stack) -> bool:
    return bool(_USUAL_SLICE_MM[0] <= stack.grid.spacing_mm[0] <= _USUAL_SLICE_MM[1])


_CORRECTED = Preference(_is_corrected, "is corrected for distortion")
_MAIN_RECONSTRUCTION = Preference(_reconstruction_rank, "is the reconstruction that is meant for reading")
_FILTERED = (
    Preference(lambda stack: bool(_CORRECTED_TYPES & set(stack.header.image_type)), _CORRECTED.why),
    Preference(lambda stack: bool(_labels(stack.header) & _COIL_FILTER_WORDS), "is corrected for the coil's profile"),
    Preference(lambda stack: not stack.header.is_lossy, "has lost nothing to compression"),
)

BETTER_TWIN = (_CORRECTED, _MAIN_RECONSTRUCTION, *_FILTERED)
"""Scanners keep several reconstructions of one acquisition."""

BETTER_T2 = (
    Preference(lambda stack: not is_fat_suppressed(stack.header), "has no fat suppression"),
    Preference(_has_small_field, "has a small field of view"),
    Preference(is_axial, "was acquired in the axial plane"),
    Preference(_has_usual_slices, "has slices of 2 to 5 mm"),
    _CORRECTED,
    _MAIN_RECONSTRUCTION,
    Preference(lambda stack: "DERIVED" not in stack.header.image_type, "is not derived from another series"),
    *_FILTERED,
)
