"""Intake on a real socket, up to the events that it reports. pynetdicom plays the sender where it can."""

import errno
import random
import re
import socket
import tracemalloc
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from types import SimpleNamespace

import pytest
from pydicom import dcmread, uid
from pynetdicom import AE, evt

from dicomnode.errors import NodeError
from dicomnode.network import acceptor, sender
from dicomnode.network.acceptor import Rejection
from dicomnode.network.outgoing import Outgoing
from dicomnode.network.tls import client_context, server_context
from dicomnode.node.receiving.arrivals import Arrival, AssociationEnded, ObjectKind, Refused, Unread, recovered_events
from dicomnode.node.receiving.intake import Intake, Tally
from dicomnode.node.storage import spool
from dicomnode.node.storage.data_folder import DataFolder
from dicomnode.settings.model import Settings
from dicomnode.settings.peers import Peer, Tls
from tests.support.processes import until
from tests.support.servers import certificates
from tests.support.studies import changed, rejection_note, repeated, small_study

IMAGES, STUDY_UID = small_study()
KINDS = [(uid.MRImageStorage, uid.ExplicitVRLittleEndian)]
CSA_NON_IMAGE = "1.3.12.2.1107.5.9.1"
OWN = {"Manufacturer": "dicomnode", "SOPInstanceUID": "2.25.7"}
LARGE_PIXELS = random.Random(0).randbytes(3 << 20)


@contextmanager
def listening(folder, tls=None, **settings):
    settings = Settings(**{"data_dir": folder, "port": 0, "min_free_mb": 0} | settings)
    pipeline = SimpleNamespace(sop_classes=(uid.MRImageStorage,))
    context = SimpleNamespace(settings=settings, pipeline=pipeline, folder=DataFolder(folder), clock=lambda: 1000.0)
    context.folder.spool.mkdir(exist_ok=True)
    reported = []
    intake = Intake(context, reported.append)
    listener = intake.listen(tls)

    def events(kind):
        read = [event.read() if isinstance(event, Unread) else event for event in reported]
        return [event for event in read if isinstance(event, kind)]

    address = Peer(ae_title="DICOMNODE", host="127.0.0.1", port=listener.port)
    try:
        yield SimpleNamespace(intake=intake, address=address, events=events, spool=context.folder.spool)
    finally:
        listener.close()


@pytest.fixture
def node(tmp_path):
    with listening(tmp_path) as running:
        yield running


def statuses_by_pynetdicom(node, datasets, syntax=uid.ExplicitVRLittleEndian, **request):
    entity = AE("SCANNER")
    for sop_class in {dataset.SOPClassUID for dataset in datasets}:
        entity.add_requested_context(sop_class, syntax)
    association = entity.associate("127.0.0.1", node.address.port)
    statuses = [association.send_c_store(dataset, **request).Status for dataset in datasets]
    association.release()
    return statuses


def statuses(node, objects):
    with sender.associated(node.address, "SCANNER", map(sender.kind_of, objects)) as association:
        return [sender.store(association, item).status for item in objects]


def of_class(sop_class, **attributes):
    return changed(repeated(IMAGES[:1], 9), SOPClassUID=sop_class, **attributes)[0]


@pytest.mark.parametrize("syntax", [*sender.UNCOMPRESSED, uid.DeflatedExplicitVRLittleEndian])
def test_small_and_large_images_are_spooled_as_they_were_sent(node, syntax):
    datasets = [*IMAGES, *repeated(IMAGES[:2], 5, PixelData=LARGE_PIXELS)]
    assert statuses_by_pynetdicom(node, datasets, syntax) == [0] * 5
    arrivals = node.events(Arrival)
    assert [arrival.header.sop_instance_uid for arrival in arrivals] == [image.SOPInstanceUID for image in datasets]
    assert [dcmread(arrival.entry.open()).PixelData for arrival in arrivals] == [image.PixelData for image in datasets]
    assert [ended.released for ended in node.events(AssociationEnded)] == [True]
    assert node.intake.open_files() == set()


@pytest.mark.parametrize("pixels", [b"\0\0", LARGE_PIXELS], ids=["small", "large"])
def test_outlines_and_notes_are_kept_and_all_else_is_acknowledged_and_dropped(node, pixels):
    kept = [
        of_class(uid.SegmentationStorage, PixelData=pixels),
        # A viewer's corrected copy of the node's own.
        of_class(uid.RTStructureSetStorage, PixelData=pixels, Manufacturer="dicomnode"),
        rejection_note(IMAGES),
    ]
    dropped = [of_class(sop_class, PixelData=pixels) for sop_class in (uid.CTImageStorage, CSA_NON_IMAGE)]
    dropped.append(rejection_note(IMAGES, code="113000"))
    unlisted = [
        of_class(uid.SegmentationStorage, PixelData=pixels, **OWN),
        of_class(uid.SecondaryCaptureImageStorage, PixelData=pixels, **OWN),
        of_class(CSA_NON_IMAGE, StudyInstanceUID=None),
    ]
    assert statuses_by_pynetdicom(node, [*unlisted, *kept, *dropped]) == [0] * 9
    kinds = [ObjectKind.OUTLINES, ObjectKind.OUTLINES, ObjectKind.REJECTION_NOTE]
    assert [arrival.kind for arrival in node.events(Arrival)] == kinds + [ObjectKind.DROPPED] * 3
    assert node.events(Refused) == []
    (path,) = node.spool.iterdir()
    assert [event.kind for event in recovered_events(path, 0) if isinstance(event, Arrival)] == kinds
    assert len(list(spool.recover(path, 0))) == 3


def test_a_large_object_is_never_held_in_memory(node):
    pixels = bytes(48 << 20)
    objects = [Outgoing.from_dataset(of_class(kind, PixelData=pixels)) for kind in (uid.MRImageStorage, CSA_NON_IMAGE)]
    deflated = zlib.compress(objects[0].data_set, 1, -zlib.MAX_WBITS)
    objects.append(replace(objects[0], syntax=uid.DeflatedExplicitVRLittleEndian, data_set=deflated))
    tracemalloc.start()
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda outgoing: statuses(node, [outgoing]), objects)) == [[0]] * 3
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < len(pixels) / 2
    assert sorted(path.stat().st_size >> 20 for path in node.spool.iterdir()) == [48, 48]


@pytest.mark.filterwarnings("ignore:.*exceeds the maximum length")
def test_a_uid_of_more_than_64_characters_is_taken_in_the_command_too(node, monkeypatch):
    monkeypatch.setattr("dicomnode.network.commands._LONGEST_UID", 256)
    long_uid = "1.2." + "3" * 200
    assert statuses(node, changed(IMAGES[:1], SOPInstanceUID=long_uid)) == [0]
    assert node.events(Arrival)[0].header.sop_instance_uid == long_uid


@pytest.mark.filterwarnings("ignore:.*exceeds the maximum length")
def test_a_refusal_names_the_whole_uid_that_a_resend_will_have(tmp_path):
    long_uid = "1.2." + "3" * 62
    with listening(tmp_path, min_free_mb=1 << 40) as node:
        statuses(node, changed(IMAGES[:1], SOPInstanceUID=long_uid))
        assert node.events(Refused)[0].sop_instance_uid == long_uid


def test_images_say_whether_the_node_asked_for_them_also_after_a_kill(node):
    for originator in ("DICOMNODE", "VIEWER", None):
        statuses_by_pynetdicom(node, IMAGES[:2], originator_aet=originator)
    assert [arrival.pulled for arrival in node.events(Arrival)] == [True] * 2 + [False] * 4
    pulled_file = node.events(Arrival)[0].entry.path
    assert [event.pulled for event in recovered_events(pulled_file, 0) if isinstance(event, Arrival)] == [True] * 2


@pytest.mark.parametrize(
    ("fault", "status", "reason"),
    [
        (OSError(errno.ENOSPC, "No space"), 0xA700, "the disk is full"),
        (MemoryError(), 0xA700, "there is not enough memory"),
        (KeyError(), 0x0110, "it caused an internal error"),
    ],
)
def test_an_image_that_cannot_be_stored_is_refused_and_reported_for_its_study(node, monkeypatch, fault, status, reason):
    faults = [None, fault, None]

    def sync(descriptor):
        if error := faults.pop(0):
            raise error

    monkeypatch.setattr(spool, "_sync_data", sync)
    assert statuses(node, IMAGES) == [0, status, 0]
    (refused,) = node.events(Refused)
    assert (refused.study_uid, refused.sop_instance_uid, refused.reason) == (
        STUDY_UID,
        IMAGES[1].SOPInstanceUID,
        reason,
    )
    assert [arrival.entry.is_intact() for arrival in node.events(Arrival)] == [True, True]


def test_below_min_free_mb_images_are_refused_and_notes_and_dropped_objects_are_not(tmp_path):
    with listening(tmp_path, min_free_mb=1 << 40) as node:
        objects = [IMAGES[0], of_class(uid.MRImageStorage, PixelData=LARGE_PIXELS), of_class(uid.CTImageStorage)]
        objects += [of_class(uid.SegmentationStorage), rejection_note(IMAGES)]
        assert statuses(node, objects) == [0xA700, 0xA700, 0, 0xA700, 0]
        assert [refused.study_uid for refused in node.events(Refused)] == [STUDY_UID] * 2
        assert "min_free_mb" in node.events(Refused)[0].reason


def test_an_oversized_or_unreadable_object_is_refused_and_the_next_is_taken(node, monkeypatch):
    monkeypatch.setattr(acceptor, "MAX_OBJECT_BYTES", 1 << 20)
    whole = Outgoing.from_dataset(IMAGES[0])
    cut_short = zlib.compress(whole.data_set, 1, -zlib.MAX_WBITS)[:3000]
    refused = [
        of_class(uid.MRImageStorage, PixelData=LARGE_PIXELS),
        replace(whole, syntax=uid.DeflatedExplicitVRLittleEndian, data_set=cut_short),
        of_class(uid.MRImageStorage, StudyInstanceUID=None),
        of_class(uid.MRImageStorage, StudyInstanceUID=None, PixelData=bytes(1 << 19)),
    ]
    dropped = of_class(uid.CTImageStorage, PixelData=LARGE_PIXELS)
    assert statuses(node, [*refused, dropped, whole]) == [0xC000] * 4 + [0, 0]
    assert [refusal.study_uid for refusal in node.events(Refused)] == [STUDY_UID, STUDY_UID, "", ""]
    (path,) = node.spool.iterdir()
    assert path.stat().st_size == node.events(Arrival)[-1].entry.end < len(whole.data_set) + 2000


def test_an_image_that_is_damaged_in_the_spool_is_reported_at_recovery(node):
    statuses(node, IMAGES)
    first, second, _ = (arrival.entry for arrival in node.events(Arrival))
    spool.blank([first])
    with second.path.open("r+b") as file:
        file.seek(second.end - 4096)
        file.write(bytes(1024))
    refused, arrival, _ = recovered_events(first.path, 0)
    assert (refused.study_uid, refused.sop_instance_uid) == (STUDY_UID, IMAGES[1].SOPInstanceUID)
    assert arrival.header.sop_instance_uid == IMAGES[2].SOPInstanceUID


def test_a_transfer_that_breaks_off_anywhere_leaves_whole_objects_only(node):
    sent = bytearray()
    large = of_class(uid.MRImageStorage, PixelData=LARGE_PIXELS[: 1 << 19])
    with sender.associated(node.address, "SCANNER", KINDS) as association:
        send = association._link.send
        association._link.send = lambda pdus: sent.extend(pdus) or send(pdus)
        sender.store(association, large)
        message = bytes(sent)
    rng = random.Random(1)
    damaged = [message[:length] for length in (3, 9, 40, 500, 300_000, len(message) - 1)]
    damaged += [message[:position] + rng.randbytes(4) + message[position + 4 : 1000] for position in range(0, 160, 5)]
    for content in damaged:
        with sender.associated(node.address, "SCANNER", KINDS) as association:
            association.connection.sendall(content)
            with suppress(OSError):
                association.connection.shutdown(socket.SHUT_WR)
                assert association.connection.recv(1) in (b"", b"\x07")
    until(lambda: not node.intake.open_files() and len(list(node.spool.iterdir())) == 1)
    assert len(node.events(Arrival)) == 1
    assert statuses(node, IMAGES) == [0] * 3


@pytest.mark.parametrize("junk", [b"GET / HTTP/1.0\r\n\r\n", b"\1\0\0\0\0\4junk", b"\1\0\xff\xff\xff\xff"])
def test_junk_is_cut_off_at_once(node, junk):
    with socket.create_connection(("127.0.0.1", node.address.port), 5) as connection:
        connection.sendall(junk)
        assert connection.recv(1) == b"\x07"


def test_each_rejection_has_its_own_reason_and_is_counted(tmp_path):
    callers = [{"ae_title": "MR", "address": "127.0.0.1"}, {"ae_title": "CT", "address": "127.0.0.2"}]

    def reason(calling, called):
        entity = AE(calling)
        entity.add_requested_context(uid.MRImageStorage)
        # pynetdicom keeps no primitive if the rejection comes before it has checked its own connection.
        replies = []
        handlers = [(evt.EVT_PDU_RECV, lambda event: replies.append(event.pdu))]
        entity.associate("127.0.0.1", node.address.port, ae_title=called, evt_handlers=handlers)
        (reply,) = replies
        return re.sub("[()]", "", reply.result_str), reply.reason_str

    with listening(tmp_path, bind="0.0.0.0", callers=callers, max_associations=1) as node:
        assert reason("CT", "DICOMNODE") == ("Rejected Permanent", "Calling AE title not recognised")
        assert reason("MR", "OTHER") == ("Rejected Permanent", "Called AE title not recognised")
        with sender.associated(node.address, "MR", KINDS):
            assert reason("MR", "DICOMNODE") == ("Rejected Transient", "Local limit exceeded")
        sender.send_study(IMAGES, node.address, "MR")
        with socket.create_connection(("127.0.0.1", node.address.port), 30, ("127.0.0.3", 0)) as unlisted:
            assert unlisted.recv(1) == b""
        assert node.intake.turned_away() == dict.fromkeys(Rejection, Tally(1, 1000.0))


def test_it_listens_on_ipv6(tmp_path):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6")
    with listening(tmp_path, bind="::1") as node:
        sender.send_study(IMAGES, node.address.model_copy(update={"host": "::1"}), "SCANNER")
        assert [arrival.sender.address for arrival in node.events(Arrival)] == ["::1"] * 3


def test_an_idle_association_is_aborted_and_frees_its_place(tmp_path):
    with listening(tmp_path, max_associations=1, idle_timeout_s=1) as node:
        with sender.associated(node.address, "SCANNER", KINDS) as idle:
            assert idle.connection.recv(1) == b"\x07"
        assert statuses(node, IMAGES) == [0] * 3


def test_only_a_client_with_a_certificate_of_the_authority_gets_in_and_it_checks_the_server(tmp_path):
    ours, theirs = certificates(tmp_path / "ours"), certificates(tmp_path / "theirs")
    with (
        listening(tmp_path, server_context(Tls(**ours), "")) as node,
        socket.create_connection(("127.0.0.1", node.address.port)),
    ):
        for tls in (None, Tls(ca=ours["ca"]), Tls(**theirs | {"ca": ours["ca"]})):
            with pytest.raises(NodeError, match="does not answer"):
                sender.send_study(IMAGES, node.address, "SCANNER", tls and client_context(tls, ""))
        with pytest.raises(NodeError, match="TLS failed: certificate verify failed"):
            sender.send_study(IMAGES, node.address, "SCANNER", client_context(Tls(**ours | {"ca": theirs["ca"]}), ""))
        assert node.events(Arrival) == []
        sender.send_study(IMAGES, node.address, "SCANNER", client_context(Tls(**ours), ""))
        assert len(node.events(Arrival)) == 3
