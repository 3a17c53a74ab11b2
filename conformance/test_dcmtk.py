"""DCMTK as the sender, the destination and the archive of a node with the toy pipeline."""

import subprocess

import pytest
from pydicom import dcmread
from pydicom.uid import CTImageStorage, MRImageStorage

from dicomnode.network.answers import Outcome
from dicomnode.network.transports import open_transport
from dicomnode.settings.peers import Destination, Peer
from tests.support import needs
from tests.support.ports import free_port
from tests.support.processes import is_listening, reports, toy_node, until
from tests.support.servers import NO_DELAY, dcmqrscp, storescu
from tests.support.studies import changed, encoded, repeated, small_study, write_study

CSA_NON_IMAGE = "1.3.12.2.1107.5.9.1"
PHILIPS_EXAM_CARD = "1.3.46.670589.11.0.0.12.4"

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def node(tmp_path_factory, pacs):
    with toy_node(tmp_path_factory.mktemp("node"), pacs.port) as running:
        yield running


def dcmtk(program, *arguments):
    subprocess.run([needs.dcmtk(program), *map(str, arguments)], check=True, env=NO_DELAY, capture_output=True)


def test_private_classes_do_not_stop_dcmsend(node, pacs, tmp_path):
    datasets, uid = small_study()
    private = [repeated(datasets[:1], 99, SOPClassUID=kind)[0] for kind in (CSA_NON_IMAGE, PHILIPS_EXAM_CARD)]
    folder = write_study([*private, *datasets], tmp_path / "study")
    report = tmp_path / "report.txt"
    dcmtk("dcmsend", "--no-uid-checks", "--create-report-file", report, "+sd", "127.0.0.1", node.port, folder)
    assert report.read_text().count("0x0000 (Success)") == 5
    assert node.outcome(uid)["state"] == "analysed"
    assert len(reports(pacs, uid)) == 1


def test_each_uncompressed_syntax_and_the_smallest_pdu_give_the_same_result(node, pacs, tmp_path):
    means = set()
    for option in ("--propose-little", "--propose-big", "--propose-implicit", "--propose-deflated"):
        datasets, uid = small_study()
        storescu(node.port, write_study(datasets, tmp_path / option), option, "--max-send-pdu", 4096)
        node.outcome(uid)
        means.add(reports(pacs, uid)[0]["mean"])
    assert len(means) == 1


@pytest.mark.filterwarnings("ignore:.*exceeds the maximum length")
def test_storescp_takes_big_endian_images_and_long_uids_in_implicit_vr(tmp_path):
    (image, *_), _ = small_study()
    (tmp_path / "little").write_bytes(encoded(image))
    dcmtk("dcmconv", "--write-xfer-big", tmp_path / "little", tmp_path / "big")
    long_uid = "1.2." + "3" * 62
    contents = [(tmp_path / "big").read_bytes(), encoded(*changed([image], SOPInstanceUID=long_uid))]
    peer = Peer(ae_title="PACS", host="127.0.0.1", port=free_port())
    (tmp_path / "out").mkdir()
    command = [needs.dcmtk("storescp"), "--implicit", "--max-pdu", "4096", "-od", tmp_path / "out", str(peer.port)]
    with subprocess.Popen(command, env=NO_DELAY, stderr=subprocess.DEVNULL) as storescp:
        try:
            until(lambda: is_listening(peer.port))
            with open_transport(Destination.automatic(peer), "NODE", [MRImageStorage]) as send:
                assert [send(content).outcome for content in contents] == [Outcome.STORED] * 2
        finally:
            storescp.kill()
    stored = {dataset.SOPInstanceUID: dataset.PixelData for dataset in map(dcmread, (tmp_path / "out").iterdir())}
    assert stored == {image.SOPInstanceUID: image.PixelData, long_uid: image.PixelData}


def test_pull_by_dates_takes_only_mr_from_an_archive_that_ignores_the_modality(node, pacs, tmp_path):
    mr, mr_uid = small_study(StudyDate="20200101", AccessionNumber="MR1")
    ct, ct_uid = small_study(StudyDate="20200101", AccessionNumber="CT1", Modality="CT", SOPClassUID=CTImageStorage)
    with dcmqrscp(tmp_path, node.port) as port:
        storescu(port, write_study([*ct, *mr], tmp_path / "studies"), "--call", "ARCHIVE")
        shown = node.command("pull", f"ARCHIVE@127.0.0.1:{port}", "--dates", "2020-01-01").stdout
    assert "Studies found: 1\n1/1 MR1: 3 objects" in shown
    assert node.outcome(mr_uid)["state"] == "analysed"
    assert reports(pacs, mr_uid) == []
    assert ct_uid not in node.command("status").stdout
