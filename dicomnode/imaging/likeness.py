"""When two slices count as alike. Headers differ in their last digits, so every comparison has a tolerance."""

from collections.abc import Iterable
from enum import StrEnum
from statistics import fmean

from dicomnode.imaging.header import Header, Plane

SAME_POSITION_MM = 0.2

# About half a degree, which moves the middle of a pelvic image by 1 mm.
_SAME_COSINE = 0.01
_SAME_SPACING_SHARE = 0.005
_SAME_ECHO_SHARE = 0.03
_SAME_ECHO_MS = 1.05
# Scanners state b as it was played, which differs by direction. Protocols ask for multiples of 50.
_SAME_B_SHARE = 0.06
_SAME_B = 10.0
_USUAL_B_STEP = 50


class Difference(StrEnum):
    """Why an image is no part of a stack, as words that follow "2 images"."""

    COLOUR = "in colour"
    UNPLACED = "without a usable position"
    SIZE = "of another size"
    PLANE = "in another plane"
    B_VALUE = "with another b-value"
    IMAGE_TYPE = "of another image type"
    ECHO_TIME = "with another echo time"
    COMPRESSION = "with other compression"
    COPY = "identical to one that is used"


def is_near(first: float | None, second: float | None, share: float, at_least: float = 0.0) -> bool:
    """Whether two values differ by no more than a share of the larger. Unknown is near only to unknown."""
    if first is None or second is None:
        return first is second
    return abs(first - second) <= max(share * max(abs(first), abs(second)), at_least)


def same_size(first: Plane, second: Plane) -> bool:
    """The same matrix and the same pixel spacing."""
    if (first.rows, first.columns) != (second.rows, second.columns):
        return False
    if first.pixel_spacing_mm == second.pixel_spacing_mm:
        return True
    pairs = zip(first.pixel_spacing_mm, second.pixel_spacing_mm, strict=True)
    return all(is_near(a, b, _SAME_SPACING_SHARE) for a, b in pairs)


def same_orientation(first: Plane, second: Plane, tolerance: float = _SAME_COSINE) -> bool:
    """Rows and columns run the same way."""
    if first.orientation == second.orientation:
        return True
    return all(abs(a - b) < tolerance for a, b in zip(first.orientation, second.orientation, strict=True))


def same_echo_time(first: Header, second: Header) -> bool:
    """The passes of one acquisition can differ by a little."""
    return is_near(first.echo_time_ms, second.echo_time_ms, _SAME_ECHO_SHARE, _SAME_ECHO_MS)


def same_b_value(first: float | None, second: float | None) -> bool:
    """Whether both were played for one b-value of the protocol."""
    return is_near(first, second, _SAME_B_SHARE, _SAME_B)


def nominal_b_values(stated: Iterable[float]) -> dict[float, float]:
    """For each stated b-value, the one that the protocol asked for: 995, 1000 and 1005 all give 1000."""
    groups: list[list[float]] = []
    for b_value in sorted(set(stated)):
        if groups and same_b_value(groups[-1][0], b_value):
            groups[-1].append(b_value)
        else:
            groups.append([b_value])
    return {b_value: _nominal(group) for group in groups for b_value in group}


def _nominal(played: list[float]) -> float:
    mean = fmean(played)
    usual = _USUAL_B_STEP * round(mean / _USUAL_B_STEP)
    return float(usual if is_near(usual, mean, _SAME_B_SHARE / 3, _SAME_B / 2) else round(mean))


def difference(image: Header, reference: Header) -> Difference:
    """The first thing that sets an image apart from a placed slice."""
    assert reference.plane is not None
    if image.is_colour:
        return Difference.COLOUR
    if image.plane is None:
        return Difference.UNPLACED
    checks = (
        (same_orientation(image.plane, reference.plane), Difference.PLANE),
        (same_size(image.plane, reference.plane), Difference.SIZE),
        (image.image_type == reference.image_type, Difference.IMAGE_TYPE),
        (same_b_value(image.b_value, reference.b_value), Difference.B_VALUE),
        (same_echo_time(image, reference), Difference.ECHO_TIME),
        (image.is_lossy == reference.is_lossy, Difference.COMPRESSION),
    )
    return next((kind for is_same, kind in checks if not is_same), Difference.COPY)
