"""Measurements of masks, in millimetres."""

import numpy as np
from numpy.typing import NDArray

from dicomnode.imaging.grid import Floats, Grid, Mask, bounding_box
from dicomnode.imaging.volume import Volume

_FAR_MM = 1000.0


def voxels_of(mask: Mask) -> NDArray[np.intp]:
    """The indices of a mask's voxels, a row for each. It is several times quicker than `np.argwhere`."""
    return np.column_stack(np.unravel_index(np.flatnonzero(mask), mask.shape))


def centre_voxel(mask: Mask) -> Floats:
    """The mean of the indices of a mask's voxels."""
    per_row = np.count_nonzero(mask, axis=2)
    counts = (per_row.sum(axis=1), per_row.sum(axis=0), np.count_nonzero(mask, axis=(0, 1)))
    return np.array([count @ np.arange(len(count)) / count.sum() for count in counts])


def distance_outside_mm(mask: Volume, in_plane: bool = False) -> Floats:
    """From each voxel to the nearest voxel of the mask: zero inside it."""
    import SimpleITK as sitk

    image = mask.to_sitk()
    if in_plane:
        image.SetSpacing((*image.GetSpacing()[:2], _FAR_MM))
    distance = sitk.SignedMaurerDistanceMap(image, insideIsPositive=False, squaredDistance=False, useImageSpacing=True)
    return np.asarray(np.where(mask.voxels, 0, sitk.GetArrayFromImage(distance)))


def filled(mask: Mask) -> Mask:
    """Closes the holes in each slice, such as the urethra or a cyst."""
    import cc3d

    closed = mask.copy()
    for plane in closed:
        background = cc3d.connected_components(np.pad(~plane, 1, constant_values=True), connectivity=4)
        plane |= background[1:-1, 1:-1] != background[0, 0]
    return closed


def longest_axial_diameter_mm(mask: Volume) -> float:
    """The longest line between two voxels of one slice, edge to edge."""
    pixel_mm = mask.grid.spacing_mm[1:]
    longest_mm = 0.0
    for plane in mask.voxels[bounding_box(mask.voxels)]:
        points = row_ends(plane) * pixel_mm
        if len(points):
            between_centres = np.linalg.norm(points[:, None] - points, axis=2).max()
            longest_mm = max(longest_mm, between_centres + pixel_mm.mean())
    return float(longest_mm)


def size_mm(mask: Volume) -> float:
    """The greatest dimension in the axial, sagittal or coronal plane. The mask lies on an upright grid."""
    voxels = mask.voxels[bounding_box(mask.voxels)]
    slice_mm, row_mm, column_mm = mask.grid.spacing_mm
    coronal = _longest_across_slices_mm(voxels, slice_mm, column_mm)
    sagittal = _longest_across_slices_mm(voxels.transpose(0, 2, 1), slice_mm, row_mm)
    return max(longest_axial_diameter_mm(mask), coronal, sagittal)


def _longest_across_slices_mm(voxels: Mask, slice_mm: float, pixel_mm: float) -> float:
    """The longest line in any plane that the first and the last axis span."""
    present = np.asarray(voxels.any(axis=2))
    first = voxels.argmax(axis=2)
    after_last = voxels.shape[2] - voxels[..., ::-1].argmax(axis=2)
    slices = np.arange(len(voxels))
    between_slices_mm = np.abs(slices[:, None] - slices)[..., None] * slice_mm
    # A slanted line ends in the middle of its slices. Ending at their corners would add 2 mm to a ball of 14 mm.
    slanted = np.hypot(between_slices_mm, (after_last[:, None] - first) * pixel_mm)
    straight = between_slices_mm + slice_mm
    return float((np.maximum(slanted, straight) * (present[:, None] & present)).max())


def row_ends(mask: Mask) -> NDArray[np.intp]:
    """The indices of the first and last voxel of each row. They include every corner of the mask's convex hull."""
    rows = np.nonzero(mask.any(axis=-1))
    lines = np.asarray(mask[rows])
    first = lines.argmax(axis=1)
    last = mask.shape[-1] - 1 - lines[:, ::-1].argmax(axis=1)
    return np.vstack([np.column_stack([*rows, first]), np.column_stack([*rows, last])])


def widest_slice(mask: Mask) -> int:
    """The slice that holds most of a mask."""
    return int(np.argmax([np.count_nonzero(plane) for plane in mask]))


def patient_axes(upright: Grid) -> Floats:
    """Unit vectors towards the head, the back and the left. The last two lie within the slices."""
    normal = np.cross(upright.steps_lps_mm[2], upright.steps_lps_mm[1])
    normal /= np.linalg.norm(normal)
    left = np.array([1.0, 0, 0]) - normal[0] * normal
    left /= np.linalg.norm(left)
    return np.array([normal, np.cross(normal, left), left])


def extent_mm(mask: Volume) -> Floats:
    """The size along each of `patient_axes`, edge to edge."""
    offsets = row_ends(mask.voxels) @ mask.grid.steps_lps_mm @ patient_axes(mask.grid).T
    return np.asarray(np.ptp(offsets, axis=0) + mask.grid.spacing_mm)
