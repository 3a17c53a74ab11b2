"""One slice of the gland on T2, ADC and high-b, with outlines. The patient's right is on the viewer's left."""

import numpy as np
from PIL import Image

from dicomnode.imaging.grid import Grid, Mask, bounding_box
from dicomnode.imaging.volume import Volume
from dicomnode_prostate.anatomy.shapes import patient_axes, voxels_of
from dicomnode_prostate.findings import Findings
from dicomnode_prostate.maps import Maps
from dicomnode_prostate.pictures.canvas import WHITE, beside, in_8_bits, rim, write
from dicomnode_prostate.structures import Kind, Structure, structures

GAP = 4
_MIN_FIELD_MM = 76.0
_MARGIN_MM = 22.0


def outlined_structures(findings: Findings) -> list[Structure]:
    """What pictures outline. Lesions come last, so that they lie on top."""
    return [*structures(findings, Kind.GLAND, Kind.EXTENSION), *structures(findings, Kind.LESION)]


def draw_panels(findings: Findings, index: int, size: int) -> Image.Image:
    """Squares of `size` pixels side by side, through a slice of the maps."""
    maps = findings.maps
    assert maps is not None
    view = _view(maps, index, size)
    shown = [structure for structure in outlined_structures(findings) if structure.mask[index].any()]
    masks = [_mask_in_view(structure.mask, index, maps.zones.grid, view) for structure in shown]
    rims = [
        Image.fromarray(rim(mask, 2 if structure.lesion and size > 250 else 1))
        for structure, mask in zip(shown, masks, strict=True)
    ]
    strip = Image.new("RGB", (len(maps.images) * (size + GAP) - GAP, size))
    text_size = max(13, size // 18)
    for position, image in enumerate(maps.images.values()):
        panel = Image.fromarray(in_8_bits(image.volume.resampled(view).voxels[0], image.window)).convert("RGB")
        for structure, outline in zip(shown, rims, strict=True):
            panel.paste(structure.rgb, mask=outline)
        write(panel, (6, text_size * 0.8), image.label, text_size, halo=True)
        write(panel, (6, size / 2), "R", text_size + 4, bold=True, halo=True)
        write(panel, (size - 6, size / 2), "L", text_size + 4, anchor="rm", bold=True, halo=True)
        for structure, mask in zip(shown, masks, strict=True):
            if structure.lesion and mask.any():
                at = beside(voxels_of(mask), np.full(2, size / 2), text_size)
                write(panel, at, str(structure.lesion.number), text_size, structure.rgb, "mm", bold=True, halo=True)
        if any(structure.kind is Kind.EXTENSION for structure in shown):
            write(panel, (6, size - text_size * 0.7), "white: extension, unvalidated", text_size - 2, WHITE, halo=True)
        strip.paste(panel, (position * (size + GAP), 0))
    return strip


def _mask_in_view(mask: Mask, index: int, grid: Grid, view: Grid) -> Mask:
    in_slice = Volume(mask, grid).cropped((slice(index, index + 1), *(slice(0, count) for count in grid.shape[1:])))
    return np.asarray(in_slice.resampled(view).voxels[0] > 0.5)


def _view(maps: Maps, index: int, size: int) -> Grid:
    """A square that holds the gland and every lesion."""
    region = maps.zones.grid
    box = region.cropped(bounding_box(np.any([maps.anatomy.gland.voxels, *maps.lesions], axis=0)))
    pixel_mm = max(_MIN_FIELD_MM, float((box.shape * box.spacing_mm)[1:].max()) + _MARGIN_MM) / size
    steps = patient_axes(region) * [[region.spacing_mm[0]], [pixel_mm], [pixel_mm]]
    centre = region.to_lps((index, *region.to_index(box.centre_lps_mm)[1:]))
    return Grid((1, size, size), centre - (size - 1) / 2 * (steps[1] + steps[2]), steps)
