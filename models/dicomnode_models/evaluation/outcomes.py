"""What the bundle said of each finding and exam, beside the truth."""

from dataclasses import dataclass, field
from typing import NamedTuple

from dicomnode_models.data.labelled import Drawn


class FindingOutcome(NamedTuple):
    patient: str
    significant: bool | None
    pirads: int | None
    logit: float
    contrast: float
    log_rule: float
    probability: float
    category: int
    rule_probability: float
    threshold: float


class OutlineOutcome(NamedTuple):
    patient: str
    drawn_by: Drawn
    gland: float
    peripheral: float | None
    transition: float | None


class Detection(NamedTuple):
    probability: float
    reported: bool
    """Category 3 or more."""
    finds_cancer: bool


class Flag(NamedTuple):
    truth: bool
    score: float


@dataclass
class ExamOutcome:
    patient: str
    significant: bool | None
    pirads: int | None
    cancers: int | None
    """None where their places are not all known."""
    threshold: float
    refused: bool = False
    category: int | None = None
    detections: list[Detection] = field(default_factory=list)
    rule_detections: list[Detection] = field(default_factory=list)
    iou: float | None = None
    extension_reported: bool | None = None
    sextants: list[Flag] = field(default_factory=list)
    extension: list[Flag] = field(default_factory=list)
    """For each sextant with a label."""
    extension_sweep: dict[tuple[float, float], list[Flag]] = field(default_factory=dict)
    """By contact length and alpha, under the paper's rules."""


@dataclass
class Outcomes:
    out_of_fold: bool
    scores_in_file_order: bool
    findings: list[FindingOutcome] = field(default_factory=list)
    outlines: list[OutlineOutcome] = field(default_factory=list)
    exams: list[ExamOutcome] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
