"""Places a lesion in the sectors of PI-RADS v2.1. It is a geometric rule on the zones; nothing in it is learned."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dicomnode.imaging.grid import Mask
from dicomnode.imaging.volume import Volume
from dicomnode_prostate.anatomy.sextants import SEXTANT_SHARE, SEXTANTS, Sextant
from dicomnode_prostate.anatomy.zones import PERIPHERAL

PARTS = ("PZa", "PZpl", "PZpm", "TZa", "TZp", "AS", "CZ")
# As shares of the gland's half-width and half-depth in the slice, from its centre.
_MEDIAL, _STROMA_DEPTH, _TRANSITION_CENTRE = 0.45, -0.7, -0.15
_CENTRAL_WIDTH, _CENTRAL_DEPTH = 0.6, 0.35


def sectors_of(
    lesion: Mask, zone: int, sextants: Sequence[Sextant], zones: Volume, sextant_index: NDArray[np.uint8]
) -> tuple[str, ...]:
    """Such as `left_mid_PZpl`, the largest share first. Voxels outside the gland count as lying in `zone`."""
    voxels = np.argwhere(lesion)
    sideways, backwards = np.zeros((2, len(voxels)))
    gland_slices = np.flatnonzero(zones.voxels.any(axis=(1, 2)))
    for index in np.unique(voxels[:, 0]):
        own, nearest = voxels[:, 0] == index, gland_slices[np.abs(gland_slices - index).argmin()]
        outline = np.argwhere(zones.voxels[nearest]) @ zones.grid.steps_lps_mm[1:, :2]
        low, high = outline.min(axis=0), outline.max(axis=0)
        offsets = voxels[own, 1:] @ zones.grid.steps_lps_mm[1:, :2] - (low + high) / 2
        sideways[own], backwards[own] = (offsets / np.maximum((high - low) / 2, 1)).T
    own_zones, own_sextants, medial = zones.voxels[lesion], sextant_index[lesion], np.abs(sideways) < _MEDIAL
    peripheral = np.where(own_zones > 0, own_zones, zone) == PERIPHERAL
    at_base = np.array([one.level == "base" for one in SEXTANTS])[own_sextants]
    # The networks count the stroma and the central zone with the transition zone.
    rules = {
        "PZa": peripheral & (backwards < 0),
        "PZpm": peripheral & medial,
        "PZpl": peripheral,
        "AS": medial & (backwards < _STROMA_DEPTH),
        "CZ": at_base & (np.abs(sideways) < _CENTRAL_WIDTH) & (backwards > _CENTRAL_DEPTH),
        "TZa": backwards < _TRANSITION_CENTRE,
    }
    parts = np.select(list(rules.values()), [PARTS.index(name) for name in rules], PARTS.index("TZp"))
    counts = {
        f"{sextant}_{part}": int(((own_sextants == SEXTANTS.index(sextant)) & (parts == number)).sum())
        for sextant in sextants
        for number, part in enumerate(PARTS)
    }
    # Each of the lesion's sextants keeps its main sector, so that the two lists agree.
    main = {max((f"{sextant}_{part}" for part in PARTS), key=counts.__getitem__) for sextant in sextants}
    kept = (name for name, count in counts.items() if name in main or count >= SEXTANT_SHARE * len(voxels))
    return tuple(sorted(kept, key=lambda name: -counts[name]))
