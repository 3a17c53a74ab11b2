"""Places in an exam whose outcome is known, for data sets that do not outline every cancer."""

from typing import NamedTuple

import numpy as np

from dicomnode.imaging.grid import Floats
from dicomnode_models.contrast_rule import gland_contrast
from dicomnode_models.data.labelled import LabelledExam
from dicomnode_prostate.anatomy.sextants import SextantFrame
from dicomnode_prostate.plan import SIGNIFICANT_GRADE


class Spot(NamedTuple):
    """A point, and whether a significant cancer lies there."""

    position_lps_mm: Floats
    significant: bool


def spots_of(exam: LabelledExam) -> list[Spot]:
    """Its biopsied targets. Without any, the brightest spot of a cancer-free gland, or of the sextants with cancer."""
    if exam.diffusion is None or exam.gland is None:
        return []
    if exam.targets or exam.grade is None:
        return [Spot(target.position_lps_mm, target.significant) for target in exam.targets if target.grade is not None]
    gland = exam.gland.resampled_labels(exam.gland.grid.upright())
    significant = exam.grade >= SIGNIFICANT_GRADE
    where = gland.voxels
    if significant:
        cancerous = [sextant.label for sextant, grade in exam.sextant_grades.items() if grade >= SIGNIFICANT_GRADE]
        where = where & np.isin(SextantFrame.of(gland).index_map(gland.grid), cancerous)
    if not where.any():
        return []
    brightest = np.argwhere(where)[gland_contrast(exam.diffusion, gland).voxels[where].argmax()]
    return [Spot(gland.grid.to_lps(brightest), significant)]
