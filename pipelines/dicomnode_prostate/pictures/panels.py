"""One slice of the gland on T2, ADC and high-b, with outlines. The patient's right is on the viewer's left."""

from functools import partial

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dicomnode.imaging.grid import Floats, Grid, bounding_box
from dicomnode.pipeline import Slices
from dicomnode_prostate.anatomy.shapes import patient_axes, widest_slice
from dicomnode_prostate.findings import Findings
from dicomnode_prostate.maps import Maps
from dicomnode_prostate.outputs.structures import Structure, structures
from dicomnode_prostate.pictures.canvas import WHITE, rim, write

GAP = 4
_TITLES = {"t2": "T2", "adc": "ADC", "high_b": "High b"}
_MIN_FIELD_MM, _MARGIN_MM = 76.0, 22.0
_SCROLLED_SIZE = 400


def slices(findings: Findings) -> Slices | None:
    if (maps := findings.maps) is None:
        return None
    first = widest_slice(maps.lesions[0] if maps.lesions else maps.zones.voxels > 0)
    return Slices(maps.zones.grid.shape[0], first, partial(draw_panels, findings, size=_SCROLLED_SIZE))


def draw_panels(findings: Findings, index: int, size: int) -> Image.Image:
    """Squares of `size` pixels side by side, through a slice of the maps."""
    maps = findings.maps
    assert maps is not None
    view = _view(maps, index, size)
    shown = [one for one in structures(findings, "gland", "extension", "lesion") if one.mask[index].any()]
    shown.sort(key=lambda one: one.kind == "lesion")
    masks = [maps.zones.with_voxels(one.mask).resampled(view).voxels[0] > 0.5 for one in shown]
    rims = [rim(mask, 2 if one.lesion and size > 250 else 1) for one, mask in zip(shown, masks, strict=True)]
    strip, text = Image.new("RGB", (len(maps.images) * (size + GAP) - GAP, size)), max(13, size // 18)
    for position, (name, image) in enumerate(maps.images.items()):
        pixels = np.repeat(image.resampled(view).voxels[0, ..., None].astype(np.uint8), 3, axis=2)
        for one, outline in zip(shown, rims, strict=True):
            pixels[outline] = one.rgb
        panel = Image.fromarray(pixels)
        write(panel, (6, text * 0.8), _TITLES[name], text, halo=True)
        write(panel, (6, size / 2), "R", text + 4, bold=True, halo=True)
        write(panel, (size - 6, size / 2), "L", text + 4, anchor="rm", bold=True, halo=True)
        for one, mask in zip(shown, masks, strict=True):
            if one.lesion and mask.any():
                write(
                    panel,
                    beside(np.argwhere(mask), np.full(2, size / 2), text),
                    str(one.lesion.number),
                    text,
                    one.rgb,
                    "mm",
                    bold=True,
                    halo=True,
                )
        if has_extension(shown, index):
            write(panel, (6, size - text * 0.7), "white: extension, unvalidated", text - 2, WHITE, halo=True)
        strip.paste(panel, (position * (size + GAP), 0))
    return strip


def has_extension(shown: list[Structure], index: int) -> bool:
    return any(one.kind == "extension" and one.mask[index].any() for one in shown)


def beside(points: NDArray[np.intp], centre: Floats, distance: float) -> tuple[float, float]:
    """A place for a label, as x and y: just past the rows and columns of `points`, away from the centre."""
    middle = points.mean(axis=0)
    outwards = (middle - centre + 1e-3) / np.linalg.norm(middle - centre + 1e-3)
    row, column = middle + outwards * (((points - middle) @ outwards).max() + distance)
    return float(column), float(row)


def _view(maps: Maps, index: int, size: int) -> Grid:
    region = maps.zones.grid
    box = region.cropped(bounding_box(maps.zones.voxels > 0))
    pixel_mm = max(_MIN_FIELD_MM, float((box.shape * box.spacing_mm)[1:].max()) + _MARGIN_MM) / size
    steps = patient_axes(region) * [[region.spacing_mm[0]], [pixel_mm], [pixel_mm]]
    centre = region.to_lps((index, *region.to_index(box.centre_lps_mm)[1:]))
    return Grid((1, size, size), centre - (size - 1) / 2 * (steps[1] + steps[2]), steps)
