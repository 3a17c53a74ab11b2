"""Single axial slices through findings that a radiologist marked, with their units recovered."""

import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dicomnode.errors import NodeError
from dicomnode.imaging.grid import Floats, Grid
from dicomnode.imaging.volume import Volume
from dicomnode_prostate.selection.exam import Diffusion
from dicomnode_prostate.selection.series import TARGET_B

_FINDING_INDEX = (0, 15, 16)
_USUAL_STEPS_MM = np.diag([2.0, 2.0, 3.0])
# The median quantile curve of the non-zero ADC voxels of six ProstateX studies, in um2/s.
_ADC_CURVE = {
    0: 1, 0.01: 70, 0.025: 140, 0.05: 224, 0.1: 381, 0.2: 706, 0.3: 938, 0.4: 1069, 0.5: 1162, 0.6: 1244,
    0.7: 1338, 0.8: 1468, 0.85: 1573, 0.9: 1802, 0.93: 1995, 0.95: 2359, 0.97: 2808, 0.99: 2934, 1: 3926,
}  # fmt: skip


@dataclass(frozen=True)
class FindingSlice:
    patient: str
    diffusion: Diffusion
    position_lps_mm: Floats
    significant: bool | None


def read_finding_slices(path: Path) -> list[FindingSlice]:
    try:
        with np.load(path) as file:
            arrays = dict(file)
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise NodeError(f"{path} is not a readable .npz file of finding slices") from error
    for name in ("adc", "high_b"):
        if name not in arrays or arrays[name].shape != (len(arrays[name]), 32, 32) or not len(arrays[name]):
            raise NodeError(f"{path} needs an array '{name}' of shape (findings, 32, 32)")
        if not np.isfinite(arrays[name]).all():
            raise NodeError(f"{path}: '{name}' holds values that are not finite")
    count = len(arrays["adc"])
    for name in arrays.keys() & {"high_b", "patient", "significant", "adc_index_to_lps"}:
        if len(arrays[name]) != count:
            raise NodeError(f"{path}: '{name}' has {len(arrays[name])} rows, but 'adc' has {count}")

    slices = []
    for row in range(count):
        # The stored matrix takes (column, row, slice); a grid's steps run the other way.
        steps = (arrays["adc_index_to_lps"][row, :3, :3] if "adc_index_to_lps" in arrays else _USUAL_STEPS_MM).T[::-1]
        grid = Grid((1, 32, 32), np.zeros(3), steps)
        adc, high_b = recover_adc(arrays["adc"][row]), recover_high_b(arrays["high_b"][row])
        slices.append(
            FindingSlice(
                str(arrays["patient"][row]) if "patient" in arrays else f"finding {row}",
                Diffusion(Volume(adc[None], grid), Volume(high_b[None], grid), TARGET_B),
                grid.to_lps(_FINDING_INDEX),
                bool(arrays["significant"][row]) if "significant" in arrays else None,
            )
        )
    return slices


def recover_adc(ranks: Floats) -> Floats:
    """The volume was histogram-equalised, and the lowest rank in a slice is that of its blank background."""
    floor = float(ranks.min())
    quantiles = (ranks - floor) / max(1 - floor, 1e-6)
    return np.interp(quantiles, list(_ADC_CURVE), list(_ADC_CURVE.values())).astype(np.float32)


def recover_high_b(ranks: Floats) -> Floats:
    """The raw values were small integers, so numbering the distinct ranks in order nearly restores them."""
    return np.unique(ranks, return_inverse=True)[1].reshape(ranks.shape).astype(np.float32)
