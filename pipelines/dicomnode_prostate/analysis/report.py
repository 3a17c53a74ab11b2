"""Turns masks and scores into the numbers of the findings. They are rounded here, once, so all views agree."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dicomnode.imaging.grid import Floats, Mask
from dicomnode_prostate.analysis.extension import Extension, Surroundings
from dicomnode_prostate.analysis.gland import PERIPHERAL, TRANSITION, Anatomy
from dicomnode_prostate.analysis.lesions import Candidate
from dicomnode_prostate.analysis.quality import Quality
from dicomnode_prostate.analysis.sextants import SEXTANT_SHARE, SEXTANTS, Sextant
from dicomnode_prostate.analysis.shapes import longest_axial_diameter_mm
from dicomnode_prostate.findings import REPORTED_FROM_CATEGORY, Gland, Lesion, SextantFinding
from dicomnode_prostate.plan import Plan


def gland(anatomy: Anatomy) -> Gland:
    _, peripheral, transition = np.bincount(anatomy.zones.voxels.ravel(), minlength=3) * anatomy.zones.grid.voxel_ml
    return Gland(
        volume_ml=round(peripheral + transition, 2),
        peripheral_zone_ml=round(peripheral, 2),
        transition_zone_ml=round(transition, 2),
    )


def index_lesion_first(lesion: Lesion) -> tuple[float, ...]:
    """PI-RADS v2.1: the highest category, then extension, then size."""
    return -lesion.category, -bool(lesion.epe), -lesion.volume_ml


@dataclass(frozen=True)
class Measurer:
    anatomy: Anatomy
    around: Surroundings
    sextant_index: NDArray[np.intp]
    adc: Floats
    plan: Plan

    def lesion(self, candidate: Candidate, extension_contact_mm: float | None) -> Lesion:
        mask, zones = candidate.mask, self.anatomy.zones
        x, y, z = zones.grid.to_lps(np.argwhere(mask).mean(axis=0)).round(1).tolist()
        in_zones = np.bincount(zones.voxels[mask], minlength=3)
        return Lesion(
            centroid_lps_mm=(x, y, z),
            volume_ml=round(mask.sum() * zones.grid.voxel_ml, 3),
            longest_diameter_mm=round(longest_axial_diameter_mm(zones.with_voxels(mask)), 1),
            mean_adc_um2_s=self._mean_adc(mask),
            probability=round(candidate.probability, 3),
            category=self.plan.category(candidate.probability),
            sextants=self._sextants_of(mask),
            zone="peripheral" if in_zones[PERIPHERAL] >= in_zones[TRANSITION] else "transition",
            capsule_contact_mm=round(max(self.around.capsule.contact_mm(mask), extension_contact_mm or 0), 1),
            epe=extension_contact_mm is not None,
        )

    def sextants(
        self, probabilities: Sequence[float], lesions: Sequence[Lesion], extension: Extension, quality: Quality
    ) -> dict[Sextant, SextantFinding]:
        extending = self._sextants_of(extension.flagged) if extension.flagged.any() else ()
        found = {}
        for index, (sextant, probability) in enumerate(zip(SEXTANTS, probabilities, strict=True)):
            seen = sextant not in quality.unassessable
            # Sextant scores were never checked against biopsies, so only a lesion can raise one past "intermediate".
            categories = [min(self.plan.category(probability), REPORTED_FROM_CATEGORY)] if seen else []
            categories += [lesion.category for lesion in lesions if sextant in lesion.sextants]
            mask = self.around.gland.voxels & (self.sextant_index == index)
            found[sextant] = SextantFinding(
                probability=round(probability, 3) if seen else None,
                category=max(categories, default=None),
                epe=sextant in extending or (False if seen else None),
                volume_ml=round(mask.sum() * self.anatomy.zones.grid.voxel_ml, 2),
                mean_adc_um2_s=self._mean_adc(mask) if seen else None,
            )
        return found

    def _sextants_of(self, mask: Mask) -> tuple[Sextant, ...]:
        counts = np.bincount(self.sextant_index[mask], minlength=len(SEXTANTS))
        order = np.argsort(-counts, kind="stable")
        return tuple(SEXTANTS[index] for index in order if counts[index] >= SEXTANT_SHARE * counts.sum())

    def _mean_adc(self, mask: Mask) -> float | None:
        """Zero marks where the scanner measured nothing, so it is left out."""
        measured = self.adc[mask & (self.adc > 0)]
        return float(round(measured.mean())) if measured.size else None
