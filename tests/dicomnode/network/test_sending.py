"""The sending side, against pynetdicom's own SCP."""

import errno
import io
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from pydicom import Dataset, dcmread, dcmwrite
from pydicom.uid import (
    CTImageStorage,
    DeflatedExplicitVRLittleEndian,
    ExplicitVRBigEndian,
    ExplicitVRLittleEndian,
    ImplicitVRLittleEndian,
    MRImageStorage,
    RLELossless,
)
from pynetdicom import AE, evt

from dicomnode.network import sender
from dicomnode.network.answers import Outcome
from dicomnode.network.causes import describe_os_error
from dicomnode.network.commands import file_header
from dicomnode.network.outgoing import Outgoing
from dicomnode.network.transports import open_transport
from dicomnode.settings.peers import Destination, Peer
from tests.support.ports import free_port
from tests.support.studies import changed, encoded, small_study

(IMAGE, *_), _ = small_study()
LONG_UID = "1.2." + "3" * 62


@contextmanager
def pacs(on_store=lambda event: 0, syntax=ExplicitVRLittleEndian, sop_class=MRImageStorage, **options):
    """Yields its address, and the encoded data sets that it was sent."""
    entity = AE("PACS")
    entity.add_supported_context(sop_class, syntax)
    for name, value in options.items():
        setattr(entity, name, value)
    received = []

    def handle(event):
        received.append(event.encoded_dataset())
        return on_store(event)

    server = entity.start_server(("127.0.0.1", 0), block=False, evt_handlers=[(evt.EVT_C_STORE, handle)])
    try:
        yield Peer(ae_title="PACS", host="127.0.0.1", port=server.server_address[1]), received
    finally:
        entity.shutdown()


def deliver(address, *contents):
    with open_transport(Destination.automatic(address), "NODE", [MRImageStorage]) as send:
        return [send(content) for content in contents]


def in_syntax(syntax):
    (dataset,) = changed([IMAGE])
    if syntax == RLELossless:
        dataset.compress(syntax, generate_instance_uid=False)
        return encoded(dataset)
    if syntax == ExplicitVRBigEndian:
        dataset.PixelData = IMAGE.pixel_array.astype(">u2").tobytes()
    dataset.file_meta.TransferSyntaxUID = syntax
    file = io.BytesIO()
    dcmwrite(file, dataset, enforce_file_format=True)
    return file.getvalue()


def test_each_status_has_its_outcome_and_its_cause_in_words():
    expected = {
        0x0000: (Outcome.STORED, ""),
        0x0001: (Outcome.STORED, "optional attributes"),
        0x0107: (Outcome.STORED, "Attribute List Error"),
        0x0111: (Outcome.STORED, "has the object already"),
        0x0116: (Outcome.STORED, "Out of Range"),
        0xB000: (Outcome.STORED, "changed some attributes"),
        0x0110: (Outcome.TRY_AGAIN, "failed while processing"),
        0xA700: (Outcome.TRY_AGAIN, "out of disk space or memory (status A700)"),
        0xA7C3: (Outcome.TRY_AGAIN, "out of disk space or memory (status A7C3)"),
        0xC211: (Outcome.TRY_AGAIN, "cannot understand"),
        0xFF00: (Outcome.TRY_AGAIN, "status FF00"),
        0x0122: (Outcome.REFUSED, "does not support this class"),
        0xA900: (Outcome.REFUSED, "does not match the class"),
    }
    statuses = iter(expected)
    with pacs(lambda event: next(statuses)) as (address, _):
        answers = deliver(address, *[encoded(IMAGE)] * len(expected))
    for answer, (status, (outcome, words)) in zip(answers, expected.items(), strict=True):
        assert (answer.status, answer.outcome) == (status, outcome)
        assert words in answer.detail


def test_a_class_that_is_not_accepted_is_refused_by_name():
    with pacs(sop_class=CTImageStorage) as (address, _):
        (answer,) = deliver(address, encoded(IMAGE))
    assert answer[:2] == (Outcome.REFUSED, "it does not accept MR Image Storage")


def test_an_abort_or_a_damaged_file_costs_only_that_object():
    def abort_at_first(event):
        if len(received) == 1:
            event.assoc.abort(block=False)
        return 0

    with pacs(abort_at_first) as (address, received):
        answers = deliver(address, encoded(IMAGE), b"", bytes(4000), encoded(IMAGE))
    assert [answer.outcome for answer in answers] == [Outcome.UNCONFIRMED, *[Outcome.REFUSED] * 2, Outcome.STORED]
    assert len(received) == 2


def test_after_a_silence_the_object_is_unconfirmed_and_the_next_is_not_sent():
    go_on = threading.Event()
    with pacs(lambda event: go_on.wait() and 0) as (address, received):
        with sender.associated(address, "NODE", [sender.kind_of(IMAGE)]) as association:
            association.connection.settimeout(0.2)
            answers = [sender.store(association, IMAGE) for _ in range(2)]
        go_on.set()
    assert [answer.outcome for answer in answers] == [Outcome.UNCONFIRMED, Outcome.TRY_AGAIN]
    assert "no answer came in time" in answers[0].detail
    assert len(received) <= 1


@pytest.mark.parametrize("peers_syntax", [ExplicitVRLittleEndian, ImplicitVRLittleEndian])
def test_every_encoding_reaches_a_peer_that_takes_only_little_endian(peers_syntax):
    syntaxes = [*sender.UNCOMPRESSED, ExplicitVRBigEndian, DeflatedExplicitVRLittleEndian, RLELossless]
    with pacs(syntax=peers_syntax, maximum_pdu_size=4097) as (address, received):
        assert {answer.outcome for answer in deliver(address, *map(in_syntax, syntaxes))} == {Outcome.STORED}
    assert len(received) == len(syntaxes)
    for dataset in (dcmread(io.BytesIO(content)) for content in received):
        assert np.array_equal(dataset.pixel_array, IMAGE.pixel_array)
        assert (dataset.Rows, dataset.SOPInstanceUID) == (IMAGE.Rows, IMAGE.SOPInstanceUID)
        assert dataset.ImagePositionPatient == IMAGE.ImagePositionPatient


@pytest.mark.parametrize("peers_syntax", [ExplicitVRLittleEndian, ImplicitVRLittleEndian])
def test_text_that_breaks_its_character_set_arrives_byte_for_byte(peers_syntax):
    item = Dataset()
    item.PatientID = "YYYYYY"
    (dataset,) = changed([IMAGE], SpecificCharacterSet="ISO_IR 192", PatientID="XXXXXX", OtherPatientIDsSequence=[item])
    content = encoded(dataset).replace(b"XXXXXX", b"M\xfcller").replace(b"YYYYYY", b"J\xf6rg12")
    with pacs(syntax=peers_syntax) as (address, received):
        deliver(address, content)
    assert b"M\xfcller" in received[0]
    assert b"J\xf6rg12" in received[0]
    assert len(dcmread(io.BytesIO(received[0])).OtherPatientIDsSequence) == 1


@pytest.mark.filterwarnings("ignore:.*exceeds the maximum length")
def test_a_uid_that_is_too_long_for_a_command_arrives_whole_in_the_data_set():
    with pacs() as (address, received):
        (answer,) = deliver(address, encoded(*changed([IMAGE], SOPInstanceUID=LONG_UID)))
    assert (answer.outcome, dcmread(io.BytesIO(received[0])).SOPInstanceUID) == (Outcome.STORED, LONG_UID)


@pytest.mark.parametrize("syntax", [*sender.UNCOMPRESSED, ExplicitVRBigEndian, RLELossless])
def test_new_uids_change_nothing_else(syntax):
    keywords = ("SOPInstanceUID", "StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")
    expected = dcmread(io.BytesIO(in_syntax(syntax)))
    new_uids = {expected.get(keyword): f"1.2.{10**number}" for number, keyword in enumerate(keywords)}
    for keyword in keywords:
        setattr(expected, keyword, new_uids[expected.get(keyword)])
    assert Outgoing.from_file(in_syntax(syntax)).with_uids(new_uids.get) == Outgoing.from_dataset(expected)


def test_a_file_without_a_preamble_or_with_a_false_syntax_is_sent_as_what_it_holds():
    implicit = bytes(Outgoing.from_file(in_syntax(ImplicitVRLittleEndian)).data_set)
    mislabelled = file_header(MRImageStorage, "1.2", ExplicitVRLittleEndian) + implicit
    with pacs(syntax=ImplicitVRLittleEndian) as (address, received):
        deliver(address, implicit, mislabelled)
    assert [dcmread(io.BytesIO(content)).PixelData for content in received] == [IMAGE.PixelData] * 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"require_calling_aet": ["OTHER"]}, "does not know the calling AE title NODE"),
        ({"require_called_aet": True}, "its own AE title is not WRONG"),
    ],
)
def test_a_rejection_names_the_title_at_fault(options, cause):
    with pacs(**options) as (address, _), pytest.raises(sender.AssociationRejectedError, match=cause):
        sender.send_study([IMAGE], address.model_copy(update={"ae_title": "WRONG"}), "NODE")


def test_a_closed_port_and_another_protocol_are_named():
    with pytest.raises(sender.UnreachableError, match="nothing listens on that port"):
        deliver(Peer(ae_title="PACS", host="127.0.0.1", port=free_port()))
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor() as pool:
        sending = pool.submit(deliver, Peer(ae_title="PACS", host="127.0.0.1", port=server.getsockname()[1]))
        with server.accept()[0] as connection:
            connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            assert "does not follow the DICOM protocol" in str(sending.exception())


def test_errors_of_the_system_are_given_in_words():
    assert describe_os_error(OSError(errno.ENOSPC, "No space left on device", "/secret")) == "the disk is full"
    assert describe_os_error(socket.gaierror(-2, "Name or service not known")) == "its host name cannot be found"
    assert describe_os_error(OSError(errno.ENOTDIR, "Not a directory")) == "Not a directory"
