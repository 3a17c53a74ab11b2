"""The segments of a DICOM Segmentation that someone else wrote."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dicomnode.errors import NodeError
from dicomnode.imaging.grid import Grid
from dicomnode.imaging.header import Header, read_header
from dicomnode.imaging.parsing import DAMAGE, parse
from dicomnode.imaging.volume import Volume


@dataclass(frozen=True)
class Segment:
    label: str
    category_code: str
    type_code: str
    mask: Volume


@dataclass(frozen=True)
class Segmentation:
    header: Header
    segments: list[Segment]

    def check_belongs_to(self, image: Header) -> None:
        for what, own, expected in (
            ("patient", self.header.patient.id, image.patient.id),
            ("study", self.header.study_uid, image.study_uid),
            ("frame of reference", self.header.frame_of_reference_uid, image.frame_of_reference_uid or None),
        ):
            if expected is not None and own != expected:
                raise NodeError(f"the SEG belongs to another {what} than the images")


def read_segmentation(path: Path) -> Segmentation:
    from highdicom import seg

    try:
        with path.open("rb") as file:
            dataset = parse(file)
        header, source = read_header(dataset), seg.Segmentation.from_dataset(dataset, copy=False)
        volume = source.get_volume(combine_segments=False)
        grid = Grid(volume.spatial_shape, volume.affine[:3, 3], volume.affine[:3, :3].T)
        described = map(source.get_segment_description, source.segment_numbers)
        segments = [
            Segment(
                one.segment_label,
                one.segmented_property_category.value,
                one.segmented_property_type.value,
                Volume(np.ascontiguousarray(volume.array[..., index] >= 0.5), grid),
            )
            for index, one in enumerate(described)
        ]
    except DAMAGE as error:
        raise NodeError(f"{path} is not a readable DICOM Segmentation: {error}") from error
    return Segmentation(header, segments)
