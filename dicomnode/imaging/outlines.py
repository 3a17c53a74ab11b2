"""Turns the slices of a mask into closed lines, and closed lines into a mask. Points are (row, column)."""

from collections.abc import Iterable

import numpy as np

from dicomnode.imaging.grid import Floats, Mask, bounding_box


def rings_of(plane: Mask, level: float = 0.5) -> list[Floats]:
    """The line around each island and each hole. A level above 0.5 draws it a little inside the voxels' edges.

    With rows drawn downwards, an island's line runs clockwise and a hole's runs the other way.
    """
    from contourpy import LineType, contour_generator

    if not plane.any():
        return []
    box = bounding_box(plane)
    padded = np.pad(plane[box], 1).astype(float)
    corner = [axis.start - 1 for axis in box]
    lines = contour_generator(z=padded, line_type=LineType.Separate).lines(level)
    # contourpy gives (column, row), and repeats the first point at the end.
    return [np.asarray(line)[:-1, ::-1] + corner for line in lines]


def corners_of(ring: Floats) -> Floats:
    """The ring without the points that lie on a straight stretch."""
    before = ring - np.roll(ring, 1, axis=0)
    after = np.roll(ring, -1, axis=0) - ring
    turn = before[:, 0] * after[:, 1] - before[:, 1] * after[:, 0]
    return np.asarray(ring[np.abs(turn) > 1e-9])


def area_of(ring: Floats) -> float:
    """The area within a ring, in pixels."""
    following = np.roll(ring, -1, axis=0)
    return abs(float(ring[:, 0] @ following[:, 1] - ring[:, 1] @ following[:, 0])) / 2


def inside_rings(rings: Iterable[Floats], shape: tuple[int, int]) -> Mask:
    """The pixels whose centres lie inside an odd number of rings, so that a ring within a ring is a hole."""
    row_count, column_count = shape
    crossings = np.zeros((row_count, column_count + 1), int)
    rows = np.arange(row_count)[:, None]
    for start in rings:
        end = np.roll(start, -1, axis=0)
        row, edge = np.nonzero((start[:, 0] <= rows) != (end[:, 0] <= rows))
        share = (row - start[edge, 0]) / (end[edge, 0] - start[edge, 0])
        column = start[edge, 1] + share * (end[edge, 1] - start[edge, 1])
        np.add.at(crossings, (row, np.clip(np.ceil(column), 0, column_count).astype(int)), 1)
    return np.asarray(crossings.cumsum(axis=1)[:, :-1] % 2 == 1)
