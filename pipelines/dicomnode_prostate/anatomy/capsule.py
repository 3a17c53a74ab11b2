"""The gland's capsule, and how long a stretch of it a lesion touches."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dicomnode.imaging.grid import Floats, Mask
from dicomnode.imaging.outlines import rings_of
from dicomnode.imaging.volume import Volume
from dicomnode_prostate.anatomy.shapes import distance_outside_mm

# Half of the 18.6 mm dilation kernel of Moroianu et al.
REACH_MM = 9.3
# Each of the two outlines can be off by a millimetre or more. So a gap up to the first width is full contact, and a
# wider one counts less and less, up to the second. A sharp limit would let one voxel turn 15 mm into none.
FULL_CONTACT_GAP_MM = 2.5
NO_CONTACT_GAP_MM = 4.5
_LINE_SMOOTHING_MM = 1.0
_DIRECTION_SMOOTHING_MM = 3.0


@dataclass(frozen=True)
class _Ring:
    """A closed stretch of capsule in one slice. Each array has a row for each of its points."""

    points_mm: Floats
    normals: Floats
    lengths_mm: Floats


class Capsule:
    """The gland's outline in each slice, as a smooth line. Counting border voxels would be off by up to 30%."""

    def __init__(self, gland: Volume) -> None:
        self._gland = gland.voxels
        self._pixel_mm = gland.grid.spacing_mm[1:]
        self._rings: dict[int, list[_Ring]] = {}

    def contact_mm(self, lesion: Mask) -> float:
        """The longest unbroken stretch of capsule, in any one slice, that the lesion abuts or crosses."""
        gaps_mm = np.arange(-NO_CONTACT_GAP_MM, NO_CONTACT_GAP_MM + 0.01, 0.25)
        weights = np.interp(np.abs(gaps_mm), (FULL_CONTACT_GAP_MM, NO_CONTACT_GAP_MM), (1, 0))
        return self._longest_stretch_mm(lesion, gaps_mm, weights)

    def crossing_mm(self, mask: Mask) -> float:
        """As `contact_mm`, but the mask must lie on the capsule itself."""
        gaps_mm = np.array([-0.7, 0, 0.7]) * self._pixel_mm.max()
        return self._longest_stretch_mm(mask, gaps_mm, np.ones(3))

    def _longest_stretch_mm(self, mask: Mask, gaps_mm: Floats, weights: Floats) -> float:
        """Looks for the mask straight across the capsule from each of its points, so a gap never adds length."""
        longest_mm = 0.0
        last_pixel = np.array(mask.shape[1:]) - 1
        for index in np.flatnonzero(mask.any(axis=(1, 2))).tolist():
            for ring in self._rings_in(index):
                probes_mm = ring.points_mm[:, None] + ring.normals[:, None] * gaps_mm[:, None]
                pixels = np.clip(np.rint(probes_mm / self._pixel_mm), 0, last_pixel).astype(int)
                hits = mask[index, pixels[..., 0], pixels[..., 1]]
                touched_mm = (hits * weights).max(axis=1) * ring.lengths_mm
                longest_mm = max(longest_mm, _longest_run(touched_mm))
        return longest_mm

    def _rings_in(self, index: int) -> list[_Ring]:
        if index not in self._rings:
            lines = [line * self._pixel_mm for line in rings_of(self._gland[index])]
            self._rings[index] = [self._ring(line) for line in lines if _is_island(line)]
        return self._rings[index]

    def _ring(self, line_mm: Floats) -> _Ring:
        step_mm = float(np.linalg.norm(_steps(line_mm), axis=1).mean())
        points_mm = _smoothed(line_mm, _LINE_SMOOTHING_MM / step_mm)
        tangents = _steps(_smoothed(line_mm, _DIRECTION_SMOOTHING_MM / step_mm))
        normals = tangents[:, ::-1] * (1, -1) / (np.linalg.norm(tangents, axis=1, keepdims=True) + 1e-12)
        return _Ring(points_mm, normals, np.linalg.norm(_steps(points_mm), axis=1))


def _is_island(line: Floats) -> bool:
    """A hole, such as a urethra that a reader left out, is not capsule."""
    return bool(line[:, 1] @ _steps(line)[:, 0] > 0)


def _steps(line: Floats) -> Floats:
    return np.asarray((np.roll(line, -1, axis=0) - np.roll(line, 1, axis=0)) / 2)


def _smoothed(line: Floats, sigma_points: float) -> Floats:
    """A Gaussian blur along a closed line."""
    gain = np.exp(-2 * (np.pi * sigma_points * np.fft.rfftfreq(len(line))) ** 2)
    return np.asarray(np.fft.irfft(np.fft.rfft(line, axis=0) * gain[:, None], len(line), axis=0))


def _longest_run(lengths: Floats) -> float:
    """The largest sum of neighbours above zero, around a ring."""
    from_a_gap = np.roll(lengths, -int(lengths.argmin()))
    return float(np.bincount(np.cumsum(from_a_gap == 0), from_a_gap).max())


class Surroundings:
    """The gland's capsule, and how far outside it each voxel lies."""

    def __init__(self, gland: Volume) -> None:
        self.gland = gland
        self.capsule = Capsule(gland)

    @cached_property
    def depth_mm(self) -> Floats:
        """In 3D. Where the gland tapers, a distance within the slice would overstate it."""
        return distance_outside_mm(self.gland)

    @cached_property
    def within_reach(self) -> Mask:
        """The gland, and the voxels around it in which extension is looked for."""
        return distance_outside_mm(self.gland, in_plane=True) <= REACH_MM
