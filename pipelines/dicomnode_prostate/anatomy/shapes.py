"""Measurements of masks, in millimetres."""

import cc3d
import numpy as np
import SimpleITK as sitk

from dicomnode.imaging.grid import Floats, Grid, Mask, bounding_box
from dicomnode.imaging.volume import Volume

_CAPSULE_SMOOTHING_MM = 1.0
_FAR_MM = 1000.0


def distance_outside_mm(mask: Volume, in_plane: bool = False) -> Floats:
    """From each voxel to the nearest voxel of the mask: zero inside it."""
    image = mask.to_sitk()
    if in_plane:
        image.SetSpacing((*image.GetSpacing()[:2], _FAR_MM))
    distance = sitk.SignedMaurerDistanceMap(image, insideIsPositive=False, squaredDistance=False, useImageSpacing=True)
    return np.asarray(np.where(mask.voxels, 0, sitk.GetArrayFromImage(distance)))


def longest_axial_diameter_mm(mask: Volume) -> float:
    """The longest line between two voxels of one slice, edge to edge."""
    pixel_mm, longest = mask.grid.spacing_mm[1:], 0.0
    for plane in mask.voxels:
        rows = np.flatnonzero(plane.any(axis=1))
        if rows.size:
            ends = (plane[rows].argmax(axis=1), plane.shape[1] - 1 - plane[rows, ::-1].argmax(axis=1))
            points = np.column_stack([np.tile(rows, 2), np.concatenate(ends)]) * pixel_mm
            longest = max(longest, np.linalg.norm(points[:, None] - points, axis=2).max() + pixel_mm.mean())
    return float(longest)


def widest_slice(mask: Mask) -> int:
    return int(mask.sum(axis=(1, 2)).argmax())


def patient_axes(upright: Grid) -> Floats:
    """Unit vectors towards the head, the back and the left. The last two lie within the slices."""
    normal = np.cross(upright.steps_lps_mm[2], upright.steps_lps_mm[1])
    normal /= np.linalg.norm(normal)
    left = np.array([1.0, 0, 0]) - normal[0] * normal
    left /= np.linalg.norm(left)
    return np.array([normal, np.cross(normal, left), left])


def extent_mm(mask: Volume) -> Floats:
    """Along `patient_axes`, edge to edge."""
    offsets = np.argwhere(mask.voxels) @ mask.grid.steps_lps_mm @ patient_axes(mask.grid).T
    return np.asarray(np.ptp(offsets, axis=0) + mask.grid.spacing_mm)


class Capsule:
    """The gland's outline in each slice, traced between voxels. Counting border voxels would be off by up to 30%."""

    def __init__(self, gland: Volume) -> None:
        self.gland = gland
        level = gland.smoothed((0, _CAPSULE_SMOOTHING_MM, _CAPSULE_SMOOTHING_MM)).voxels - 0.5
        self._lengths_mm = _marching_square_lengths(level, gland.grid.spacing_mm[1:])

    def contact_mm(self, lesion: Mask) -> float:
        """The longest unbroken stretch of capsule, in any one slice, that runs through or along the lesion."""
        if not lesion.any():
            return 0.0
        box = bounding_box(lesion, (0, 1, 1))
        corners = lesion[box]
        touched = corners[:, :-1, :-1] | corners[:, :-1, 1:] | corners[:, 1:, :-1] | corners[:, 1:, 1:]
        lengths = self._lengths_mm[box][:, : touched.shape[1], : touched.shape[2]] * touched
        runs = (np.bincount(cc3d.connected_components(plane > 0).ravel(), plane.ravel()) for plane in lengths)
        return float(max(run.max() for run in runs))


def _marching_square_lengths(level: Floats, pixel_mm: Floats) -> Floats:
    """The length of the zero line within each square of four neighbouring voxels."""
    corners = np.stack([level[:, :-1, :-1], level[:, :-1, 1:], level[:, 1:, 1:], level[:, 1:, :-1]], axis=-1)
    inside = corners > 0
    crossed_edges = inside != np.roll(inside, -1, axis=-1)
    # After smoothing, a square that the line crosses twice is too rare to matter.
    squares = crossed_edges.sum(axis=-1) == 2
    values, edges = corners[squares], np.nonzero(crossed_edges[squares])[1].reshape(-1, 2)
    start, end = np.take_along_axis(values, edges, 1), np.take_along_axis(values, (edges + 1) % 4, 1)
    places = np.array([(0, 0), (0, 1), (1, 1), (1, 0)]) * pixel_mm
    points = places[edges] + (start / (start - end))[..., None] * (places[(edges + 1) % 4] - places[edges])
    lengths = np.zeros(squares.shape)
    lengths[squares] = np.linalg.norm(points[:, 0] - points[:, 1], axis=1)
    return lengths
