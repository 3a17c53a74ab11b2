"""The frames of an enhanced object or of a UIH grid, each as the attributes that a classic image would have."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, Sequence
from pydicom.pixels.utils import pixel_array

from dicomnode.imaging import values
from dicomnode.imaging.limits import MAX_FRAMES

# By functional group (PS3.3 C.7.6.16, C.8.13.5): the attributes that a classic image has too.
_GROUPS = {
    "PlanePositionSequence": ("ImagePositionPatient",),
    "PlaneOrientationSequence": ("ImageOrientationPatient",),
    "PixelMeasuresSequence": ("PixelSpacing",),
    "PixelValueTransformationSequence": ("RescaleSlope", "RescaleIntercept"),
    "MRDiffusionSequence": ("DiffusionBValue",),
    "MRTimingAndRelatedParametersSequence": ("RepetitionTime",),
    "MREchoSequence": ("EffectiveEchoTime",),
    "MRImageFrameTypeSequence": ("FrameType",),
    "MRModifierSequence": ("InversionRecovery",),
}
_UIH_SLICES = 0x00651051
_OF_THE_OBJECT = ("Rows", "Columns", "Manufacturer", "ImageType", "ScanningSequence", "EchoTime", "RepetitionTime")


def flattened_frames(dataset: Dataset) -> Iterator[Dataset]:
    """Nothing for a classic image. Raises ValueError past the limit on frames."""
    if (values.number(dataset, "NumberOfFrames") or 0) > MAX_FRAMES:
        raise ValueError(f"it has more than {MAX_FRAMES:,} frames")
    frames = values.sequence(dataset, "PerFrameFunctionalGroupsSequence")[:MAX_FRAMES]
    if not frames:
        yield from _tiles(dataset) if "VFRAME" in values.codes(dataset, "ImageType") else ()
        return
    common = Dataset()
    _copy(dataset, common, _OF_THE_OBJECT)
    _copy_groups(values.first_item(dataset, "SharedFunctionalGroupsSequence") or Dataset(), common)
    echo_planar = values.text(dataset, "EchoPlanarPulseSequence") == "YES"
    for groups in frames:
        frame = Dataset()
        frame.update(common)
        _copy_groups(groups, frame)
        if frame_type := values.codes(frame, "FrameType"):
            frame.add_new("ImageType", "CS", list(frame_type))
        if (echo_ms := values.number(frame, "EffectiveEchoTime")) is not None:
            frame.add_new("EchoTime", "FD", echo_ms)
        flags = {"EP": echo_planar, "IR": values.text(frame, "InversionRecovery") == "YES"}
        if any(flags.values()):
            frame.add_new("ScanningSequence", "CS", [name for name, present in flags.items() if present])
        yield frame


def _tiles(dataset: Dataset) -> Iterator[Dataset]:
    """UIH lays a volume's slices side by side in one image, row by row, in a grid that is as square as can be."""
    slices = dataset.get(_UIH_SLICES)
    if slices is None or not isinstance(slices.value, Sequence) or not 0 < len(slices.value) <= MAX_FRAMES:
        return
    across = math.ceil(math.sqrt(len(slices.value)))
    down = math.ceil(len(slices.value) / across)
    rows, columns = (int(values.number(dataset, keyword) or 0) for keyword in ("Rows", "Columns"))
    for item in slices.value if not (rows % down or columns % across) else ():
        tile = Dataset()
        tile.update(dataset)
        tile.add_new("Rows", "US", rows // down)
        tile.add_new("Columns", "US", columns // across)
        _copy(item, tile, ("ImagePositionPatient",))
        yield tile


def frame_pixels(dataset: Dataset, frame_number: int | None, rows: int, columns: int) -> NDArray[Any]:
    if frame_number is None or "PerFrameFunctionalGroupsSequence" in dataset:
        return pixel_array(dataset, index=frame_number - 1 if frame_number else None)
    row, column = divmod(frame_number - 1, dataset.Columns // columns)
    return np.asarray(dataset.pixel_array[row * rows : (row + 1) * rows, column * columns : (column + 1) * columns])


def _copy_groups(groups: Dataset, frame: Dataset) -> None:
    for group, keywords in _GROUPS.items():
        if (item := values.first_item(groups, group)) is not None:
            _copy(item, frame, keywords)
    _copy(groups, frame, ("RealWorldValueMappingSequence",))


def _copy(source: Dataset, target: Dataset, keywords: tuple[str, ...]) -> None:
    """Undecoded, so that a malformed value reads as empty later, and fails nothing here."""
    for keyword in keywords:
        if (element := source.get_item(keyword)) is not None:
            target[element.tag] = element
