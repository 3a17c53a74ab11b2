"""The outlined structures, with the names and colours that every output gives them."""

from dataclasses import dataclass
from enum import StrEnum

from dicomnode.imaging.grid import Mask
from dicomnode.review import Colour
from dicomnode_prostate import wording
from dicomnode_prostate.anatomy.sextants import SEXTANTS, Sextant
from dicomnode_prostate.anatomy.zones import ZONE_LABELS, Zone
from dicomnode_prostate.findings import Findings, Lesion, LesionShape

# From the palettes of Okabe and Ito, and of Paul Tol, which colour-blind readers can tell apart.
GLAND_RGB = (86, 180, 233)
EXTENSION_RGB = (255, 255, 255)
REJECTED_RGB = (150, 150, 150)
# The zones are dark, so that a lesion still stands out where a viewer blends it with them.
_ZONE_RGB: dict[Zone, Colour] = {"peripheral": (51, 34, 136), "transition": (0, 114, 178)}
_LESION_RGB = ((255, 110, 20), (240, 228, 66), (204, 121, 167), (230, 159, 0), (238, 51, 119), (187, 204, 51))
_SEXTANT_RGB = ((0, 158, 115), (68, 170, 153), (17, 119, 51), (153, 153, 51), (136, 34, 85), (170, 68, 153))

# Tracking identifiers. Each segment of the SEG shares its own with a group of the SR.
GLAND = "Prostate"
ZONE_NAMES: dict[Zone, str] = {"peripheral": "Peripheral zone", "transition": "Transition zone"}
EXTENSION = "Extension (unvalidated)"


class Kind(StrEnum):
    """What a structure is."""

    GLAND = "gland"
    PERIPHERAL = "peripheral"
    TRANSITION = "transition"
    LESION = "lesion"
    EXTENSION = "extension"
    SEXTANT = "sextant"


@dataclass(frozen=True)
class Structure:
    """A mask on the grid of the findings' maps."""

    kind: Kind
    name: str
    label: str
    """What a viewer shows. It fits DICOM's 64 characters."""
    rgb: Colour
    mask: Mask
    by_reader: bool = False
    """Whether the outline is a reader's."""
    lesion: Lesion | None = None
    sextant: Sextant | None = None

    @property
    def origin(self) -> str:
        """Whose the outline is, in words."""
        if self.lesion and self.lesion.reading.added:
            return "Added by the reader"
        return "Outlined by the reader" if self.by_reader else "Outlined by the model"

    @property
    def algorithm_type(self) -> str:
        """The same in DICOM's terms."""
        return "SEMIAUTOMATIC" if self.by_reader else "AUTOMATIC"


def lesion_name(lesion: LesionShape) -> str:
    """Its tracking identifier."""
    return f"Lesion {lesion.number}"


def lesion_rgb(lesion: LesionShape) -> Colour:
    """Its colour."""
    return rgb_of_number(lesion.number or 1)


def rgb_of_number(number: int) -> Colour:
    """The colour of the lesion with this number. Past the palette's end the colours come again, darker."""
    repeat, index = divmod(number - 1, len(_LESION_RGB))
    red, green, blue = (round(value * 0.8 ** (repeat % 3)) for value in _LESION_RGB[index])
    return red, green, blue


def sextant_name(sextant: Sextant) -> str:
    """Its tracking identifier."""
    return f"Sextant {sextant.words}"


def structures(findings: Findings, *kinds: Kind) -> list[Structure]:
    """The structures of these kinds, in the order of the SEG. Empty ones are left out, as they hang some viewers."""
    maps = findings.maps
    if maps is None:
        return []
    gland = maps.anatomy.gland.voxels
    redrawn = findings.reading.gland_outlined
    found = [Structure(Kind.GLAND, GLAND, GLAND, GLAND_RGB, gland, redrawn)]
    for zone, name in ZONE_NAMES.items():
        found.append(
            Structure(Kind(zone), name, name, _ZONE_RGB[zone], maps.zones.voxels == ZONE_LABELS[zone], redrawn)
        )
    for lesion, mask in zip(findings.lesions or (), maps.lesions, strict=True):
        name = lesion_name(lesion)
        label = f"{name}, {wording.place(lesion)}, {wording.short_category(lesion, findings)}"
        found.append(Structure(Kind.LESION, name, label, lesion_rgb(lesion), mask, lesion.reading.outlined, lesion))
    if maps.extension is not None:
        found.append(Structure(Kind.EXTENSION, EXTENSION, EXTENSION, EXTENSION_RGB, maps.extension))
    if Kind.SEXTANT in kinds and maps.sextant_index is not None:
        for sextant in SEXTANTS:
            name = sextant_name(sextant)
            mask = gland & (maps.sextant_index == sextant.label)
            found.append(
                Structure(Kind.SEXTANT, name, name, _SEXTANT_RGB[sextant.label], mask, redrawn, sextant=sextant)
            )
    return [structure for structure in found if structure.kind in kinds and structure.mask.any()]
