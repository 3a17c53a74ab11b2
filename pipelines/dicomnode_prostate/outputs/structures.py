"""The outlined structures, with the names and colours that every output gives them."""

from typing import NamedTuple

from dicomnode.imaging.grid import Mask
from dicomnode_prostate.anatomy.sextants import SEXTANTS
from dicomnode_prostate.anatomy.zones import PERIPHERAL, TRANSITION
from dicomnode_prostate.findings import Findings, Lesion
from dicomnode_prostate.wording import place

Colour = tuple[int, int, int]

# From the palettes of Okabe and Ito, and of Paul Tol, which colour-blind readers can tell apart.
GLAND_RGB, EXTENSION_RGB = (86, 180, 233), (255, 255, 255)
# The zones are dark, so that a lesion still stands out where a viewer blends it with them.
_ZONES = {"peripheral": (PERIPHERAL, (51, 34, 136)), "transition": (TRANSITION, (0, 114, 178))}
_LESION_RGB = ((255, 110, 20), (240, 228, 66), (204, 121, 167), (230, 159, 0), (238, 51, 119), (187, 204, 51))
_SEXTANT_RGB = ((0, 158, 115), (68, 170, 153), (17, 119, 51), (153, 153, 51), (136, 34, 85), (170, 68, 153))

# Tracking identifiers. Each segment of the SEG shares its own with a group of the SR.
GLAND = "Prostate"
ZONE_NAMES = {"peripheral": "Peripheral zone", "transition": "Transition zone"}
EXTENSION = "Extension (unvalidated)"


class Structure(NamedTuple):
    kind: str
    name: str
    label: str
    rgb: Colour
    mask: Mask
    lesion: Lesion | None = None


def lesion_name(lesion: Lesion) -> str:
    return f"Lesion {lesion.number}"


def lesion_rgb(lesion: Lesion) -> Colour:
    """By its number. Past the palette's end the colours come again, darker."""
    round_, index = divmod((lesion.number or 1) - 1, len(_LESION_RGB))
    red, green, blue = (round(value * 0.8**round_) for value in _LESION_RGB[index])
    return red, green, blue


def sextant_name(name: str) -> str:
    return f"Sextant {name.replace('_', ' ')}"


def structures(findings: Findings, *kinds: str) -> list[Structure]:
    """Kinds are gland, peripheral, transition, lesion, extension and sextant. Empty masks hang some viewers."""
    if (maps := findings.maps) is None:
        return []
    zones = maps.zones.voxels
    found = [Structure("gland", GLAND, GLAND, GLAND_RGB, zones > 0)]
    for zone, (value, rgb) in _ZONES.items():
        found.append(Structure(zone, ZONE_NAMES[zone], ZONE_NAMES[zone], rgb, zones == value))
    for lesion, mask in zip(findings.lesions or (), maps.lesions, strict=True):
        name = lesion_name(lesion)
        found.append(Structure("lesion", name, f"{name}, {place(lesion)}", lesion_rgb(lesion), mask, lesion))
    if maps.extension is not None:
        found.append(Structure("extension", EXTENSION, EXTENSION, EXTENSION_RGB, maps.extension))
    if "sextant" in kinds and maps.sextant_index is not None:
        for index, name in enumerate(map(sextant_name, SEXTANTS)):
            found.append(
                Structure("sextant", name, name, _SEXTANT_RGB[index], (maps.sextant_index == index) & (zones > 0))
            )
    return [one for one in found if one.kind in kinds and one.mask.any()]
