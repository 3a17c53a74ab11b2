"""Studies to test with, and readers of results that share no code with the encoders."""

import copy
import io
from functools import cache, partial

import numpy as np
from pydicom import Dataset, dcmread
from pydicom.uid import KeyObjectSelectionDocumentStorage, generate_uid

from dicomnode.imaging.instance import Instance
from dicomnode.imaging.study import Study
from dicomnode_prostate.phantom import Phantom

T2, ADC, HIGH_B = 1, 2, 3


@cache
def _drawn(**options):
    return Phantom(**options).datasets()


def phantom(**options):
    return copy.deepcopy(_drawn(**options))


@cache
def _small():
    datasets = [dataset for dataset in phantom() if 6 < dataset.InstanceNumber <= 16]
    for dataset in datasets:
        margin = dataset.Rows * 3 // 8
        x, y, z = dataset.ImagePositionPatient
        shift_mm = margin * dataset.PixelSpacing[0]
        dataset.ImagePositionPatient = [x + shift_mm, y + shift_mm, z]
        middle = dataset.pixel_array[margin:-margin, margin:-margin].copy()
        dataset.set_pixel_data(middle, "MONOCHROME2", 12, generate_instance_uid=False)
    return [encoded(dataset) for dataset in datasets]


def small_phantom():
    """The middle of the phantom's ten middle slices, for tests that run no network."""
    return [dcmread(io.BytesIO(content)) for content in _small()]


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
    """By file name, without its ending."""
    return {one.file_name[:-4]: dcmread(io.BytesIO(one.content)) for one in result.objects}


def small_study(**attributes):
    """For the toy pipeline, with its UID."""
    datasets = as_new_study(series(_drawn(), T2)[:3], **attributes)
    return datasets, datasets[0].StudyInstanceUID


def two_lesions():
    """The phantom with a second lesion, on the patient's right."""
    datasets = phantom()
    for own, other, healthy in zip(
        datasets, _drawn(lesion_lps_mm=(-12.0, 10.0, -9.0)), _drawn(lesion_lps_mm=None), strict=True
    ):
        change = other.pixel_array.astype(int) - healthy.pixel_array
        own.PixelData = np.clip(own.pixel_array + change, 0, None).astype("<u2").tobytes()
    return datasets


def rejection_note(images, code="113038"):
    note = copy.deepcopy(images[0])
    del note.PixelData
    note.SOPClassUID, note.SOPInstanceUID, note.SeriesInstanceUID = (
        KeyObjectSelectionDocumentStorage,
        generate_uid(),
        generate_uid(),
    )
    note.Modality, note.ConceptNameCodeSequence, note.ContentSequence = "KO", [Dataset()], []
    note.ConceptNameCodeSequence[0].update({"CodeValue": code, "CodingSchemeDesignator": "DCM"})
    for image in images:
        item, reference = Dataset(), Dataset()
        reference.ReferencedSOPClassUID, reference.ReferencedSOPInstanceUID = image.SOPClassUID, image.SOPInstanceUID
        item.ValueType, item.ReferencedSOPSequence = "IMAGE", [reference]
        note.ContentSequence.append(item)
    return note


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


def sr_impression(sr):
    return sr.ContentSequence[-2]


def sr_items(group, meaning):
    return [item for item in group.ContentSequence if meaning in item.ConceptNameCodeSequence[0].CodeMeaning]
