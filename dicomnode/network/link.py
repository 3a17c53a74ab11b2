"""One connection of the DICOM upper layer (PS3.8 9.3), read and written by the thread that uses it.

pynetdicom encodes the PDUs that open and close an association. Its own associations hold each object in memory
several times, and pass it between threads that poll. So the fragments of a message are carried here, as a stream.
"""

import contextlib
import socket
import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple, TypeVar

from pynetdicom import PYNETDICOM_IMPLEMENTATION_UID, PYNETDICOM_IMPLEMENTATION_VERSION
from pynetdicom.pdu import A_ABORT_RQ, PDU
from pynetdicom.pdu_primitives import (
    A_ASSOCIATE,
    ImplementationClassUIDNotification,
    ImplementationVersionNameNotification,
    MaximumLengthNotification,
)

from dicomnode.network.causes import describe_os_error
from dicomnode.network.commands import Command

MAX_PDU_BYTES = 1 << 20
"""What peers are told. A longer PDU is still read, as some senders ignore it."""
PIECE_BYTES = 128 << 10
"""The most that is read at once."""

_APPLICATION_CONTEXT = "1.2.840.10008.3.1.1.1"
_PDU_HEADER = struct.Struct(">BxL")
_FRAGMENT_HEADER = struct.Struct(">LBB")
# PS3.8 E.2
_IS_COMMAND = 0b01
_IS_LAST = 0b10
_MAX_COMMAND_BYTES = 1 << 16
_MAX_NEGOTIATION_BYTES = 1 << 18
_MAX_DISCARDED_BYTES = 16 << 30
_SMALLEST_PDU_BYTES = 16
_NOT_DICOM = "the other side does not follow the DICOM protocol"

SomePdu = TypeVar("SomePdu", bound=PDU)


class PduType(IntEnum):
    """The first byte of a protocol data unit."""

    ASSOCIATE_REQUEST = 1
    ASSOCIATE_ACCEPT = 2
    ASSOCIATE_REJECT = 3
    DATA = 4
    RELEASE_REQUEST = 5
    RELEASE_REPLY = 6
    ABORT = 7


class LinkBrokenError(Exception):
    """The association cannot go on. The message says why."""


class LinkTimeoutError(LinkBrokenError):
    """The other side fell silent."""


class ReleaseRequestedError(LinkBrokenError):
    """The other side asks to end the association. Between two messages, that is the normal end."""


class _Fragment(NamedTuple):
    context_id: int
    control: int
    size: int


def association_primitive(calling_title: str, called_title: str) -> A_ASSOCIATE:
    """What a request for an association and its acceptance have in common."""
    length = MaximumLengthNotification()
    length.maximum_length_received = MAX_PDU_BYTES
    implementation = ImplementationClassUIDNotification()
    implementation.implementation_class_uid = PYNETDICOM_IMPLEMENTATION_UID
    version = ImplementationVersionNameNotification()
    version.implementation_version_name = PYNETDICOM_IMPLEMENTATION_VERSION
    primitive = A_ASSOCIATE()
    primitive.application_context_name = _APPLICATION_CONTEXT
    primitive.calling_ae_title = calling_title
    primitive.called_ae_title = called_title
    primitive.user_information = [length, implementation, version]
    return primitive


@contextlib.contextmanager
def decoding() -> Iterator[None]:
    """Turns what pynetdicom raises for a malformed PDU into LinkBrokenError."""
    try:
        yield
    except (AssertionError, AttributeError, LookupError, TypeError, ValueError, struct.error) as error:
        raise LinkBrokenError(_NOT_DICOM) from error


def decoded(pdu: SomePdu, encoded: bytes) -> SomePdu:
    """Fills an empty PDU from its bytes."""
    pdu.decode(encoded)
    return pdu


class Link:
    """A connection that carries PDUs. Every fault is a LinkBrokenError."""

    def __init__(self, connection: socket.socket) -> None:
        # Nagle's algorithm would hold back each small answer for tens of milliseconds.
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.connection = connection
        self._reader = connection.makefile("rb", PIECE_BYTES)
        self._left_in_pdu = 0
        self._left_in_fragment = 0
        self._in_last_fragment = True
        self._max_fragment_bytes = MAX_PDU_BYTES

    def limit_pdus_to(self, peers_maximum: int | None) -> None:
        """A peer with no limit gives 0."""
        pdu_bytes = max(min(peers_maximum or MAX_PDU_BYTES, MAX_PDU_BYTES), _SMALLEST_PDU_BYTES)
        self._max_fragment_bytes = (pdu_bytes - _FRAGMENT_HEADER.size) // 2 * 2

    def read_pdu(self, *expected: PduType) -> bytes:
        """A whole PDU that opens or closes the association."""
        kind, length = self._read_pdu_header()
        if kind not in expected or length > _MAX_NEGOTIATION_BYTES:
            raise LinkBrokenError(_NOT_DICOM)
        return _PDU_HEADER.pack(kind, length) + self._read(length)

    def read_command(self) -> tuple[int, Command]:
        """The next command, and the ID of its presentation context."""
        encoded = b""
        while True:
            fragment = self._read_fragment_header()
            if not fragment.control & _IS_COMMAND or len(encoded) + fragment.size > _MAX_COMMAND_BYTES:
                raise LinkBrokenError(_NOT_DICOM)
            encoded += self._read(fragment.size)
            if fragment.control & _IS_LAST:
                with decoding():
                    return fragment.context_id, Command.decode(encoded)

    def read_data_set(self) -> Iterator[bytes]:
        """The data set that follows a command, in pieces, however long it is."""
        self._in_last_fragment = False
        return iter(self._read_piece, b"")

    def discard_data_set(self) -> None:
        """Reads past what is left of the data set, so that the next message can follow."""
        discarded_bytes = 0
        for piece in iter(self._read_piece, b""):
            discarded_bytes += len(piece)
            if discarded_bytes > _MAX_DISCARDED_BYTES:
                raise LinkBrokenError("the other side sent an object without an end")

    def send_message(self, context_id: int, command: Command, data_set: bytes | memoryview = b"") -> None:
        """Many small PDUs go in one write."""
        batch = bytearray()
        for control, content in ((_IS_COMMAND, memoryview(command.encode())), (0, memoryview(data_set))):
            for start in range(0, len(content), self._max_fragment_bytes):
                if len(batch) >= MAX_PDU_BYTES:
                    self.send(batch)
                    batch = bytearray()
                fragment = content[start : start + self._max_fragment_bytes]
                last = _IS_LAST if start + len(fragment) == len(content) else 0
                batch += _PDU_HEADER.pack(PduType.DATA, _FRAGMENT_HEADER.size + len(fragment))
                batch += _FRAGMENT_HEADER.pack(2 + len(fragment), context_id, control | last)
                batch += fragment
        self.send(batch)

    def send(self, encoded: bytes | bytearray) -> None:
        """Writes PDUs that are already encoded."""
        try:
            self.connection.sendall(encoded)
        except OSError as error:
            raise _broken_by(error) from error

    def abort(self) -> None:
        """Tells the other side, if it still listens, and closes."""
        pdu = A_ABORT_RQ()
        pdu.source = 0
        pdu.reason_diagnostic = 0
        with contextlib.suppress(OSError):
            self.connection.setblocking(False)
            self.connection.send(pdu.encode())
        self.close()

    def close(self) -> None:
        """Closes the connection without a word."""
        self._reader.close()
        self.connection.close()

    def _read_piece(self) -> bytes:
        """Empty at the end of the data set."""
        while self._left_in_fragment == 0 and not self._in_last_fragment:
            fragment = self._read_fragment_header()
            if fragment.control & _IS_COMMAND:
                raise LinkBrokenError(_NOT_DICOM)
            self._left_in_fragment = fragment.size
            self._in_last_fragment = bool(fragment.control & _IS_LAST)
        piece = self._read(min(PIECE_BYTES, self._left_in_fragment))
        self._left_in_fragment -= len(piece)
        return piece

    def _read_pdu_header(self) -> tuple[int, int]:
        kind, length = _PDU_HEADER.unpack(self._read(_PDU_HEADER.size))
        if kind == PduType.ABORT:
            raise LinkBrokenError("the other side aborted the association")
        return kind, length

    def _read_fragment_header(self) -> _Fragment:
        if self._left_in_pdu == 0:
            kind, self._left_in_pdu = self._read_pdu_header()
            if kind == PduType.RELEASE_REQUEST:
                self._read(4)
                raise ReleaseRequestedError("the other side ended the association")
            if kind != PduType.DATA:
                raise LinkBrokenError(_NOT_DICOM)
        length, context_id, control = _FRAGMENT_HEADER.unpack(self._read(_FRAGMENT_HEADER.size))
        # The length counts the two bytes after it, and not its own four.
        self._left_in_pdu -= 4 + length
        if length < 2 or self._left_in_pdu < 0:
            raise LinkBrokenError(_NOT_DICOM)
        return _Fragment(context_id, control, length - 2)

    def _read(self, size: int) -> bytes:
        try:
            content = self._reader.read(size)
        except OSError as error:
            raise _broken_by(error) from error
        if len(content) < size:
            raise LinkBrokenError("the other side closed the connection")
        return content


def _broken_by(error: OSError) -> LinkBrokenError:
    kind = LinkTimeoutError if isinstance(error, TimeoutError) else LinkBrokenError
    return kind(describe_os_error(error))
