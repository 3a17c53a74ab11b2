"""What release 0.1.0 itself wrote still opens, and a study that it left held can be reviewed."""

import json

import numpy as np
import pytest
from pydicom import dcmread

from dicomnode.clinical import Clinical
from dicomnode.processing.processor import ProcessingRequest
from dicomnode_prostate.findings import Findings
from tests.support import release
from tests.support.analyses import LEFT, PIPELINE, RIGHT_FRONT, exam, outline, report_of
from tests.support.studies import objects_of, segment_points

pytestmark = pytest.mark.slow

WRITE = """
import sys
from pathlib import Path
from dicomnode.imaging.files import read_studies
from dicomnode.processing import Order, Processor
from dicomnode.settings import Settings

processor, out = Processor(Settings()), Path(sys.argv[2])
result = processor.process(read_studies(Path(sys.argv[1])).studies[0], Order(["sr"]))
(out / "analysis.bin").write_bytes(processor.pipeline.save(result.analysis))
(out / "findings.json").write_text(result.findings.as_json())
(out / "sr.dcm").write_bytes(result.objects[1].content)
"""


@pytest.fixture(scope="module")
def written(phantom_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("first-release")
    release.python(WRITE, phantom_folder, folder)
    return folder


def test_its_analysis_findings_and_report_open_with_every_value(written):
    stored = Findings.model_validate_json((written / "findings.json").read_text())
    assert json.loads((written / "findings.json").read_text()) == stored.model_dump(mode="json", exclude_unset=True)
    analysis = PIPELINE.restore((written / "analysis.bin").read_bytes())
    assert PIPELINE.compare(stored, analysis) == []
    assert PIPELINE.compare(PIPELINE.read_report(dcmread(written / "sr.dcm")), analysis) == []
    assert analysis.lesions[0].size_mm >= stored.lesions[0].longest_diameter_mm
    assert PIPELINE.restore(PIPELINE.save(analysis)).as_json() == analysis.as_json()


def test_its_analysis_takes_a_readers_report(processor, written):
    analysis = PIPELINE.restore((written / "analysis.bin").read_bytes())
    adc = PIPELINE.viewer(analysis).images[1].volume
    assert adc.voxels[tuple(np.rint(adc.grid.to_index(LEFT)).astype(int))] == pytest.approx(720, abs=100)
    assert "approximate" in PIPELINE.measure(analysis, Clinical()).notes[-1]

    target = {"added_1": outline(analysis, RIGHT_FRONT, 5)}
    assert PIPELINE.measure(analysis, report_of(outlines=target)).unfinished == ("Lesion 2 needs a category.",)
    clinical = report_of(rejected=("lesion_1",), outlines=target, scores={"added_1": {"category": "4"}})
    result = processor.process(exam().study, ProcessingRequest(list(processor.outputs), clinical, analysis=analysis))
    centre = segment_points(objects_of(result)["seg"], "Lesion 2, right mid TZ, PI-RADS 4").mean(axis=0)
    assert centre == pytest.approx(RIGHT_FRONT, abs=0.3)
