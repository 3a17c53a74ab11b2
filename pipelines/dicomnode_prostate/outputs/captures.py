"""The pictures as Secondary Capture images, which every PACS shows."""

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from dicomnode.imaging import values
from dicomnode.result_context import ResultContext, image_reference
from dicomnode_prostate.findings import Findings
from dicomnode_prostate.pictures.overlay import draw_overlay, patient_orientation
from dicomnode_prostate.pictures.summary import draw_summary

_OF_THE_SLICE = (
    "FrameOfReferenceUID",
    "ImagePositionPatient",
    "ImageOrientationPatient",
    "PixelSpacing",
    "SliceThickness",
)


def encode_summary(findings: Findings, context: ResultContext) -> list[Dataset]:
    return [_capture(context, "summary", 1, np.asarray(draw_summary(findings, context.lineage.revision)))]


def encode_overlay(findings: Findings, context: ResultContext) -> list[Dataset]:
    """Each image has the place of its T2 slice, so that viewers scroll the two together."""
    if findings.maps is None or not context.analysed:
        return []
    t2 = context.choice.inputs["t2"]
    pictures, sources = draw_overlay(findings, t2.read_volume(), context.lineage.revision), context.source_slices(t2)
    order = sorted(range(len(t2)), key=lambda index: (t2.instances[index].header.image_number or 0, index))
    captures = []
    for number, index in enumerate(order, 1):
        capture = _capture(context, "overlay", number, np.asarray(pictures[index]))
        for keyword in _OF_THE_SLICE:
            capture.add(sources[index][keyword])
        capture.PositionReferenceIndicator = None
        capture.PatientOrientation = patient_orientation(t2.grid)
        capture.SourceImageSequence = [image_reference(t2.instances[index])]
        captures.append(capture)
    return captures


def _capture(context: ResultContext, output: str, number: int, rgb: NDArray[np.uint8]) -> Dataset:
    # With the modality OT, OHIF lays a cine player over the verdict.
    capture = context.new_object(output, "MR", number)
    capture.ImageType, capture.ConversionType = ["DERIVED", "SECONDARY"], "WSD"
    capture.BodyPartExamined, capture.PatientOrientation = "PROSTATE", None
    # The attribute says whether the pixels identify the patient, which only the scanner's own could.
    capture.BurnedInAnnotation = "YES" if values.text(context.identity_dataset, "BurnedInAnnotation") == "YES" else "NO"
    capture.set_pixel_data(rgb, "RGB", 8, generate_instance_uid=False)
    return capture
