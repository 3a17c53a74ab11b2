"""Associations that this side opens, and the requests that it makes on them."""

import contextlib
import io
import socket
import ssl
from collections.abc import Iterable, Iterator, Sequence

from pydicom import Dataset
from pydicom.uid import UID, ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import build_context, dsutils
from pynetdicom.pdu import A_ASSOCIATE_AC, A_ASSOCIATE_RJ, A_ASSOCIATE_RQ, A_RELEASE_RQ
from pynetdicom.presentation import PresentationContext, negotiate_as_requestor

from dicomnode.errors import NodeError
from dicomnode.imaging.parsing import DamagedObjectError, as_damage
from dicomnode.network.answers import ANSWER_TIMEOUT_S, CONNECT_TIMEOUT_S, Answer, Outcome, answer_to
from dicomnode.network.causes import describe_os_error
from dicomnode.network.commands import Command, Service
from dicomnode.network.link import Link, LinkBrokenError, PduType, association_primitive, decoded, decoding
from dicomnode.network.negotiation import VERIFICATION
from dicomnode.network.outgoing import Outgoing
from dicomnode.network.statuses import PENDING
from dicomnode.settings.peers import Peer

UNCOMPRESSED = (ExplicitVRLittleEndian, ImplicitVRLittleEndian)
# PS3.8 9.3.2.2: their IDs are the odd numbers up to 255.
_CONTEXT_IDS = range(1, 256, 2)
_ACCEPTED = 0
_RELEASE_TIMEOUT_S = 5
_MAX_IDENTIFIER_BYTES = 8 << 20
# PS3.8 9.3.4, by source and reason.
_REJECTION_REASONS = {
    (1, 3): "it does not know the calling AE title {calling}",
    (1, 7): "its own AE title is not {called}",
    (3, 1): "it is too busy",
    (3, 2): "it has too many associations open",
}

Kind = tuple[str, str]
"""A SOP class and a transfer syntax."""
Sendable = Dataset | Outgoing


class UnreachableError(NodeError):
    """No association came about."""


class AssociationRejectedError(UnreachableError):
    """The peer answered, and said no."""


def _rejection_error(source: int | None, reason: int | None, calling: str, called: str) -> AssociationRejectedError:
    cause = _REJECTION_REASONS.get((source or 0, reason or 0), "check both AE titles")
    return AssociationRejectedError(f"it rejected the association: {cause.format(calling=calling, called=called)}")


class Association:
    """An open association, on which one request at a time is made."""

    def __init__(self, link: Link, context_ids: dict[Kind, int]) -> None:
        self.connection = link.connection
        self.broken_by: LinkBrokenError | None = None
        self._link = link
        self._context_ids = context_ids
        self._message_id = 0

    @property
    def accepted_classes(self) -> set[str]:
        """The SOP classes that the peer takes in at least one transfer syntax."""
        return {sop_class for sop_class, _ in self._context_ids}

    def store(self, outgoing: Outgoing) -> Answer:
        """Sends one object by C-STORE, converted if the peer does not take its transfer syntax."""
        sop_class = UID(outgoing.sop_class_uid)
        syntaxes = [syntax for syntax in (outgoing.syntax, *UNCOMPRESSED) if (sop_class, syntax) in self._context_ids]
        if not syntaxes:
            return Answer(Outcome.REFUSED, f"it does not accept {sop_class.name}")
        if syntaxes[0] != outgoing.syntax:
            try:
                outgoing = outgoing.converted(syntaxes[0])
            except DamagedObjectError:
                return Answer(Outcome.REFUSED, f"it does not accept {sop_class.name} in this encoding")
        request = Command(Service.C_STORE, self._next_message_id(), sop_class, outgoing.sop_instance_uid)
        return self._ask(self._context_ids[sop_class, outgoing.syntax], request, outgoing.data_set)

    def answers_echo(self) -> bool:
        """Whether a C-ECHO succeeds. Verification must be among the accepted classes."""
        context_id, _ = self._context_for(VERIFICATION)
        answer = self._ask(context_id, Command(Service.C_ECHO, self._next_message_id(), VERIFICATION))
        return answer.outcome is Outcome.STORED

    def query(self, request: Command, identifier: Dataset) -> Iterator[tuple[Command, Dataset]]:
        """Each response to a C-FIND or C-MOVE, with its identifier. Raises LinkBrokenError."""
        context_id, syntax = self._context_for(request.sop_class_uid)
        is_implicit = syntax == ImplicitVRLittleEndian
        request = request._replace(message_id=self._next_message_id())
        self._link.send_message(context_id, request, dsutils.encode(identifier, is_implicit, True) or b"")
        while True:
            response = self._response_to(request)
            yield response, self._read_identifier(is_implicit) if response.has_data_set else Dataset()
            if response.status not in PENDING:
                return

    def release(self) -> None:
        """Ends the association in order. Every object has had its answer, so a fault here changes nothing."""
        if self.broken_by is None:
            with contextlib.suppress(LinkBrokenError, OSError):
                self.connection.settimeout(_RELEASE_TIMEOUT_S)
                self._link.send(A_RELEASE_RQ().encode())
                self._link.read_pdu(PduType.RELEASE_REPLY)
        self._link.close()

    def abort(self, cause: LinkBrokenError | None = None) -> None:
        """Ends the association at once."""
        self.broken_by = cause or LinkBrokenError("this side aborted it")
        self._link.abort()

    def _next_message_id(self) -> int:
        self._message_id = self._message_id % 0xFFFF + 1
        return self._message_id

    def _context_for(self, sop_class: str) -> tuple[int, str]:
        """The ID and the transfer syntax of a context for a class that was accepted."""
        return next((number, kind[1]) for kind, number in self._context_ids.items() if kind[0] == sop_class)

    def _response_to(self, request: Command) -> Command:
        _, response = self._link.read_command()
        if response.status is None or response.message_id != request.message_id:
            raise LinkBrokenError("the other side answered another request")
        return response

    def _read_identifier(self, is_implicit: bool) -> Dataset:
        content = io.BytesIO()
        for piece in self._link.read_data_set():
            content.write(piece)
            if content.tell() > _MAX_IDENTIFIER_BYTES:
                raise LinkBrokenError("the other side sent an answer without an end")
        try:
            with as_damage():
                return dsutils.decode(content, is_implicit, True)
        except DamagedObjectError as error:
            raise LinkBrokenError("the other side sent an unreadable answer") from error

    def _ask(self, context_id: int, request: Command, data_set: bytes | memoryview = b"") -> Answer:
        outcome = Outcome.TRY_AGAIN
        if self.broken_by is None:
            try:
                self._link.send_message(context_id, request, data_set)
                outcome = Outcome.UNCONFIRMED
                status = self._response_to(request).status
                assert status is not None
                return answer_to(status)
            except LinkBrokenError as error:
                self.abort(error)
        return Answer(outcome, f"the association broke off: {self.broken_by}")


def connect(host: str, port: int, tls: ssl.SSLContext | None) -> socket.socket:
    """Opens a connection, with the TLS handshake done. Raises UnreachableError."""
    try:
        connection = socket.create_connection((host, port), CONNECT_TIMEOUT_S)
        return tls.wrap_socket(connection, server_hostname=host) if tls else connection
    except OSError as error:
        raise UnreachableError(f"it does not answer: {describe_os_error(error)}") from error
    except UnicodeError as error:
        raise UnreachableError("it does not answer: its host name is not valid") from error


def associate(peer: Peer, calling_title: str, kinds: Iterable[Kind], tls: ssl.SSLContext | None = None) -> Association:
    """Raises UnreachableError. A peer that takes none of the kinds gives an association that refuses them."""
    request = association_primitive(calling_title, peer.ae_title)
    request.presentation_context_definition_list = _proposed(kinds)
    link = Link(connect(peer.host, peer.port, tls))
    try:
        link.connection.settimeout(ANSWER_TIMEOUT_S)
        link.send(A_ASSOCIATE_RQ(request).encode())
        reply = link.read_pdu(PduType.ASSOCIATE_ACCEPT, PduType.ASSOCIATE_REJECT)
        with decoding():
            if reply[0] == PduType.ASSOCIATE_REJECT:
                link.close()
                rejection = decoded(A_ASSOCIATE_RJ(), reply)
                raise _rejection_error(rejection.source, rejection.reason_diagnostic, calling_title, peer.ae_title)
            acceptance = decoded(A_ASSOCIATE_AC(), reply).to_primitive()
            results = negotiate_as_requestor(
                request.presentation_context_definition_list, acceptance.presentation_context_definition_results_list
            )
            link.limit_pdus_to(acceptance.maximum_length_received)
            return Association(link, _context_ids(results))
    except LinkBrokenError as error:
        link.abort()
        hint = "its port, that it allows this machine's address, and whether both sides use TLS"
        raise UnreachableError(f"it does not answer: {error}; check {hint}") from error


@contextlib.contextmanager
def associated(
    peer: Peer, calling_title: str, kinds: Iterable[Kind], tls: ssl.SSLContext | None = None
) -> Iterator[Association]:
    """An association that is released at the end of the block, and aborted if the block raises."""
    association = associate(peer, calling_title, kinds, tls)
    try:
        yield association
    except BaseException:
        association.abort()
        raise
    association.release()


def _proposed(kinds: Iterable[Kind]) -> list[PresentationContext]:
    """Each syntax has a context of its own, so that an object is converted only if the peer cannot take it."""
    wanted = list(dict.fromkeys(kinds))
    fallbacks = [(sop_class, syntax) for syntax in UNCOMPRESSED for sop_class, _ in wanted]
    contexts = []
    for context_id, (sop_class, syntax) in zip(_CONTEXT_IDS, dict.fromkeys([*wanted, *fallbacks]), strict=False):
        try:
            context = build_context(sop_class, syntax)
        except ValueError:
            continue  # Its class is no UID, so no peer could accept it.
        context.context_id = context_id
        contexts.append(context)
    return contexts


def _context_ids(results: list[PresentationContext]) -> dict[Kind, int]:
    accepted = [context for context in results if context.result == _ACCEPTED]
    return {(str(context.abstract_syntax), context.transfer_syntax[0]): context.context_id or 0 for context in accepted}


def kind_of(item: Sendable) -> Kind:
    """What must be proposed to send an object as it is."""
    if isinstance(item, Outgoing):
        return item.sop_class_uid, item.syntax
    return item.SOPClassUID, item.file_meta.TransferSyntaxUID


def store(association: Association, item: Sendable) -> Answer:
    """Sends one object by C-STORE."""
    return association.store(item if isinstance(item, Outgoing) else Outgoing.from_dataset(item))


def send_study(objects: Sequence[Sendable], node: Peer, calling_title: str, tls: ssl.SSLContext | None = None) -> None:
    """Sends all objects on one association. Raises NodeError at the first that is not stored."""
    try:
        with associated(node, calling_title, map(kind_of, objects), tls) as association:
            for item in objects:
                answer = store(association, item)
                if answer.outcome is not Outcome.STORED:
                    raise NodeError(answer.detail)
    except NodeError as error:
        raise type(error)(f"cannot send to {node}: {error}") from error
