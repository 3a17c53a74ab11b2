"""One BINARY Segmentation on the T2's own grid: gland, zones, lesions and extension."""

from typing import NamedTuple

import highdicom as hd
import numpy as np
from pydicom.sr.coding import Code

from dicomnode import __version__
from dicomnode.imaging.grid import Mask
from dicomnode.pipeline import Status
from dicomnode.result_context import ResultContext, refer_to_frames
from dicomnode_prostate.analysis.gland import PERIPHERAL, TRANSITION
from dicomnode_prostate.findings import Findings, Masks
from dicomnode_prostate.outputs import vocabulary as words
from dicomnode_prostate.outputs.words import place

SERIES_NUMBER = 9001
# Okabe and Ito's palette, which colour-blind readers can tell apart.
_GLAND_RGB, _EXTENSION_RGB = (0, 158, 115), (255, 255, 255)
_ZONES = {"peripheral": (PERIPHERAL, (86, 180, 233)), "transition": (TRANSITION, (0, 114, 178))}
_LESION_RGB = ((213, 94, 0), (230, 159, 0), (240, 228, 66), (204, 121, 167))


class _Segment(NamedTuple):
    tracking_id: str
    label: str
    category: Code
    kind: Code
    rgb: tuple[int, int, int]
    mask: Mask


def _segments(findings: Findings, masks: Masks) -> list[_Segment]:
    zones, anatomy, abnormal = masks.zones.voxels, words.ANATOMICAL_STRUCTURE, words.ABNORMAL_STRUCTURE
    segments = [_Segment(words.GLAND, words.GLAND, anatomy, words.PROSTATE, _GLAND_RGB, zones > 0)]
    for zone, (value, rgb) in _ZONES.items():
        name = words.ZONE_NAMES[zone]
        segments.append(_Segment(name, name, anatomy, words.ZONES[zone], rgb, zones == value))
    for index, (lesion, mask) in enumerate(zip(findings.lesions or (), masks.lesions, strict=True)):
        name, rgb = words.lesion_name(index + 1), _LESION_RGB[index % len(_LESION_RGB)]
        segments.append(_Segment(name, f"{name}, {place(lesion)}", abnormal, words.LESION, rgb, mask))
    if masks.extension is not None:
        name = words.EXTENSION_NAME
        segments.append(_Segment(name, name, abnormal, words.EXTENSION, _EXTENSION_RGB, masks.extension))
    # An empty segment hangs some viewers.
    return [segment for segment in segments if segment.mask.any()]


def coding_schemes() -> list[hd.coding_schemes.CodingSchemeIdentificationItem]:
    return [hd.coding_schemes.CodingSchemeIdentificationItem(words.PRIVATE_SCHEME, name="dicomnode concepts")]


def encode_seg(findings: Findings, context: ResultContext) -> hd.seg.Segmentation | None:
    if findings.masks is None:
        return None
    t2, segments = context.choice.inputs["t2"], _segments(findings, findings.masks)
    algorithm = hd.AlgorithmIdentificationSequence(words.ALGORITHM_NAME, words.ARTIFICIAL_INTELLIGENCE, __version__)
    descriptions = [
        hd.seg.SegmentDescription(
            number,
            segment.label,
            segment.category,
            segment.kind,
            "AUTOMATIC",
            algorithm,
            tracking_uid=context.uid(segment.tracking_id),
            tracking_id=segment.tracking_id,
            display_color=hd.color.CIELabColor.from_rgb(*segment.rgb),
        )
        for number, segment in enumerate(segments, 1)
    ]
    on_t2 = [findings.masks.zones.with_voxels(segment.mask).resampled_labels(t2.grid).voxels for segment in segments]
    analysed = findings.status is Status.ANALYSED
    segmentation = hd.seg.Segmentation(
        context.source_slices(t2),
        np.moveaxis(np.stack(on_t2), 0, -1),
        "BINARY",
        descriptions,
        series_instance_uid=context.uid("seg series"),
        series_number=SERIES_NUMBER,
        sop_instance_uid=context.uid("seg"),
        instance_number=1,
        # Some viewers put a SEG on the wrong slices when its empty frames are left out.
        omit_empty_frames=False,
        content_label="AI_RESEARCH",
        content_description="Machine-made, unverified. For research, not diagnosis.",
        series_description=context.series_description(
            "AI prostate SEG (research)" if analysed else "AI prostate NOT ANALYSED, gland only (research)"
        ),
        content_qualification="RESEARCH",
        coding_schemes=coding_schemes(),
        **context.equipment,
    )
    segmentation.ContentCreatorName = None  # Type 2 in the editions that dcmqi follows.
    refer_to_frames(segmentation, t2)
    return segmentation
