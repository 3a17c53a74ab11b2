"""Outlines that someone else drew: a DICOM Segmentation, an RT Structure Set, or a label map in an image file."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.uid import RTStructureSetStorage, SegmentationStorage

from dicomnode.errors import NodeError
from dicomnode.imaging.grid import Floats, Grid, Mask
from dicomnode.imaging.header import Header, read_header
from dicomnode.imaging.limits import MAX_VOXELS
from dicomnode.imaging.outlines import inside_rings
from dicomnode.imaging.parsing import DamagedObjectError, as_damage, parse
from dicomnode.imaging.volume import Volume

LABEL_MAP_SEGMENTATION_STORAGE = "1.2.840.10008.5.1.4.1.1.66.7"
OUTLINE_SOP_CLASSES = frozenset({SegmentationStorage, LABEL_MAP_SEGMENTATION_STORAGE, RTStructureSetStorage})
MAX_SEGMENTS = 48
MAX_CONTOUR_POINTS = 1_000_000

_IMAGE_SUFFIXES = (".nii.gz", ".nii", ".mha", ".mhd", ".nrrd")
_AREA_CONTOURS = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")
_MAX_SHARE_OUTSIDE = 0.02
_ON_SLICE_VOXELS = 0.25
_ON_LINE_PIXELS = 0.02


@dataclass(frozen=True)
class Segment:
    """One outlined structure. It has either voxels or contours."""

    label: str
    category_code: str = ""
    type_code: str = ""
    mask: Volume | None = None
    contours_lps_mm: Sequence[Floats] = ()
    """Closed lines. One that lies within another is a hole."""
    is_label_value: bool = False
    """It is one value of a label map, which says nothing of its meaning. `label` is then the file's name."""

    def mask_on(self, grid: Grid, images: Grid) -> Mask:
        """Its voxels on a grid. Raises NodeError where a part of it would be lost.

        `images` is the grid of the images as they are stored. Contours must lie on its slices.
        """
        drawn = self.mask or Volume(self._filled_contours(images), images)
        if drawn.voxels.any():
            self._check_within(drawn.grid.to_lps(np.argwhere(drawn.voxels)), grid)
        mask = drawn.resampled_labels(grid).voxels
        if not mask.any():
            raise NodeError(f"the outline '{self.label}' covers no voxel of the analysed images")
        return mask

    def _check_within(self, points_lps_mm: Floats, grid: Grid) -> None:
        indices = grid.to_index(points_lps_mm)
        outside = ((indices < -0.5) | (indices > np.array(grid.shape) - 0.5)).any(axis=1)
        if outside.mean() > _MAX_SHARE_OUTSIDE:
            raise NodeError(f"the outline '{self.label}' lies outside the analysed part of the images")

    def _filled_contours(self, grid: Grid) -> Mask:
        if not self.contours_lps_mm:
            raise NodeError(f"the outline '{self.label}' is only a point or an open line; draw it as an area")
        self._check_within(np.vstack(self.contours_lps_mm), grid)
        rings_by_slice: dict[int, list[Floats]] = {}
        for contour in self.contours_lps_mm:
            indices = grid.to_index(contour)
            index = round(indices[0, 0])
            if np.abs(indices[:, 0] - index).max() > _ON_SLICE_VOXELS:
                raise NodeError(f"the outline '{self.label}' was not drawn on the slices of the analysed images")
            rings_by_slice.setdefault(index, []).append(indices[:, 1:])
        mask = np.zeros(grid.shape, bool)
        for index in rings_by_slice.keys() & range(len(mask)):
            # Some programs draw through the centres of the outermost pixels, so a pixel on the line counts as inside.
            for shift in product((-_ON_LINE_PIXELS, 0, _ON_LINE_PIXELS), repeat=2):
                mask[index] |= inside_rings((ring + shift for ring in rings_by_slice[index]), grid.shape[1:])
        return mask


@dataclass(frozen=True)
class Segmentation:
    """The outlines in one file. Empty ones are left out."""

    header: Header | None
    """None for an image file, which does not say whose it is."""
    segments: list[Segment]
    frames_of_reference: frozenset[str] = frozenset()

    def check_belongs_to(self, image: Header) -> None:
        """Raises NodeError unless it was drawn on the same patient, study and frame of reference as this image."""
        if self.header is None:
            return
        if self.header.patient.id != image.patient.id:
            raise NodeError("the outlines belong to another patient than the images")
        if self.header.study_uid != image.study_uid:
            raise NodeError("the outlines belong to another study than the images")
        if image.frame_of_reference_uid and self.frames_of_reference != {image.frame_of_reference_uid}:
            raise NodeError("the outlines belong to another frame of reference than the images")


def read_segmentation(path: Path) -> Segmentation:
    """Reads a SEG, an RTSTRUCT, or a label map in NIfTI, MHA or NRRD. Raises NodeError for anything else."""
    for suffix in _IMAGE_SUFFIXES:
        if path.name.lower().endswith(suffix):
            return _of_label_map(path, path.name[: -len(suffix)])
    try:
        with path.open("rb") as file:
            dataset = parse(file)
    except OSError as error:
        raise NodeError(f"cannot read {path}: {error.strerror}") from error
    except DamagedObjectError as error:
        raise NodeError(f"{path} is not a readable SEG, RTSTRUCT or NIfTI file: {error}") from error
    return segmentation_of(dataset, str(path))


def segmentation_of(dataset: Dataset, name: str = "the object") -> Segmentation:
    """The outlines in a SEG or an RTSTRUCT. `name` stands for it in the message of a NodeError."""
    try:
        header = read_header(dataset)
        if header.sop_class_uid not in OUTLINE_SOP_CLASSES:
            raise NodeError(f"{name} is neither a Segmentation nor an RT Structure Set")
        read = _of_structure_set if header.sop_class_uid == RTStructureSetStorage else _of_seg
        with as_damage():
            return read(dataset, header)
    except DamagedObjectError as error:
        raise NodeError(f"{name} is not a readable SEG or RTSTRUCT: {error}") from error


def _check_count(count: int) -> None:
    if count > MAX_SEGMENTS:
        raise NodeError(f"there are {count} outlines, and at most {MAX_SEGMENTS} can be read")


def _of_seg(dataset: Dataset, header: Header) -> Segmentation:
    from highdicom import seg

    _check_count(len(dataset.SegmentSequence))
    source = seg.Segmentation.from_dataset(dataset, copy=False)
    geometry = source.get_volume_geometry()
    if geometry is None:
        raise NodeError("the frames of the SEG do not make an evenly spaced volume")
    if np.prod(geometry.spatial_shape, dtype=float) > MAX_VOXELS:
        raise NodeError(f"the SEG spans more than {MAX_VOXELS:,} voxels")
    segments = []
    for number in source.segment_numbers:
        volume = source.get_volume(segment_numbers=[number], combine_segments=False)
        grid = Grid(volume.spatial_shape, volume.affine[:3, 3], volume.affine[:3, :3].T)
        voxels = np.ascontiguousarray(volume.array[..., 0] >= 0.5)
        if voxels.any():
            description = source.get_segment_description(number)
            codes = description.segmented_property_category.value, description.segmented_property_type.value
            segments.append(Segment(description.segment_label, *codes, Volume(voxels, grid)))
    return Segmentation(header, segments, frozenset({header.frame_of_reference_uid}))


def _of_structure_set(dataset: Dataset, header: Header) -> Segmentation:
    _check_count(len(dataset.StructureSetROISequence))
    contours_of = {item.ReferencedROINumber: item.get("ContourSequence") or [] for item in dataset.ROIContourSequence}
    point_count = sum(int(contour.NumberOfContourPoints) for contours in contours_of.values() for contour in contours)
    if point_count > MAX_CONTOUR_POINTS:
        raise NodeError(f"the RTSTRUCT has more than {MAX_CONTOUR_POINTS:,} points")
    kinds = {
        item.ReferencedROINumber: item.get("RTROIInterpretedType") or ""
        for item in dataset.get("RTROIObservationsSequence", [])
    }
    segments = []
    frames_of_reference = set()
    for region in dataset.StructureSetROISequence:
        contours = contours_of.get(region.ROINumber)
        if not contours:
            continue
        areas = [_points(contour) for contour in contours if contour.ContourGeometricType in _AREA_CONTOURS]
        label = _label_of(region)
        segments.append(Segment(label, type_code=kinds.get(region.ROINumber, ""), contours_lps_mm=areas))
        frames_of_reference.add(str(region.ReferencedFrameOfReferenceUID))
    return Segmentation(header, segments, frozenset(frames_of_reference))


def _label_of(region: Dataset) -> str:
    """A description that carries on from the name is the fuller label."""
    name = str(region.get("ROIName") or "")
    description = str(region.get("ROIDescription") or "")
    return description if description.startswith(name) and description else name


def _points(contour: Dataset) -> Floats:
    points = np.array(contour.ContourData, float).reshape(-1, 3)
    if not len(points) or not np.isfinite(points).all():
        raise NodeError("a contour of the RTSTRUCT has no valid points")
    return points


def _of_label_map(path: Path, name: str) -> Segmentation:
    from dicomnode.imaging.image_files import read_volume

    labels = read_volume(path)
    values = np.unique(labels.voxels)
    if (values % 1).any() or values[0] < 0:
        raise NodeError(f"{path} is not a label map: its values are not all whole numbers from 0 up")
    values = values[values > 0]
    _check_count(len(values))
    masks = [labels.with_voxels(labels.voxels == value) for value in values]
    return Segmentation(None, [Segment(name, mask=mask, is_label_value=True) for mask in masks])
