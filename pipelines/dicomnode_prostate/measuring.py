"""Turns outlines into the numbers of the findings, for the model and the reader alike. They are rounded here, once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dicomnode.imaging.grid import Floats, Mask
from dicomnode_prostate.anatomy.sectors import sectors_of
from dicomnode_prostate.anatomy.sextants import SEXTANTS, Sextant, sextants_holding
from dicomnode_prostate.anatomy.shapes import extent_mm, longest_axial_diameter_mm, size_mm, voxels_of, widest_slice
from dicomnode_prostate.anatomy.zones import PERIPHERAL, TRANSITION, ZONE_LABELS, Anatomy, Zone
from dicomnode_prostate.findings import Gland, Lesion, LesionShape, SextantFinding
from dicomnode_prostate.maps import ShownImage

_ELLIPSOID_FACTOR = 0.52


@dataclass(frozen=True)
class OutlinedLesion:
    """A lesion with its voxels."""

    lesion: Lesion
    mask: Mask
    extension: Mask
    """What the model marked beyond the capsule. It may be empty."""


@dataclass(frozen=True)
class SextantSize:
    """The measurements of a sextant's part of the gland."""

    volume_ml: float
    mean_adc_um2_s: float | None


def measure_gland(anatomy: Anatomy) -> Gland:
    """The volumes and the three diameters."""
    voxel_ml = anatomy.zones.grid.voxel_ml
    peripheral_ml = np.count_nonzero(anatomy.zones.voxels == PERIPHERAL) * voxel_ml
    transition_ml = np.count_nonzero(anatomy.zones.voxels == TRANSITION) * voxel_ml
    length_mm, depth_mm, width_mm = extent_mm(anatomy.gland).round(1).tolist()
    return Gland(
        volume_ml=round(peripheral_ml + transition_ml, 2),
        peripheral_zone_ml=round(peripheral_ml, 2),
        transition_zone_ml=round(transition_ml, 2),
        width_mm=width_mm,
        depth_mm=depth_mm,
        length_mm=length_mm,
        ellipsoid_volume_ml=round(_ELLIPSOID_FACTOR * width_mm * depth_mm * length_mm / 1000, 1),
    )


def measure_lesion(
    mask: Mask, anatomy: Anatomy, adc: Floats | None, t2: ShownImage, readers_zone: Zone | None = None
) -> LesionShape:
    """All that follows from an outline that is not empty. The mask and the ADC lie on the anatomy's grid."""
    grid = anatomy.zones.grid
    voxels = voxels_of(mask)
    x, y, z = grid.to_lps(voxels.mean(axis=0)).round(1).tolist()
    sextants = sextants_holding(mask, anatomy.sextant_index)
    zone = readers_zone or _main_zone(mask, sextants, anatomy)
    zones = anatomy.zones
    if readers_zone:
        zones = zones.with_voxels(anatomy.gland.voxels * np.uint8(ZONE_LABELS[zone]))
    measured_adc = _measured(adc, mask)
    return LesionShape(
        centroid_lps_mm=(x, y, z),
        volume_ml=round(len(voxels) * grid.voxel_ml, 3),
        size_mm=round(size_mm(zones.with_voxels(mask)), 1),
        longest_diameter_mm=round(longest_axial_diameter_mm(zones.with_voxels(mask)), 1),
        mean_adc_um2_s=round(measured_adc.mean()) if measured_adc.size else None,
        adc_10th_percentile_um2_s=round(np.percentile(measured_adc, 10)) if measured_adc.size else None,
        sextants=sextants,
        zone=zone,
        sectors=sectors_of(mask, ZONE_LABELS[zone], sextants, zones, anatomy.sextant_index),
        series_number=t2.series_number,
        image_number=t2.image_number_at(grid.to_lps((widest_slice(mask), 0, 0))),
        capsule_contact_mm=round(anatomy.surroundings.capsule.contact_mm(mask), 1),
        share_outside_gland=round(1 - float(anatomy.gland.voxels[mask].mean()), 2),
    )


def _main_zone(mask: Mask, sextants: Sequence[Sextant], anatomy: Anatomy) -> Zone:
    """Only its own sextants count, so that the zone is one in which it has a sector."""
    in_its_sextants = np.isin(anatomy.sextant_index[mask], [sextant.label for sextant in sextants])
    counts = np.bincount(anatomy.zones.voxels[mask][in_its_sextants], minlength=3)
    return "peripheral" if counts[PERIPHERAL] >= counts[TRANSITION] else "transition"


def _measured(adc: Floats | None, mask: Mask) -> Floats:
    """Zero marks where the scanner measured nothing, so it is left out."""
    values = np.empty(0) if adc is None else adc[mask]
    return np.asarray(values[values > 0], float)


def measure_sextants(anatomy: Anatomy, adc: Floats | None) -> dict[Sextant, SextantSize]:
    """The volume and the mean ADC of the gland in each sextant."""
    sizes = {}
    for sextant in SEXTANTS:
        mask = anatomy.gland.voxels & (anatomy.sextant_index == sextant.label)
        measured_adc = _measured(adc, mask)
        sizes[sextant] = SextantSize(
            volume_ml=round(np.count_nonzero(mask) * anatomy.zones.grid.voxel_ml, 2),
            mean_adc_um2_s=float(round(measured_adc.mean())) if measured_adc.size else None,
        )
    return sizes


def extension_verdict(shape: LesionShape, extension: Mask) -> bool | None:
    """The model's word on a lesion's extension. It is never "absent" for a lesion that lies well outside the gland."""
    if extension.any():
        return True
    if shape.lies_partly_outside:
        return None
    return False


def index_lesion_first(lesion: Lesion) -> tuple[float, ...]:
    """A key to sort by. PI-RADS v2.1 takes the highest category, then extension, then size."""
    return -lesion.category, -bool(lesion.epe), -lesion.shown_size_mm, -lesion.volume_ml


def with_lesions(
    sextants: Mapping[Sextant, SextantFinding], lesions: Sequence[OutlinedLesion], anatomy: Anatomy
) -> dict[Sextant, SextantFinding]:
    """Raises each sextant's own probability, category and extension to those of the lesions in it."""
    extending: set[Sextant] = set()
    doubtful: set[Sextant] = set()
    for outlined in lesions:
        if outlined.lesion.epe:
            extending |= _sextants_of_extension(outlined, anatomy)
        elif outlined.lesion.epe is None:
            doubtful |= _sextants_of_extension(outlined, anatomy)

    raised = {}
    for name, sextant in sextants.items():
        inside = [outlined.lesion for outlined in lesions if outlined.lesion.counts_in(name, sextant.seen)]
        categories = [lesion.category for lesion in inside]
        if sextant.category is not None:
            categories.append(sextant.category)
        probability = sextant.probability
        if probability is not None:
            probability = max([probability, *(lesion.probability or 0 for lesion in inside)])
        epe = sextant.epe
        if name in extending:
            epe = True
        elif name in doubtful:
            epe = None
        update = {"probability": probability, "category": max(categories, default=None), "epe": epe}
        raised[name] = sextant.model_copy(update=update)
    return raised


def _sextants_of_extension(outlined: OutlinedLesion, anatomy: Anatomy) -> set[Sextant]:
    """Every sextant in which it lies. One of the lesion's own sextants is always among them."""
    if outlined.extension.any():
        found = set(sextants_holding(outlined.extension, anatomy.sextant_index, share=0))
    else:
        found = set(sextants_holding(outlined.mask & ~anatomy.gland.voxels, anatomy.sextant_index))
    if found.isdisjoint(outlined.lesion.sextants):
        found.add(outlined.lesion.sextants[0])
    return found
