"""Decides which candidate finds which cancer: by distance for the project's figures, and by overlap for PI-CAI's."""

from collections.abc import Sequence
from functools import cache

import cc3d
import numpy as np

from dicomnode.imaging.grid import Floats, Mask
from dicomnode.imaging.volume import Volume
from dicomnode_models.data.labelled import Target
from dicomnode_models.evaluation.outcomes import Flag
from dicomnode_models.evaluation.statistics import iou

FOUND_WITHIN_MM = 10.0
PICAI_MIN_OVERLAP = 0.1


def centroid_lps_mm(mask: Volume) -> Floats:
    """The mean position of a mask's voxels."""
    return mask.grid.to_lps(np.argwhere(mask.voxels).mean(axis=0))


def match_by_distance(
    masks: Sequence[Volume], probabilities: Sequence[float], cancers: Sequence[Target]
) -> list[int | None]:
    """For each candidate, the place in `cancers` of the one that it finds.

    Each cancer is found once, by the most probable candidate whose centroid lies near it.
    """
    found: list[int | None] = [None] * len(masks)
    for candidate in np.argsort(np.negative(probabilities), kind="stable"):
        centroid = centroid_lps_mm(masks[candidate])
        distances_mm = {
            index: float(np.linalg.norm(centroid - cancer.position_lps_mm))
            for index, cancer in enumerate(cancers)
            if index not in found
        }
        near = [index for index, distance_mm in distances_mm.items() if distance_mm <= FOUND_WITHIN_MM]
        found[candidate] = min(near, key=distances_mm.__getitem__, default=None)
    return found


def match_by_overlap(masks: Sequence[Mask], probabilities: Sequence[float], cancer: Mask) -> list[Flag]:
    """A flag for each connected cancer and each false candidate, as the picai_eval package gives them.

    As many cancers as possible get a candidate, with the most overlap. A cancer without one scores 0. A spare
    candidate that overlaps a cancer enough is neither true nor false.
    """
    components, count = cc3d.connected_components(cancer, return_N=True)
    overlaps = np.zeros((count, len(masks)))
    for row in range(count):
        overlaps[row] = [iou(components == row + 1, mask) for mask in masks]
    overlaps[overlaps < PICAI_MIN_OVERLAP] = 0

    chosen = _best_assignment(overlaps)
    flags = [Flag(True, 0.0 if candidate is None else probabilities[candidate]) for candidate in chosen]
    false_candidates = np.flatnonzero(~overlaps.any(axis=0)).tolist()
    return flags + [Flag(False, probabilities[candidate]) for candidate in false_candidates]


def _best_assignment(overlaps: Floats) -> tuple[int | None, ...]:
    """A column for each row, or None. An overlap of a tenth leaves each row so few that all are tried."""

    @cache
    def best(row: int, taken: frozenset[int]) -> tuple[float, tuple[int | None, ...]]:
        if row == len(overlaps):
            return 0.0, ()
        still_wanted = frozenset(np.flatnonzero(overlaps[row + 1 :].any(axis=0)).tolist())
        score, rest = best(row + 1, taken & still_wanted)
        options: list[tuple[float, tuple[int | None, ...]]] = [(score, (None, *rest))]
        for column in set(np.flatnonzero(overlaps[row]).tolist()) - taken:
            score, rest = best(row + 1, (taken | {column}) & still_wanted)
            options.append((score + 1 + overlaps[row, column], (column, *rest)))
        return max(options, key=lambda option: option[0])

    return best(0, frozenset())[1]
