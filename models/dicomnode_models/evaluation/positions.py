"""Checks that the positions in a table lie in the gland."""

from dataclasses import replace

import numpy as np

from dicomnode.imaging.grid import Floats
from dicomnode.imaging.volume import Volume
from dicomnode_models.data.labelled import LabelledExam, Target

MAX_OUTSIDE_MM = 10.0
"""Leaves room for a cancer that bulges, and for the error of the outline."""
_RAS_TO_LPS = (-1, -1, 1)


def without_stray_positions(exam: LabelledExam, gland: Volume) -> tuple[LabelledExam, list[str]]:
    """The exam without the targets whose position lies outside the gland, and a sentence for each.

    Their grades still count for the man.
    """
    gland_points = gland.grid.to_lps(np.argwhere(gland.voxels))

    def outside_mm(point: Floats) -> float:
        return float(np.linalg.norm(gland_points - point, axis=1).min())

    kept: list[Target] = []
    problems = []
    is_complete = exam.targets_complete
    for target in exam.targets:
        position = target.position_lps_mm
        if target.outline or outside_mm(position) <= MAX_OUTSIDE_MM:
            kept.append(target)
            continue
        is_complete = is_complete and not target.is_cancer
        hint = "Positions must be in LPS millimetres."
        if outside_mm(position * _RAS_TO_LPS) <= MAX_OUTSIDE_MM:
            hint = "It seems to be in RAS: change the signs of x and y."
        written = ", ".join(f"{number:g}" for number in position)
        problems.append(
            f"the position ({written}) lies {outside_mm(position):.0f} mm outside the gland, and was not used. {hint}"
        )
    return replace(exam, targets=tuple(kept), targets_complete=is_complete), problems
