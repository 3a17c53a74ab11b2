"""Associations that this side opens, and C-STORE over them."""

import socket
import ssl
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pydicom import Dataset
from pydicom.uid import UID, ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.dimse import DIMSEServiceProvider

from dicomnode.errors import NodeError
from dicomnode.network.answers import ANSWER_TIMEOUT_S, CONNECT_TIMEOUT_S, Answer, Outcome, answer_to
from dicomnode.network.listener import without_logging
from dicomnode.settings.peers import Peer

UNCOMPRESSED = [ExplicitVRLittleEndian, ImplicitVRLittleEndian]

Kind = tuple[str, str]
"""A SOP class and a transfer syntax."""


class UnreachableError(NodeError):
    """No association came about."""


class _Answers(DIMSEServiceProvider):
    def get_msg(self, block: bool = False) -> Any:
        """On a busy machine the association's idle loop can take an answer that the sender is waiting for."""
        return super().get_msg(block) if block else (None, None)


def _on_connect(event: evt.Event) -> None:
    association: Any = event.assoc
    association.dimse = _Answers(association)
    without_logging(association)
    association.dul.socket.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # Or a peer that stops reading would hold the sender for ever.
    association.dul.socket.socket.settimeout(ANSWER_TIMEOUT_S)


@contextmanager
def associated(
    peer: Peer, calling_title: str, kinds: Iterable[Kind], tls: ssl.SSLContext | None = None
) -> Iterator[Association]:
    """If the peer takes none of the kinds, the association has ended, and its rejected contexts say so."""
    entity = AE(calling_title)
    entity.connection_timeout, entity.dimse_timeout = CONNECT_TIMEOUT_S, ANSWER_TIMEOUT_S
    for sop_class, syntax in dict.fromkeys(kinds):
        entity.add_requested_context(sop_class, UNCOMPRESSED if syntax in UNCOMPRESSED else syntax)
    handlers: list[Any] = [(evt.EVT_CONN_OPEN, _on_connect)]
    try:
        association = entity.associate(
            peer.host,
            peer.port,
            ae_title=peer.ae_title,
            evt_handlers=handlers,
            tls_args=(tls, peer.host) if tls else None,
        )
    except (OSError, UnicodeError) as error:
        raise UnreachableError(f"cannot reach the host: {getattr(error, 'strerror', error)}") from error
    if association.is_rejected:
        raise UnreachableError("it rejected the association; check both AE titles")
    if not association.is_established and not association.rejected_contexts:
        raise UnreachableError("it does not answer" + (", or TLS failed" if tls else ""))
    try:
        yield association
    finally:
        association.release()


def kind_of(dataset: Dataset) -> Kind:
    return dataset.SOPClassUID, dataset.file_meta.TransferSyntaxUID


def store(association: Association, dataset: Dataset) -> Answer:
    sop_class = UID(dataset.SOPClassUID)
    if sop_class not in {context.abstract_syntax for context in association.accepted_contexts}:
        return Answer(Outcome.REFUSED, f"it does not accept {sop_class.name}")
    try:
        status = association.send_c_store(dataset).get("Status")
    except ValueError:
        return Answer(Outcome.REFUSED, f"it does not accept {sop_class.name} in this encoding")
    except RuntimeError:
        status = None
    return Answer(Outcome.TRY_AGAIN, "the association broke off") if status is None else answer_to(status)


def send_study(datasets: Sequence[Dataset], node: Peer, calling_title: str, tls: ssl.SSLContext | None = None) -> None:
    try:
        with associated(node, calling_title, map(kind_of, datasets), tls) as association:
            for outcome, detail in (store(association, dataset) for dataset in datasets):
                if outcome is not Outcome.STORED:
                    raise NodeError(detail)
    except NodeError as error:
        raise NodeError(f"cannot send to {node}: {error}") from error
