"""The six sextants, seen from the front: the base on top, and the patient's right on the viewer's left."""

from functools import cache

import numpy as np
from PIL import Image

from dicomnode_prostate.anatomy.sextants import Sextant
from dicomnode_prostate.findings import Findings, SextantFinding
from dicomnode_prostate.pictures.canvas import BLACK, DARK, GREY, WHITE, numbered_dot, write
from dicomnode_prostate.structures import lesion_rgb
from dicomnode_prostate.wording import percent

WIDTH = 430
HEIGHT = 360
# Lightness rises with the category, so the order shows without colour vision.
CATEGORY_RGB = {
    None: (84, 84, 84),
    1: (24, 62, 104),
    2: (36, 88, 140),
    3: (176, 160, 110),
    4: (245, 166, 35),
    5: (255, 221, 87),
}
_TOP = 34
_BOTTOM = 354
_MIDDLE = 236
_HALF_WIDTH = 176
_ROW_HEIGHT = (_BOTTOM - _TOP) / 3
_ROWS = ("base", "mid", "apex")
_RIGHTWARDS = {"left": 1, "right": -1}


def draw_diagram(findings: Findings) -> Image.Image:
    """Each sextant in the colour of its category, with its probability and the numbers of its lesions."""
    assert findings.sextants is not None
    image = Image.new("RGB", (WIDTH, HEIGHT), DARK)
    write(image, (_MIDDLE - 150, 18), "RIGHT", 24, anchor="mm", bold=True)
    write(image, (_MIDDLE + 150, 18), "LEFT", 24, anchor="mm", bold=True)
    for row, level in enumerate(_ROWS):
        write(image, (2, _TOP + (row + 0.5) * _ROW_HEIGHT), level.capitalize(), 20, GREY)
    for name, sextant in findings.sextants.items():
        corner, cell = _cell(name)
        image.paste(CATEGORY_RGB[sextant.category], corner, cell)
        x, y = _cell_centre(name)
        ink = BLACK if (sextant.category or 0) >= 3 else WHITE
        write(image, (x, y - 12), str(sextant.category or "X"), 44, ink, "mm", bold=True)
        write(image, (x, y + 24), _remark(sextant, findings), 18, ink, "mm")
        inside = [lesion for lesion in findings.lesions or () if name in lesion.sextants]
        for position, lesion in enumerate(inside[:3]):
            # The apex narrows, so its marks step inwards.
            outwards = 42 - 10 * position if name.level == "apex" else 52
            at = (x + _RIGHTWARDS[name.side] * outwards, y - 22 + 27 * position)
            numbered_dot(image, at, lesion.number, lesion_rgb(lesion), 13)
    return image


def _remark(sextant: SextantFinding, findings: Findings) -> str:
    if sextant.probability is not None:
        return percent(sextant.probability, findings)
    return "reviewed" if sextant.overruled else "not seen"


def _cell_centre(sextant: Sextant) -> tuple[float, float]:
    row = _ROWS.index(sextant.level)
    sideways = (84, 80, 54)[row] * _RIGHTWARDS[sextant.side]
    return _MIDDLE + sideways, _TOP + (row + (0.56, 0.5, 0.42)[row]) * _ROW_HEIGHT


@cache
def _cell(sextant: Sextant) -> tuple[tuple[int, int], Image.Image]:
    """A cell's corner and mask. The gland narrows to its apex. Edges are soft, from each pixel's distance to them."""
    row = _ROWS.index(sextant.level)
    top = _TOP + row * _ROW_HEIGHT
    left = _MIDDLE if sextant.side == "left" else _MIDDLE - _HALF_WIDTH - 4
    y = np.arange(int(top), top + _ROW_HEIGHT)[:, None] + 0.5
    x = np.arange(left, left + _HALF_WIDTH + 4) + 0.5
    down = (y - (_TOP + _BOTTOM) / 2) / ((_BOTTOM - _TOP) / 2)
    across = np.abs(x - _MIDDLE) / (_HALF_WIDTH * (1 - 0.2 * down - 0.12 * down**2) / 1.03)
    to_outline = (1 - (across**2.6 + np.abs(down) ** 2.6) ** (1 / 2.6)) * _HALF_WIDTH
    to_dividers = np.minimum(np.minimum(y - top, top + _ROW_HEIGHT - y), np.abs(x - _MIDDLE))
    inside = np.minimum(to_outline, to_dividers - 1.5)
    return (left, int(top)), Image.fromarray((255 * np.clip(inside + 0.5, 0, 1)).astype(np.uint8))
