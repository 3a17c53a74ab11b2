"""Tiny studies for the full toy pipeline, and a PACS whose answers a test can set."""

import json
from functools import cache

import numpy as np
from pydicom import Dataset
from pydicom.dataset import FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage

from dicomnode.network.round_trip import Inbox
from dicomnode.processing.processor import Processor
from dicomnode.settings.model import Settings
from tests.support.in_process import toy_installed


@cache
def toy_processor():
    with toy_installed():
        return Processor(Settings(pipeline="full_toy"))


def toy_series(study=1, number=1, count=3, copy=0, signal=None, **attributes):
    """Its mean signal is 100 times the study plus its number. Another `copy` has the same pixels, and new UIDs."""
    signal = 100 * study + number if signal is None else signal
    images = []
    for index in range(count):
        image = Dataset()
        image.file_meta = FileMetaDataset()
        image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        series_uid = f"2.25.{study}.{number}.{copy}"
        pixels = np.full((4, 4), signal, "<u2")
        pixels[0, :2] = signal - index, signal + index
        image.update(
            {
                "SOPClassUID": MRImageStorage,
                "SOPInstanceUID": f"{series_uid}.{index}",
                "StudyInstanceUID": f"2.25.{study}",
                "SeriesInstanceUID": series_uid,
                "FrameOfReferenceUID": f"2.25.{study}.0",
                "PatientID": f"ID-{study}",
                "PatientName": f"Family{study}^Given",
                "AccessionNumber": f"ACC{study}",
                "StudyDate": "20270110",
                "Modality": "MR",
                "SeriesNumber": number,
                "InstanceNumber": index + 1,
                "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
                "ImagePositionPatient": [0, 0, 3 * index],
                "PixelSpacing": [1, 1],
                "Rows": 4,
                "Columns": 4,
                "SamplesPerPixel": 1,
                "PhotometricInterpretation": "MONOCHROME2",
                "BitsAllocated": 16,
                "BitsStored": 16,
                "HighBit": 15,
                "PixelRepresentation": 0,
                **attributes,
            }
        )
        image.add_new("PixelData", "OW", pixels.tobytes())
        images.append(image)
    return images


def localizer(study=1, **attributes):
    return toy_series(study, 9, count=1, SeriesDescription="localizer", **attributes)


def stray(study=1, number=7):
    """Another patient's series, filed under this study."""
    return toy_series(study, number, count=2, signal=9000 + study, PatientID="STRAY", PatientName="Misfiled^Man")


class Pacs(Inbox):
    """`answer` is asked before each object, and gives the status. With any but 0 the object is not stored."""

    def __init__(self, port=0):
        self.answer = lambda: 0
        super().__init__("PACS", ("127.0.0.1", port))
        self.address = f"PACS@127.0.0.1:{self.port}"

    def _on_store(self, sender, received):
        return self.answer() or super()._on_store(sender, received)

    def take_only(self, count):
        """From now on it stores this many objects, and is then out of space."""
        limit = len(self.received) + count
        self.answer = lambda: 0 if len(self.received) < limit else 0xA700

    def take_all(self):
        self.answer = lambda: 0

    @property
    def reports(self):
        """The findings in each report, with the identity that it carries."""
        return [
            json.loads(dataset.TextValue)
            | {"id": dataset.PatientID, "name": dataset.PatientName, "accession": dataset.AccessionNumber}
            | {"description": dataset.SeriesDescription, "study_uid": dataset.StudyInstanceUID}
            for dataset in self.received
            if "TextValue" in dataset
        ]

    def column(self, key):
        return [report[key] for report in self.reports]
