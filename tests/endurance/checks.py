"""What the trials check, by means that share no code with the node."""

import tarfile
from collections import Counter

from pydicom import dcmread

ONE_RESULT_SET = {9001: 1, 9002: 1, 9003: 1, 9004: 22}


def spooled_pixels(node):
    """A hash of the pixels for each SOP Instance UID."""
    found = {}
    for path in (node.data_dir / "spool").iterdir():
        with tarfile.open(path) as archive:
            for dataset in (dcmread(archive.extractfile(member)) for member in archive):
                found[dataset.SOPInstanceUID] = hash(dataset.PixelData)
    return found


def assert_one_result_set(results, image):
    """Of a phantom study, under the identity of one of its images."""
    assert Counter(one.SeriesNumber for one in results) == ONE_RESULT_SET, Counter(
        one.SeriesDescription for one in results
    )
    assert {(one.PatientID, one.StudyInstanceUID) for one in results} == {(image.PatientID, image.StudyInstanceUID)}


def is_idle(node, studies):
    found = node.status(1)
    return found["counts"] == {"analysed": studies} and not found["pending_deliveries"]
