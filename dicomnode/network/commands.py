"""The command sets of the DIMSE-C services (PS3.7 9.3), and the file header of a received object (PS3.10 7.1).

Each has a few fixed fields. Building a pydicom data set for it would take longer than storing the image.
"""

import io
import struct
from enum import IntEnum
from typing import NamedTuple, Self

from pydicom.filereader import data_element_generator
from pynetdicom import PYNETDICOM_IMPLEMENTATION_UID

_RESPONSE_BIT = 0x8000
_NO_DATA_SET = 0x0101
_LONGEST_UID = 64


class Service(IntEnum):
    """The Command Field of a request."""

    C_STORE = 0x0001
    C_FIND = 0x0020
    C_MOVE = 0x0021
    C_ECHO = 0x0030


class _Element(IntEnum):
    """Element numbers in group 0000, from PS3.7 E.1."""

    GROUP_LENGTH = 0x0000
    SOP_CLASS_UID = 0x0002
    COMMAND_FIELD = 0x0100
    MESSAGE_ID = 0x0110
    RESPONDS_TO = 0x0120
    MOVE_DESTINATION = 0x0600
    PRIORITY = 0x0700
    DATA_SET_TYPE = 0x0800
    STATUS = 0x0900
    SOP_INSTANCE_UID = 0x1000
    COMPLETED = 0x1021
    FAILED = 0x1022
    WARNED = 0x1023
    MOVE_ORIGINATOR = 0x1030


class Command(NamedTuple):
    """A request or, if it has a status, the response to one."""

    service: Service
    message_id: int
    sop_class_uid: str
    sop_instance_uid: str = ""
    status: int | None = None
    move_destination: str = ""
    # These are read, and never sent.
    has_data_set: bool = False
    move_originator: str = ""
    """The AE title that asked for this object by C-MOVE."""
    moved_count: int | None = None
    """Of a C-MOVE: the objects that were stored, with or without a warning, if the response says."""
    failed_count: int = 0

    @classmethod
    def decode(cls, encoded: bytes) -> Self:
        """Raises ValueError for any other service, and for bytes that are no command."""
        try:
            elements = data_element_generator(io.BytesIO(encoded), is_implicit_VR=True, is_little_endian=True)
            values = {int(element.tag): element.value or b"" for element in elements}
            field = _number(values[_Element.COMMAND_FIELD])
            is_response = field & _RESPONSE_BIT
            moved = [_number(values[key]) for key in (_Element.COMPLETED, _Element.WARNED) if values.get(key)]
            return cls(
                service=Service(field & ~_RESPONSE_BIT),
                message_id=_number(values[_Element.RESPONDS_TO if is_response else _Element.MESSAGE_ID]),
                sop_class_uid=_text(values.get(_Element.SOP_CLASS_UID, b"")),
                sop_instance_uid=_text(values.get(_Element.SOP_INSTANCE_UID, b"")),
                status=_number(values[_Element.STATUS]) if is_response else None,
                has_data_set=_number(values[_Element.DATA_SET_TYPE]) != _NO_DATA_SET,
                move_originator=_text(values.get(_Element.MOVE_ORIGINATOR, b"")),
                moved_count=sum(moved) if moved else None,
                failed_count=_number(values.get(_Element.FAILED) or bytes(2)),
            )
        except (KeyError, TypeError, EOFError, OSError, RecursionError, struct.error) as error:
            raise ValueError("it is not a command") from error

    def encode(self) -> bytes:
        """In Implicit VR Little Endian, as every command is."""
        values = {_Element.SOP_CLASS_UID: _uid(self.sop_class_uid), _Element.DATA_SET_TYPE: _short(_NO_DATA_SET)}
        if self.status is None:
            values[_Element.COMMAND_FIELD] = _short(self.service)
            values[_Element.MESSAGE_ID] = _short(self.message_id)
        else:
            values[_Element.COMMAND_FIELD] = _short(self.service | _RESPONSE_BIT)
            values[_Element.RESPONDS_TO] = _short(self.message_id)
            values[_Element.STATUS] = _short(self.status)
        if self.service is Service.C_STORE:
            # DCMTK and pynetdicom abort at a longer UID in a request. The data set keeps the whole of it.
            longest = _LONGEST_UID if self.status is None else None
            values[_Element.SOP_INSTANCE_UID] = _uid(self.sop_instance_uid[:longest])
        if self.service is Service.C_MOVE:
            values[_Element.MOVE_DESTINATION] = self.move_destination.ljust(16).encode()
        if self.service is not Service.C_ECHO and self.status is None:
            values[_Element.PRIORITY] = _short(0)
            values[_Element.DATA_SET_TYPE] = _short(0)
        body = b"".join(struct.pack("<HHL", 0, number, len(value)) + value for number, value in sorted(values.items()))
        return struct.pack("<HHLL", 0, _Element.GROUP_LENGTH, 4, len(body)) + body


def file_header(sop_class_uid: str, sop_instance_uid: str, syntax: str) -> bytes:
    """The preamble and the File Meta Information, which make a data set into a file."""
    uids = {0x0002: sop_class_uid, 0x0003: sop_instance_uid, 0x0010: syntax, 0x0012: PYNETDICOM_IMPLEMENTATION_UID}
    body = struct.pack("<HH2sxxL2s", 2, 0x0001, b"OB", 2, b"\0\1")
    for number, uid in uids.items():
        value = _uid(uid[:_LONGEST_UID])
        body += struct.pack("<HH2sH", 2, number, b"UI", len(value)) + value
    return bytes(128) + b"DICM" + struct.pack("<HH2sHL", 2, 0x0000, b"UL", 4, len(body)) + body


def _text(value: bytes) -> str:
    return str(value, "latin-1").strip("\0 ")


def _uid(uid: str) -> bytes:
    encoded = uid.encode("latin-1", "replace")
    return encoded + bytes(len(encoded) % 2)


def _short(number: int) -> bytes:
    return struct.pack("<H", number)


def _number(value: bytes) -> int:
    return int(struct.unpack("<H", value)[0])
