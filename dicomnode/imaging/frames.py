"""The frames of an enhanced object or of a UIH grid, each with the attributes that a classic image would have."""

import math
from typing import NamedTuple

from dicomnode.imaging.attributes import Attributes
from dicomnode.imaging.limits import MAX_FRAMES
from dicomnode.imaging.parsing import DamagedObjectError

# Legacy Converted objects keep here whatever has no functional group, private tags included (PS3.3 C.7.6.16.2.25).
_SHARED_CONVERTED = "UnassignedSharedConvertedAttributesSequence"
_CONVERTED = (_SHARED_CONVERTED, "UnassignedPerFrameConvertedAttributesSequence")
# PS3.3 C.7.6.16.2 and C.8.13.5
_FUNCTIONAL_GROUPS = (
    "FrameContentSequence",
    "PlanePositionSequence",
    "PlaneOrientationSequence",
    "PixelMeasuresSequence",
    "PixelValueTransformationSequence",
    "MRDiffusionSequence",
    "MRTimingAndRelatedParametersSequence",
    "MREchoSequence",
    "MRImageFrameTypeSequence",
    "MRModifierSequence",
)
# A b-value at the top of an object is left out on purpose: it cannot be true of every frame.
_OF_THE_OBJECT = (
    "Rows",
    "Columns",
    "SamplesPerPixel",
    "PhotometricInterpretation",
    "Manufacturer",
    "ImageType",
    "ScanningSequence",
    "EchoPlanarPulseSequence",
    "EchoTime",
    "RepetitionTime",
    "PixelSpacing",
    "ImageOrientationPatient",
    "RescaleSlope",
    "RescaleIntercept",
    "ModalityLUTSequence",
    "RealWorldValueMappingSequence",
)
_PHILIPS_FRAME_SEQUENCE = 0x2005140F
_UIH_SLICES = 0x00651051


class Frame(NamedTuple):
    """One of several slices in an object."""

    attributes: Attributes
    tile_size: tuple[int, int] | None = None
    """Rows and columns, for a slice that is a tile of one large image."""


def with_converted_attributes(attributes: Attributes) -> Attributes:
    """A Legacy Converted object has the study's history and its body part only among its converted attributes."""
    shared = attributes.items("SharedFunctionalGroupsSequence")
    converted = shared[0].items(_SHARED_CONVERTED) if shared else []
    return converted[0].overlaid([attributes]) if converted else attributes


def frames_of(attributes: Attributes) -> list[Frame]:
    """Nothing for a classic image. Raises DamagedObjectError past the limit on frames."""
    too_many = f"it has more than {MAX_FRAMES:,} frames"
    if (attributes.number_or_none("NumberOfFrames") or 0) > MAX_FRAMES:
        raise DamagedObjectError(too_many)
    per_frame = attributes.items("PerFrameFunctionalGroupsSequence")
    if len(per_frame) > MAX_FRAMES:
        raise DamagedObjectError(too_many)
    if not per_frame:
        return _tiles(attributes) if "VFRAME" in attributes.codes("ImageType") else []
    common = attributes.only(_OF_THE_OBJECT)
    for shared in attributes.items("SharedFunctionalGroupsSequence")[:1]:
        common = common.overlaid(_layers(shared))
    return [Frame(common.overlaid(_layers(groups))) for groups in per_frame]


def _layers(groups: Attributes) -> list[Attributes]:
    layers = [item.only_group(0x2005) for item in groups.items_at(_PHILIPS_FRAME_SEQUENCE)[:1]]
    for keyword in (*_CONVERTED, *_FUNCTIONAL_GROUPS):
        layers += groups.items(keyword)[:1]
    return [*layers, groups.only(["RealWorldValueMappingSequence"])]


def _tiles(attributes: Attributes) -> list[Frame]:
    """UIH lays a volume's slices side by side in one image, row by row, in a grid that is as square as can be."""
    slices = attributes.items_at(_UIH_SLICES)
    if not 0 < len(slices) <= MAX_FRAMES:
        return []
    across = math.ceil(math.sqrt(len(slices)))
    down = math.ceil(len(slices) / across)
    rows, spare_rows = divmod(int(attributes.number_or_none("Rows") or 0), down)
    columns, spare_columns = divmod(int(attributes.number_or_none("Columns") or 0), across)
    if spare_rows or spare_columns:
        return []
    return [Frame(attributes.overlaid([item.only(["ImagePositionPatient"])]), (rows, columns)) for item in slices]
