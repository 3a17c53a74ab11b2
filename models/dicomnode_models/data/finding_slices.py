"""Single axial slices through findings that a radiologist marked, with their units recovered."""

import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dicomnode.errors import NodeError
from dicomnode.imaging.grid import Floats, Grid
from dicomnode.imaging.volume import Volume
from dicomnode_prostate.analysis.detection import SearchedExam
from dicomnode_prostate.anatomy.shapes import filled
from dicomnode_prostate.anatomy.zones import TRANSITION, Anatomy
from dicomnode_prostate.plan import USUAL_GLAND_ML
from dicomnode_prostate.selection.exam import Diffusion
from dicomnode_prostate.selection.inputs import TARGET_B

OWN_CANCER = 1
"""In a slice's `cancers`, the label of the finding that it was cut for. Any other cancer has 2."""

_FINDING_INDEX = (0, 15, 16)
_SIZE = 32
_MASK_PIXELS_A_PIXEL = 4
_MASK_SIZE = _SIZE * _MASK_PIXELS_A_PIXEL
_USUAL_STEPS_MM = np.diag([2.0, 2.0, 3.0])
_SHAPES = {
    "adc": (_SIZE, _SIZE),
    "high_b": (_SIZE, _SIZE),
    "zones": (_MASK_SIZE, _MASK_SIZE),
    "lesion": (_MASK_SIZE, _MASK_SIZE),
    "adc_index_to_lps": (4, 4),
    "mask_index_to_lps": (4, 4),
    **dict.fromkeys(("patient", "significant", "outlined", "gland_volume_ml", "pirads"), ()),
}
# The median quantile curve of the non-zero ADC voxels of six ProstateX studies, in um2/s.
_ADC_CURVE = {
    0: 1, 0.01: 70, 0.025: 140, 0.05: 224, 0.1: 381, 0.2: 706, 0.3: 938, 0.4: 1069, 0.5: 1162, 0.6: 1244,
    0.7: 1338, 0.8: 1468, 0.85: 1573, 0.9: 1802, 0.93: 1995, 0.95: 2359, 0.97: 2808, 0.99: 2934, 1: 3926,
}  # fmt: skip
_STEPS_AVERAGED = 4
_MAX_SKIP = 4
_GUESS_RADIUS_MM = 24.0
_GUESS_SIGNAL_SHARE = 0.5


@dataclass(frozen=True)
class FindingSlice:
    """One slice of diffusion, with whatever its file says about it."""

    patient: str
    diffusion: Diffusion
    position_lps_mm: Floats
    significant: bool | None
    zones: Volume | None = None
    """1 peripheral, 2 transition."""
    gland_ml: float = USUAL_GLAND_ML
    cancers: Volume | None = None
    """Every significant cancer in the slice, on the grid of `zones`."""
    is_outlined: bool = False
    """Whether its own cancer has a reader's outline, and not just a disc at the mark."""
    pirads: int | None = None
    """The radiologist's highest category in this man."""

    def as_exam(self) -> SearchedExam:
        """What a lesion finder may know of it. Without a mask, the tissue around the mark stands for the gland."""
        zones = self.zones if self.zones and self.zones.voxels.any() else self._tissue_around_mark()
        return SearchedExam(None, self.diffusion, Anatomy(zones.resampled_labels(zones.grid.upright())), self.gland_ml)

    def _tissue_around_mark(self) -> Volume:
        grid = self.diffusion.weighted.grid
        points = grid.to_lps(np.moveaxis(np.indices(grid.shape), 0, -1))
        distance_mm = np.linalg.norm(points - self.position_lps_mm, axis=-1)
        nearby = distance_mm < _GUESS_RADIUS_MM
        signal = self.diffusion.weighted.smoothed((0, 2, 2)).voxels
        tissue = filled(nearby & (signal >= _GUESS_SIGNAL_SHARE * np.percentile(signal[nearby], 75)))
        tissue |= distance_mm <= grid.spacing_mm[1]
        return Volume(tissue.astype(np.uint8) * TRANSITION, grid)


def read_finding_slices(path: Path) -> list[FindingSlice]:
    """The slices of an .npz file, in its order."""
    try:
        with np.load(path) as file:
            arrays = {name: file[name] for name in _SHAPES if name in file}
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise NodeError(f"{path} is not a readable .npz file of finding slices") from error
    _check(path, arrays)
    return [_slice({name: array[row] for name, array in arrays.items()}, row) for row in range(len(arrays["adc"]))]


def read_collection_slices(folder: Path) -> list[FindingSlice]:
    """The outlined slices of the project's collection, and then those finding slices that have no masks."""
    slices: dict[bytes, FindingSlice] = {}
    for path in (folder / "outlined-slices.npz", folder / "finding-slices.npz"):
        for finding in read_finding_slices(path) if path.exists() else ():
            slices.setdefault(finding.diffusion.adc.voxels.tobytes(), finding)
    return list(slices.values())


def _check(path: Path, arrays: Mapping[str, NDArray[Any]]) -> None:
    for name in ("adc", "high_b"):
        if name not in arrays or arrays[name].shape[1:] != _SHAPES[name] or not len(arrays[name]):
            raise NodeError(f"{path} needs an array '{name}' of shape (findings, {_SIZE}, {_SIZE})")
    count = len(arrays["adc"])
    for name, array in arrays.items():
        if array.ndim and len(array) != count:
            raise NodeError(f"{path}: '{name}' has {len(array)} rows, but 'adc' has {count}")
        if array.shape != (count, *_SHAPES[name]):
            raise NodeError(f"{path}: '{name}' has the shape {array.shape}, not {(count, *_SHAPES[name])}")
        if name != "patient" and (array.dtype.kind not in "biuf" or not np.isfinite(array).all()):
            raise NodeError(f"{path}: '{name}' holds values that are not finite numbers")


def _slice(row: Mapping[str, Any], number: int) -> FindingSlice:
    mask_grid = _mask_grid(row)
    first_pixel = (_MASK_PIXELS_A_PIXEL - 1) / 2
    steps_mm = mask_grid.steps_lps_mm * [[1], [_MASK_PIXELS_A_PIXEL], [_MASK_PIXELS_A_PIXEL]]
    grid = Grid((1, _SIZE, _SIZE), mask_grid.to_lps((0, first_pixel, first_pixel)), steps_mm)
    adc = Volume(recover_adc(row["adc"])[None], grid)
    high_b = Volume(recover_high_b(row["high_b"])[None], grid)
    return FindingSlice(
        patient=str(row.get("patient", f"finding {number}")),
        diffusion=Diffusion(adc, high_b, TARGET_B),
        position_lps_mm=grid.to_lps(_FINDING_INDEX),
        significant=bool(row["significant"]) if "significant" in row else None,
        zones=Volume(row["zones"][None].astype(np.uint8), mask_grid) if "zones" in row else None,
        gland_ml=float(row.get("gland_volume_ml", USUAL_GLAND_ML)),
        cancers=Volume(row["lesion"][None].astype(np.uint8), mask_grid) if "lesion" in row else None,
        is_outlined=bool(row.get("outlined", False)),
        pirads=int(row["pirads"]) if "pirads" in row else None,
    )


def _mask_grid(row: Mapping[str, Any]) -> Grid:
    """The stored matrices take (column, row, slice); a grid's steps run the other way."""
    shape = (1, _MASK_SIZE, _MASK_SIZE)
    if "mask_index_to_lps" in row:
        return Grid(shape, row["mask_index_to_lps"][:3, 3], row["mask_index_to_lps"][:3, :3].T[::-1])
    steps_mm = row["adc_index_to_lps"][:3, :3] if "adc_index_to_lps" in row else _USUAL_STEPS_MM
    return Grid(shape, np.zeros(3), steps_mm.T[::-1] / [[1], [_MASK_PIXELS_A_PIXEL], [_MASK_PIXELS_A_PIXEL]])


def recover_adc(ranks: Floats) -> Floats:
    """The volume was histogram-equalised, and the lowest rank in a slice is that of its blank background."""
    floor = float(ranks.min())
    quantiles = (ranks - floor) / max(1 - floor, 1e-6)
    return np.interp(quantiles, list(_ADC_CURVE), list(_ADC_CURVE.values())).astype(np.float32)


def recover_high_b(ranks: Floats) -> Floats:
    """The raw values were small integers, so numbering the distinct ranks in order nearly restores them.

    A slice skips some of the highest values. The share of brighter voxels falls by a steady factor for each value,
    so a larger fall shows how many were skipped.
    """
    distinct, numbers = np.unique(ranks, return_inverse=True)
    falls = -np.diff(np.log(np.maximum(1 - distinct.astype(float), 1e-5)))
    skips = np.ones(len(falls))
    for index in range(max(len(falls) // 2, _STEPS_AVERAGED), len(falls)):
        before = slice(index - _STEPS_AVERAGED, index)
        usual_fall = max(float(np.mean(falls[before] / skips[before])), 1e-9)
        skips[index] = np.clip(np.floor(falls[index] / usual_fall + 0.4), 1, _MAX_SKIP)
    values = np.concatenate([[0], np.cumsum(skips)])
    return np.asarray(values[numbers].reshape(ranks.shape), np.float32)
