"""The pictures as Secondary Capture images, which every PACS shows."""

from PIL.Image import Image
from pydicom import Dataset

from dicomnode.imaging import values
from dicomnode.result_context import ResultContext
from dicomnode_prostate.findings import Findings
from dicomnode_prostate.outputs import common
from dicomnode_prostate.outputs.items import add, item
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
    """The summary page as one image."""
    return [_capture(context, "summary", 1, draw_summary(findings, context.lineage.revision))]


def encode_overlay(findings: Findings, context: ResultContext) -> list[Dataset]:
    """Each image has the place of its T2 slice, so that viewers scroll the two together."""
    if findings.maps is None or not context.analysed:
        return []
    t2 = context.choice.inputs["t2"]
    pictures = draw_overlay(findings, t2.read_volume(), context.lineage.revision)
    sources = context.source_slices(t2)
    orientation = tuple(patient_orientation(t2.grid))
    order = sorted(range(len(t2)), key=lambda index: (t2.instances[index].header.image_number or 0, index))
    captures = []
    for number, index in enumerate(order, 1):
        capture = _capture(context, "overlay", number, pictures[index])
        add(
            capture,
            **common.copied(sources[index], *_OF_THE_SLICE),
            PositionReferenceIndicator=None,
            PatientOrientation=orientation,
            SourceImageSequence=[item(**common.reference_to(t2.instances[index]))],
        )
        captures.append(capture)
    return captures


def _capture(context: ResultContext, output: str, number: int, picture: Image) -> Dataset:
    # With the modality OT, OHIF lays a cine player over the verdict.
    capture = context.new_object(output, "MR", number)
    # The attribute says whether the pixels identify the patient, which only the scanner's own could.
    shows_patient = values.text(context.identity_dataset, "BurnedInAnnotation") == "YES"
    add(
        capture,
        ImageType=("DERIVED", "SECONDARY"),
        ConversionType="WSD",
        BodyPartExamined="PROSTATE",
        PatientOrientation=None,
        BurnedInAnnotation="YES" if shows_patient else "NO",
        Rows=picture.height,
        Columns=picture.width,
        SamplesPerPixel=3,
        PhotometricInterpretation="RGB",
        PlanarConfiguration=0,
        BitsAllocated=8,
        BitsStored=8,
        HighBit=7,
        PixelRepresentation=0,
    )
    capture.add_new("PixelData", "OB", picture.tobytes())
    return capture
