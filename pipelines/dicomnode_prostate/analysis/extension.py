"""Algorithm 1 of Moroianu et al.: from a map of cancer probability to extraprostatic extension."""

from collections.abc import Sequence

import cc3d
import numpy as np

from dicomnode.imaging.grid import Floats, Mask
from dicomnode_prostate.anatomy.capsule import Surroundings
from dicomnode_prostate.anatomy.shapes import distance_outside_mm
from dicomnode_prostate.settings import ExtensionRule

_BESIDE_LESION_MM = 5.0


def extending_components(cancer: Floats, around: Surroundings, rule: ExtensionRule) -> list[Mask]:
    """The connected regions of the map that pass the paper's two rules."""
    gland = around.gland.voxels
    marked = cancer > rule.alpha
    if not (marked & ~gland).any():
        return []
    components = cc3d.connected_components(marked & around.within_reach, connectivity=26)
    crossing = np.intersect1d(components[gland], components[around.depth_mm > rule.depth_mm])  # Rule I
    masks = (components == label for label in crossing if label)
    return [mask for mask in masks if around.capsule.crossing_mm(mask) >= rule.contact_mm]  # Rule II


def extending_regions(cancer: Floats, around: Surroundings, lesions: Sequence[Mask], rule: ExtensionRule) -> list[Mask]:
    """For each lesion, the region by which it crosses the capsule, or an empty mask.

    A region that touches no lesion is left out under either rule, since a reader would have nothing to reject.
    """
    components = extending_components(cancer, around, rule)
    return [_region_of(lesion, components, around, rule) for lesion in lesions]


def _region_of(lesion: Mask, components: Sequence[Mask], around: Surroundings, rule: ExtensionRule) -> Mask:
    region = np.zeros_like(lesion)
    for component in components:
        if component[lesion].any():
            region |= component
    if not region.any() or not rule.only_beside_lesion:
        return region
    # One component can run on to another place on the capsule, which is not this lesion's doing.
    region &= distance_outside_mm(around.gland.with_voxels(lesion)) <= _BESIDE_LESION_MM
    deep_enough = around.depth_mm[region].max() > rule.depth_mm
    if deep_enough and around.capsule.crossing_mm(region) >= rule.contact_mm:
        return region
    return np.zeros_like(lesion)
