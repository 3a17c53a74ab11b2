"""Thin outlines on each slice of the T2, pixel for pixel as the scanner stored it."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dicomnode.imaging.grid import Floats, Grid, bounding_box
from dicomnode.imaging.volume import Volume
from dicomnode_prostate import wording
from dicomnode_prostate.analysis.display import in_8_bits, t2_window
from dicomnode_prostate.findings import Findings
from dicomnode_prostate.outputs.structures import structures
from dicomnode_prostate.pictures.canvas import WHITE, rim, write
from dicomnode_prostate.pictures.panels import beside, has_extension


def patient_orientation(grid: Grid) -> list[str]:
    """Where the columns and the rows advance to (PS3.3 C.7.6.1.1.1)."""
    return [_towards(grid.steps_lps_mm[2]), _towards(grid.steps_lps_mm[1])]


def _towards(direction: Floats) -> str:
    axis = int(np.abs(direction).argmax())
    return ("LPH" if direction[axis] > 0 else "RAF")[axis]


def draw_overlay(findings: Findings, t2: Volume, revision: int) -> list[NDArray[np.uint8]]:
    maps = findings.maps
    assert maps is not None
    shown = [
        one._replace(mask=maps.on_t2(one.mask).voxels) for one in structures(findings, "gland", "extension", "lesion")
    ]
    shown.sort(key=lambda one: one.kind == "lesion")
    _, rows, columns = t2.grid.shape
    box = bounding_box(np.any([one.mask for one in shown], axis=0), (0, 2, 2))
    centre = np.array([(axis.start + axis.stop) / 2 for axis in box[1:]])
    rims, grey = [rim(one.mask[:, box[1], box[2]], 1) for one in shown], in_8_bits(t2.voxels, t2_window(t2, maps.zones))
    size, heading = max(11, columns // 32), "AI, for research" + (f", rev {revision}" if revision > 1 else "")
    if wording.unseen(findings):
        heading += ". INCOMPLETE: see the summary"
    pictures = []
    for index, plane in enumerate(grey):
        pixels = np.array(Image.fromarray(plane).convert("RGB"))
        for one, outline in zip(shown, rims, strict=True):
            pixels[box[1:]][outline[index]] = one.rgb
        picture = Image.fromarray(pixels)
        write(picture, (4, size), heading, size, halo=True)
        mark_sides(picture, t2.grid, size + 4)
        legend = [("White: extension, unvalidated", WHITE)] if has_extension(shown, index) else []
        for one in (one for one in shown if one.mask[index].any()):
            if lesion := one.lesion:
                at = beside(np.argwhere(one.mask[index]), centre, size * 0.8)
                write(picture, at, str(lesion.number), size, one.rgb, "mm", halo=True)
                sizes = f"{lesion.longest_diameter_mm or 0:.0f} mm, contact {lesion.capsule_contact_mm or 0:.0f} mm"
                legend.append(
                    (f"{lesion.number}: {wording.place(lesion)}, est. category {lesion.category}, {sizes}", one.rgb)
                )
        for line, (text, colour) in enumerate(reversed(legend), 1):
            write(picture, (4, rows - line * (size + 3) + size / 2), text, size, colour, halo=True)
        pictures.append(np.asarray(picture))
    return pictures


def mark_sides(picture: Image.Image, grid: Grid, size: int) -> None:
    """At the two edges that face the patient's sides, whichever way the pixels are stored."""
    down, across = grid.steps_lps_mm[1:, 0] / grid.spacing_mm[1:]
    middle = np.array(picture.size) / 2
    reach = np.array([np.sign(across), 0] if abs(across) >= abs(down) else [0, np.sign(down) * 0.7]) * (middle - size)
    for letter, (x, y) in (("L", middle + reach), ("R", middle - reach)):
        write(picture, (x, y), letter, size, anchor="mm", bold=True, halo=True)
