"""What the bundle said of each finding and exam, beside the truth."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from dicomnode_models.data.labelled import Drawn, ExamRecord, Unmatched
from dicomnode_models.evaluation.slices import SliceOutcome
from dicomnode_prostate.scoring import REPORTED_FROM_CATEGORY


class FindingOutcome(NamedTuple):
    """The scores of one place that a radiologist marked."""

    patient: str
    significant: bool | None
    pirads: int | None
    log_rule: float
    probability: float
    category: int
    rule_probability: float
    threshold: float


class OutlineOutcome(NamedTuple):
    """The Dice of one exam's gland and zones."""

    study: str
    patient: str
    drawn_by: Drawn
    gland: float
    peripheral: float | None
    transition: float | None


class Detection(NamedTuple):
    """One candidate lesion."""

    probability: float
    reported: bool
    """Category 3 or more."""
    finds_cancer: bool


class Flag(NamedTuple):
    """A truth and the score that it got."""

    truth: bool
    score: float


class SizeError(NamedTuple):
    """A reported lesion's measurements beside those of the reader's outline of the same cancer."""

    volume_ratio: float
    size_difference_mm: float


class Mistake(StrEnum):
    """The two ways in which a report is wrong."""

    MISS = "miss"
    FALSE_ALARM = "false alarm"


class Picture(NamedTuple):
    """A picture of one mistake, in the report's folder."""

    mistake: Mistake
    file: str
    caption: str


@dataclass
class ExamOutcome:
    """One exam that went through the lesion analysis."""

    record: ExamRecord
    grade: int | None
    significant: bool | None
    pirads: int | None
    cancers: int
    """The number whose place is known."""
    cancers_complete: bool
    """Whether those are all that he has, so that any other lesion is false."""
    threshold: float
    refusal: str | None = None
    """Why the analysis gave no category."""
    category: int | None = None
    detections: list[Detection] = field(default_factory=list)
    rule_detections: list[Detection] = field(default_factory=list)
    marked: list[Flag] = field(default_factory=list)
    """The truth and probability of each biopsied target."""
    overlap_results: list[Flag] | None = None
    """Each cancer and false candidate by PI-CAI's rule. None unless all his cancers are outlined."""
    size_errors: list[SizeError] = field(default_factory=list)
    iou: float | None = None
    extension_reported: bool | None = None
    sextants: list[Flag] = field(default_factory=list)
    extension: list[Flag] = field(default_factory=list)
    """For each sextant with a label."""
    extension_sweep: dict[tuple[float, float], list[Flag]] = field(default_factory=dict)
    """By contact length and alpha, under the paper's rules."""
    pictures: list[Picture] = field(default_factory=list)

    @property
    def patient(self) -> str:
        return self.record.patient

    @property
    def probability(self) -> float:
        """That of its most probable candidate."""
        return highest_probability(self.detections)

    @property
    def flagged(self) -> bool:
        """Whether the study has category 3 or more."""
        return (self.category or 0) >= REPORTED_FROM_CATEGORY

    @property
    def cancers_found(self) -> int:
        return sum(detection.reported and detection.finds_cancer for detection in self.detections)

    @property
    def false_lesions(self) -> int | None:
        """None where a lesion may be a cancer whose place is not known."""
        if not self.cancers_complete or self.refusal:
            return None
        return sum(detection.reported and not detection.finds_cancer for detection in self.detections)


def highest_probability(detections: list[Detection]) -> float:
    """0 where there is no candidate."""
    return max((detection.probability for detection in detections), default=0.0)


class Omission(StrEnum):
    """Why an exam did not go through the lesion analysis."""

    REFUSED = "refused"
    """The node would not analyse it."""
    UNREADABLE = "unreadable"
    NO_DIFFUSION = "no diffusion"
    SEEN_IN_TRAINING = "seen in training"


class LeftOut(NamedTuple):
    """An exam that counts in no figure on lesions."""

    record: ExamRecord
    omission: Omission
    reason: str
    grade: int | None


@dataclass
class Outcomes:
    """Everything that one run of a bundle over a data set gave."""

    out_of_fold: bool
    scores_in_file_order: bool
    """Whether the data is one file of slices, and each of them was scored."""
    findings: list[FindingOutcome] = field(default_factory=list)
    slices: list[SliceOutcome] = field(default_factory=list)
    """Of the findings that come with zones."""
    outlines: list[OutlineOutcome] = field(default_factory=list)
    exams: list[ExamOutcome] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)
    unmatched: list[Unmatched] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """On what the data's files hold that was not used."""

    @property
    def scored(self) -> list[ExamOutcome]:
        """The exams that got a category."""
        return [exam for exam in self.exams if exam.refusal is None]

    @property
    def refused(self) -> list[LeftOut]:
        """The studies that got no category, whether they were refused before or during the analysis."""
        before = [exam for exam in self.left_out if exam.omission is Omission.REFUSED]
        during = [
            LeftOut(exam.record, Omission.REFUSED, exam.refusal, exam.grade) for exam in self.exams if exam.refusal
        ]
        return before + during

    @property
    def unreadable(self) -> list[LeftOut]:
        return [exam for exam in self.left_out if exam.omission is Omission.UNREADABLE]
