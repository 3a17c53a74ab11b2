"""Volumes in NIfTI and MHA files."""

import math
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from dicomnode.errors import NodeError
from dicomnode.imaging.limits import MAX_VOXELS
from dicomnode.imaging.volume import Volume


def read_image(path: Path) -> sitk.Image:
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
        if math.prod(reader.GetSize()) > MAX_VOXELS:
            raise NodeError(f"{path} has more than {MAX_VOXELS:,} voxels")
        # Without either transform, nothing in the file says which side is the patient's left.
        if all(reader.HasMetaDataKey(key) and reader.GetMetaData(key) == "0" for key in ("qform_code", "sform_code")):
            raise NodeError(f"{path} states no orientation, so left and right are unknown")
        image = reader.Execute()
    except RuntimeError as error:
        raise NodeError(f"{path} is {'not a readable image' if path.exists() else 'missing'}") from error
    if image.GetDimension() != 3:
        raise NodeError(f"{path} has {image.GetDimension()} dimensions, not 3")
    return image


def read_volume(path: Path) -> Volume:
    image = read_image(path)
    if image.GetNumberOfComponentsPerPixel() != 1:
        raise NodeError(f"{path} has several values in each voxel, not one")
    volume = Volume.from_sitk(image)
    if not np.isfinite(volume.voxels).all():
        raise NodeError(f"{path} holds values that are not finite")
    return volume


def write_volume(volume: Volume, path: Path) -> None:
    sitk.WriteImage(volume.to_sitk(), str(path), useCompression=True, compressionLevel=1)
