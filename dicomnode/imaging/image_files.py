"""Volumes in NIfTI and MHA files."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from dicomnode.errors import NodeError
from dicomnode.imaging.likeness import nominal_b_values
from dicomnode.imaging.limits import MAX_VOXELS
from dicomnode.imaging.sidecars import read_b_values
from dicomnode.imaging.volume import Volume

if TYPE_CHECKING:
    import SimpleITK as sitk


@dataclass(frozen=True, eq=False)
class FileVolume(Volume):
    """The first volume of an image file, with the means to learn the b-values of all that the file holds."""

    path: Path
    all_volumes: tuple[Volume, ...]
    given_b_value: float | None
    """What the user gave, which comes before the sidecar of a file with one volume."""

    def by_b_value(self) -> dict[float, list[Volume]]:
        """Empty if nothing states a b-value. Raises UnusableImagesError for a sidecar that makes no sense."""
        if self.given_b_value is not None and len(self.all_volumes) == 1:
            return {self.given_b_value: list(self.all_volumes)}
        stated = read_b_values(self.path, len(self.all_volumes)) or []
        nominal = nominal_b_values(stated)
        volumes: dict[float, list[Volume]] = {}
        for b_value, volume in zip(stated, self.all_volumes, strict=False):
            # A value such as 1.4 is in another unit, and must not pass for zero.
            volumes.setdefault(nominal[b_value] or b_value, []).append(volume)
        return volumes


def read_exam(paths: Mapping[str, Path], b_value: float | None = None) -> dict[str, Volume]:
    """The image files of one exam, as float32. A file may hold several volumes if a sidecar gives their b-values."""
    exam: dict[str, Volume] = {}
    for name, path in paths.items():
        image = _read(path)
        if image.GetDimension() == 4 and read_b_values(path, image.GetSize()[3]):
            images = [image[:, :, :, index] for index in range(image.GetSize()[3])]
        else:
            images = [_three_dimensional(image, path)]
        volumes = [_as_volume(image, path) for image in images]
        volumes = [volume.with_voxels(volume.voxels.astype(np.float32)) for volume in volumes]
        exam[name] = FileVolume(volumes[0].voxels, volumes[0].grid, path, tuple(volumes), b_value)
    return exam


def read_image(path: Path) -> "sitk.Image":
    """A three-dimensional image that states its orientation. Raises NodeError."""
    return _three_dimensional(_read(path), path)


def read_volume(path: Path) -> Volume:
    """As `read_image`, for an image with one finite value in each voxel."""
    return _as_volume(read_image(path), path)


def write_volume(volume: Volume, path: Path) -> None:
    """The path's suffix says in which format."""
    import SimpleITK as sitk

    sitk.WriteImage(volume.to_sitk(), str(path), useCompression=True, compressionLevel=1)


def _read(path: Path) -> "sitk.Image":
    import SimpleITK as sitk

    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
        if math.prod(reader.GetSize()) > MAX_VOXELS:
            raise NodeError(f"{path} has more than {MAX_VOXELS:,} voxels")
        # Without either transform, nothing in the file says which side is the patient's left.
        if all(reader.HasMetaDataKey(key) and reader.GetMetaData(key) == "0" for key in ("qform_code", "sform_code")):
            raise NodeError(f"{path} states no orientation, so left and right are unknown")
        return reader.Execute()
    except RuntimeError as error:
        raise NodeError(f"{path} is {'not a readable image' if path.exists() else 'missing'}") from error


def _three_dimensional(image: "sitk.Image", path: Path) -> "sitk.Image":
    if image.GetDimension() == 4:
        raise NodeError(f"{path} has 4 dimensions, not 3. Only a diffusion series with its .bval file may have 4")
    if image.GetDimension() != 3:
        raise NodeError(f"{path} has {image.GetDimension()} dimensions, not 3")
    return image


def _as_volume(image: "sitk.Image", path: Path) -> Volume:
    if image.GetNumberOfComponentsPerPixel() != 1:
        raise NodeError(f"{path} has several values in each voxel, not one")
    volume = Volume.from_sitk(image)
    if not np.isfinite(volume.voxels).all():
        raise NodeError(f"{path} holds values that are not finite")
    return volume
