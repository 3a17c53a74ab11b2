"""Findings with a known outcome, taken from whole exams, for a data set that has no finding slices."""

import numpy as np

from dicomnode.imaging.grid import Floats, Mask
from dicomnode.imaging.volume import Volume
from dicomnode_models.contrast_rule import gland_contrast
from dicomnode_models.data.finding_slices import FindingSlice
from dicomnode_models.data.labelled import LabelledExam
from dicomnode_prostate.analysis.lesion_input import sequences_on
from dicomnode_prostate.anatomy.sextants import SEXTANTS, SextantFrame
from dicomnode_prostate.plan import SIGNIFICANT_GRADE
from dicomnode_prostate.selection.exam import Diffusion
from dicomnode_prostate.selection.series import TARGET_B


def findings_of(exam: LabelledExam, patient: str) -> list[FindingSlice]:
    """Its biopsied targets. Without any, the brightest spot of a cancer-free gland, or of the sextants with cancer."""
    if exam.diffusion is None or exam.gland is None:
        return []
    spots = [(one.position_lps_mm, one.significant) for one in exam.targets if one.grade is not None]
    if not exam.targets and exam.grade is not None:
        gland = exam.gland.resampled_labels(exam.gland.grid.upright())
        significant, where = exam.grade >= SIGNIFICANT_GRADE, gland.voxels
        if significant:
            cancerous = [i for i, name in enumerate(SEXTANTS) if exam.sextant_grades.get(name, 0) >= SIGNIFICANT_GRADE]
            where = where & np.isin(SextantFrame.of(gland).index_map(gland.grid), cancerous)
        if where.any():
            spots = [(_brightest(exam.diffusion, gland, where), significant)]
    return [_cut(exam.diffusion, patient, point, significant) for point, significant in spots]


def _brightest(diffusion: Diffusion, gland: Volume, where: Mask) -> Floats:
    return gland.grid.to_lps(np.argwhere(where)[gland_contrast(diffusion, gland).voxels[where].argmax()])


def _cut(diffusion: Diffusion, patient: str, point: Floats, significant: bool) -> FindingSlice:
    upright = diffusion.adc.grid.upright()
    grid = upright.window(point, (1, 65, 65), (upright.spacing_mm[0], 1, 1))
    cut = sequences_on(grid, None, diffusion)
    return FindingSlice(
        patient, Diffusion(Volume(cut.adc, grid), Volume(cut.high_b, grid), TARGET_B), point, significant
    )
