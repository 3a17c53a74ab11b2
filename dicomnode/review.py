"""A reader's report, and what a pipeline gives the page on which the reader writes it. Nothing here knows any organ."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Generic, Self, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, field_validator

from dicomnode.errors import UsageError

if TYPE_CHECKING:
    from dicomnode.imaging.grid import Grid, Mask, Shape
    from dicomnode.imaging.volume import Volume

STUDY = "study"
"""The key in `Review.scores` of the scores that belong to the whole study."""
ADDED_PREFIX = "added_"
"""An item that the reader adds has the key `added_1`, `added_2`, and so on."""
MAX_KEYS = 64
MAX_RUNS = 200_000

Key = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{1,64}$")]
ReviewerName = Annotated[str, Field(min_length=1, max_length=64, pattern=r"^[^\x00-\x1f\x7f\\]+$")]
Colour = tuple[int, int, int]
Cell = str | float | bool | None
F = TypeVar("F")


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Outline(_Record):
    """A mask on `Viewer.grid`, as runs of voxels."""

    runs: tuple[NonNegativeInt, ...] = Field(default=(), max_length=2 * MAX_RUNS)
    """Start, length, start, length... A start is `(slice * rows + row) * columns + column`."""

    @field_validator("runs")
    @classmethod
    def _comes_in_pairs(cls, runs: tuple[int, ...]) -> tuple[int, ...]:
        if len(runs) % 2:
            raise ValueError("each run needs a start and a length")
        return runs

    @classmethod
    def of(cls, mask: "Mask") -> Self:
        """The runs of a mask."""
        padded = np.concatenate([[False], mask.ravel(), [False]])
        edges = np.flatnonzero(padded[1:] != padded[:-1])
        edges[1::2] -= edges[::2]
        return cls(runs=tuple(edges.tolist()))

    def mask(self, shape: "Shape") -> "Mask":
        """The mask of these runs. Raises UsageError if they were made for a larger grid."""
        mask = np.zeros(shape, bool)
        voxels = mask.ravel()
        if sum(self.runs[1::2]) > voxels.size:
            raise UsageError("an outline has more voxels than the images")
        for start, length in zip(self.runs[::2], self.runs[1::2], strict=True):
            if start + length > voxels.size:
                raise UsageError("an outline reaches beyond the images")
            voxels[start : start + length] = True
        return mask


class Review(_Record):
    """All that a reader says about one analysis. A draft and a released report have this same form."""

    reviewer: ReviewerName | None = None
    """None in a draft, and for outlines that came from a file."""
    accepted: tuple[Key, ...] = Field(default=(), max_length=MAX_KEYS)
    """Items that the reader has ticked. It only keeps track of a draft: every item that is not rejected is reported."""
    rejected: tuple[Key, ...] = Field(default=(), max_length=MAX_KEYS)
    outlines: dict[Key, Outline] = Field(default_factory=dict, max_length=MAX_KEYS)
    """By the key of a layer that was redrawn, or of an item that was added."""
    scores: dict[Key, Annotated[dict[Key, Key], Field(max_length=MAX_KEYS)]] = Field(
        default_factory=dict, max_length=MAX_KEYS
    )
    """By the key of an item or STUDY, then by `Score.key`: the `Option.value` that the reader chose."""


def added_number(key: str) -> int | None:
    """The number in the key of an added item, or None for any other key."""
    match = re.fullmatch(f"{ADDED_PREFIX}([1-9][0-9]*)", key)
    return int(match[1]) if match else None


@dataclass(frozen=True)
class Option:
    """One value that a score can take."""

    value: str
    label: str


@dataclass(frozen=True)
class Score:
    """A question with fixed answers. A reader may always leave it open."""

    key: str
    label: str
    options: tuple[Option, ...]
    hint: str = ""
    """A line to show beside it, such as what holds while it is left open."""
    needs_earlier_study: bool = False
    """It is asked only where there is an earlier study to compare with."""


@dataclass(frozen=True)
class Measurement:
    """A value as the page shows it."""

    label: str
    text: str
    """With its unit."""
    marked: bool = False
    """It should catch the reader's eye."""


class Outcome(StrEnum):
    """What became of an item."""

    ACCEPTED = "accepted"
    REJECTED = "rejected"
    ADDED = "added"


@dataclass(frozen=True)
class ReviewItem:
    """Something that a reader accepts, rejects or has added."""

    key: str
    text: str
    """All about it in one line."""
    slice_index: int | None = None
    """The slice of `Viewer.grid` that shows it best."""
    facts: Mapping[str, Cell] = field(default_factory=dict)
    """Its cells in the table of decisions, by the names in `Pipeline.decision_columns`."""
    title: str = ""
    """A few words that can stand in place of `text` where `measurements` are shown too."""
    measurements: tuple[Measurement, ...] = ()
    badge: str = ""
    """Its verdict in a character or two, such as a category."""
    scores: tuple[Score, ...] = ()
    centre: tuple[int, int, int] | None = None
    """A voxel of `Viewer.grid` in its middle."""
    outcome: Outcome = Outcome.ACCEPTED


class LayerKind(StrEnum):
    """What a layer outlines. A viewer turns each kind on and off."""

    ORGAN = "organ"
    PART = "part"
    """A part of the organ, such as a zone."""
    ITEM = "item"
    """It has the key of its item."""
    DETAIL = "detail"


@dataclass(frozen=True)
class Layer:
    """An outline that a viewer draws over the images."""

    key: str
    label: str
    kind: LayerKind
    colour: Colour
    outline: Outline
    editable: bool = False
    """The reader may put another outline under this key in `Review.outlines`."""
    rejected: bool = False


@dataclass(frozen=True)
class Measured(Generic[F]):
    """A draft as the page shows it."""

    findings: F
    """What a release of this draft would report."""
    headline: str
    items: tuple[ReviewItem, ...] = ()
    """Those of the analysis, rejected or not, and then the added ones."""
    layers: tuple[Layer, ...] = ()
    scores: tuple[Score, ...] = ()
    """Those of the whole study."""
    measurements: tuple[Measurement, ...] = ()
    """Those of the whole study."""
    warnings: tuple[str, ...] = ()
    """Sentences that the reader must not miss."""
    notes: tuple[str, ...] = ()
    """Sentences on the images and the technique."""
    unfinished: tuple[str, ...] = ()
    """Why the draft cannot be released yet. Items that are neither accepted nor rejected are not listed here."""


@dataclass(frozen=True)
class ViewerImage:
    """One image series, in its true units."""

    key: str
    label: str
    volume: "Volume"
    """On its own grid, upright: slices run to the head, rows to the back and columns to the patient's left."""
    window: tuple[float, float]
    """The values that are black and white at first."""
    unit: str = ""
    """Empty where the values have no physical meaning."""
    series_number: int | None = None
    image_numbers: tuple[int | None, ...] = ()
    """For each slice, as the PACS shows it. Empty where they are not known."""


@dataclass(frozen=True)
class Viewer:
    """The images of an analysis. They stay the same whatever the reader does."""

    images: tuple[ViewerImage, ...]
    first_voxel: tuple[int, int, int]
    """A voxel of `grid`. The viewer opens on its slice, and its other views pass through it."""
    centre_lps_mm: tuple[float, float, float]
    field_mm: float
    """The width that the viewer shows at first, around `centre_lps_mm`."""
    can_add: bool = False
    """Whether `Pipeline.outline_at` works on this analysis."""

    @property
    def grid(self) -> "Grid":
        """The first image's. Every outline lies on it."""
        return self.images[0].volume.grid


@dataclass(frozen=True)
class Decision:
    """A row of the table of decisions."""

    item: str
    outcome: Outcome
    models: str | None
    facts: Mapping[str, Cell]


@dataclass(frozen=True)
class ComparedItem:
    """An item of an earlier study, of the current one, or of both."""

    key: str | None
    """Of the current item. None where an earlier item has no match."""
    text: str


@dataclass(frozen=True)
class Comparison:
    """An earlier study of the same patient, beside the current one."""

    summary: str
    items: tuple[ComparedItem, ...] = ()
