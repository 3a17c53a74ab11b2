"""An exam with whatever is known about it. Every data layout is read into this one form."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

import cc3d
import numpy as np

from dicomnode.errors import NodeError
from dicomnode.imaging.grid import Floats, bounding_box
from dicomnode.imaging.image_files import read_volume
from dicomnode.imaging.volume import Volume
from dicomnode_prostate.anatomy.sextants import Sextant
from dicomnode_prostate.plan import SIGNIFICANT_GRADE
from dicomnode_prostate.selection.exam import Diffusion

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

    @property
    def significant(self) -> bool:
        return (self.grade or 0) >= SIGNIFICANT_GRADE


@dataclass(frozen=True)
class LabelledExam:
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
class ExamRecord:
    """An exam that has not been read yet. A thousand of them would not fit in memory."""

    name: str
    patient: str
    read: Callable[[], LabelledExam]


def read_labels(path: Path, highest: int) -> Volume:
    volume = read_volume(path)
    labels = np.round(volume.voxels)
    if labels.min() < 0 or labels.max() > highest:
        raise NodeError(f"{path} holds labels from {labels.min():g} to {labels.max():g}; expected 0 to {highest}")
    return volume.with_voxels(labels.astype(np.uint8))


def as_gland(labels: Volume, path: Path) -> Volume:
    if not labels.voxels.any():
        raise NodeError(f"{path} outlines no gland")
    return labels.with_voxels(labels.voxels > 0)


def outlined_targets(labels: Volume, grade_of_label: Callable[[int], int | None]) -> tuple[Target, ...]:
    """One target for each connected lesion of a label map."""
    targets = []
    for _, component in cc3d.each(cc3d.connected_components(labels.voxels), binary=True):
        if component.sum() * labels.grid.voxel_ml >= _MIN_LESION_ML:
            outline = labels.with_voxels(component).cropped(bounding_box(component, 2))
            centre = labels.grid.to_lps(np.argwhere(component).mean(axis=0))
            grade = grade_of_label(int(labels.voxels[component][0]))
            targets.append(Target(centre, grade, outline.with_voxels(outline.voxels.copy())))
    return tuple(targets)
