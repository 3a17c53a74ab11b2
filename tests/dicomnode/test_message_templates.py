import io

from hypothesis import given
from hypothesis import strategies as st
from pydicom import dcmread
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage
from pynetdicom.dsutils import decode

from dicomnode.network import message_templates

UIDS = st.from_regex(r"[1-9][0-9]{0,9}(\.[1-9][0-9]{0,9}){0,4}", fullmatch=True)


@given(UIDS, st.integers(0, 0xFFFF), st.sampled_from([0, 0xA700, 0xC000]))
def test_filled_stencils_read_back_as_what_was_put_in(uid, message_id, status):
    padded = uid.encode() + bytes(len(uid) % 2)
    encoded = message_templates.response(MRImageStorage, padded, message_id, status)
    answer = decode(io.BytesIO(encoded), True, True)
    assert (answer.AffectedSOPInstanceUID, answer.MessageIDBeingRespondedTo, answer.Status) == (uid, message_id, status)
    assert (answer.CommandField, answer.CommandGroupLength) == (0x8001, len(encoded) - 12)
    meta = dcmread(io.BytesIO(message_templates.file_header(MRImageStorage, padded, ExplicitVRLittleEndian))).file_meta
    assert (meta.MediaStorageSOPInstanceUID, meta.TransferSyntaxUID) == (uid, ExplicitVRLittleEndian)
