"""What every lesion finder is given, and what it gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dicomnode.imaging.grid import Floats, Mask
from dicomnode.imaging.volume import Volume
from dicomnode_prostate.analysis.lesion_input import SCORE_RADIUS_MM
from dicomnode_prostate.anatomy.sextants import SEXTANTS, sextants_holding
from dicomnode_prostate.anatomy.zones import Anatomy
from dicomnode_prostate.plan import Calibration, logit_of, probability_of
from dicomnode_prostate.selection.exam import Diffusion

MAX_CANDIDATES = 16


@dataclass(frozen=True)
class SearchedExam:
    """The images in which lesions are looked for. A single slice without a T2 is an exam too."""

    t2: Volume | None
    diffusion: Diffusion
    anatomy: Anatomy
    gland_ml: float
    """Of the whole gland, even where the images show only a part."""

    @classmethod
    def whole(cls, t2: Volume, diffusion: Diffusion, anatomy: Anatomy) -> "SearchedExam":
        """An exam whose anatomy holds all of the gland."""
        gland_ml = np.count_nonzero(anatomy.zones.voxels) * anatomy.zones.grid.voxel_ml
        return cls(t2, diffusion, anatomy, gland_ml)


@dataclass(frozen=True)
class Candidate:
    """A possible lesion."""

    mask: Mask
    """On the anatomy's grid."""
    peak_lps_mm: Floats
    probability: float
    """Of clinically significant cancer."""


@dataclass(frozen=True)
class Detection:
    """All that a lesion finder says of one exam."""

    candidates: Sequence[Candidate]
    """The most probable first, with those that are too improbable to be reported."""
    sextant_probabilities: Sequence[float]
    """In the order of SEXTANTS."""
    probability_map: Floats
    """On the anatomy's grid."""
    probability_at: Callable[[Floats], float]
    """Scores a point that a radiologist has marked, in LPS millimetres."""

    def recalibrated(self, calibration: Calibration) -> "Detection":
        """The same lesions, with every probability put through a site's calibration."""

        def changed(probability: float) -> float:
            return calibration.probability(logit_of(probability))

        return Detection(
            [replace(candidate, probability=changed(candidate.probability)) for candidate in self.candidates],
            [changed(probability) for probability in self.sextant_probabilities],
            probability_of(calibration.logit(logit_of(self.probability_map))),
            lambda point_lps_mm: changed(self.probability_at(point_lps_mm)),
        )


def sextants_by_candidates(candidates: Sequence[Candidate], probability_map: Floats, anatomy: Anatomy) -> list[float]:
    """A sextant has the probability of its most probable candidate, or without one the median of its voxels.

    Its highest voxel would not do: the rim of a lesion next door would flag it.
    """
    probabilities = {}
    for sextant in SEXTANTS:
        voxels = probability_map[anatomy.gland.voxels & (anatomy.sextant_index == sextant.label)]
        probabilities[sextant] = float(np.median(voxels)) if voxels.size else 0.0
    for candidate in candidates:
        for sextant in sextants_holding(candidate.mask, anatomy.sextant_index):
            probabilities[sextant] = max(probabilities[sextant], candidate.probability)
    return list(probabilities.values())


def highest_near(probability: Volume, point_lps_mm: Floats) -> float:
    """The highest value within a radiologist's aim of a point, in the slice that the point lies in."""
    index = probability.grid.to_index(point_lps_mm)
    plane = probability.voxels[int(np.clip(round(index[0]), 0, probability.grid.shape[0] - 1))]
    offsets_mm = (np.moveaxis(np.indices(plane.shape), 0, -1) - index[1:]) * probability.grid.spacing_mm[1:]
    return float(plane[np.linalg.norm(offsets_mm, axis=-1) <= SCORE_RADIUS_MM].max(initial=0))
