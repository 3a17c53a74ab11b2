"""A storage SCP, for the node and for the inbox of `demo` and `replay`."""

import logging
import socket
import ssl
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydicom.uid import AllTransferSyntaxes, ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import AE, build_context, evt
from pynetdicom.association import Association
from pynetdicom.presentation import AllStoragePresentationContexts
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]
from pynetdicom.transport import RequestHandler, ThreadedAssociationServer

from dicomnode.errors import NodeError
from dicomnode.network.acceptor import Messages, OnStore, Socket, UpperLayer

MAX_PDU_BYTES = 1 << 20
# In order of preference. Explicit VR keeps the types of private tags, and no sender is asked to compress.
ACCEPTED_SYNTAXES = list(dict.fromkeys([ExplicitVRLittleEndian, ImplicitVRLittleEndian, *AllTransferSyntaxes]))
_SERVED_CLASSES = {Verification, *(context.abstract_syntax for context in AllStoragePresentationContexts)}
_OPENING_TIMEOUT_S = 10
_LOGGING_EVENTS = (evt.EVT_DIMSE_RECV, evt.EVT_DIMSE_SENT, evt.EVT_PDU_RECV, evt.EVT_PDU_SENT)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class AccessPolicy:
    """Who gets in."""

    admits_address: Callable[[str], bool] = lambda address: True
    admits: Callable[[Association], bool] = lambda association: True
    tls: ssl.SSLContext | None = None
    max_associations: int = 64
    idle_timeout_s: float = 120


class _Handler(RequestHandler):
    server: "Listener"

    def handle(self) -> None:
        door, connection = self.server.door, self.request
        # Nagle's algorithm would hold back each small answer for tens of milliseconds.
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if door.tls:
            # Here and not where connections are accepted, so that a silent client holds up nobody else.
            connection.settimeout(_OPENING_TIMEOUT_S)
            try:
                self.request = door.tls.wrap_socket(connection, server_side=True)
            except OSError as error:
                log.warning("Refused %s: TLS failed: %s", self.client_address[0], getattr(error, "reason", error))
                return
        self.request.settimeout(door.idle_timeout_s)
        super().handle()

    def _create_association(self) -> Association:
        association = super()._create_association()
        association.dul, association.dimse = UpperLayer(association), Messages(association, self.server.on_store)
        association.set_socket(Socket(association, client_socket=self.request))
        association.network_timeout = self.server.door.idle_timeout_s
        association.acse_timeout = min(_OPENING_TIMEOUT_S, self.server.door.idle_timeout_s)
        without_logging(association)
        return association


def without_logging(association: Association) -> None:
    """pynetdicom composes a description of each message even when nothing will log it."""
    for event in _LOGGING_EVENTS:
        for handler, *_ in list(association.get_handlers(event)):  # type: ignore[misc]
            association.unbind(event, handler)


class Listener(ThreadedAssociationServer):
    daemon_threads = True
    request_queue_size = 512
    door: AccessPolicy
    on_store: OnStore

    @property
    def port(self) -> int:
        return self.server_address[1]

    def verify_request(self, request: Any, client_address: Any) -> bool:
        """Up to twice the limit are told why they are refused. A flood past that gets no thread."""
        crowded = threading.active_count() > 4 * self.door.max_associations + 100
        return not crowded and self.door.admits_address(client_address[0])

    def service_actions(self) -> None:
        """pynetdicom would stop all threads for a full garbage collection after every 60 connections."""

    def close(self) -> None:
        self.shutdown()
        for association in self.active_associations:
            association.dul.socket.close()  # type: ignore[union-attr]

    def _on_request(self, event: evt.Event) -> None:
        association = event.assoc
        if self.door.admits(association):
            # Offering every storage class up front costs a deep copy of them all for each association.
            asked = {context.abstract_syntax for context in association.requestor.requested_contexts}
            association.acceptor.supported_contexts = [
                build_context(str(sop_class), list(ACCEPTED_SYNTAXES)) for sop_class in asked & _SERVED_CLASSES
            ]
        else:
            association.acse.send_reject(0x01, 0x01, 0x03)  # PS3.8 9.3.4: permanent, calling title not recognised
            association.kill()


def listen(title: str, address: tuple[str, int], on_store: OnStore, door: AccessPolicy | None = None) -> Listener:
    """Answers C-ECHO and C-STORE on threads of its own."""
    door, entity = door or AccessPolicy(), AE(title)
    entity.add_supported_context(Verification)
    entity.maximum_pdu_size, entity.maximum_associations = MAX_PDU_BYTES, door.max_associations
    try:
        server = entity.make_server(address, server_class=Listener, request_handler=_Handler)
    except OSError as error:
        raise NodeError(f"cannot listen on {address[0]} port {address[1]}: {error.strerror}") from error
    assert isinstance(server, Listener)
    server.door, server.on_store = door, on_store
    server.bind(evt.EVT_REQUESTED, server._on_request)
    entity._servers.append(server)
    threading.Thread(target=server.serve_forever, args=(0.1,), name="listener", daemon=True).start()
    return server
