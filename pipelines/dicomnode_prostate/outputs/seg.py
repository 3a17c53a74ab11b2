"""One BINARY Segmentation on the T2's own grid: gland, zones, lesions and extension."""

import highdicom as hd
import numpy as np
from pydicom import Dataset

from dicomnode import __version__
from dicomnode.result_context import ResultContext, refer_to_frames
from dicomnode_prostate import codes
from dicomnode_prostate.findings import Findings
from dicomnode_prostate.structures import Kind, structures

_ANATOMY = {"gland": codes.PROSTATE, **codes.ZONES, "sextant": codes.PROSTATE}
_ABNORMAL = {"lesion": codes.LESION, "extension": codes.EXTENSION}


def coding_schemes() -> list[hd.coding_schemes.CodingSchemeIdentificationItem]:
    return [hd.coding_schemes.CodingSchemeIdentificationItem(codes.PRIVATE_SCHEME, name="dicomnode concepts")]


def encode_seg(findings: Findings, context: ResultContext, with_sextants: bool) -> list[Dataset]:
    if findings.maps is None:
        return []
    kinds = set(Kind) - (set() if with_sextants else {Kind.SEXTANT})
    t2, segments = context.choice.inputs["t2"], structures(findings, *kinds)
    algorithm = hd.AlgorithmIdentificationSequence(codes.ALGORITHM_NAME, codes.ARTIFICIAL_INTELLIGENCE, __version__)
    descriptions = [
        hd.seg.SegmentDescription(
            number,
            segment.label,
            codes.ANATOMICAL_STRUCTURE if segment.kind in _ANATOMY else codes.ABNORMAL_STRUCTURE,
            (_ANATOMY | _ABNORMAL)[segment.kind],
            "SEMIAUTOMATIC" if findings.corrected else "AUTOMATIC",
            algorithm,
            tracking_uid=context.uid(segment.name),
            tracking_id=segment.name,
            display_color=hd.color.CIELabColor.from_rgb(*segment.rgb),
        )
        for number, segment in enumerate(segments, 1)
    ]
    checked = "reviewed" if findings.review else "unverified"
    segmentation = hd.seg.Segmentation(
        context.source_slices(t2),
        np.moveaxis(np.stack([findings.maps.on_t2(segment.mask).voxels for segment in segments]), 0, -1),
        "BINARY",
        descriptions,
        # Some viewers put a SEG on the wrong slices when its empty frames are left out.
        omit_empty_frames=False,
        content_label="AI_RESEARCH",
        content_description=f"Machine-made, {checked}. For research, not diagnosis.",
        content_qualification="RESEARCH",
        coding_schemes=coding_schemes(),
        **context.naming("seg"),
    )
    segmentation.ContentCreatorName = None  # Type 2 in the editions that dcmqi follows.
    refer_to_frames(segmentation, t2)
    return [segmentation]
