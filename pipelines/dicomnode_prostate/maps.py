"""The voxels behind the findings: masks, and the images that pictures show them on."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dicomnode.imaging.grid import Grid, Mask
from dicomnode.imaging.volume import Volume


@dataclass(frozen=True)
class Maps:
    """Arrays lie on the grid of `zones`, which is the T2's own voxels around the gland, upright."""

    zones: Volume
    t2_grid: Grid
    """Of the whole T2, in its stored order."""
    lesions: tuple[Mask, ...] = ()
    """In the order of `Findings.lesions`."""
    lesion_extensions: tuple[Mask, ...] = ()
    """The part of `extension` that belongs to each lesion."""
    extension: Mask | None = None
    sextant_index: NDArray[np.uint8] | None = None
    suspicion: NDArray[np.uint8] | None = None
    """UCNet's probability of significant cancer at each voxel, in per cent."""
    images: dict[str, Volume] = field(default_factory=dict)
    """Around the gland, in 8 bits as they are shown."""

    def on_t2(self, voxels: NDArray[Any]) -> Volume:
        return self.zones.with_voxels(voxels).resampled_labels(self.t2_grid)


_OPTIONAL = ("extension", "sextant_index", "suspicion")


def as_arrays(maps: Maps) -> dict[str, Any]:
    """For an .npz file, which `from_arrays` reads."""
    arrays: dict[str, Any] = {name: one for name in _OPTIONAL if (one := getattr(maps, name)) is not None}
    arrays |= {"zones": maps.zones.voxels, "zones_grid": _packed(maps.zones.grid), "t2_grid": _packed(maps.t2_grid)}
    arrays |= {name: np.packbits(np.array(getattr(maps, name), bool)) for name in ("lesions", "lesion_extensions")}
    for name, image in maps.images.items():
        arrays |= {f"image_{name}": image.voxels, f"grid_{name}": _packed(image.grid)}
    return arrays | {"lesion_count": len(maps.lesions)}


def from_arrays(arrays: Any) -> Maps:
    zones = Volume(arrays["zones"], _unpacked(arrays["zones_grid"]))
    shape = (int(arrays["lesion_count"]), *zones.grid.shape)
    lesions, extensions = (
        tuple(np.unpackbits(arrays[name], count=int(np.prod(shape))).reshape(shape).view(bool))
        for name in ("lesions", "lesion_extensions")
    )
    names = [key.removeprefix("image_") for key in arrays if key.startswith("image_")]
    images = {name: Volume(arrays[f"image_{name}"], _unpacked(arrays[f"grid_{name}"])) for name in names}
    optional = {name: arrays[name] for name in _OPTIONAL if name in arrays}
    return Maps(zones, _unpacked(arrays["t2_grid"]), lesions, extensions, images=images, **optional)


def _packed(grid: Grid) -> NDArray[np.float64]:
    return np.vstack([grid.shape, grid.origin_lps_mm, grid.steps_lps_mm])


def _unpacked(rows: NDArray[np.float64]) -> Grid:
    slices, height, width = map(int, rows[0])
    return Grid((slices, height, width), rows[1], rows[2:])
