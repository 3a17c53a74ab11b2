"""The file header and the answer for a received object.

From one image to the next they differ only in a UID and a number. So pynetdicom encodes each once with stand-ins,
which are then overwritten: encoding them anew would take a quarter of the time of intake.
"""

from functools import lru_cache

from pydicom.uid import UID
from pynetdicom.dimse_messages import C_STORE_RSP
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.dsutils import create_file_meta, encode, encode_file_meta

_MESSAGE_ID = b"\0\0\x20\x01\x02\0\0\0"
"""The tag and length of Message ID Being Responded To."""


def file_header(sop_class: str, sop_instance: bytes, syntax: str) -> bytes:
    """The preamble and the File Meta Information. `sop_instance` is as it was sent, with any padding."""
    before, after = _file_header(sop_class, len(sop_instance), syntax)
    return before + sop_instance + after


def response(sop_class: str, sop_instance: bytes, message_id: int, status: int) -> bytes:
    """The command set of a C-STORE-RSP."""
    before, after = _response(sop_class, len(sop_instance), status)
    numbered = before.replace(_MESSAGE_ID + bytes(2), _MESSAGE_ID + message_id.to_bytes(2, "little"))
    return numbered + sop_instance + after


@lru_cache(maxsize=256)
def _file_header(sop_class: str, uid_length: int, syntax: str) -> tuple[bytes, bytes]:
    stand_in = UID("9" * uid_length)
    meta = create_file_meta(sop_class_uid=UID(sop_class), sop_instance_uid=stand_in, transfer_syntax=UID(syntax))
    return _around(stand_in, b"\x02\0\x03\0", bytes(128) + b"DICM" + encode_file_meta(meta))


@lru_cache(maxsize=256)
def _response(sop_class: str, uid_length: int, status: int) -> tuple[bytes, bytes]:
    answer, message, stand_in = C_STORE(), C_STORE_RSP(), UID("9" * uid_length)
    answer.MessageIDBeingRespondedTo, answer.Status = 0, status
    answer.AffectedSOPClassUID, answer.AffectedSOPInstanceUID = UID(sop_class), stand_in
    message.primitive_to_message(answer)
    return _around(stand_in, b"\0\0\0\x10", encode(message.command_set, True, True) or b"")


def _around(stand_in: str, tag: bytes, encoded: bytes) -> tuple[bytes, bytes]:
    start = encoded.index(stand_in.encode(), encoded.index(tag) + 8)
    return encoded[:start], encoded[start + len(stand_in) :]
