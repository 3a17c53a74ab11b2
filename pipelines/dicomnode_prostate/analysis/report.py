"""Turns masks and scores into the numbers of the findings. They are rounded here, once, so all views agree."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from dicomnode.imaging.grid import Floats, Mask
from dicomnode.imaging.stack import Stack
from dicomnode_prostate.analysis.extension import Extension, Surroundings
from dicomnode_prostate.analysis.lesions import Candidate
from dicomnode_prostate.analysis.quality import Quality
from dicomnode_prostate.anatomy.sectors import sectors_of
from dicomnode_prostate.anatomy.sextants import SEXTANT_SHARE, SEXTANTS, Sextant
from dicomnode_prostate.anatomy.shapes import extent_mm, longest_axial_diameter_mm, widest_slice
from dicomnode_prostate.anatomy.zones import PERIPHERAL, TRANSITION, Anatomy
from dicomnode_prostate.findings import REPORTED_FROM_CATEGORY, Findings, Gland, Lesion, SextantFinding
from dicomnode_prostate.plan import Plan


def gland(anatomy: Anatomy) -> Gland:
    _, peripheral, transition = np.bincount(anatomy.zones.voxels.ravel(), minlength=3) * anatomy.zones.grid.voxel_ml
    length_mm, depth_mm, width_mm = extent_mm(anatomy.gland).round(1).tolist()
    return Gland(
        volume_ml=round(peripheral + transition, 2),
        peripheral_zone_ml=round(peripheral, 2),
        transition_zone_ml=round(transition, 2),
        width_mm=width_mm,
        depth_mm=depth_mm,
        length_mm=length_mm,
    )


def on_stack(findings: Findings, t2: Stack) -> Findings:
    """With the series and image number by which a reader finds each lesion."""
    assert findings.maps is not None
    region, lesions = findings.maps.zones.grid, []
    for lesion, mask in zip(findings.lesions or (), findings.maps.lesions, strict=True):
        index = widest_slice(mask)
        point = region.to_lps((index, *np.argwhere(mask[index])[0]))
        header = t2.instances[round(t2.grid.to_index(point)[0])].header
        numbers = {"series_number": header.series_number, "image_number": header.image_number}
        lesions.append(lesion.model_copy(update=numbers))
    maps = replace(findings.maps, t2_grid=t2.grid)
    return findings.model_copy(update={"lesions": findings.lesions and tuple(lesions), "maps": maps})


def index_lesion_first(lesion: Lesion) -> tuple[float, ...]:
    """PI-RADS v2.1: the highest category, then extension, then size."""
    return -lesion.category, -bool(lesion.epe), -lesion.volume_ml


@dataclass(frozen=True)
class Measurer:
    anatomy: Anatomy
    around: Surroundings
    sextant_index: NDArray[np.uint8]
    adc: Floats
    plan: Plan

    def lesion(self, candidate: Candidate, extension_contact_mm: float | None) -> Lesion:
        mask, zones = candidate.mask, self.anatomy.zones
        x, y, z = zones.grid.to_lps(np.argwhere(mask).mean(axis=0)).round(1).tolist()
        in_zones = np.bincount(zones.voxels[mask], minlength=3)
        zone, sextants = (
            PERIPHERAL if in_zones[PERIPHERAL] >= in_zones[TRANSITION] else TRANSITION,
            self.sextants_of(mask),
        )
        return Lesion(
            centroid_lps_mm=(x, y, z),
            volume_ml=round(mask.sum() * zones.grid.voxel_ml, 3),
            longest_diameter_mm=round(longest_axial_diameter_mm(zones.with_voxels(mask)), 1),
            mean_adc_um2_s=self._mean_adc(mask),
            probability=round(candidate.probability, 3),
            category=self.plan.category(candidate.probability),
            sextants=sextants,
            zone="peripheral" if zone == PERIPHERAL else "transition",
            sectors=sectors_of(mask, zone, sextants, zones, self.sextant_index),
            capsule_contact_mm=round(max(self.around.capsule.contact_mm(mask), extension_contact_mm or 0), 1),
            epe=extension_contact_mm is not None,
        )

    def sextants(
        self, probabilities: Sequence[float], lesions: Sequence[Lesion], extension: Extension, quality: Quality
    ) -> dict[Sextant, SextantFinding]:
        extending = self.sextants_of(extension.flagged) if extension.flagged.any() else ()
        found = {}
        for index, (sextant, probability) in enumerate(zip(SEXTANTS, probabilities, strict=True)):
            seen = sextant not in quality.unassessable
            # Sextant scores were never checked against biopsies, so only a lesion can raise one past "intermediate".
            categories = [min(self.plan.category(probability), REPORTED_FROM_CATEGORY)] if seen else []
            categories += [lesion.category for lesion in lesions if lesion.counts_in(sextant, seen)]
            mask = self.around.gland.voxels & (self.sextant_index == index)
            found[sextant] = SextantFinding(
                probability=round(probability, 3) if seen else None,
                category=max(categories, default=None),
                epe=sextant in extending or (False if seen else None),
                volume_ml=round(mask.sum() * self.anatomy.zones.grid.voxel_ml, 2),
                mean_adc_um2_s=self._mean_adc(mask) if seen else None,
            )
        return found

    def sextants_of(self, mask: Mask) -> tuple[Sextant, ...]:
        counts = np.bincount(self.sextant_index[mask], minlength=len(SEXTANTS))
        order = np.argsort(-counts, kind="stable")
        return tuple(SEXTANTS[index] for index in order if counts[index] >= SEXTANT_SHARE * counts.sum())

    def _mean_adc(self, mask: Mask) -> float | None:
        """Zero marks where the scanner measured nothing, so it is left out."""
        measured = self.adc[mask & (self.adc > 0)]
        return float(round(measured.mean())) if measured.size else None
