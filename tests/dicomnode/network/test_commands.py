"""Commands and file headers, against pynetdicom's and pydicom's own readers and writers."""

import io

from hypothesis import given
from hypothesis import strategies as st
from pydicom import dcmread
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage
from pynetdicom.dimse_messages import C_STORE_RQ
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.dsutils import decode, encode

from dicomnode.network.commands import Command, Service, file_header

UIDS = st.from_regex(r"[1-9][0-9]{0,9}(\.[1-9][0-9]{0,9}){0,4}", fullmatch=True)
MESSAGE_IDS = st.integers(0, 0xFFFF)


@given(UIDS, MESSAGE_IDS, st.sampled_from([0, 0xA700, 0xC000]))
def test_a_response_and_a_file_header_read_back_as_what_was_put_in(uid, message_id, status):
    encoded = Command(Service.C_STORE, message_id, MRImageStorage, uid, status).encode()
    answer = decode(io.BytesIO(encoded), True, True)
    assert (answer.AffectedSOPInstanceUID, answer.MessageIDBeingRespondedTo, answer.Status) == (uid, message_id, status)
    assert (answer.CommandField, answer.CommandGroupLength) == (0x8001, len(encoded) - 12)
    header = file_header(MRImageStorage, uid, ExplicitVRLittleEndian)
    meta = dcmread(io.BytesIO(header)).file_meta
    assert (meta.MediaStorageSOPInstanceUID, meta.TransferSyntaxUID) == (uid, ExplicitVRLittleEndian)
    assert meta.FileMetaInformationGroupLength == len(header) - 144


@given(UIDS, MESSAGE_IDS)
def test_a_request_of_pynetdicom_is_read(uid, message_id):
    request = C_STORE()
    request.MessageID = message_id
    request.AffectedSOPClassUID = MRImageStorage
    request.AffectedSOPInstanceUID = uid
    request.MoveOriginatorApplicationEntityTitle = "NODE1"
    request.DataSet = io.BytesIO(b"content")
    message = C_STORE_RQ()
    message.primitive_to_message(request)
    assert Command.decode(encode(message.command_set, True, True)) == Command(
        Service.C_STORE, message_id, MRImageStorage, uid, has_data_set=True, move_originator="NODE1"
    )


@given(st.integers(0, 120), st.binary(min_size=1, max_size=8), st.integers(0, 130))
def test_a_damaged_command_is_read_or_raises_value_error(position, noise, length):
    encoded = bytearray(Command(Service.C_STORE, 7, MRImageStorage, "1.2.3").encode())
    encoded[position : position + len(noise)] = noise
    try:
        command = Command.decode(bytes(encoded[:length]))
    except ValueError:
        return
    assert Command.decode(command.encode()).message_id == command.message_id
