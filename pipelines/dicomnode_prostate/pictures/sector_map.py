"""The sectors of PI-RADS v2.1 as three cross-sections. The front is on top, and the patient's right on the left."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from PIL import Image, ImageDraw

from dicomnode.review import Colour
from dicomnode_prostate.anatomy.sectors import PARTS, parts_at, sector_name
from dicomnode_prostate.anatomy.sextants import Sextant
from dicomnode_prostate.findings import Lesion
from dicomnode_prostate.pictures.canvas import DARK, GREY, WHITE, numbered_dot, write
from dicomnode_prostate.structures import REJECTED_RGB, lesion_rgb

WIDTH = 780
HEIGHT = 250
_SECTION_WIDTH = WIDTH // 3
_MIDDLE_Y = 130
_DOT_RADIUS = 12
_TINT = 0.55
_PART_RGB = {"PZ": (62, 72, 92), "TZ": (44, 52, 66), "AS": (54, 58, 62), "CZ": (50, 62, 72)}


@dataclass(frozen=True)
class _Section:
    """The shape at one level. The transition zone is an ellipse, in shares of the gland's half-width and half-depth."""

    level: str
    half_width: int
    half_depth: int
    transition_centre: float
    transition_radii: tuple[float, float]


@dataclass(frozen=True)
class _Sector:
    corner: tuple[int, int]
    mask: Image.Image
    middle: tuple[float, float]


_SECTIONS = (
    _Section("base", 112, 92, -0.24, (0.64, 0.9)),
    _Section("mid", 112, 92, -0.36, (0.62, 0.78)),
    _Section("apex", 98, 82, -0.38, (0.58, 0.74)),
)


def draw_sector_map(lesions: Sequence[Lesion], rejected: Sequence[Lesion] = ()) -> Image.Image:
    """Tints each lesion's sectors, and marks them with its number. A rejected lesion has a grey, crossed mark."""
    image = _empty_map().copy()
    sectors = _sectors()
    # The index lesion comes last, so that its colour lies on top.
    for lesion in reversed(lesions):
        for name in lesion.sectors:
            image.paste(_tint(lesion_rgb(lesion)), sectors[name].corner, sectors[name].mask)
    totals = Counter(name for lesion in (*lesions, *rejected) for name in lesion.sectors)
    drawn: Counter[str] = Counter()
    for lesion in (*lesions, *rejected):
        for name in lesion.sectors:
            x, y = sectors[name].middle
            at = (x + (drawn[name] - (totals[name] - 1) / 2) * 1.6 * _DOT_RADIUS, y)
            drawn[name] += 1
            if lesion in rejected:
                _crossed_dot(image, at, lesion.number)
            else:
                numbered_dot(image, at, lesion.number, lesion_rgb(lesion), _DOT_RADIUS)
    return image


def _tint(colour: Colour) -> Colour:
    red, green, blue = (round(_TINT * value + (1 - _TINT) * dark) for value, dark in zip(colour, DARK, strict=True))
    return red, green, blue


def _crossed_dot(image: Image.Image, at: tuple[float, float], number: int | None) -> None:
    draw = ImageDraw.Draw(image)
    draw.circle(at, _DOT_RADIUS, DARK, REJECTED_RGB, 2)
    write(image, at, str(number), 16, REJECTED_RGB, "mm")
    x, y = at
    draw.line([(x - _DOT_RADIUS, y + _DOT_RADIUS), (x + _DOT_RADIUS, y - _DOT_RADIUS)], REJECTED_RGB, 2)


@cache
def _empty_map() -> Image.Image:
    image = Image.new("RGB", (WIDTH, HEIGHT), DARK)
    for name, sector in _sectors().items():
        part = name.rpartition("_")[2]
        image.paste(_PART_RGB[part[:2]], sector.corner, sector.mask)
        write(image, sector.middle, part, 11, GREY, "mm")
    for position, section in enumerate(_SECTIONS):
        middle_x = (position + 0.5) * _SECTION_WIDTH
        write(image, (middle_x, 14), section.level.capitalize(), 20, WHITE, "mm")
        write(image, (middle_x - 104, 44), "R", 20, WHITE, "mm", bold=True)
        write(image, (middle_x + 104, 44), "L", 20, WHITE, "mm", bold=True)
    write(image, (WIDTH / 2, HEIGHT - 12), "Sectors of PI-RADS v2.1. The front is at the top.", 14, GREY, "mm")
    return image


@cache
def _sectors() -> dict[str, _Sector]:
    """By name. They are divided by the same rule that places a lesion."""
    sectors = {}
    for position, section in enumerate(_SECTIONS):
        middle_x = position * _SECTION_WIDTH + _SECTION_WIDTH // 2
        top = _MIDDLE_Y - section.half_depth
        for part, mask in _left_half(section).items():
            rows, columns = np.nonzero(np.asarray(mask))
            outwards = float(np.median(columns))
            y = top + float(np.median(rows[np.abs(columns - outwards) < 4]))
            mirrored = mask.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
            left = _Sector((middle_x, top), mask, (middle_x + outwards, y))
            right = _Sector((middle_x - mask.width, top), mirrored, (middle_x - outwards, y))
            sectors[sector_name(Sextant.at("left", section.level), part)] = left
            sectors[sector_name(Sextant.at("right", section.level), part)] = right
    return sectors


def _left_half(section: _Section) -> dict[str, Image.Image]:
    """The mask of each part. It is drawn at twice the size and then reduced, which softens its edges."""
    backwards = np.linspace(-1, 1, 4 * section.half_depth, dtype=np.float32)[:, None]
    sideways = np.linspace(0, 1, 2 * section.half_width, dtype=np.float32)[None]
    # The gland is narrower at the front.
    inside = (sideways / (0.95 + 0.1 * backwards)) ** 2.4 + np.abs(backwards) ** 2.4 < 1
    across, along = section.transition_radii
    transition = (sideways / across) ** 2 + ((backwards - section.transition_centre) / along) ** 2 < 1
    parts = np.where(inside, parts_at(sideways, backwards, ~transition, section.level == "base"), -1)
    # A thin gap parts each sector from its neighbours, and from the other half.
    kept = (parts == np.roll(parts, 3, axis=0)) & (parts == np.roll(parts, 3, axis=1))
    kept[:, :2] = False
    masks = {part: (parts == number) & kept for number, part in enumerate(PARTS)}
    return {part: Image.fromarray(mask * np.uint8(255)).reduce(2) for part, mask in masks.items() if mask.any()}
