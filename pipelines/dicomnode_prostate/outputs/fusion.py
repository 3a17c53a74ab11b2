"""What a fusion-biopsy system imports: the T2, and an RT Structure Set with only the gland and the targets."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from pydicom import Dataset

from dicomnode.imaging.grid import Floats, Mask
from dicomnode.imaging.stack import Stack
from dicomnode.result_context import ResultContext, image_reference
from dicomnode_prostate.anatomy.shapes import filled
from dicomnode_prostate.findings import Findings
from dicomnode_prostate.structures import Kind, Structure, structures

# A little inside the voxels' edges, so that a reader which rounds each point to a voxel stays within the mask.
_LEVEL = 0.55
_MIN_ISLAND_MM2 = 1.5
# Explicit VR gives a contour's numbers at most 64 kB.
_MAX_POINTS = 2000
_STUDY_COMPONENT_CLASS = "1.2.840.10008.3.1.2.3.1"


def source_t2(findings: Findings, context: ResultContext) -> list[Dataset]:
    if not context.analysed:
        return []
    objects = {one.header.sop_instance_uid: one for one in context.choice.inputs["t2"].instances}
    datasets = [one.read() for one in objects.values()]
    for dataset in (one for one in datasets if one.file_meta.TransferSyntaxUID.is_compressed):
        dataset.decompress(generate_instance_uid=False)
    return datasets


def encode_rtstruct(findings: Findings, context: ResultContext) -> list[Dataset]:
    """A gland without targets would read as an all-clear, so a study that was not analysed gets none."""
    if findings.maps is None or not context.analysed:
        return []
    t2, result = context.choice.inputs["t2"], context.new_object("rtstruct", "RTSTRUCT")
    frame_uid = context.source_slices(t2)[0].FrameOfReferenceUID
    result.FrameOfReferenceUID, result.PositionReferenceIndicator, result.OperatorsName = frame_uid, None, None
    result.StructureSetLabel, result.StructureSetName = "AI_RESEARCH", result.SeriesDescription
    result.StructureSetDate, result.StructureSetTime = result.InstanceCreationDate, result.InstanceCreationTime
    result.ApprovalStatus = "UNAPPROVED"
    series = _item(
        SeriesInstanceUID=t2.header.series_uid, ContourImageSequence=list(map(image_reference, t2.instances))
    )
    study = _item(
        ReferencedSOPClassUID=_STUDY_COMPONENT_CLASS,
        ReferencedSOPInstanceUID=t2.header.study_uid,
        RTReferencedSeriesSequence=[series],
    )
    result.ReferencedFrameOfReferenceSequence = [
        _item(FrameOfReferenceUID=frame_uid, RTReferencedStudySequence=[study])
    ]
    result.StructureSetROISequence, result.ROIContourSequence, result.RTROIObservationsSequence = [], [], []
    for number, one in enumerate(structures(findings, Kind.GLAND, Kind.LESION), 1):
        result.StructureSetROISequence.append(
            _item(
                ROINumber=number,
                ReferencedFrameOfReferenceUID=frame_uid,
                ROIName=one.name,
                ROIDescription=one.label,
                ROIGenerationAlgorithm="SEMIAUTOMATIC" if findings.corrected else "AUTOMATIC",
            )
        )
        contours = list(_contours(findings.maps.on_t2(filled(one.mask)).voxels, t2))
        result.ROIContourSequence.append(
            _item(ReferencedROINumber=number, ROIDisplayColor=list(one.rgb), ContourSequence=contours)
        )
        result.RTROIObservationsSequence.append(_observation(number, one))
    return [result]


def _observation(number: int, structure: Structure) -> Dataset:
    kind = "GTV" if structure.lesion else "ORGAN"
    return _item(ObservationNumber=number, ReferencedROINumber=number, RTROIInterpretedType=kind, ROIInterpreter=None)


def _contours(mask: Mask, t2: Stack) -> Iterator[Dataset]:
    outlines = [(int(index), ring) for index in np.flatnonzero(mask.any(axis=(1, 2))) for ring in _rings(mask[index])]
    areas_mm2 = [_area(ring) * np.prod(t2.plane.pixel_spacing_mm) for _, ring in outlines]
    for (index, ring), area_mm2 in zip(outlines, areas_mm2, strict=True):
        if area_mm2 >= min(_MIN_ISLAND_MM2, max(areas_mm2)):
            plane, kept = t2.instances[index].header.plane, ring[:: -(-len(ring) // _MAX_POINTS)]
            assert plane is not None
            points = plane.position_lps_mm + kept @ t2.grid.steps_lps_mm[1:]
            yield _item(
                ContourImageSequence=[image_reference(t2.instances[index])],
                ContourGeometricType="CLOSED_PLANAR",
                NumberOfContourPoints=len(points),
                ContourData=[f"{mm:.3f}" for mm in points.ravel()],
            )


def _rings(plane: Mask) -> Iterator[Floats]:
    """Rows and columns of each outline, without the points that lie on a straight stretch."""
    from contourpy import contour_generator

    rows, columns = (np.flatnonzero(plane.any(axis=axis)) for axis in (1, 0))
    padded = np.pad(plane[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1], 1).astype(float)
    for line in contour_generator(z=padded, line_type="Separate").lines(_LEVEL):
        ring = np.asarray(line)[:-1, ::-1] + (rows[0] - 1, columns[0] - 1)
        before, after = ring - np.roll(ring, 1, axis=0), np.roll(ring, -1, axis=0) - ring
        yield ring[np.abs(before[:, 0] * after[:, 1] - before[:, 1] * after[:, 0]) > 1e-9]


def _area(ring: Floats) -> float:
    return abs(float(ring[:, 0] @ np.roll(ring[:, 1], 1) - ring[:, 1] @ np.roll(ring[:, 0], 1))) / 2


def _item(**attributes: Any) -> Dataset:
    item = Dataset()
    item.update(attributes)  # type: ignore[arg-type]
    return item
