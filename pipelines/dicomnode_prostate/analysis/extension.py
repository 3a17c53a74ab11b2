"""Algorithm 1 of Moroianu et al.: from a map of cancer probability to extraprostatic extension."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cc3d
import numpy as np

from dicomnode.imaging.grid import Floats, Mask
from dicomnode.imaging.volume import Volume
from dicomnode_prostate.anatomy.shapes import Capsule, distance_outside_mm

# Half of the paper's 18.6 mm dilation kernel.
REACH_MM = 9.3
_BESIDE_LESION_MM = 5.0


class ExtensionRule(NamedTuple):
    alpha: float
    contact_mm: float
    depth_mm: float
    """How far past the capsule a component must reach. At 0, one voxel of error in the outline is enough."""
    needs_lesion: bool


RULES = {
    "depth": ExtensionRule(alpha=0.5, contact_mm=10.0, depth_mm=3.0, needs_lesion=True),
    "paper": ExtensionRule(alpha=0.3, contact_mm=10.0, depth_mm=0.0, needs_lesion=False),
}


class Surroundings:
    """The gland's capsule, and how far outside it each voxel lies."""

    def __init__(self, gland: Volume) -> None:
        self.gland = gland

    @cached_property
    def capsule(self) -> Capsule:
        return Capsule(self.gland)

    @cached_property
    def depth_mm(self) -> Floats:
        """In 3D. Where the gland tapers, a distance within the slice would overstate it."""
        return distance_outside_mm(self.gland)

    @cached_property
    def within_reach(self) -> Mask:
        return distance_outside_mm(self.gland, in_plane=True) <= REACH_MM


@dataclass(frozen=True)
class Extension:
    flagged: Mask
    """The voxels that make a sextant positive."""
    beyond_capsule: Mask
    contact_mm_by_lesion: tuple[float | None, ...]
    """None for a lesion without extension."""
    by_lesion: tuple[Mask, ...]


def extending_components(cancer: Floats, around: Surroundings, rule: ExtensionRule) -> list[Mask]:
    gland = around.gland.voxels
    components = cc3d.connected_components((cancer > rule.alpha) & around.within_reach, connectivity=26)
    crossing = np.intersect1d(components[gland], components[around.depth_mm > rule.depth_mm])  # Rule I
    masks = (components == label for label in crossing if label)
    return [mask for mask in masks if around.capsule.contact_mm(mask) >= rule.contact_mm]  # Rule II


def find_extension(cancer: Floats, around: Surroundings, lesions: Sequence[Mask], rule: ExtensionRule) -> Extension:
    gland = around.gland
    components = extending_components(cancer, around, rule)
    contacts, by_lesion = [], []
    for lesion in lesions:
        own = np.zeros_like(lesion)
        for component in components:
            if (component & lesion).any():
                own |= component
        if rule.needs_lesion and own.any():
            # One component can run on to another place on the capsule, which is not this lesion's doing.
            own &= distance_outside_mm(gland.with_voxels(lesion)) <= _BESIDE_LESION_MM
        contact_mm = around.capsule.contact_mm(own)
        extends = own.any() and around.depth_mm[own].max() > rule.depth_mm and contact_mm >= rule.contact_mm
        contacts.append(contact_mm if extends else None)
        by_lesion.append(own & ~gland.voxels & extends)
    flagged = np.any([np.zeros_like(gland.voxels), *by_lesion, *([] if rule.needs_lesion else components)], axis=0)
    return Extension(flagged, flagged & ~gland.voxels, tuple(contacts), tuple(by_lesion))
