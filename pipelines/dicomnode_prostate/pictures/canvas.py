"""Text, outlines and grey levels on a picture."""

from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from dicomnode.imaging.grid import Floats, Mask
from dicomnode.review import Colour

BLACK = (0, 0, 0)
WHITE = (255, 255, 255)
GREY = (175, 180, 188)
DARK = (22, 25, 30)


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


@lru_cache(maxsize=2048)
def text_width(text: str, size: int) -> float:
    """In pixels."""
    return font(size).getlength(text)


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
    """Draws a line of text. A halo keeps it readable on anatomy."""
    weight = size / 50 if bold else 0
    inks = [(BLACK, weight + max(1, size // 10))] if halo else []
    for ink, stroke in [*inks, (colour, weight)]:
        stamp, left, top = _stamp(text, size, anchor, stroke)
        image.paste(ink, (round(at[0]) + left, round(at[1]) + top), stamp)


def numbered_dot(image: Image.Image, at: tuple[float, float], number: int | None, colour: Colour, radius: int) -> None:
    """The mark of a lesion."""
    ImageDraw.Draw(image).circle(at, radius, colour, BLACK, 2)
    write(image, at, str(number), round(1.35 * radius), BLACK, "mm", bold=True)


def wrapped(text: str, size: int, width: float) -> list[str]:
    """Breaks a text into lines that fit."""
    lines: list[list[str]] = []
    used = width
    for word in text.encode("ascii", "replace").decode().split():
        length = text_width(f"{word} ", size)
        if used + length > width:
            lines.append([])
            used = 0
        lines[-1].append(word)
        used += length
    return [" ".join(words) for words in lines]


def in_8_bits(voxels: Floats, window: tuple[float, float]) -> NDArray[np.uint8]:
    """The grey levels of an image under a window."""
    black, white = window
    grey = voxels - np.float32(black)
    grey *= np.float32(255 / max(white - black, 1e-12))
    return np.asarray(grey.clip(0, 255, out=grey), np.uint8)


def rim(mask: Mask, width: int) -> Mask:
    """The pixels just outside a mask, in its last two axes, so that all of the structure stays visible."""
    grown = mask
    for _ in range(width):
        before = grown
        grown = before.copy()
        grown[..., 1:, :] |= before[..., :-1, :]
        grown[..., :-1, :] |= before[..., 1:, :]
        grown[..., 1:] |= before[..., :-1]
        grown[..., :-1] |= before[..., 1:]
    return np.asarray(grown & ~mask)


def beside(points: NDArray[np.intp], centre: Floats, distance: float) -> tuple[float, float]:
    """A place for a label, as x and y: just past the rows and columns of `points`, away from the centre."""
    middle = points.mean(axis=0)
    outwards = (middle - centre + 1e-3) / np.linalg.norm(middle - centre + 1e-3)
    row, column = middle + outwards * (((points - middle) @ outwards).max() + distance)
    return float(column), float(row)
