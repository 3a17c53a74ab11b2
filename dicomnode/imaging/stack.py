"""Parallel slices of one contrast, ordered by position, and the volume that they make."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from pydicom.datadict import dictionary_description

from dicomnode.errors import UnusableImagesError
from dicomnode.imaging import likeness
from dicomnode.imaging.digest import digest_of
from dicomnode.imaging.grid import Floats, Grid
from dicomnode.imaging.header import Header, Plane
from dicomnode.imaging.instance import Instance
from dicomnode.imaging.likeness import SAME_POSITION_MM, Difference
from dicomnode.imaging.limits import MAX_VOXELS
from dicomnode.imaging.parsing import DamagedObjectError
from dicomnode.imaging.pixels import Pixels, UnsupportedSyntaxError, with_dark_zero
from dicomnode.imaging.volume import Volume

REPEATED = "it has several images at one position"
# Headers round positions, so a slice may sit this share of a step away from its even place.
_STEP_TOLERANCE = 0.1
# About ten degrees. A slice that is tilted by less was meant to be part of the stack.
_NEARLY_PARALLEL_COSINE = 0.17


@dataclass(frozen=True, eq=False)
class Stack:
    """Slices of one series that belong together. Its properties read pixels only where a position is repeated."""

    received: tuple[Instance, ...]
    """Slices or frames, ordered along the slice normal, with any copies. Instance Number plays no part."""
    header: Header
    """Of the first slice, with the b-value that the protocol asked for."""
    plane: Plane
    """At the first slice, with the orientation and the spacing that most slices state."""
    in_series: tuple[Instance, ...] = field(repr=False)
    """All images of its series, its own too."""
    _pixels: dict[str, Pixels] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, slices: Sequence[Instance], b_value: float | None, in_series: tuple[Instance, ...]) -> "Stack":
        """From slices in any order."""
        normal = normal_of(plane_of(slices[0]))
        heights = np.array([plane_of(image).position_lps_mm for image in slices]) @ normal
        ordered = tuple(slices[index] for index in np.argsort(heights, kind="stable"))
        planes = [plane_of(image) for image in ordered]
        plane = replace(
            planes[0],
            orientation=Counter(plane.orientation for plane in planes).most_common(1)[0][0],
            pixel_spacing_mm=Counter(plane.pixel_spacing_mm for plane in planes).most_common(1)[0][0],
        )
        first = ordered[0].header
        timed = next((image.header for image in ordered if image.header.echo_time_ms), first)
        return cls(ordered, replace(first, b_value=b_value, echo_time_ms=timed.echo_time_ms), plane, in_series)

    def __len__(self) -> int:
        """The number of positions."""
        return len(self._by_position)

    @property
    def b_value(self) -> float | None:
        """In s/mm2, if the headers state one."""
        return self.header.b_value

    @cached_property
    def normal(self) -> Floats:
        """The direction in which the slices advance."""
        return normal_of(self.plane)

    @cached_property
    def _frames_of_reference(self) -> tuple[str, int]:
        stated = Counter(image.header.frame_of_reference_uid for image in self.received)
        del stated[""]
        return stated.most_common(1)[0] if stated else ("", 0)

    @property
    def frame_of_reference_uid(self) -> str:
        """The one that most slices state, which results carry. Empty if none states any."""
        return self._frames_of_reference[0]

    @property
    def has_frame_of_reference(self) -> bool:
        """False where the slices state none, or where an anonymiser gave each its own."""
        return 2 * self._frames_of_reference[1] > len(self.received)

    @cached_property
    def _by_position(self) -> list[list[Instance]]:
        heights = self._heights(self.received)
        starts = [0, *(np.flatnonzero(np.diff(heights) >= SAME_POSITION_MM) + 1).tolist()]
        ends = [*starts[1:], len(self.received)]
        return [list(self.received[start:end]) for start, end in zip(starts, ends, strict=True)]

    def _heights(self, slices: Sequence[Instance]) -> Floats:
        return np.asarray(np.reshape([plane_of(image).position_lps_mm for image in slices], (-1, 3)) @ self.normal)

    @cached_property
    def _kept_by_position(self) -> list[list[Instance]]:
        """Without the copies that an export made. Blank slices are equal by nature, so copies fill up a position."""
        if len(self) == len(self.received) or self.plane.rows * self.plane.columns * len(self) > MAX_VOXELS:
            return self._by_position
        distinct = [self._without_copies(slices) for slices in self._by_position]
        self._pixels.clear()
        repeats = max(map(len, distinct))
        return [
            (kept + [image for image in slices if image not in kept])[:repeats]
            for kept, slices in zip(distinct, self._by_position, strict=True)
        ]

    def _without_copies(self, slices: list[Instance]) -> list[Instance]:
        acquired = {image.header.acquired for image in slices}
        if len(slices) == 1 or (len(acquired) == len(slices) and all(acquired)):
            return slices
        first_with: dict[bytes, Instance] = {}
        for image in slices:
            first_with.setdefault(image.checksum(self._read_pixels), image)
            if image.header.frame_number is None:
                self._pixels.clear()
        return list(first_with.values())

    @cached_property
    def instances(self) -> tuple[Instance, ...]:
        """The slices that are used, ordered along the slice normal."""
        return tuple(image for slices in self._kept_by_position for image in slices)

    @cached_property
    def repeats(self) -> int:
        """How many images each position has, as with several gradient directions. 1 if they differ."""
        counts = set(map(len, self._kept_by_position))
        return counts.pop() if len(counts) == 1 else 1

    @cached_property
    def _positions_lps_mm(self) -> Floats:
        return np.array([plane_of(slices[0]).position_lps_mm for slices in self._by_position])

    @cached_property
    def strays(self) -> list[Instance]:
        """Images of the series that seem to be slices of this volume, and are not in the stack."""
        in_stack = set(self.received)
        others = [image for image in self.in_series if image not in in_stack and not image.header.is_colour]
        alike = [image for image in others if image.header.image_type == self.header.image_type]
        unplaced = [image for image in alike if image.header.plane is None and self._may_have_b_value(image.header)]
        parallel = [
            image
            for image in others
            if image.header.plane and likeness.same_orientation(image.header.plane, self.plane, _NEARLY_PARALLEL_COSINE)
        ]
        heights = self._positions_lps_mm @ self.normal
        strays = []
        for image, height in zip(parallel, self._heights(parallel), strict=True):
            is_within = heights[0] < height < heights[-1]
            continues = image.header.image_type == self.header.image_type and self._may_have_b_value(image.header)
            if (is_within or continues) and np.abs(heights - height).min() > 2 * SAME_POSITION_MM:
                strays.append(image)
        return unplaced + strays

    def _may_have_b_value(self, header: Header) -> bool:
        return header.b_value_is_unreadable or likeness.same_b_value(header.b_value or 0, self.b_value or 0)

    @cached_property
    def fault(self) -> str | None:
        """Why the slices make no regular volume, if they do not."""
        unreadable = next((image.header for image in self.received if image.header.unreadable), None)
        if unreadable:
            return why_unreadable(unreadable)
        if len(self) < 2:
            return self._stray_fault() or "it has a single slice"
        if len(self.instances) * self.plane.rows * self.plane.columns > MAX_VOXELS:
            return f"it has more than {MAX_VOXELS:,} voxels"
        if len(self.instances) != len(self) * self.repeats:
            return REPEATED
        return self._spacing_fault()

    def _spacing_fault(self) -> str | None:
        gaps_mm = np.diff(self._positions_lps_mm @ self.normal)
        step_mm = float(gaps_mm.min())
        missing = int((np.round(gaps_mm / step_mm) - 1).sum())
        if missing:
            verb = "is" if missing == 1 else "are"
            return self._stray_fault() or f"{missing} of its {len(self) + missing} slices {verb} missing"
        even = np.linspace(self._positions_lps_mm[0], self._positions_lps_mm[-1], len(self))
        deviation_mm = np.linalg.norm(even - self._positions_lps_mm, axis=1).max()
        if deviation_mm > max(_STEP_TOLERANCE * step_mm, SAME_POSITION_MM):
            return "its slices are unevenly spaced"
        # One of two interleaved passes is regular too, so only the rest of the series can give it away.
        if likeness.is_near(self.header.slice_step_mm, step_mm, 0.2):
            return None
        if 2 * len(self._strays_within) >= len(self):
            return self._stray_fault()
        numbers = [slices[0].header.instance_number or 0 for slices in self._by_position]
        if likeness.is_near(self.header.slice_step_mm, step_mm / 2, 0.02) and set(np.abs(np.diff(numbers))) == {2}:
            return "every second slice is missing"
        return None

    @property
    def _strays_within(self) -> list[Instance]:
        low, high = self._positions_lps_mm[[0, -1]] @ self.normal
        return [image for image in self.strays if not image.header.plane or low < self._heights([image])[0] < high]

    def _stray_fault(self) -> str | None:
        if not self.strays:
            return None
        stray = (self._strays_within or self.strays)[0].header
        if stray.unreadable:
            return why_unreadable(stray)
        kind = likeness.difference(stray, self.header)
        return f"its slices do not agree, with {counted(len(self.strays), kind)}"

    @cached_property
    def grid(self) -> Grid:
        """Slice spacing comes from the positions, never from Slice Thickness."""
        plane = self.plane
        positions = self._positions_lps_mm
        steps = [
            (positions[-1] - positions[0]) / (len(self) - 1),
            np.multiply(plane.orientation[3:], plane.pixel_spacing_mm[0]),
            np.multiply(plane.orientation[:3], plane.pixel_spacing_mm[1]),
        ]
        return Grid((len(self), plane.rows, plane.columns), positions[0], np.array(steps))

    def _read_pixels(self, image: Instance) -> Pixels:
        """Kept by SOP Instance UID, so that a multi-frame object is read once."""
        uid = image.header.sop_instance_uid
        if uid not in self._pixels:
            self._pixels[uid] = image.read_pixels()
        return self._pixels[uid]

    @cached_property
    def digest(self) -> str:
        """Of the slices' content. A slice too damaged to read counts by its UID."""
        digests: dict[str, str] = {}
        for image in self.instances:
            uid = image.header.sop_instance_uid
            if uid not in digests:
                try:
                    pixels = self._read_pixels(image)
                    digests[uid] = digest_of(image.header, pixels.attributes, [pixels.data])
                except DamagedObjectError:
                    digests[uid] = uid
        frames = [
            (image.header.frame_number, image.header.plane) for image in self.instances if image.header.frame_number
        ]
        return hashlib.sha256(repr((list(digests.values()), frames)).encode()).hexdigest()

    def read_volumes(self) -> list[Volume]:
        """One for each repeat, in the scanner's units, rescaled image by image. Padding is zero."""
        return self._volumes

    @cached_property
    def _volumes(self) -> list[Volume]:
        name = f"series {self.header.series_number}"
        if self.fault:
            raise UnusableImagesError(f"{name} is unusable: {self.fault}")
        voxels = np.empty((len(self.instances), *self.grid.shape[1:]), np.float32)
        monochrome1 = []
        for index, image in enumerate(self.instances):
            try:
                pixels = self._read_pixels(image)
            except DamagedObjectError as error:
                raise UnusableImagesError(f"an image of {name} is damaged") from error
            try:
                pixels.values(image.header, out=voxels[index])
            except UnsupportedSyntaxError as error:
                raise UnusableImagesError(f"{name} is unusable: {error}") from error
            except DamagedObjectError as error:
                raise UnusableImagesError(f"image {index + 1} of {name} has damaged or missing pixel data") from error
            if pixels.is_monochrome1:
                monochrome1.append(index)
        if monochrome1:
            voxels[monochrome1] = with_dark_zero(voxels[monochrome1])
        np.copyto(voxels, 0, where=np.isnan(voxels))
        return [Volume(voxels[repeat :: self.repeats], self.grid) for repeat in range(self.repeats)]

    def read_volume(self) -> Volume:
        """The volume of a stack that has one image at each position."""
        if self.repeats > 1:
            raise UnusableImagesError(f"series {self.header.series_number} is unusable: {REPEATED}")
        return self.read_volumes()[0]


def why_unreadable(header: Header) -> str:
    """Names the first attribute that makes no sense."""
    return f"its {dictionary_description(header.unreadable[0])} cannot be read"


def counted(count: int, kind: Difference) -> str:
    """As "2 images in another plane"."""
    return f"{count} {'image' if count == 1 else 'images'} {kind}"


def normal_of(plane: Plane) -> Floats:
    """The direction across a plane."""
    return np.cross(plane.orientation[:3], plane.orientation[3:])


def plane_of(image: Instance) -> Plane:
    """Of an image that is known to be a placed slice."""
    assert image.header.plane is not None
    return image.header.plane
