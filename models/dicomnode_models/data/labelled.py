"""An exam with whatever is known about it. Every data layout is read into this one form."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import date
from enum import StrEnum
from pathlib import Path

import cc3d
import numpy as np

from dicomnode.errors import NodeError
from dicomnode.imaging.grid import Floats, bounding_box
from dicomnode.imaging.image_files import read_volume
from dicomnode.imaging.volume import Volume
from dicomnode_models.options import BIOPSY_WITHIN_DAYS
from dicomnode_prostate.anatomy.sextants import Sextant
from dicomnode_prostate.plan import SIGNIFICANT_GRADE
from dicomnode_prostate.selection.exam import Diffusion
from dicomnode_prostate.settings import AnalysisSettings

_MIN_LESION_ML = 0.01


class Drawn(StrEnum):
    """Who made a gland mask. Agreement with a model is not accuracy, so the two are reported apart."""

    EXPERT = "expert"
    AI = "ai"
    UNSTATED = "unstated"


@dataclass(frozen=True)
class Target:
    """A lesion that a reader marked."""

    position_lps_mm: Floats
    grade: int | None
    """ISUP grade group, 0 for benign, or None without a biopsy."""
    outline: Volume | None = None
    pirads: int | None = None
    is_box: bool = False
    """Whether `outline` is a filled box around the lesion, and not its edge."""
    is_ungraded_cancer: bool = False
    """Histology confirmed a cancer, but its grade is not published."""

    @property
    def significant(self) -> bool:
        """Whether its biopsy showed grade group 2 or more."""
        return (self.grade or 0) >= SIGNIFICANT_GRADE

    @property
    def is_cancer(self) -> bool:
        """Whether a lesion finder has to find it."""
        return self.significant or self.is_ungraded_cancer


@dataclass(frozen=True)
class LabelledExam:
    """The images of one exam, with its masks and biopsy results."""

    t2: Volume | None
    """None for a label map, which has shapes alone."""
    diffusion: Diffusion | None = None
    gland: Volume | None = None
    gland_drawn_by: Drawn = Drawn.UNSTATED
    zones: Volume | None = None
    """1 peripheral, 2 transition."""
    targets: tuple[Target, ...] = ()
    targets_complete: bool = False
    """Whether every significant cancer is among the targets."""
    sextant_grades: Mapping[Sextant, int] = field(default_factory=dict)
    sextant_extension: Mapping[Sextant, bool] = field(default_factory=dict)
    grade: int | None = None
    """The highest grade group in the gland."""
    pirads: int | None = None
    histology: tuple[Volume, ...] = ()
    """The colour channels of whole-mount sections, registered to the T2."""


@dataclass(frozen=True)
class Identity:
    """How a site knows one of its studies."""

    name: str
    patient_id: str = field(default="", repr=False)
    accession_number: str = field(default="", repr=False)
    study_uid: str = ""
    study_day: date | None = field(default=None, repr=False)


@dataclass(frozen=True)
class ExamRecord:
    """An exam that has not been read yet. A thousand of them would not fit in memory."""

    name: str
    patient: str
    read: Callable[[], LabelledExam]
    """Raises UnusableImagesError for a study that the node would refuse, and NodeError for a fault in the data."""
    scanner: str = ""
    identity: Identity | None = None
    grade: int | None = None
    """Where it is known without the images, so that a refused study is listed with it."""


@dataclass(frozen=True)
class Unmatched:
    """A biopsy without a study, or a study without a biopsy."""

    name: str
    reason: str
    grade: int | None

    def __str__(self) -> str:
        cancer = f" It shows a cancer of grade group {self.grade}." if self.grade else ""
        return f"Skipped {self.name}: {self.reason}.{cancer}"


@dataclass(frozen=True)
class ReadOptions:
    """How exams are read, where their files leave a choice."""

    analysis: AnalysisSettings = field(default_factory=AnalysisSettings)
    """The node's own, for its rules on series and on treated glands."""
    b_value: float | None = None
    """Of high-b image files that state none."""
    biopsy_within_days: int = BIOPSY_WITHIN_DAYS


def read_labels(path: Path, highest: int) -> Volume:
    """A label map, checked to hold labels from 0 to `highest`."""
    volume = read_volume(path)
    labels = np.round(volume.voxels)
    if labels.min() < 0 or labels.max() > highest:
        raise NodeError(f"{path} holds labels from {labels.min():g} to {labels.max():g}; expected 0 to {highest}")
    return volume.with_voxels(labels.astype(np.uint8))


def as_gland(labels: Volume, path: Path) -> Volume:
    """All that is labelled, as one mask."""
    if not labels.voxels.any():
        raise NodeError(f"{path} outlines no gland")
    return labels.with_voxels(labels.voxels > 0)


def outlined_targets(labels: Volume, grade_of_label: Callable[[int], int | None]) -> tuple[Target, ...]:
    """One target for each connected lesion of a label map."""
    targets = []
    for _, component in cc3d.each(cc3d.connected_components(labels.voxels), binary=True):
        if component.sum() * labels.grid.voxel_ml >= _MIN_LESION_ML:
            grade = grade_of_label(int(labels.voxels[component][0]))
            targets.append(outlined_target(labels.with_voxels(component), grade))
    return tuple(targets)


def outlined_target(mask: Volume, grade: int | None, pirads: int | None = None) -> Target:
    """The target that a mask outlines. It keeps only the part of the grid around it."""
    outline = mask.cropped(bounding_box(mask.voxels, 2))
    centre = outline.grid.to_lps(np.argwhere(outline.voxels).mean(axis=0))
    return Target(centre, grade, outline.with_voxels(outline.voxels.copy()), pirads)
