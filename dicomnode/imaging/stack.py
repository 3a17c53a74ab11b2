"""Parallel slices of one contrast, ordered by position, and the volume that they make."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pydicom import Dataset

from dicomnode.errors import UnusableImagesError
from dicomnode.imaging.grid import Floats, Grid
from dicomnode.imaging.header import Header, Plane, content_digest
from dicomnode.imaging.instance import DAMAGE, Instance
from dicomnode.imaging.volume import Volume

MAX_VOXELS = 1 << 27
_SAME_ORIENTATION = 1e-3
_SAME_POSITION_MM = 0.05
# Headers round positions, so a slice may sit this share of a step away from its even place.
_STEP_TOLERANCE = 0.1


@dataclass(frozen=True, eq=False)
class Stack:
    instances: tuple[Instance, ...]
    """Ordered along the slice normal. Instance Number plays no part."""

    def __len__(self) -> int:
        return len(self.instances)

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
    def _positions_lps_mm(self) -> Floats:
        return np.array([_plane(instance).position_lps_mm for instance in self.instances])

    @cached_property
    def fault(self) -> str | None:
        """Why the slices make no regular volume, if they do not."""
        if len(self) < 2:
            return "it has a single slice"
        if len(self) * self.plane.rows * self.plane.columns > MAX_VOXELS:
            return f"it has more than {MAX_VOXELS:,} voxels"
        gaps_mm = np.diff(self._positions_lps_mm @ self.normal)
        if gaps_mm.min() < _SAME_POSITION_MM:
            return "it has several images at one position"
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
    def datasets(self) -> list[Dataset]:
        try:
            return [instance.read() for instance in self.instances]
        except DAMAGE as error:
            raise UnusableImagesError(f"an image of series {self.header.series_number} is damaged") from error

    @property
    def digest(self) -> str:
        """Of the slices' content. Slices too damaged to read count by their UIDs."""
        try:
            parts = [content_digest(d, i.header) for d, i in zip(self.datasets, self.instances, strict=True)]
        except UnusableImagesError:
            parts = [instance.header.sop_instance_uid for instance in self.instances]
        return hashlib.sha256(" ".join(parts).encode()).hexdigest()

    def read_volume(self) -> Volume:
        """Pixels in the scanner's units, rescaled image by image."""
        name = f"series {self.header.series_number}"
        if self.fault:
            raise UnusableImagesError(f"{name} is unusable: {self.fault}")
        voxels = np.empty(self.grid.shape, np.float32)
        for index, (instance, dataset) in enumerate(zip(self.instances, self.datasets, strict=True)):
            slope, intercept = instance.header.rescale
            try:
                voxels[index] = dataset.pixel_array * slope + intercept
            except DAMAGE as error:
                raise UnusableImagesError(f"slice {index + 1} of {name} has damaged or missing pixel data") from error
        return Volume(voxels, self.grid)


def split_into_stacks(instances: Iterable[Instance]) -> list[Stack]:
    """One stack for each contrast and orientation. Objects that are not a single placed slice are left out."""
    groups: dict[object, list[list[Instance]]] = defaultdict(list)
    for instance in instances:
        header, plane = instance.header, instance.header.plane
        if plane is None or header.frame_count != 1:
            continue
        contrast = (header.b_value, header.image_type, round(header.echo_time_ms or 0))
        size = (plane.rows, plane.columns, *(round(spacing, 3) for spacing in plane.pixel_spacing_mm))
        candidates = groups[contrast, size, header.frame_of_reference_uid]
        group = next((group for group in candidates if _parallel(_plane(group[0]), plane)), None)
        if group is None:
            candidates.append([instance])
        else:
            group.append(instance)
    stacks = [_ordered(group) for candidates in groups.values() for group in candidates]
    return sorted(stacks, key=lambda stack: stack.header.b_value or 0)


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
