"""Thin outlines on each slice of the T2, pixel for pixel as the scanner stored it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from dicomnode.imaging.grid import Floats, Grid
from dicomnode.imaging.volume import Volume
from dicomnode.review import Colour
from dicomnode_prostate import wording
from dicomnode_prostate.anatomy.shapes import voxels_of
from dicomnode_prostate.findings import Findings
from dicomnode_prostate.pictures.canvas import WHITE, beside, in_8_bits, rim, write
from dicomnode_prostate.pictures.panels import outlined_structures
from dicomnode_prostate.structures import Kind, Structure

_LEAST_SIDEWAYS = 0.7


def patient_orientation(grid: Grid) -> list[str]:
    """Where the columns and the rows advance to (PS3.3 C.7.6.1.1.1)."""
    return [_towards(grid.steps_lps_mm[2]), _towards(grid.steps_lps_mm[1])]


def _towards(direction: Floats) -> str:
    axis = int(np.abs(direction).argmax())
    return ("LPH" if direction[axis] > 0 else "RAF")[axis]


def draw_overlay(findings: Findings, t2: Volume, revision: int) -> list[Image.Image]:
    """A picture for each slice of the whole T2, in its stored order."""
    maps = findings.maps
    assert maps is not None
    _, rows, columns = t2.grid.shape
    box = (slice(0, len(t2.voxels)), *t2.grid.box_around(maps.zones.grid, 2)[1:])
    near_gland = t2.grid.cropped(box)
    corner = (box[2].start, box[1].start)
    shown = [
        replace(structure, mask=maps.zones.with_voxels(structure.mask).resampled_labels(near_gland).voxels)
        for structure in outlined_structures(findings)
    ]
    size = max(11, columns // 32)
    headings = _headings(findings, revision)
    pictures = []
    for index, plane in enumerate(t2.voxels):
        picture = Image.fromarray(in_8_bits(plane, maps.images["t2"].window)).convert("RGB")
        in_slice = [structure for structure in shown if structure.mask[index].any()]
        for structure in in_slice:
            picture.paste(structure.rgb, corner, Image.fromarray(rim(structure.mask[index], 1)))
            if structure.lesion:
                x, y = beside(voxels_of(structure.mask[index]), np.array(near_gland.shape[1:]) / 2, size * 0.8)
                at = (x + corner[0], y + corner[1])
                write(picture, at, str(structure.lesion.number), size, structure.rgb, "mm", halo=True)
        for line, heading in enumerate(headings):
            write(picture, (4, size + line * (size + 3)), heading, size, halo=True)
        mark_sides(picture, t2.grid, size + 4)
        for line, (text, colour) in enumerate(reversed(_legend(in_slice, findings)), 1):
            write(picture, (4, rows - line * (size + 3) + size / 2), text, size, colour, halo=True)
        pictures.append(picture)
    return pictures


def _headings(findings: Findings, revision: int) -> list[str]:
    headings = ["AI, for research" + (f", rev {revision}" if revision > 1 else "")]
    if wording.unseen(findings):
        headings.append("INCOMPLETE: see the summary")
    elif wording.cautions(findings):
        headings.append("CAUTION: see the summary")
    if findings.outside_models:
        headings.append("; ".join(findings.outside_models).encode("ascii", "replace").decode())
    if findings.reading.gland_outlined:
        headings.append("Gland outlined by the reader")
    return headings


def _legend(in_slice: Sequence[Structure], findings: Findings) -> list[tuple[str, Colour]]:
    legend = []
    for structure in in_slice:
        lesion = structure.lesion
        if structure.kind is Kind.EXTENSION:
            legend.append(("White: extension, unvalidated", WHITE))
        elif lesion:
            parts = [wording.place(lesion), wording.size(lesion), wording.short_category(lesion, findings)]
            legend.append((f"{lesion.number}: {', '.join(parts)}", structure.rgb))
            if structure.by_reader:
                legend.append((f"    {wording.origin(lesion)}", structure.rgb))
    return legend


def mark_sides(picture: Image.Image, grid: Grid, size: int) -> None:
    """Writes L and R at the edges that face the patient's sides, however the pixels are stored.

    A sagittal image has no such edges, and gets P and A.
    """
    directions = grid.steps_lps_mm[1:] / grid.spacing_mm[1:, None]
    is_sagittal = np.linalg.norm(directions[:, 0]) < _LEAST_SIDEWAYS
    down, across = directions[:, 1 if is_sagittal else 0]
    forwards = (np.sign(across), 0) if abs(across) >= abs(down) else (0, np.sign(down) * 0.7)
    middle = np.array(picture.size) / 2
    reach = np.array(forwards) * (middle - size)
    for letter, (x, y) in zip("PA" if is_sagittal else "LR", (middle + reach, middle - reach), strict=True):
        write(picture, (x, y), letter, size, anchor="mm", bold=True, halo=True)
