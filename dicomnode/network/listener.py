"""A storage SCP, for the node and for the inbox of `demo` and `replay`. Each association has one thread."""

import contextlib
import logging
import mmap
import socket
import socketserver
import ssl
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pynetdicom.pdu import A_ASSOCIATE_RJ, A_RELEASE_RP

from dicomnode.errors import NodeError, where_it_failed
from dicomnode.network.acceptor import OnStore, Rejection, Sender, answer_requests
from dicomnode.network.causes import describe_os_error
from dicomnode.network.link import Link, LinkBrokenError, PduType
from dicomnode.network.negotiation import Proposal, read_proposal

_OPENING_TIMEOUT_S = 10
_SPARE_CONNECTIONS = 50
_CLOSING_POLL_S = 0.05
# A thread's stack, with room to spare.
_THREAD_BYTES = 32 << 20
# PS3.8 9.3.4: result, source and reason. Only the last says that the caller may try again.
_REJECTION_CODES = {
    Rejection.CALLING_TITLE: (1, 1, 3),
    Rejection.CALLED_TITLE: (1, 1, 7),
    Rejection.TOO_MANY: (2, 3, 2),
}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class AccessPolicy:
    """Who gets in."""

    admits_address: Callable[[str], bool] = lambda address: True
    check_titles: Callable[[Sender, str], Rejection | None] = lambda sender, called_title: None
    tls: ssl.SSLContext | None = None
    max_associations: int = 64
    idle_timeout_s: float = 120


@dataclass(frozen=True)
class Handlers:
    """What a listener tells its owner, from the thread of the association."""

    on_store: OnStore
    on_end: Callable[[Sender, bool], None] = lambda sender, released: None
    on_rejection: Callable[[Sender, Rejection], None] = lambda sender, rejection: None


class Listener(socketserver.ThreadingTCPServer):
    """Answers C-ECHO and C-STORE until it is closed."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 512

    def __init__(self, address: tuple[str, int], handlers: Handlers, policy: AccessPolicy) -> None:
        self._handlers = handlers
        self._policy = policy
        self._free_places = threading.Semaphore(policy.max_associations)
        self._connections: set[socket.socket] = set()
        self._is_closing = False
        host, port = address
        try:
            self.address_family = socket.getaddrinfo(host or None, port, flags=socket.AI_PASSIVE)[0][0]
            super().__init__(address, socketserver.BaseRequestHandler)
        except OSError as error:
            raise NodeError(f"cannot listen on {host} port {port}: {describe_os_error(error)}") from error
        self.port = self.server_address[1]
        threading.Thread(target=self._accept_until_closed, name="listener", daemon=True).start()

    def close(self) -> None:
        """Stops listening, and cuts off the associations that are open."""
        self._is_closing = True
        for connection in self._connections.copy():
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.shutdown()
        self.server_close()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        """Callers a little past the limit are told why they are refused. A flood past that gets no thread."""
        if not self._policy.admits_address(client_address[0]):
            self._handlers.on_rejection(Sender("", client_address[0]), Rejection.UNKNOWN_ADDRESS)
            return False
        if len(self._connections) >= 2 * self._policy.max_associations + _SPARE_CONNECTIONS:
            self._handlers.on_rejection(Sender("", client_address[0]), Rejection.TOO_MANY)
            return False
        self._connections.add(request)
        return not self._is_closing

    def process_request(self, request: Any, client_address: Any) -> None:
        """Python waits for ever for a thread that runs out of memory as it starts. So senders then take turns."""
        if _has_memory_for_a_thread():
            super().process_request(request, client_address)
        else:
            self.process_request_thread(request, client_address)

    def finish_request(self, request: Any, client_address: Any) -> None:
        """The TLS handshake is done here and not at `accept`, so that a silent client holds up nobody else."""
        address = client_address[0]
        # TLS takes over the socket that it wraps, and `close` needs one that stays valid.
        connection = request.dup()
        connection.settimeout(min(_OPENING_TIMEOUT_S, self._policy.idle_timeout_s))
        try:
            if self._policy.tls:
                connection = self._policy.tls.wrap_socket(connection, server_side=True)
            link = Link(connection)
        except OSError as error:
            log.warning("Refused %s: %s", address, describe_os_error(error))
            connection.close()
            return
        with contextlib.closing(link):
            try:
                self._converse(link, address)
            except LinkBrokenError:
                link.abort()

    def shutdown_request(self, request: Any) -> None:
        """Called once for every connection, however it ended."""
        self._connections.discard(request)
        super().shutdown_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """The default would print a traceback, which could quote a header."""
        error = sys.exception()
        log.error("Lost a connection from %s: %s", client_address[0], error and where_it_failed(error))

    def _accept_until_closed(self) -> None:
        while True:
            with contextlib.suppress(MemoryError):
                self.serve_forever(_CLOSING_POLL_S)
                return

    def _converse(self, link: Link, address: str) -> None:
        proposal = read_proposal(link.read_pdu(PduType.ASSOCIATE_REQUEST))
        sender = Sender(proposal.calling_title, address)
        rejection = self._policy.check_titles(sender, proposal.called_title)
        if rejection is None and not self._free_places.acquire(blocking=False):
            rejection = Rejection.TOO_MANY
        if rejection is None:
            self._serve(link, proposal, sender)
            return
        self._handlers.on_rejection(sender, rejection)
        reply = A_ASSOCIATE_RJ()
        reply.result, reply.source, reply.reason_diagnostic = _REJECTION_CODES[rejection]
        link.send(reply.encode())

    def _serve(self, link: Link, proposal: Proposal, sender: Sender) -> None:
        """The place is free again before the release is answered, as the sender may come straight back."""
        released = False
        try:
            link.connection.settimeout(self._policy.idle_timeout_s)
            link.limit_pdus_to(proposal.max_pdu_bytes)
            link.send(proposal.acceptance)
            answer_requests(link, proposal.syntaxes, sender, self._handlers.on_store)
            released = True
        except LinkBrokenError as error:
            log.info("The association with %a broke off: %s", sender.title, error)
            raise
        finally:
            self._free_places.release()
            self._handlers.on_end(sender, released)
        link.send(A_RELEASE_RP().encode())


def _has_memory_for_a_thread() -> bool:
    try:
        mmap.mmap(-1, _THREAD_BYTES, flags=mmap.MAP_PRIVATE).close()
    except OSError:
        return False
    return True
