"""What a pipeline picks from a study, and why."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any

from dicomnode.imaging.instance import Instance
from dicomnode.imaging.stack import Stack
from dicomnode.imaging.study import Study


class Rating(StrEnum):
    COMPLETE = "complete"
    """Everything is there as the scanner made it."""
    USABLE = "usable"
    """An input has to be derived."""
    INSUFFICIENT = "insufficient"
    NOT_MINE = "not mine"


@dataclass(frozen=True)
class Verdict:
    role: str
    """What the series is, such as "axial T2" or "localizer"."""
    chosen: bool
    reason: str


@dataclass(frozen=True)
class Choice:
    rating: Rating
    reason: str | None
    """Why it cannot be analysed in full. With a rating of complete or usable, more images would not help."""
    verdicts: Mapping[str, Verdict]
    """For every series, by Series Instance UID."""
    inputs: Mapping[str, Stack] = field(default_factory=dict)
    """All that the analysis reads, by the pipeline's own names."""
    notes: tuple[str, ...] = ()
    """For the report."""

    @property
    def analysable(self) -> bool:
        return self.rating in (Rating.COMPLETE, Rating.USABLE)

    @property
    def instances(self) -> list[Instance]:
        """The objects that the inputs come from, each once."""
        slices = (one for _, stack in sorted(self.inputs.items()) for one in stack.instances)
        return list({one.header.sop_instance_uid: one for one in slices}.values())

    def identity(self, study: Study) -> Instance:
        """The image whose patient and study a result joins."""
        return next(iter(self.inputs.values())).instances[0] if self.inputs else study.series[0].instances[0]

    def table(self, study: Study) -> list[dict[str, Any]]:
        """A row for each series."""
        return [
            {"number": header.series_number, "images": len(series.instances), "description": header.series_description}
            | asdict(self.verdicts.get(header.series_uid, Verdict("other", False, "not an image")))
            for series in study.series
            for header in [series.header]
        ]
