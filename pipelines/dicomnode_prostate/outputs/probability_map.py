"""The model's probability of significant cancer at each voxel, as a Parametric Map on the T2's own grid."""

import numpy as np
from pydicom import Dataset

from dicomnode.result_context import ResultContext, refer_to_frames
from dicomnode_prostate import codes
from dicomnode_prostate.findings import Findings
from dicomnode_prostate.outputs import common
from dicomnode_prostate.outputs.items import add


def encode_probability_map(findings: Findings, context: ResultContext) -> list[Dataset]:
    """There is none once a reader has overruled the model, as it would still point at what they rejected."""
    import highdicom as hd

    if findings.maps is None or findings.maps.suspicion is None:
        return []
    t2 = context.choice.inputs["t2"]
    mapping = hd.pm.RealWorldValueMapping(
        "PROBABILITY",
        codes.VOXEL_SCORE.meaning,
        hd.sr.CodedConcept(*codes.PERCENT),
        value_range=(0, 100),
        slope=1,
        intercept=0,
        quantity_definition=hd.sr.CodedConcept(*codes.VOXEL_SCORE),
    )
    sources = context.source_slices(t2)
    for source in sources:
        source.Modality = "MR"
    # The map of release 0.1.0, which stored no thresholds, was not calibrated.
    is_calibrated = findings.category_thresholds and not findings.uncalibrated
    parametric_map = hd.pm.ParametricMap(
        sources,
        findings.maps.on_t2(findings.maps.suspicion).voxels.astype(np.uint16),
        contains_recognizable_visual_features=False,
        real_world_value_mappings=[mapping],
        voi_lut_transformations=[hd.VOILUTTransformation(window_center=50, window_width=100)],
        content_label=common.CONTENT_LABEL,
        content_description=f"Machine-made{'' if is_calibrated else ', uncalibrated'}. For research, not diagnosis.",
        **context.naming("probability_map"),
    )
    refer_to_frames(parametric_map, t2)
    add(
        parametric_map,
        BodyPartExamined="PROSTATE",
        DerivationDescription=common.provenance(findings),
        **common.research_only(),
    )
    return [parametric_map]
