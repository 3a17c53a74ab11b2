"""The six sextants, seen from the front: the base on top, and the patient's right on the viewer's left."""

from functools import cache

import numpy as np
from PIL import Image, ImageDraw

from dicomnode_prostate.anatomy.sextants import SEXTANTS, Sextant
from dicomnode_prostate.findings import Findings
from dicomnode_prostate.outputs.structures import lesion_rgb
from dicomnode_prostate.pictures.canvas import BLACK, DARK, GREY, WHITE, write
from dicomnode_prostate.wording import percent

WIDTH, HEIGHT = 430, 360
# Lightness rises with the category, so the order shows without colour vision.
CATEGORY_RGB = {
    None: (84, 84, 84),
    1: (24, 62, 104),
    2: (36, 88, 140),
    3: (176, 160, 110),
    4: (245, 166, 35),
    5: (255, 221, 87),
}
_TOP, _BOTTOM, _MIDDLE, _HALF_WIDTH = 34, 354, 236, 176
_ROW = (_BOTTOM - _TOP) / 3
_LEVELS = ("base", "mid", "apex")


def cell_centre(sextant: Sextant) -> tuple[float, float]:
    row = _LEVELS.index(sextant.level)
    sideways = (84, 80, 54)[row] * (1 if sextant.side == "left" else -1)
    return _MIDDLE + sideways, _TOP + (row + (0.56, 0.5, 0.42)[row]) * _ROW


def draw_diagram(findings: Findings) -> Image.Image:
    assert findings.sextants is not None
    image = Image.new("RGB", (WIDTH, HEIGHT), DARK)
    draw = ImageDraw.Draw(image)
    write(image, (_MIDDLE - 150, 18), "RIGHT", 24, anchor="mm", bold=True)
    write(image, (_MIDDLE + 150, 18), "LEFT", 24, anchor="mm", bold=True)
    for row, level in enumerate(_LEVELS):
        write(image, (2, _TOP + (row + 0.5) * _ROW), level.capitalize(), 20, GREY)
    for name, sextant in findings.sextants.items():
        image.paste(CATEGORY_RGB[sextant.category], mask=_cell(name))
        (x, y), ink = cell_centre(name), BLACK if (sextant.category or 0) >= 3 else WHITE
        write(image, (x, y - 12), str(sextant.category or "X"), 44, ink, "mm", bold=True)
        note = "overruled" if sextant.overruled else "not seen"
        write(image, (x, y + 24), note if sextant.probability is None else percent(sextant.probability), 18, ink, "mm")
        inside = [lesion for lesion in findings.lesions or () if name in lesion.sextants]
        for position, lesion in enumerate(inside[:3]):
            across = x + (1 if name.side == "left" else -1) * (42 if name.level == "apex" else 52)
            at = (
                across - (position * 10 if name.side == "left" else position * -10) * (name.level == "apex"),
                y - 22 + 27 * position,
            )
            draw.circle(at, 13, lesion_rgb(lesion), BLACK, 2)
            write(image, at, str(lesion.number), 18, BLACK, "mm", bold=True)
    return image


@cache
def _cell(sextant: Sextant) -> Image.Image:
    """The gland is a rounded shape that narrows to its apex. Edges are soft, from each pixel's distance to them."""
    y, x = np.indices((HEIGHT, WIDTH)) + 0.5
    down = (y - (_TOP + _BOTTOM) / 2) / ((_BOTTOM - _TOP) / 2)
    across = np.abs(x - _MIDDLE) / (_HALF_WIDTH * (1 - 0.2 * down - 0.12 * down**2) / 1.03)
    to_outline = (1 - (across**2.6 + np.abs(down) ** 2.6) ** (1 / 2.6)) * _HALF_WIDTH
    row = _LEVELS.index(sextant.level)
    to_dividers = np.minimum(y - _TOP - row * _ROW, _TOP + (row + 1) * _ROW - y)
    to_midline = (x - _MIDDLE) * (1 if sextant in SEXTANTS[:3] else -1)
    inside = np.minimum(to_outline, np.minimum(to_dividers, to_midline) - 1.5)
    return Image.fromarray((255 * np.clip(inside + 0.5, 0, 1)).astype(np.uint8))
