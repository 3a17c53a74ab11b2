"""DCMTK's storescu sends the real studies to the node, and a real Orthanc receives the results, or serves a pull."""

from collections import Counter

import pytest

from dicomnode.imaging.files import read_studies
from tests.support import needs
from tests.support.ports import free_port
from tests.support.processes import Node, reports, toy_node, until
from tests.support.servers import Orthanc, certificates, orthanc_tls, storescu, storescu_tls, toml_table
from tests.support.studies import encoded, phantom, repeated, small_study, write_study

pytestmark = pytest.mark.slow


def test_each_real_study_ends_with_one_result_set_in_orthanc(data, processor, tmp_path):
    studies = {name: read_studies(data / "studies" / name).studies[0] for name in needs.STUDY_NAMES}
    with Orthanc(tmp_path) as orthanc, Node(tmp_path, send_to=[orthanc.address]) as node:
        for name in studies:
            storescu(node.port, data / "studies" / name)
        assert [node.outcome(study.uid)["state"] for study in studies.values()] == ["analysed"] * 8
        held = {name: orthanc.datasets(study.uid) for name, study in studies.items()}

    for name, datasets in held.items():
        local = processor.process(studies[name])
        assert {dataset.PatientID for dataset in datasets} == {name}
        slices = len(local.choice.inputs["t2"])
        assert Counter(dataset.SeriesNumber for dataset in datasets) == {9001: 1, 9002: 1, 9003: 1, 9004: slices}
        (reported,) = filter(None, map(processor.pipeline.read_report, datasets))
        assert processor.pipeline.compare(local.findings, reported) == []
        assert {one.SOPInstanceUID for one in datasets} == {one.reference.sop_instance_uid for one in local.objects}
    assert "ProstateX" not in node.log.read_text()


def test_every_output_arrives_by_stow_rs(processor, tmp_path):
    outputs = list(processor.outputs)
    with Orthanc(tmp_path, dicomweb=True) as orthanc:
        config = f'[[destinations]]\nname = "web"\nstow_url = "{orthanc.url}/dicom-web"\noutputs = {outputs}'
        with Node(tmp_path, config + '\nrelease = "Automatic"') as node:
            node.send(datasets := phantom())
            study = node.outcome(datasets[0].StudyInstanceUID)
            assert "ok     Destination web" in node.command("doctor").stdout
        assert [(one["output"], one["state"]) for one in study["deliveries"]] == [
            (name, "delivered") for name in outputs
        ]
        assert len(orthanc.instance_ids(study["study_uid"])) == 6 + 2 * 22


def test_tls_with_client_certificates_from_dcmtk_and_to_orthanc(tmp_path):
    files, (datasets, uid) = certificates(tmp_path / "tls"), small_study()
    with Orthanc(tmp_path, **orthanc_tls(files)) as orthanc:
        tls = toml_table(files)
        config = f'tls = {tls}\n[[destinations]]\nname = "pacs"\naddress = "{orthanc.address}"\ntls = {tls}'
        with Node(tmp_path, config, pipeline="toy") as node:
            options = storescu_tls(files)
            storescu(node.port, write_study(datasets, tmp_path / "study"), *options)
            assert node.outcome(uid)["deliveries"][0]["state"] == "delivered"
        assert len(orthanc.instance_ids(uid)) == 1


def test_pull_fetches_by_accession_number_and_date_and_delivers_only_if_asked(tmp_path):
    dates = {"A1": "20200101", "A2": "20200103", "A3": "20200201"}
    studies = {number: small_study(AccessionNumber=number, StudyDate=date) for number, date in dates.items()}
    with Orthanc(tmp_path) as orthanc:
        caller = '[[callers]]\nae_title = "ORTHANC"\nmax_study_age_days = 7'
        node = toy_node(tmp_path, orthanc.dicom_port, config=caller)
        orthanc.add(encoded(dataset) for datasets, _ in studies.values() for dataset in datasets)
        assert "no node is running" in node.command("pull", orthanc.address, "--accession", "A1", expect=1).stderr
        with node:
            orthanc.http.put("/modalities/node", json={"AET": "DICOMNODE", "Host": "127.0.0.1", "Port": node.port})
            assert (
                "Studies found: 2" in node.command("pull", orthanc.address, "--dates", "2020-01-01..2020-01-05").stdout
            )
            asked = ["--accession", "A3", "--accession", "A1", "--accession", "A9", "--deliver"]
            done = node.command("pull", orthanc.address, *asked, expect=1)
            assert "A1: the node has it already" in done.stdout
            assert "A9: the archive has no such study" in done.stderr
            assert [node.outcome(uid)["state"] for _, uid in studies.values()] == ["analysed"] * 3
            assert [len(orthanc.instance_ids(uid)) for _, uid in studies.values()] == [3, 3, 4]

            # A scanner that sends a pulled study later means it as a live one.
            datasets, uid = studies["A2"]
            node.send(datasets)
            until(lambda: len(orthanc.instance_ids(uid)) == 4)


def test_a_private_class_does_not_stop_a_pull_and_a_failed_pull_does_not_silence_the_live_study(tmp_path, pacs):
    with_csa, with_csa_uid = small_study(AccessionNumber="B1")
    live, live_uid = small_study(AccessionNumber="B2")
    csa_object = repeated(with_csa[:1], 99, SOPClassUID="1.3.12.2.1107.5.9.1")
    with Orthanc(tmp_path) as orthanc, toy_node(tmp_path, pacs.port) as node:
        orthanc.add(map(encoded, [*csa_object, *with_csa, *live]))

        def pull(port, number, expect):
            orthanc.http.put("/modalities/node", json={"AET": "DICOMNODE", "Host": "127.0.0.1", "Port": port})
            return node.command("pull", orthanc.address, "--accession", number, expect=expect).stdout

        assert "B2: FAILED" in pull(free_port(), "B2", expect=1)
        node.send(live)
        until(lambda: reports(pacs, live_uid))
        assert "B1: 4 objects" in pull(node.port, "B1", expect=0)
        assert node.outcome(with_csa_uid)["state"] == "analysed"
        assert reports(pacs, with_csa_uid) == []
