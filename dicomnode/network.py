"""C-STORE in both directions, as the node, `demo` and `replay` all need it."""

import logging
import socket
from collections.abc import Callable, Iterator, Sequence
from enum import StrEnum
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from pydicom import Dataset
from pydicom.uid import AllTransferSyntaxes, ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import AE, build_context, evt
from pynetdicom.association import Association
from pynetdicom.presentation import AllStoragePresentationContexts
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]
from pynetdicom.transport import ThreadedAssociationServer

from dicomnode.errors import NodeError
from dicomnode.imaging.limits import MAX_OBJECT_BYTES, OBJECT_TOO_LARGE
from dicomnode.settings import Destination

MAX_ASSOCIATIONS = 64
IDLE_TIMEOUT_S = 120
_MAX_PDU_BYTES = 1 << 20
_CONNECT_TIMEOUT_S = 10
_ANSWER_TIMEOUT_S = 60

_UNCOMPRESSED = [ExplicitVRLittleEndian, ImplicitVRLittleEndian]
# In order of preference. Explicit VR keeps the types of private tags, and no sender is asked to compress.
_ACCEPTED_SYNTAXES = list(dict.fromkeys([*_UNCOMPRESSED, *AllTransferSyntaxes]))
_SERVED_CLASSES = {Verification, *(context.abstract_syntax for context in AllStoragePresentationContexts)}

log = logging.getLogger(__name__)


class Outcome(StrEnum):
    STORED = "stored"
    REFUSED = "refused"
    """Sending it again would change nothing."""
    TRY_AGAIN = "try again"


class Answer(NamedTuple):
    outcome: Outcome
    detail: str = ""


def _without_delay(event: evt.Event) -> None:
    """Nagle's algorithm would hold back each small answer for tens of milliseconds."""
    connection: Any = event.assoc.dul.socket
    connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def listen(
    title: str,
    address: tuple[str, int],
    on_store: Callable[[evt.Event], int],
    admit: Callable[[Association], bool] = lambda association: True,
) -> ThreadedAssociationServer:
    """Answers C-ECHO and C-STORE on a thread for each association. `admit` sees each request first."""

    def on_request(event: evt.Event) -> None:
        association = event.assoc
        if admit(association):
            # Offering every storage class up front costs a deep copy of them all for each association.
            asked = {context.abstract_syntax for context in association.requestor.requested_contexts}
            association.acceptor.supported_contexts = [
                build_context(str(sop_class), list(_ACCEPTED_SYNTAXES)) for sop_class in asked & _SERVED_CLASSES
            ]
        else:
            association.acse.send_reject(0x01, 0x01, 0x03)  # PS3.8 9.3.4: permanent, calling title not recognised
            association.kill()

    unanswered_bytes: WeakKeyDictionary[Association, int] = WeakKeyDictionary()

    def on_data(event: evt.Event) -> None:
        """pynetdicom gathers a whole object in memory before any handler sees it."""
        unanswered_bytes[event.assoc] = size = unanswered_bytes.get(event.assoc, 0) + len(event.data)
        if size > MAX_OBJECT_BYTES + _MAX_PDU_BYTES:
            log.warning("Cut off an object from %a: %s", event.assoc.requestor.ae_title, OBJECT_TOO_LARGE)
            connection: Any = event.assoc.dul.socket
            connection.close()

    def on_answer(event: evt.Event) -> None:
        unanswered_bytes[event.assoc] = 0

    entity = AE(title)
    entity.add_supported_context(Verification)
    entity.maximum_pdu_size = _MAX_PDU_BYTES
    entity.maximum_associations = MAX_ASSOCIATIONS
    entity.network_timeout = IDLE_TIMEOUT_S
    handlers: list[Any] = [
        (evt.EVT_CONN_OPEN, _without_delay),
        (evt.EVT_REQUESTED, on_request),
        (evt.EVT_DATA_RECV, on_data),
        (evt.EVT_DATA_SENT, on_answer),
        (evt.EVT_C_STORE, on_store),
    ]
    try:
        server = entity.start_server(address, block=False, evt_handlers=handlers)
    except OSError as error:
        raise NodeError(f"cannot listen on {address[0]} port {address[1]}: {error.strerror}") from error
    assert server is not None
    assert server.socket is not None
    server.socket.listen(MAX_ASSOCIATIONS)  # The default backlog of 5 drops senders that connect together.
    return server


def store(datasets: Sequence[Dataset], destination: Destination, calling_title: str) -> Iterator[Answer]:
    """Sends over one association, and yields an answer for each object as it goes."""
    entity = AE(calling_title)
    entity.connection_timeout, entity.dimse_timeout = _CONNECT_TIMEOUT_S, _ANSWER_TIMEOUT_S
    for sop_class, syntax in {(one.SOPClassUID, one.file_meta.TransferSyntaxUID) for one in datasets}:
        entity.add_requested_context(sop_class, _UNCOMPRESSED if syntax in _UNCOMPRESSED else syntax)
    handlers: list[Any] = [(evt.EVT_CONN_OPEN, _without_delay)]
    try:
        association = entity.associate(
            destination.host, destination.port, ae_title=destination.ae_title, evt_handlers=handlers
        )
    except OSError as error:
        yield from [Answer(Outcome.TRY_AGAIN, f"cannot reach the host: {error.strerror}")] * len(datasets)
        return
    try:
        for dataset in datasets:
            yield _store_one(association, dataset)
    finally:
        association.release()


def _store_one(association: Association, dataset: Dataset) -> Answer:
    refused_classes = {context.abstract_syntax for context in association.rejected_contexts}
    not_taken = Answer(Outcome.REFUSED, f"it does not accept {dataset.SOPClassUID.name}")
    if not association.is_established:
        if refused_classes and not association.accepted_contexts:
            return not_taken
        why = "it rejected the association; check both AE titles" if association.is_rejected else "it does not answer"
        return Answer(Outcome.TRY_AGAIN, why)
    try:
        status = association.send_c_store(dataset).get("Status")
    except ValueError:
        return not_taken if dataset.SOPClassUID in refused_classes else Answer(Outcome.REFUSED, "it cannot be encoded")
    except RuntimeError:
        status = None
    if status is None:
        return Answer(Outcome.TRY_AGAIN, "the association broke off")
    # PS3.4 B.2.3: Bxxx are warnings. 0111 is a duplicate, so an earlier try got through.
    if status in (0x0000, 0x0111) or status >> 12 == 0xB:
        return Answer(Outcome.STORED)
    final = status == 0x0122 or status >> 8 == 0xA9
    return Answer(Outcome.REFUSED if final else Outcome.TRY_AGAIN, f"it answered with status {status:04X}")
