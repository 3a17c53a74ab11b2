"""What a fusion-biopsy system imports: the T2, and an RT Structure Set with only the gland and the targets."""

import math

import numpy as np
from pydicom import Dataset

from dicomnode.imaging.grid import Mask
from dicomnode.imaging.outlines import area_of, corners_of, rings_of
from dicomnode.imaging.stack import Stack, plane_of
from dicomnode.imaging.transcoding import as_explicit_little_endian
from dicomnode.result_context import ResultContext
from dicomnode_prostate.anatomy.shapes import filled
from dicomnode_prostate.findings import Findings
from dicomnode_prostate.outputs import common
from dicomnode_prostate.outputs.items import Item, add, item
from dicomnode_prostate.structures import Kind, Structure, structures

# A little inside the voxels' edges, so that a reader which rounds each point to a voxel stays within the mask.
_LEVEL = 0.55
_MIN_ISLAND_MM2 = 1.5
# Explicit VR gives a contour's numbers at most 64 kB.
_MAX_POINTS = 2000
_STUDY_COMPONENT_CLASS = "1.2.840.10008.3.1.2.3.1"


def source_t2(findings: Findings, context: ResultContext) -> list[Dataset]:
    """The T2's own images, uncompressed."""
    if not context.analysed:
        return []
    objects = {image.header.sop_instance_uid: image for image in context.choice.inputs["t2"].instances}
    return [as_explicit_little_endian(image.read()) for image in objects.values()]


def encode_rtstruct(findings: Findings, context: ResultContext) -> list[Dataset]:
    """A gland without targets would read as an all-clear, so a study that was not analysed gets none."""
    maps = findings.maps
    if maps is None or not context.analysed:
        return []
    t2 = context.choice.inputs["t2"]
    frame_uid = str(context.source_slices(t2)[0].FrameOfReferenceUID)
    regions = dict(enumerate(structures(findings, Kind.GLAND, Kind.LESION), 1))
    structure_set = context.new_object("rtstruct", "RTSTRUCT")
    add(
        structure_set,
        FrameOfReferenceUID=frame_uid,
        PositionReferenceIndicator=None,
        OperatorsName=None,
        StructureSetLabel=common.CONTENT_LABEL,
        StructureSetName=str(structure_set.SeriesDescription),
        StructureSetDescription=common.provenance(findings),
        StructureSetDate=str(structure_set.InstanceCreationDate),
        StructureSetTime=str(structure_set.InstanceCreationTime),
        ApprovalStatus="UNAPPROVED",
        ReferencedFrameOfReferenceSequence=[_referenced_images(t2, frame_uid)],
        StructureSetROISequence=[_region(number, structure, frame_uid) for number, structure in regions.items()],
        ROIContourSequence=[
            item(
                ReferencedROINumber=number,
                ROIDisplayColor=structure.rgb,
                ContourSequence=_contours(maps.on_t2(filled(structure.mask)).voxels, t2),
            )
            for number, structure in regions.items()
        ],
        RTROIObservationsSequence=[_observation(number, structure) for number, structure in regions.items()],
    )
    return [structure_set]


def _referenced_images(t2: Stack, frame_uid: str) -> Item:
    images = [item(**common.reference_to(image)) for image in t2.instances]
    study = item(
        ReferencedSOPClassUID=_STUDY_COMPONENT_CLASS,
        ReferencedSOPInstanceUID=t2.header.study_uid,
        RTReferencedSeriesSequence=[item(SeriesInstanceUID=t2.header.series_uid, ContourImageSequence=images)],
    )
    return item(FrameOfReferenceUID=frame_uid, RTReferencedStudySequence=[study])


def _region(number: int, structure: Structure, frame_uid: str) -> Item:
    name = structure.name
    # Many systems show only the name, and the urologist needs the reader's category there.
    if structure.lesion and structure.lesion.scored_by_reader:
        name += f" PI-RADS {structure.lesion.category}"
    return item(
        ROINumber=number,
        ReferencedFrameOfReferenceUID=frame_uid,
        ROIName=name,
        ROIDescription=structure.label,
        ROIGenerationAlgorithm=structure.algorithm_type,
        ROIGenerationDescription=structure.origin,
    )


def _observation(number: int, structure: Structure) -> Item:
    kind = "GTV" if structure.lesion else "ORGAN"
    return item(ObservationNumber=number, ReferencedROINumber=number, RTROIInterpretedType=kind, ROIInterpreter=None)


def _contours(mask: Mask, t2: Stack) -> list[Item]:
    """Specks are left out, unless there is nothing larger."""
    slices = np.flatnonzero(mask.any(axis=(1, 2))).tolist()
    rings = [(index, corners_of(ring)) for index in slices for ring in rings_of(mask[index], _LEVEL)]
    areas_mm2 = [area_of(ring) * math.prod(t2.plane.pixel_spacing_mm) for _, ring in rings]
    smallest_mm2 = min(_MIN_ISLAND_MM2, max(areas_mm2, default=0))
    contours = []
    for (index, ring), area_mm2 in zip(rings, areas_mm2, strict=True):
        if area_mm2 < smallest_mm2:
            continue
        image = t2.instances[index]
        kept = ring[:: math.ceil(len(ring) / _MAX_POINTS)]
        points = plane_of(image).position_lps_mm + kept @ t2.grid.steps_lps_mm[1:]
        contour = item(
            ContourImageSequence=[item(**common.reference_to(image))],
            ContourGeometricType="CLOSED_PLANAR",
            NumberOfContourPoints=len(points),
            ContourData=tuple(f"{mm:.3f}" for mm in points.ravel()),
        )
        contours.append(contour)
    return contours
