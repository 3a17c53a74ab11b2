"""One BINARY Segmentation on the T2's own grid: gland, zones, lesions and extension (PS3.3 A.51)."""

from collections.abc import Iterable, Sequence

import numpy as np
from pydicom import Dataset
from pydicom.tag import Tag

from dicomnode import __version__
from dicomnode.imaging.grid import Mask
from dicomnode.imaging.instance import Instance
from dicomnode.imaging.stack import Stack
from dicomnode.result_context import ResultContext
from dicomnode.review import Colour
from dicomnode_prostate import codes, wording
from dicomnode_prostate.findings import Findings
from dicomnode_prostate.outputs import common
from dicomnode_prostate.outputs.items import Item, add, item
from dicomnode_prostate.structures import Kind, Structure, structures

SEGMENT_TYPES = {
    Kind.GLAND: codes.PROSTATE,
    Kind.PERIPHERAL: codes.ZONES["peripheral"],
    Kind.TRANSITION: codes.ZONES["transition"],
    Kind.LESION: codes.LESION,
    Kind.EXTENSION: codes.EXTENSION,
    Kind.SEXTANT: codes.PROSTATE,
}
_ABNORMAL = (Kind.LESION, Kind.EXTENSION)
_SRGB_TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])
_D65_WHITE = (0.95047, 1.0, 1.08883)


def segments_of(findings: Findings, with_sextants: bool) -> list[Structure]:
    """The structures of the SEG, in the order of their segment numbers."""
    return structures(findings, *(kind for kind in Kind if with_sextants or kind is not Kind.SEXTANT))


def encode_seg(findings: Findings, context: ResultContext, with_sextants: bool) -> list[Dataset]:
    """Every segment has a frame for every slice, as some viewers misplace a SEG whose empty frames are left out."""
    maps = findings.maps
    if maps is None:
        return []
    t2 = context.choice.inputs["t2"]
    sources = context.source_slices(t2)
    segments = segments_of(findings, with_sextants)
    checked = "reviewed" if findings.reviewer else "unverified"
    seg = context.new_object("seg", "SEG")
    add(
        seg,
        ImageType=("DERIVED", "PRIMARY"),
        ContentLabel=common.CONTENT_LABEL,
        ContentDescription=f"Machine-made, {checked}. For research, not diagnosis.",
        ContentCreatorName=None,  # Type 2 in the editions that dcmqi follows.
        DerivationDescription=common.provenance(findings),
        **common.research_only(),
        **common.copied(sources[0], "FrameOfReferenceUID"),
        PositionReferenceIndicator=None,
        ReferencedSeriesSequence=common.references_by_series(
            common.objects_of(t2.instances), "ReferencedInstanceSequence"
        ),
        SegmentationType="BINARY",
        SegmentsOverlap="YES",
        SegmentSequence=[_description(n, segment, findings, context) for n, segment in enumerate(segments, 1)],
    )
    _add_frames(seg, t2, sources, len(segments), context.uid("dimensions"))
    add(
        seg,
        Rows=t2.plane.rows,
        Columns=t2.plane.columns,
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        BitsAllocated=1,
        BitsStored=1,
        HighBit=0,
        PixelRepresentation=0,
        LossyImageCompression="00",
    )
    seg.add_new("PixelData", "OB", _packed(maps.on_t2(segment.mask).voxels for segment in segments))
    return [seg]


def _description(number: int, segment: Structure, findings: Findings, context: ResultContext) -> Item:
    algorithm = item(
        AlgorithmFamilyCodeSequence=codes.ARTIFICIAL_INTELLIGENCE,
        AlgorithmName=codes.ALGORITHM_NAME,
        AlgorithmVersion=__version__,
    )
    is_abnormal = segment.kind in _ABNORMAL
    return item(
        SegmentNumber=number,
        SegmentLabel=segment.label,
        SegmentDescription=wording.lesion_line(segment.lesion, findings) if segment.lesion else segment.origin,
        SegmentedPropertyCategoryCodeSequence=codes.ABNORMAL_STRUCTURE if is_abnormal else codes.ANATOMICAL_STRUCTURE,
        SegmentedPropertyTypeCodeSequence=SEGMENT_TYPES[segment.kind],
        SegmentAlgorithmType=segment.algorithm_type,
        SegmentAlgorithmName=codes.ALGORITHM_NAME,
        SegmentationAlgorithmIdentificationSequence=[algorithm],
        RecommendedDisplayCIELabValue=cielab(segment.rgb),
        TrackingID=segment.name,
        TrackingUID=context.uid(segment.name),
    )


def _add_frames(seg: Dataset, t2: Stack, sources: Sequence[Dataset], segment_count: int, organisation_uid: str) -> None:
    """The frames run through the slices of each segment in turn."""
    dimensions = (
        ("ReferencedSegmentNumber", "SegmentIdentificationSequence", "Referenced Segment Number"),
        ("ImagePositionPatient", "PlanePositionSequence", "Image Position Patient"),
    )
    shared = item(
        PlaneOrientationSequence=[item(**common.copied(sources[0], "ImageOrientationPatient"))],
        PixelMeasuresSequence=[
            item(**common.copied(sources[0], "PixelSpacing", "SliceThickness", "SpacingBetweenSlices"))
        ],
    )
    derivations = [_derivation(image) for image in t2.instances]
    positions = [item(**common.copied(source, "ImagePositionPatient")) for source in sources]
    frames = [
        item(
            DerivationImageSequence=[derivations[index]],
            FrameContentSequence=[item(DimensionIndexValues=(number, index + 1))],
            PlanePositionSequence=[positions[index]],
            SegmentIdentificationSequence=[item(ReferencedSegmentNumber=number)],
        )
        for number in range(1, segment_count + 1)
        for index in range(len(sources))
    ]
    add(
        seg,
        NumberOfFrames=len(frames),
        DimensionOrganizationSequence=[item(DimensionOrganizationUID=organisation_uid)],
        DimensionIndexSequence=[
            item(
                DimensionOrganizationUID=organisation_uid,
                DimensionIndexPointer=Tag(attribute),
                FunctionalGroupPointer=Tag(group),
                DimensionDescriptionLabel=label,
            )
            for attribute, group, label in dimensions
        ],
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=frames,
    )


def _derivation(image: Instance) -> Item:
    source = item(
        **common.reference_to(image), SpatialLocationsPreserved="YES", PurposeOfReferenceCodeSequence=codes.SOURCE_IMAGE
    )
    return item(SourceImageSequence=[source], DerivationCodeSequence=codes.SEGMENTATION)


def _packed(masks: Iterable[Mask]) -> bytes:
    """One bit for each voxel. No padding comes between frames, so a byte can hold parts of two (PS3.5 8.1.1)."""
    parts = []
    left_over = np.empty(0, bool)
    for mask in masks:
        bits = np.concatenate([left_over, mask.ravel()]) if left_over.size else mask.ravel()
        whole = len(bits) - len(bits) % 8
        parts.append(np.packbits(bits[:whole], bitorder="little").tobytes())
        left_over = bits[whole:]
    content = b"".join([*parts, np.packbits(left_over, bitorder="little").tobytes()])
    return content + bytes(len(content) % 2)


def cielab(rgb: Colour) -> tuple[int, ...]:
    """An sRGB colour as DICOM stores it (PS3.3 C.10.7.1.1)."""
    encoded = np.array(rgb) / 255
    linear = np.where(encoded > 0.04045, ((encoded + 0.055) / 1.055) ** 2.4, encoded / 12.92)
    xyz = _SRGB_TO_XYZ @ linear / _D65_WHITE
    x, y, z = np.where(xyz > (6 / 29) ** 3, np.cbrt(xyz), xyz * 841 / 108 + 4 / 29)
    shares = ((116 * y - 16) / 100, (500 * (x - y) + 128) / 255, (200 * (y - z) + 128) / 255)
    return tuple(min(round(share * 0xFFFF), 0xFFFF) for share in shares)
