"""Parallel slices of one contrast, ordered by position, and the volume that they make."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from pydicom import Dataset

from dicomnode.errors import UnusableImagesError
from dicomnode.imaging.frames import frame_pixels
from dicomnode.imaging.grid import Floats, Grid
from dicomnode.imaging.header import Header, Plane, content_digest
from dicomnode.imaging.instance import Instance
from dicomnode.imaging.limits import MAX_VOXELS
from dicomnode.imaging.parsing import DAMAGE
from dicomnode.imaging.volume import Volume

REPEATED = "it has several images at one position"
_SAME_ORIENTATION = 1e-3
_SAME_POSITION_MM = 0.05
# Headers round positions, so a slice may sit this share of a step away from its even place.
_STEP_TOLERANCE = 0.1
# A series with more orientations is a localizer or a rotating view, and comparing them all would take too long.
_MAX_ORIENTATIONS = 16


@dataclass(frozen=True, eq=False)
class Stack:
    instances: tuple[Instance, ...]
    """Slices or frames, ordered along the slice normal. Instance Number plays no part."""

    def __len__(self) -> int:
        """The number of positions."""
        return len(self.instances) // self.repeats

    @property
    def header(self) -> Header:
        return self.instances[0].header

    @property
    def plane(self) -> Plane:
        return _plane(self.instances[0])

    @property
    def normal(self) -> Floats:
        return _normal(self.plane)

    @cached_property
    def _all_positions_lps_mm(self) -> Floats:
        return np.array([_plane(instance).position_lps_mm for instance in self.instances])

    @cached_property
    def repeats(self) -> int:
        """How many images each position has, as with several gradient directions. 1 if they differ."""
        starts = np.flatnonzero(np.diff(self._all_positions_lps_mm @ self.normal) >= _SAME_POSITION_MM) + 1
        counts = np.diff([0, *starts, len(self.instances)])
        return int(counts[0]) if np.ptp(counts) == 0 else 1

    @property
    def _positions_lps_mm(self) -> Floats:
        return self._all_positions_lps_mm[:: self.repeats]

    @cached_property
    def fault(self) -> str | None:
        """Why the slices make no regular volume, if they do not."""
        if len(self) < 2:
            return "it has a single slice"
        if len(self.instances) * self.plane.rows * self.plane.columns > MAX_VOXELS:
            return f"it has more than {MAX_VOXELS:,} voxels"
        gaps_mm = np.diff(self._positions_lps_mm @ self.normal)
        if gaps_mm.min() < _SAME_POSITION_MM:
            return REPEATED
        if missing := int((np.round(gaps_mm / gaps_mm.min()) - 1).sum()):
            return f"{missing} of its {len(self) + missing} slices {'is' if missing == 1 else 'are'} missing"
        even = np.linspace(self._positions_lps_mm[0], self._positions_lps_mm[-1], len(self))
        if np.linalg.norm(even - self._positions_lps_mm, axis=1).max() > _STEP_TOLERANCE * gaps_mm.min():
            return "its slices are unevenly spaced"
        return None

    @cached_property
    def grid(self) -> Grid:
        """Slice spacing comes from the positions, never from Slice Thickness."""
        plane, positions = self.plane, self._positions_lps_mm
        steps = [
            (positions[-1] - positions[0]) / (len(self) - 1),
            np.multiply(plane.orientation[3:], plane.pixel_spacing_mm[0]),
            np.multiply(plane.orientation[:3], plane.pixel_spacing_mm[1]),
        ]
        return Grid((len(self), plane.rows, plane.columns), positions[0], np.array(steps))

    @cached_property
    def _datasets(self) -> dict[str, Dataset]:
        """By SOP Instance UID, so that a multi-frame object is read once."""
        try:
            return {
                uid: one.read() for uid, one in {one.header.sop_instance_uid: one for one in self.instances}.items()
            }
        except DAMAGE as error:
            raise UnusableImagesError(f"an image of series {self.header.series_number} is damaged") from error

    @cached_property
    def digest(self) -> str:
        """Of the slices' content. Slices too damaged to read count by their UIDs."""
        headers = {one.header.sop_instance_uid: one.header for one in self.instances}
        try:
            parts = [content_digest(self._datasets[uid], header) for uid, header in headers.items()]
        except UnusableImagesError:
            parts = list(headers)
        frames = [(one.header.frame_number, one.header.plane) for one in self.instances if one.header.frame_number]
        return hashlib.sha256(repr((parts, frames)).encode()).hexdigest()

    def read_volumes(self) -> list[Volume]:
        """One for each repeat, in the scanner's units, rescaled image by image."""
        return self._volumes

    @cached_property
    def _volumes(self) -> list[Volume]:
        name = f"series {self.header.series_number}"
        if self.fault:
            raise UnusableImagesError(f"{name} is unusable: {self.fault}")
        voxels = np.empty((len(self.instances), *self.grid.shape[1:]), np.float32)
        for index, header in enumerate(one.header for one in self.instances):
            dataset, (slope, intercept) = self._datasets[header.sop_instance_uid], header.rescale
            try:
                pixels = frame_pixels(dataset, header.frame_number, *self.grid.shape[1:])
                with np.errstate(over="raise"):
                    voxels[index] = pixels * slope + intercept
            except (*DAMAGE, FloatingPointError) as error:
                raise UnusableImagesError(f"image {index + 1} of {name} has damaged or missing pixel data") from error
        return [Volume(voxels[repeat :: self.repeats], self.grid) for repeat in range(self.repeats)]

    def read_volume(self) -> Volume:
        if self.repeats > 1:
            raise UnusableImagesError(f"series {self.header.series_number} is unusable: {REPEATED}")
        return self.read_volumes()[0]


def split_into_stacks(instances: Iterable[Instance]) -> list[Stack]:
    """One stack for each contrast and orientation. Objects that are not placed slices are left out."""
    groups: dict[object, list[list[Instance]]] = defaultdict(list)
    for instance in _with_zero_b([one for whole in instances for one in whole.slices if one.header.plane]):
        header, plane = instance.header, _plane(instance)
        contrast = (header.b_value, header.image_type, round(header.echo_time_ms or 0))
        size = (plane.rows, plane.columns, *(round(spacing, 3) for spacing in plane.pixel_spacing_mm))
        candidates = groups[contrast, size, header.frame_of_reference_uid]
        group = next((group for group in candidates if _parallel(_plane(group[0]), plane)), None)
        if group is not None:
            group.append(instance)
        elif len(candidates) < _MAX_ORIENTATIONS:
            candidates.append([instance])
    stacks = [_ordered(group) for candidates in groups.values() for group in candidates]
    return sorted(stacks, key=lambda stack: stack.header.b_value or 0)


def _with_zero_b(slices: list[Instance]) -> list[Instance]:
    """GE and Canon write no b-value on the unweighted images of a series whose other images have one."""
    weighted = {one.header.image_type for one in slices if one.header.b_value}
    return [
        Instance(replace(one.header, b_value=0.0), one.open)
        if one.header.b_value is None and one.header.image_type in weighted
        else one
        for one in slices
    ]


def _ordered(instances: list[Instance]) -> Stack:
    normal = _normal(_plane(instances[0]))
    return Stack(tuple(sorted(instances, key=lambda instance: float(normal @ _plane(instance).position_lps_mm))))


def _parallel(first: Plane, second: Plane) -> bool:
    return all(abs(a - b) < _SAME_ORIENTATION for a, b in zip(first.orientation, second.orientation, strict=True))


def _normal(plane: Plane) -> Floats:
    return np.cross(plane.orientation[:3], plane.orientation[3:])


def _plane(instance: Instance) -> Plane:
    assert instance.header.plane is not None
    return instance.header.plane
