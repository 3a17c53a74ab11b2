"""Text and outlines on a picture."""

from functools import cache, lru_cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from dicomnode.imaging.grid import Mask
from dicomnode_prostate.outputs.structures import Colour

BLACK, WHITE, GREY, DARK = (0, 0, 0), (255, 255, 255), (175, 180, 188), (22, 25, 30)


@cache
def font(size: int) -> ImageFont.FreeTypeFont:
    """Pillow's own, so that every machine draws the same. It has ASCII only."""
    loaded = ImageFont.load_default(size)
    assert isinstance(loaded, ImageFont.FreeTypeFont)
    return loaded


@lru_cache(maxsize=512)
def _stamp(text: str, size: int, anchor: str, stroke: float) -> tuple[Image.Image, int, int]:
    """Most texts recur on each slice and in each study, and shaping them is the slowest part of drawing."""
    left, top, right, bottom = map(int, font(size).getbbox(text, anchor=anchor, stroke_width=stroke + 1))
    stamp = Image.new("L", (right - left, bottom - top))
    ImageDraw.Draw(stamp).text((-left, -top), text, 255, font(size), anchor, stroke_width=stroke)
    return stamp, left, top


def write(
    image: Image.Image,
    at: tuple[float, float],
    text: str,
    size: int,
    colour: Colour = WHITE,
    anchor: str = "lm",
    *,
    bold: bool = False,
    halo: bool = False,
) -> None:
    """A halo keeps text readable on anatomy."""
    weight = size / 50 if bold else 0
    for ink, stroke in [(BLACK, weight + max(1, size // 10))] * halo + [(colour, weight)]:
        stamp, left, top = _stamp(text, size, anchor, stroke)
        image.paste(ink, (round(at[0]) + left, round(at[1]) + top), stamp)


def wrapped(text: str, size: int, width: float) -> list[str]:
    lines, used = [""], 0.0
    for word in text.encode("ascii", "replace").decode().split():
        length = font(size).getlength(f"{word} ")
        if used + length > width and lines[-1]:
            lines, used = [*lines, ""], 0.0
        lines[-1], used = f"{lines[-1]} {word}".lstrip(), used + length
    return lines if lines[0] else []


def rim(mask: Mask, width: int) -> Mask:
    """The pixels just outside a mask, in its last two axes, so that all of the structure stays visible."""
    grown = mask
    for _ in range(width):
        before, grown = grown, grown.copy()
        grown[..., 1:, :] |= before[..., :-1, :]
        grown[..., :-1, :] |= before[..., 1:, :]
        grown[..., 1:] |= before[..., :-1]
        grown[..., :-1] |= before[..., 1:]
    return np.asarray(grown & ~mask)
