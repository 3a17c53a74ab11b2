"""What a pipeline picks from a study and why, and the one decision on whether a study can be analysed."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Protocol

from dicomnode.clinical import Offer
from dicomnode.errors import MIXED_PATIENTS
from dicomnode.imaging.instance import Instance
from dicomnode.imaging.stack import Stack
from dicomnode.imaging.study import Study


class Rating(StrEnum):
    """How complete the images are. It sets how long the node waits for more."""

    COMPLETE = "complete"
    """Everything is there as the scanner made it."""
    USABLE = "usable"
    """An input has to be derived."""
    INSUFFICIENT = "insufficient"
    NOT_MINE = "not mine"


class Cause(StrEnum):
    """Why a study cannot be analysed in full."""

    OTHER_ANATOMY = "other anatomy"
    """The study is not for this pipeline, and gets no result."""
    MIXED_PATIENTS = "mixed patients"
    """There is no chart that a result could safely join."""
    MISSING_IMAGES = "missing images"
    UNSUITABLE = "unsuitable"
    """The models were not made for such a case. The pipeline may still report in part."""
    ORGAN_REMOVED = "organ removed"


@dataclass(frozen=True)
class Verdict:
    """What became of one series."""

    role: str
    """What the series is, such as "axial T2" or "localizer"."""
    chosen: bool
    reason: str


@dataclass(frozen=True)
class SeriesRow:
    """One line of the table of series that `inspect` and the page show."""

    number: int
    images: int
    description: str
    role: str
    chosen: bool
    reason: str


_NOT_AN_IMAGE = Verdict("other", False, "not an image")
_CAUSE_OF_RATING = {Rating.NOT_MINE: Cause.OTHER_ANATOMY, Rating.INSUFFICIENT: Cause.MISSING_IMAGES}


@dataclass(frozen=True)
class Choice:
    """The images that a pipeline takes from a study, and whether it can analyse them."""

    rating: Rating
    reason: str | None
    """The cause in words."""
    verdicts: Mapping[str, Verdict]
    """For every series, by Series Instance UID."""
    inputs: Mapping[str, Stack] = field(default_factory=dict)
    """All that the analysis reads, by the pipeline's own names."""
    notes: tuple[str, ...] = ()
    """For the report."""
    cause: Cause | None = None
    """None for a study that can be analysed. If it is left out, it follows from the rating and the reason."""
    offers: Mapping[str, Offer] = field(default_factory=dict)
    """By the name of the clinical field."""
    warnings: tuple[str, ...] = ()
    """Notes that the reader must not miss."""

    def __post_init__(self) -> None:
        if self.cause is None and (self.reason or not self.has_all_images):
            object.__setattr__(self, "cause", _CAUSE_OF_RATING.get(self.rating, Cause.UNSUITABLE))

    @property
    def analysable(self) -> bool:
        """Whether the whole analysis can run."""
        return self.cause is None

    @property
    def has_all_images(self) -> bool:
        """Whether there is nothing to wait for. The study may still be refused for another cause."""
        return self.rating in (Rating.COMPLETE, Rating.USABLE)

    @property
    def summary(self) -> str:
        """The decision as one line."""
        if self.cause is None:
            return f"Rated {self.rating}"
        if self.cause in _CAUSE_OF_RATING.values():
            return f"Rated {self.rating}: {self.reason}"
        return f"Refused: {self.reason}"

    @property
    def instances(self) -> list[Instance]:
        """The objects that the inputs come from, each once."""
        slices = (image for _, stack in sorted(self.inputs.items()) for image in stack.instances)
        return list({image.header.sop_instance_uid: image for image in slices}.values())

    def identity(self, study: Study) -> Instance:
        """The image whose patient and study a result joins."""
        if self.inputs:
            return next(iter(self.inputs.values())).instances[0]
        return study.series[0].instances[0]

    def rows(self, study: Study) -> list[SeriesRow]:
        """A row for each series."""
        rows = []
        for series in study.series:
            header = series.header
            verdict = self.verdicts.get(header.series_uid, _NOT_AN_IMAGE)
            rows.append(
                SeriesRow(
                    number=header.series_number,
                    images=len(series.instances),
                    description=header.series_description,
                    role=verdict.role,
                    chosen=verdict.chosen,
                    reason=verdict.reason,
                )
            )
        return rows


class Chooser(Protocol):
    """The part of a pipeline that picks images."""

    @property
    def sop_classes(self) -> frozenset[str]: ...

    def choose(self, study: Study) -> Choice: ...


def decide(pipeline: Chooser, study: Study) -> Choice:
    """The decision on a study. The node, `run`, `inspect`, `evaluate` and `replay` all take it from here."""
    images = study.limited_to(pipeline.sop_classes)
    choice = pipeline.choose(images)
    if images.patient_count > 1:
        return replace(choice, cause=Cause.MIXED_PATIENTS, reason=MIXED_PATIENTS)
    return choice
