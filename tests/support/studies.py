"""Studies to test with, and readers of results that share no code with the encoders."""

import copy
import io
from functools import cache, partial

import numpy as np
from pydicom import dcmread
from pydicom.uid import generate_uid

from dicomnode.imaging.instance import Instance
from dicomnode.imaging.study import Study
from dicomnode_prostate.phantom import Phantom

T2, ADC, HIGH_B = 1, 2, 3


@cache
def _drawn(**options):
    return Phantom(**options).datasets()


def phantom(**options):
    return copy.deepcopy(_drawn(**options))


def series(datasets, number):
    return [dataset for dataset in datasets if dataset.SeriesNumber == number]


def without(datasets, *numbers):
    return [dataset for dataset in datasets if dataset.SeriesNumber not in numbers]


def changed(datasets, **attributes):
    """Copies. None removes an attribute."""
    copies = copy.deepcopy(datasets)
    for dataset in copies:
        for keyword, value in attributes.items():
            if value is None:
                dataset.pop(keyword, None)
            else:
                setattr(dataset, keyword, value)
    return copies


def repeated(datasets, number, **attributes):
    copies = changed(datasets, SeriesNumber=number, SeriesInstanceUID=generate_uid(), **attributes)
    for dataset in copies:
        dataset.SOPInstanceUID = generate_uid()
    return copies


def as_new_study(datasets, **attributes):
    numbers = sorted({dataset.SeriesNumber for dataset in datasets})
    uid = generate_uid()
    return [one for n in numbers for one in repeated(series(datasets, n), n, StudyInstanceUID=uid, **attributes)]


def with_pixels(datasets, change):
    copies = copy.deepcopy(datasets)
    for dataset in copies:
        dataset.PixelData = np.asarray(change(dataset.pixel_array.copy())).astype("<u2").tobytes()
    return copies


def encoded(dataset):
    buffer = io.BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


def study_of(datasets):
    return Study.of(Instance.from_opener(partial(io.BytesIO, encoded(dataset))) for dataset in datasets)


def write_study(datasets, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for number, dataset in enumerate(datasets):
        (folder / f"{number:04d}.dcm").write_bytes(encoded(dataset))
    return folder


def read_folder(folder):
    return [dcmread(path) for path in sorted(folder.rglob("*")) if path.is_file()]


def objects_of(result):
    return {one.output: dcmread(io.BytesIO(one.content)) for one in result.objects}


def segment_points(seg, label):
    """The LPS position of each voxel of a segment, by PS3.3 C.7.6.2.1.1."""
    number = next(item.SegmentNumber for item in seg.SegmentSequence if item.SegmentLabel.startswith(label))
    shared = seg.SharedFunctionalGroupsSequence[0]
    across, down = np.reshape(shared.PlaneOrientationSequence[0].ImageOrientationPatient, (2, 3)).astype(float)
    row_mm, column_mm = map(float, shared.PixelMeasuresSequence[0].PixelSpacing)
    points = []
    for frame, groups in zip(seg.pixel_array, seg.PerFrameFunctionalGroupsSequence, strict=True):
        if groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber == number:
            origin = np.array(groups.PlanePositionSequence[0].ImagePositionPatient, float)
            points.append(origin + np.argwhere(frame) @ np.array([down * row_mm, across * column_mm]))
    return np.concatenate(points)


def sr_group(sr, tracking_id):
    groups = sr.ContentSequence[-1].ContentSequence
    return next(group for group in groups if group.ContentSequence[0].TextValue == tracking_id)


def sr_items(group, meaning):
    return [item for item in group.ContentSequence if meaning in item.ConceptNameCodeSequence[0].CodeMeaning]
