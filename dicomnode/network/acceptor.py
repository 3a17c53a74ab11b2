"""Subclasses of the parts of a pynetdicom association that receives objects.

pynetdicom polls on two threads every millisecond, and hands each message from one to the other and back. These wait
on the socket instead, and answer a C-STORE on the thread that read it. The protocol stays pynetdicom's.
"""

import logging
import select
import ssl
from collections.abc import Callable
from typing import Any, NamedTuple, cast

from pynetdicom.association import Association
from pynetdicom.dimse import DIMSEServiceProvider
from pynetdicom.dimse_messages import C_STORE_RQ, DIMSEMessage
from pynetdicom.dul import DULServiceProvider
from pynetdicom.pdu_primitives import P_DATA
from pynetdicom.transport import AssociationSocket

from dicomnode.errors import where_it_failed
from dicomnode.imaging import values
from dicomnode.imaging.limits import MAX_OBJECT_BYTES, OBJECT_TOO_LARGE
from dicomnode.network import message_templates

# Some senders ignore the size that was agreed.
_LARGEST_PDU_BYTES = 32 << 20
_IDLE_WAIT_S = 0.1
_SUCCESS, _PROCESSING_FAILURE = 0x0000, 0x0110
_AFFECTED_INSTANCE = 0x00001000
_WHOLE_COMMAND = b"\x03"  # PS3.8 E.2
# PS3.8 9.2: waiting for the request, and established. In these the next move is the sender's.
_SENDERS_TURN = ("Sta2", "Sta6")

log = logging.getLogger(__name__)


class Received(NamedTuple):
    sop_class_uid: str
    content: bytes
    """A PS3.10 file."""


OnStore = Callable[[Association, Received], int]


class Socket(AssociationSocket):
    def recv(self, nr_bytes: int) -> bytearray:
        if nr_bytes > _LARGEST_PDU_BYTES or self.socket is None:
            raise ConnectionAbortedError
        buffer, filled = bytearray(nr_bytes), 0
        with memoryview(buffer) as view:
            while filled < nr_bytes and (count := self.socket.recv_into(view[filled:])):
                filled += count
        return buffer if filled == nr_bytes else buffer[:filled]

    @property
    def ready(self) -> bool:
        return self.wait(0)

    def wait(self, seconds: float) -> bool:
        connection = self.socket
        if connection is None or not self._is_connected:
            return False
        if (descriptor := connection.fileno()) < 0:
            self.event_queue.put("Evt17")
            return False
        poller = select.poll()
        poller.register(descriptor, select.POLLIN)
        return (isinstance(connection, ssl.SSLSocket) and connection.pending() > 0) or bool(poller.poll(1000 * seconds))


class UpperLayer(DULServiceProvider):
    def __init__(self, association: Association) -> None:
        super().__init__(association)
        self._run_loop_delay = 0.0002

    def _is_transport_event(self) -> bool:
        messages = cast(Messages, self.assoc.dimse)
        if self.state_machine.current_state not in _SENDERS_TURN or messages.handed_over or self.event_queue.queue:
            return super()._is_transport_event()
        if ready := cast(Socket, self.socket).wait(_IDLE_WAIT_S):
            self._read_pdu_data()
        return ready

    def send_pdu(self, primitive: Any) -> None:
        super().send_pdu(primitive)
        cast(Messages, self.assoc.dimse).handed_over = False


class Messages(DIMSEServiceProvider):
    def __init__(self, association: Association, on_store: OnStore) -> None:
        super().__init__(association)
        self._on_store, self._gathered_bytes = on_store, 0
        self.handed_over = False
        """A message that is no C-STORE waits for the association's own thread."""

    def get_msg(self, block: bool = False) -> Any:
        news = self.dul.to_user_queue
        with news.not_empty:
            if not news.queue and self.msg_queue.empty():
                news.not_empty.wait(_IDLE_WAIT_S)
        return super().get_msg(block)

    def receive_primitive(self, primitive: P_DATA) -> None:
        self._gathered_bytes += sum(len(data) for _, data in primitive.presentation_data_value_list)
        if self._gathered_bytes > MAX_OBJECT_BYTES:
            log.warning("Cut off an object from %a: %s", self.assoc.requestor.ae_title, OBJECT_TOO_LARGE)
            self.message = None
            cast(Socket, self.dul.socket).close()
            return
        message = self.message = self.message or DIMSEMessage()
        try:
            if not message.decode_msg(primitive, self.assoc):
                return
            self.message, self._gathered_bytes = None, 0
            if isinstance(message, C_STORE_RQ) and message.context_id in self.assoc._accepted_cx:
                self._store(message)
            else:
                self._hand_over(message)
        except Exception:  # noqa: BLE001 - as pynetdicom does, any message that it cannot decode aborts the association
            self.message = None
            self.dul.event_queue.put("Evt19")

    def _hand_over(self, message: DIMSEMessage) -> None:
        self.handed_over, news = True, self.dul.to_user_queue
        self.msg_queue.put((cast(int, message.context_id), cast(Any, message.message_to_primitive())))
        with news.not_empty:
            news.not_empty.notify()

    def _store(self, message: Any) -> None:
        command, context = message.command_set, self.assoc._accepted_cx[message.context_id]
        sop_class, sop_instance = (
            values.text(command, "AffectedSOPClassUID"),
            command.get_item(_AFFECTED_INSTANCE).value,
        )
        sop_instance += bytes(len(sop_instance) % 2)
        content = (
            message_templates.file_header(sop_class, sop_instance, context.transfer_syntax[0])
            + message.data_set.getbuffer()
        )
        # An answer must be possible before anything is stored.
        answer = message_templates.response(sop_class, sop_instance, command.MessageID, _SUCCESS)
        try:
            status = self._on_store(self.assoc, Received(sop_class, content))
        except Exception as error:  # noqa: BLE001 - the sender must learn that it was not stored
            log.error("Could not take an object: %s", where_it_failed(error))
            status = _PROCESSING_FAILURE
        if status != _SUCCESS:
            answer = message_templates.response(sop_class, sop_instance, command.MessageID, status)
        data = P_DATA()
        data.presentation_data_value_list.append((message.context_id, _WHOLE_COMMAND + answer))
        self.dul.send_pdu(data)
