"""DCMTK's storescu sends the real studies to the node, and a real Orthanc receives the results."""

import io
import json
import os
import subprocess
import urllib.request

import pytest
from pydicom import dcmread

from dicomnode.imaging.files import read_studies
from tests.support import needs
from tests.support.processes import Node, free_port, is_listening, until

NO_DELAY = os.environ | {"TCP_NODELAY": "1"}


class Orthanc:
    def __init__(self):
        self.dicom_port, self.http_port = free_port(), free_port()

    def get(self, path):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{self.http_port}{path}") as response:
            return response.read()


@pytest.fixture
def orthanc(tmp_path):
    server = Orthanc()
    settings = {
        "DicomPort": server.dicom_port,
        "HttpPort": server.http_port,
        "RemoteAccessAllowed": False,
        "Plugins": [],
    }
    folders = dict.fromkeys(("StorageDirectory", "IndexDirectory"), str(tmp_path / "orthanc"))
    (tmp_path / "orthanc.json").write_text(json.dumps(settings | folders))
    with (tmp_path / "orthanc.log").open("w") as log:
        process = subprocess.Popen([needs.program("Orthanc"), tmp_path / "orthanc.json"], stderr=log, env=NO_DELAY)
    try:
        until(lambda: is_listening(server.http_port))
        yield server
    finally:
        process.kill()
        process.wait()


def test_each_real_study_ends_with_one_seg_and_one_sr_in_orthanc(data, orthanc, processor, tmp_path):
    storescu = [needs.dcmtk("storescu"), "--scan-directories", "--recurse", "127.0.0.1"]
    studies = {name: read_studies(data / "studies" / name).studies[0] for name in needs.STUDY_NAMES}
    with Node(tmp_path, send_to=[f"ORTHANC@127.0.0.1:{orthanc.dicom_port}"]) as node:
        for name in studies:
            subprocess.run([*storescu, str(node.port), data / "studies" / name], check=True, env=NO_DELAY)
        assert [node.outcome(study.uid)["state"] for study in studies.values()] == ["analysed"] * 8

    held = json.loads(orthanc.get("/studies?expand"))
    assert {one["MainDicomTags"]["StudyInstanceUID"]: one["PatientMainDicomTags"]["PatientID"] for one in held} == {
        study.uid: name for name, study in studies.items()
    }
    for one in held:
        instances = json.loads(orthanc.get(f"/studies/{one['ID']}/instances"))
        datasets = [dcmread(io.BytesIO(orthanc.get(f"/instances/{instance['ID']}/file"))) for instance in instances]
        assert sorted(dataset.Modality for dataset in datasets) == ["SEG", "SR"]
        local = processor.process(studies[datasets[0].PatientID])
        (reported,) = filter(None, map(processor.pipeline.read_report, datasets))
        assert processor.pipeline.compare(local.findings, reported) == []
        assert {dataset.SOPInstanceUID for dataset in datasets} == {
            each.reference.sop_instance_uid for each in local.objects
        }
    assert "ProstateX" not in node.log.read_text()
