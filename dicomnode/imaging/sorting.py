"""Sorts the images of a series into stacks: one for each plane and contrast."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from dicomnode.imaging import likeness
from dicomnode.imaging.grid import Floats
from dicomnode.imaging.header import Header
from dicomnode.imaging.instance import Instance
from dicomnode.imaging.stack import Stack, normal_of, plane_of

Group = list[Instance]

# A series with more planes is a localizer or a rotating view, and comparing them all would take too long.
_MAX_PLANES = 16
_MAX_CONTRASTS = 64
# Passes that fill each other's gaps are one acquisition, unless their contrast really differs.
_PASSES_ECHO_SHARE = 0.25
_EVEN_GAP_RATIO = 1.2
# These say what the pixels measure, where other values of Image Type say how they were processed or filed.
_QUANTITIES = frozenset(
    {"ADC", "EADC", "EXP", "FA", "P", "PHASE", "R", "REAL", "I", "IMAGINARY", "W", "F", "LOCALIZER"}
)


def split_into_stacks(instances: Iterable[Instance]) -> list[Stack]:
    """In order of b-value. Colour images, and objects that are not placed slices, are in no stack."""
    images = tuple(image for instance in instances for image in instance.slices)
    slices = [image for image in images if image.header.plane and not image.header.is_colour]
    b_value_of = _b_values(slices)
    stacks = []
    for parallel in _grouped(slices, _same_plane, _MAX_PLANES):
        by_b_value: dict[float | None, Group] = {}
        for image in parallel:
            by_b_value.setdefault(b_value_of(image.header), []).append(image)
        for b_value, weighted_alike in by_b_value.items():
            contrasts = _grouped(weighted_alike, _same_contrast, _MAX_CONTRASTS)
            stacks += [Stack.of(group, b_value, images) for group in _with_passes_joined(contrasts)]
    return sorted(stacks, key=lambda stack: stack.b_value or 0)


def _b_values(slices: Sequence[Instance]) -> Callable[[Header], float | None]:
    nominal = likeness.nominal_b_values(image.header.b_value for image in slices if image.header.b_value is not None)
    weighted_types = {image.header.image_type for image in slices if image.header.b_value}

    def b_value_of(header: Header) -> float | None:
        if header.b_value is not None:
            return nominal[header.b_value]
        # GE and Canon write no b-value on the unweighted images of a series whose other images have one.
        is_unweighted = header.image_type in weighted_types and not header.b_value_is_unreadable
        return 0.0 if is_unweighted else None

    return b_value_of


def _grouped(slices: Group, alike: Callable[[Instance, Instance], bool], most: int) -> list[Group]:
    groups: list[Group] = []
    for image in slices:
        group = next((group for group in groups if alike(group[0], image)), None)
        if group is not None:
            group.append(image)
        elif len(groups) < most:
            groups.append([image])
    return groups


def _same_plane(first: Instance, second: Instance) -> bool:
    planes = (plane_of(first), plane_of(second))
    return likeness.same_size(*planes) and likeness.same_orientation(*planes)


def _same_contrast(first: Instance, second: Instance) -> bool:
    return (
        first.header.image_type == second.header.image_type
        and first.header.is_lossy == second.header.is_lossy
        and likeness.same_echo_time(first.header, second.header)
    )


def _with_passes_joined(contrasts: list[Group]) -> list[Group]:
    """Echoes and maps share their positions. Slices that share none are parts of one volume."""
    joined: list[Group] = []
    for group in sorted(contrasts, key=len, reverse=True):
        whole = next((whole for whole in joined if _are_passes(whole, group)), None)
        if whole is None:
            joined.append(group)
        else:
            whole += group
    return joined


def _are_passes(larger: Group, smaller: Group) -> bool:
    first = larger[0].header
    second = smaller[0].header
    if _QUANTITIES.intersection(first.image_type) != _QUANTITIES.intersection(second.image_type):
        return False
    echo_times = (first.echo_time_ms, second.echo_time_ms)
    if all(echo_times) and not likeness.is_near(*echo_times, _PASSES_ECHO_SHARE):
        return False
    normal = normal_of(plane_of(larger[0]))
    heights = np.array([plane_of(image).position_lps_mm for image in larger]) @ normal
    other_heights = np.array([plane_of(image).position_lps_mm for image in smaller]) @ normal
    gaps = np.diff(np.sort(np.concatenate([heights, other_heights])))
    gaps = gaps[gaps >= likeness.SAME_POSITION_MM]
    if len(gaps) != _count_positions(heights) + _count_positions(other_heights) - 1:
        return False
    # An image of another type may be a reformat or a planning image, so it joins only where it makes an even stack.
    return first.image_type == second.image_type or bool(gaps.max() < _EVEN_GAP_RATIO * gaps.min())


def _count_positions(heights: Floats) -> int:
    return 1 + int(np.count_nonzero(np.diff(np.sort(heights)) >= likeness.SAME_POSITION_MM))
