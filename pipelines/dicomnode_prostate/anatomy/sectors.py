"""Places a lesion in the sectors of PI-RADS v2.1. It is a geometric rule on the zones; nothing in it is learned."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dicomnode.imaging.grid import Floats, Mask
from dicomnode.imaging.volume import Volume
from dicomnode_prostate.anatomy.sextants import SEXTANT_SHARE, SEXTANTS, Sextant
from dicomnode_prostate.anatomy.shapes import row_ends, voxels_of
from dicomnode_prostate.anatomy.zones import PERIPHERAL

PARTS = ("PZa", "PZpl", "PZpm", "TZa", "TZp", "AS", "CZ")
# As shares of the gland's half-width and half-depth in the slice, from its centre.
_MEDIAL_WIDTH = 0.45
_STROMA_DEPTH = -0.7
_TRANSITION_CENTRE = -0.15
_CENTRAL_WIDTH = 0.6
_CENTRAL_DEPTH = 0.35


def sector_name(sextant: Sextant, part: str) -> str:
    """Such as `left_mid_PZpl`."""
    return f"{sextant}_{part}"


def parts_at(sideways: Floats, backwards: Floats, peripheral: Mask, at_base: ArrayLike) -> NDArray[np.intp]:
    """The place in PARTS of each point. `sideways` and `backwards` run from -1 to 1 across the gland in its slice."""
    medial = np.abs(sideways) < _MEDIAL_WIDTH
    # The first rule that holds applies. The networks count the stroma and the central zone with the transition zone.
    rules = {
        "PZa": peripheral & (backwards < 0),
        "PZpm": peripheral & medial,
        "PZpl": peripheral,
        "AS": medial & (backwards < _STROMA_DEPTH),
        "CZ": np.asarray(at_base) & (np.abs(sideways) < _CENTRAL_WIDTH) & (backwards > _CENTRAL_DEPTH),
        "TZa": backwards < _TRANSITION_CENTRE,
    }
    return np.select(list(rules.values()), [PARTS.index(part) for part in rules], PARTS.index("TZp"))


def sectors_of(
    lesion: Mask, zone: int, sextants: Sequence[Sextant], zones: Volume, sextant_index: NDArray[np.uint8]
) -> tuple[str, ...]:
    """The sectors of a lesion that lies mostly in `zone`. Those of that zone come first, and larger shares first.

    Voxels outside the gland count as lying in `zone`.
    """
    sideways, backwards = _places_in_slice(voxels_of(lesion), zones)
    zone_labels = zones.voxels[lesion]
    sextant_labels = sextant_index[lesion]
    peripheral = np.where(zone_labels > 0, zone_labels, zone) == PERIPHERAL
    at_base = np.array([sextant.level == "base" for sextant in SEXTANTS])[sextant_labels]
    parts = parts_at(sideways, backwards, peripheral, at_base)

    counts = np.zeros((len(SEXTANTS), len(PARTS)), int)
    np.add.at(counts, (sextant_labels, parts), 1)
    in_zone = np.array([part.startswith("PZ") == (zone == PERIPHERAL) for part in PARTS])
    kept = counts >= SEXTANT_SHARE * len(parts)
    # Each of the lesion's sextants keeps its main sector, in the lesion's zone if it has one, so that the lists agree.
    for sextant in sextants:
        preferred = counts[sextant.label] * in_zone
        main_part = preferred.argmax() if preferred.any() else counts[sextant.label].argmax()
        kept[sextant.label, main_part] = True
    found = [(sextant, part) for sextant in sextants for part in np.flatnonzero(kept[sextant.label])]
    found.sort(key=lambda sector: (not in_zone[sector[1]], -counts[sector[0].label, sector[1]]))
    return tuple(sector_name(sextant, PARTS[part]) for sextant, part in found)


def _places_in_slice(voxels: NDArray[np.intp], zones: Volume) -> tuple[Floats, Floats]:
    """How far to the left and to the back each voxel lies, in the gland's outline in its own or the nearest slice."""
    places = np.zeros((len(voxels), 2))
    steps_mm = zones.grid.steps_lps_mm[1:, :2]
    gland_slices = np.flatnonzero(zones.voxels.any(axis=(1, 2)))
    for index in np.unique(voxels[:, 0]):
        in_slice = voxels[:, 0] == index
        nearest = gland_slices[np.abs(gland_slices - index).argmin()]
        outline_mm = row_ends(zones.voxels[nearest] > 0) @ steps_mm
        low = outline_mm.min(axis=0)
        high = outline_mm.max(axis=0)
        offsets_mm = voxels[in_slice, 1:] @ steps_mm - (low + high) / 2
        places[in_slice] = offsets_mm / np.maximum((high - low) / 2, 1)
    return places[:, 0], places[:, 1]
