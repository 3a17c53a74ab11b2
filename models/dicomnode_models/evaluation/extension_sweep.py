"""Tries EPENet's rules over the grid of thresholds in its paper."""

from collections.abc import Mapping

import numpy as np

from dicomnode.imaging.grid import Floats
from dicomnode_models.evaluation.outcomes import Flag
from dicomnode_prostate.analysis.extension import extending_components
from dicomnode_prostate.anatomy.sextants import SEXTANTS, Sextant
from dicomnode_prostate.anatomy.zones import Anatomy
from dicomnode_prostate.settings import RULES

SWEEP_ALPHAS = tuple(round(0.05 * step, 2) for step in range(1, 20))
SWEEP_CONTACTS_MM = tuple(2.5 * step for step in range(1, 9))


def sweep_extension(
    cancer: Floats, anatomy: Anatomy, truths: Mapping[Sextant, bool]
) -> dict[tuple[float, float], list[Flag]]:
    """By contact length and alpha: whether each labelled sextant is flagged. `cancer` is EPENet's map."""
    around = anatomy.surroundings
    swept = {}
    for alpha in SWEEP_ALPHAS:
        longest_contact_mm = dict.fromkeys(SEXTANTS, -1.0)
        for mask in extending_components(cancer, around, RULES["paper"]._replace(alpha=alpha, contact_mm=0)):
            contact_mm = around.capsule.contact_mm(mask)
            for sextant in (SEXTANTS[index] for index in np.unique(anatomy.sextant_index[mask])):
                longest_contact_mm[sextant] = max(longest_contact_mm[sextant], contact_mm)
        for least_mm in SWEEP_CONTACTS_MM:
            swept[least_mm, alpha] = [
                Flag(truth, longest_contact_mm[name] >= least_mm) for name, truth in truths.items()
            ]
    return swept
