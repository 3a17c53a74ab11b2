"""Tables like PI-CAI's marksheet, whose cells list a value for each lesion, and the grades that they give to masks."""

import re
from dataclasses import replace

from dicomnode.imaging.volume import Volume
from dicomnode.system.table_input import Row
from dicomnode_models.data.biopsies.grades import is_not_given
from dicomnode_models.data.labelled import Target, outlined_targets
from dicomnode_prostate.plan import SIGNIFICANT_GRADE

_GRADE_NOT_IN_MASK = 1


def listed(row: Row | None, column: str) -> list[int | None]:
    """The values of a cell such as `4,N/A,2`."""
    if row is None or not row[column]:
        return []
    items = [item.strip() for item in row[column].split(",")]
    if not all(is_not_given(item) or re.fullmatch(r"[0-5](\.0+)?", item) for item in items):
        raise row.error(f"{column} is '{row[column]}'; expected whole numbers from 0 to 5")
    return [None if is_not_given(item) else int(item[0]) for item in items]


def highest_listed(row: Row | None, column: str) -> int | None:
    """The highest value of such a cell."""
    return max((value for value in listed(row, column) if value is not None), default=None)


def graded_cancers(labels: Volume, row: Row | None = None) -> tuple[Target, ...]:
    """The lesions of a mask that holds the grade group, or 1 for a significant cancer whose grade is in the row.

    The row does not say which lesion has which grade. The largest gets the highest, and the others the lowest.
    """
    stated = [*listed(row, "lesionisup"), *listed(row, "caseisup")]
    grades = [grade for grade in stated if grade and grade >= SIGNIFICANT_GRADE] or [SIGNIFICANT_GRADE]
    targets = outlined_targets(labels, lambda label: label)
    ungraded = [target for target in targets if target.grade == _GRADE_NOT_IN_MASK]
    largest = max(ungraded, key=lambda target: target.outline.voxels.sum() if target.outline else 0, default=None)

    def graded(target: Target) -> Target:
        if target.grade != _GRADE_NOT_IN_MASK:
            return target
        return replace(target, grade=max(grades) if target is largest else min(grades))

    return tuple(map(graded, targets))
