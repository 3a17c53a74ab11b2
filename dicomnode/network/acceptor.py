"""Answers the requests of an association that a sender has opened."""

import logging
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from itertools import chain
from typing import NamedTuple

from pydicom.uid import DeflatedExplicitVRLittleEndian, ExplicitVRLittleEndian

from dicomnode.errors import where_it_failed
from dicomnode.imaging.limits import MAX_OBJECT_BYTES, OBJECT_TOO_LARGE
from dicomnode.network import statuses
from dicomnode.network.commands import Command, Service, file_header
from dicomnode.network.link import PIECE_BYTES, Link, LinkBrokenError, ReleaseRequestedError

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Sender:
    """The other side of one association."""

    title: str
    address: str


class Rejection(StrEnum):
    """Why a caller was not let in."""

    UNKNOWN_ADDRESS = "address"
    CALLING_TITLE = "calling_title"
    CALLED_TITLE = "called_title"
    TOO_MANY = "max_associations"

    @property
    def meaning(self) -> str:
        """In words, for the administrator."""
        return {
            Rejection.UNKNOWN_ADDRESS: "the address is not among the [[callers]]",
            Rejection.CALLING_TITLE: "the calling AE title is not allowed",
            Rejection.CALLED_TITLE: "the called AE title is not the node's ae_title",
            Rejection.TOO_MANY: "max_associations were open already",
        }[self]


class UnacceptableObjectError(Exception):
    """The object is too large, or cannot be unpacked. The message says which."""


class Received(NamedTuple):
    """An object on its way in, as a PS3.10 file."""

    sop_class_uid: str
    start: bytes
    """All of a small object, and the first part of a large one."""
    rest: Iterator[bytes] | None = None
    """What is still on the wire. It raises LinkBrokenError or UnacceptableObjectError, and need not be read."""
    sop_instance_uid: str = ""
    move_originator: str = ""

    def pieces(self) -> Iterator[bytes]:
        """The whole file. It can be read once."""
        return chain([self.start], self.rest or ())


OnStore = Callable[[Sender, Received], int]
"""Takes an object, and returns the status for its sender."""


def answer_requests(link: Link, syntaxes: dict[int, str], sender: Sender, on_store: OnStore) -> None:
    """Returns when the sender asks for a release, and raises LinkBrokenError at any other end."""
    while True:
        try:
            context_id, request = link.read_command()
        except ReleaseRequestedError:
            return
        is_served = request.service in (Service.C_STORE, Service.C_ECHO) and request.status is None
        is_well_formed = request.has_data_set == (request.service is Service.C_STORE)
        if context_id not in syntaxes or not is_served or not is_well_formed:
            raise LinkBrokenError("it sent a message that was not agreed")
        status = statuses.SUCCESS
        if request.service is Service.C_STORE:
            status = _store(link, request, syntaxes[context_id], sender, on_store)
        link.send_message(context_id, request._replace(status=status))


def _store(link: Link, request: Command, syntax: str, sender: Sender, on_store: OnStore) -> int:
    try:
        status = on_store(sender, _received(request, syntax, link.read_data_set()))
    except LinkBrokenError:
        raise
    except UnacceptableObjectError as error:
        log.warning("Refused an object from %a: %s", sender.title, error)
        status = statuses.CANNOT_UNDERSTAND
    except MemoryError:
        log.error("Refused an object from %a: there is not enough memory", sender.title)
        status = statuses.OUT_OF_RESOURCES
    except Exception as error:  # noqa: BLE001 - the sender must learn that it was not stored
        log.error("Could not take an object: %s", where_it_failed(error))
        status = statuses.PROCESSING_FAILURE
    link.discard_data_set()
    return status


def _received(request: Command, syntax: str, data_set: Iterator[bytes]) -> Received:
    """A deflated object is unpacked as it arrives, as pydicom would do that in memory."""
    if syntax == DeflatedExplicitVRLittleEndian:
        syntax = ExplicitVRLittleEndian
        data_set = _inflated(data_set)
    data_set = _within_limit(data_set)
    start = [file_header(request.sop_class_uid, request.sop_instance_uid, syntax)]
    start_bytes = 0
    rest = None
    try:
        for piece in data_set:
            start.append(piece)
            start_bytes += len(piece)
            if start_bytes > PIECE_BYTES:
                rest = data_set
                break
    except UnacceptableObjectError as error:
        rest = _failing(error)
    return Received(request.sop_class_uid, b"".join(start), rest, request.sop_instance_uid, request.move_originator)


def _failing(error: UnacceptableObjectError) -> Iterator[bytes]:
    """So that the receiver learns of the object, wherever in it the fault lies."""
    yield from ()
    raise error


def _inflated(pieces: Iterable[bytes]) -> Iterator[bytes]:
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    try:
        for piece in pieces:
            unpacked = inflater.decompress(piece, PIECE_BYTES)
            while unpacked:
                yield unpacked
                unpacked = inflater.decompress(inflater.unconsumed_tail, PIECE_BYTES)
            if inflater.eof:
                return
    except zlib.error as error:
        raise UnacceptableObjectError("its deflated content is damaged") from error
    raise UnacceptableObjectError("its deflated content is cut short")


def _within_limit(pieces: Iterable[bytes]) -> Iterator[bytes]:
    size = 0
    for piece in pieces:
        size += len(piece)
        if size > MAX_OBJECT_BYTES:
            raise UnacceptableObjectError(OBJECT_TOO_LARGE)
        yield piece
