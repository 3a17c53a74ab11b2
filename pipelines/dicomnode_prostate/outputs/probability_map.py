"""UCNet's probability of significant cancer at each voxel, as a Parametric Map on the T2's own grid."""

import highdicom as hd
import numpy as np
from pydicom import Dataset

from dicomnode.result_context import ResultContext, refer_to_frames
from dicomnode_prostate import codes
from dicomnode_prostate.findings import Findings
from dicomnode_prostate.outputs.seg import coding_schemes


def encode_probability_map(findings: Findings, context: ResultContext) -> list[Dataset]:
    if findings.maps is None or findings.maps.suspicion is None:
        return []
    t2 = context.choice.inputs["t2"]
    mapping = hd.pm.RealWorldValueMapping(
        "PROBABILITY", codes.VOXEL_SCORE.meaning, codes.PERCENT, (0, 100), 1, 0, quantity_definition=codes.VOXEL_SCORE
    )
    sources = context.source_slices(t2)
    for source in sources:
        source.Modality = "MR"
    parametric_map = hd.pm.ParametricMap(
        sources,
        findings.maps.on_t2(findings.maps.suspicion).voxels.astype(np.uint16),
        contains_recognizable_visual_features=False,
        real_world_value_mappings=[mapping],
        voi_lut_transformations=[hd.VOILUTTransformation(window_center=50, window_width=100)],
        content_label="AI_RESEARCH",
        content_description="Machine-made, uncalibrated. For research, not diagnosis.",
        content_qualification="RESEARCH",
        coding_schemes=coding_schemes(),
        **context.naming("probability_map"),
    )
    parametric_map.BodyPartExamined = "PROSTATE"
    refer_to_frames(parametric_map, t2)
    return [parametric_map]
