"""Takes objects from the network to the disk. No database write lies on this path."""

import io
import logging
import shutil
import ssl
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path

from pydicom.uid import KeyObjectSelectionDocumentStorage

from dicomnode.errors import where_it_failed
from dicomnode.imaging.instance import Instance
from dicomnode.imaging.parsing import DamagedObjectError
from dicomnode.network.acceptor import Received, Rejection, Sender, UnacceptableObjectError
from dicomnode.network.causes import describe_os_error
from dicomnode.network.link import LinkBrokenError
from dicomnode.network.listener import AccessPolicy, Handlers, Listener
from dicomnode.network.statuses import CANNOT_UNDERSTAND, OUT_OF_RESOURCES, PROCESSING_FAILURE, SUCCESS
from dicomnode.node import metrics
from dicomnode.node.context import NodeContext
from dicomnode.node.receiving.arrivals import (
    OUTLINE_CLASSES,
    Arrival,
    AssociationEnded,
    Event,
    ObjectKind,
    Unread,
    is_own_result,
    read_arrival,
    read_refused,
    series_mark,
)
from dicomnode.node.storage.spool import SpoolDamagedError, SpoolEntry, SpoolWriter

_MAX_KNOWN_SERIES = 1000
# A note is parsed whole. This holds the references to some 50,000 images.
_MAX_NOTE_BYTES = 8 << 20

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Tally:
    """How often callers were turned away for one reason, and when last."""

    count: int
    last_at: float


class _LowOnSpaceError(Exception):
    """The free space has fallen to min_free_mb."""


@dataclass
class _Incoming:
    """What intake keeps while an association is open."""

    sender: Sender
    writer: SpoolWriter | None = None
    logged_reasons: set[str] = field(default_factory=set)
    known_series: dict[tuple[str, bytes | None], Arrival] = field(default_factory=dict)
    """An image of each series so far, by its class and its series mark."""


class Intake:
    """Decides who may send, spools what they send, and reports each object."""

    def __init__(self, node: NodeContext, report: Callable[[Event | Unread], None]) -> None:
        self._node = node
        self._settings = node.settings
        self._report = report
        self._kept_classes = {*node.pipeline.sop_classes, *OUTLINE_CLASSES, KeyObjectSelectionDocumentStorage}
        self._incoming: dict[Sender, _Incoming] = {}
        self._turned_away: dict[Rejection, Tally] = {}
        self._lock = threading.Lock()
        # The header of a large object can take much memory, so one is read at a time.
        self._reading_large_object = threading.Lock()

    def listen(self, tls: ssl.SSLContext | None) -> Listener:
        """Opens the node's DICOM port."""
        settings = self._settings
        policy = AccessPolicy(
            self._admits_address, self._check_titles, tls, settings.max_associations, settings.idle_timeout_s
        )
        return Listener((str(settings.bind), settings.port), Handlers(self.store, self.end, self._on_rejection), policy)

    def store(self, sender: Sender, received: Received) -> int:
        """Takes one object, and returns the C-STORE status. With SUCCESS, an object that is kept is on disk."""
        with self._lock:
            incoming = self._incoming.setdefault(sender, _Incoming(sender))
        status = SUCCESS
        try:
            self._take(incoming, received)
        except DamagedObjectError:
            status = self._refuse(incoming, received, CANNOT_UNDERSTAND, "it is not a readable DICOM object")
        except UnacceptableObjectError as error:
            status = self._refuse(incoming, received, CANNOT_UNDERSTAND, str(error))
        except (_LowOnSpaceError, SpoolDamagedError) as error:
            status = self._refuse(incoming, received, OUT_OF_RESOURCES, str(error))
        except OSError as error:
            status = self._refuse(incoming, received, OUT_OF_RESOURCES, describe_os_error(error))
        except MemoryError:
            status = self._refuse(incoming, received, OUT_OF_RESOURCES, "there is not enough memory")
        except LinkBrokenError:
            raise
        except Exception as error:  # noqa: BLE001 - its study must not go on as if it were whole
            log.error("Could not take an object: %s", where_it_failed(error))
            status = self._refuse(incoming, received, PROCESSING_FAILURE, "it caused an internal error")
        metrics.OBJECTS.labels(f"{status:04X}").inc()
        return status

    def end(self, sender: Sender, released: bool) -> None:
        """Closes the spool file of an association that has ended."""
        with self._lock:
            incoming = self._incoming.pop(sender, None)
        if incoming is None:
            return
        self._report(AssociationEnded(sender, released))
        if incoming.writer:
            incoming.writer.close()

    def open_files(self) -> set[Path]:
        """The spool files that may still grow."""
        with self._lock:
            return {incoming.writer.path for incoming in self._incoming.values() if incoming.writer}

    def turned_away(self) -> dict[Rejection, Tally]:
        """The callers that were not let in since the start, by the reason."""
        with self._lock:
            return dict(self._turned_away)

    def _admits_address(self, address: str) -> bool:
        return self._settings.bind.is_loopback or bool(self._settings.titles_at(address))

    def _check_titles(self, sender: Sender, called_title: str) -> Rejection | None:
        if self._settings.why_refused(sender.title, sender.address):
            return Rejection.CALLING_TITLE
        if not self._settings.bind.is_loopback and called_title != self._settings.ae_title:
            return Rejection.CALLED_TITLE
        return None

    def _on_rejection(self, sender: Sender, rejection: Rejection) -> None:
        cause = rejection.meaning
        if rejection is Rejection.CALLING_TITLE:
            cause = self._settings.why_refused(sender.title, sender.address) or cause
        caller = ascii(sender.title) if sender.title else "a caller"
        log.warning("Refused %s at %s: %s", caller, sender.address, cause)
        metrics.REFUSED_ASSOCIATIONS.inc()
        with self._lock:
            earlier = self._turned_away.get(rejection, Tally(0, 0))
            self._turned_away[rejection] = Tally(earlier.count + 1, self._node.clock())

    def _take(self, incoming: _Incoming, received: Received) -> None:
        """The first image of each series is read before it is answered. The others need only be on disk."""
        # A request that names no class is judged by its data set.
        if received.sop_class_uid and received.sop_class_uid not in self._kept_classes:
            self._drop(incoming, received)
            return
        mark = series_mark(received.start)
        series = (received.sop_class_uid, mark)
        if series in incoming.known_series:
            entry = self._spool(incoming, received)
            self._report(Unread(incoming.known_series[series], self._node.clock(), entry, self._is_pulled(received)))
            return
        if received.rest is None:
            arrival = self._read_then_spool(incoming, received)
        else:
            arrival = self._spool_then_read(incoming, received)
        if arrival is None:
            return
        is_single_slice = arrival.kind is ObjectKind.IMAGE and not arrival.header.frames
        if is_single_slice and mark and len(incoming.known_series) < _MAX_KNOWN_SERIES:
            incoming.known_series[series] = arrival
        self._report(replace(arrival, at=self._node.clock(), pulled=self._is_pulled(received)))

    def _is_pulled(self, received: Received) -> bool:
        return received.move_originator == self._settings.ae_title

    def _drop(self, incoming: _Incoming, received: Received) -> None:
        """Only its start is read, to list its study. The node's own results and unreadable objects leave no trace."""
        try:
            header = Instance.from_opener(partial(io.BytesIO, received.start)).header
        except (DamagedObjectError, MemoryError):
            return
        if not is_own_result(header):
            pulled = self._is_pulled(received)
            self._report(Arrival(incoming.sender, self._node.clock(), header, "", ObjectKind.DROPPED, pulled=pulled))

    def _read_then_spool(self, incoming: _Incoming, received: Received) -> Arrival | None:
        arrival = self._judged(read_arrival(incoming.sender, self._node.clock(), io.BytesIO(received.start)))
        if arrival is None or arrival.kind is ObjectKind.DROPPED:
            return arrival
        received = received._replace(sop_class_uid=arrival.header.sop_class_uid)
        return replace(arrival, entry=self._spool(incoming, received))

    def _spool_then_read(self, incoming: _Incoming, received: Received) -> Arrival | None:
        entry = self._spool(incoming, received)
        is_kept = False
        try:
            with self._reading_large_object, entry.open() as file:
                arrival = self._judged(read_arrival(incoming.sender, self._node.clock(), file))
            is_kept = arrival is not None and arrival.kind is not ObjectKind.DROPPED
        finally:
            if not is_kept:
                self._writer(incoming).take_back(entry)
        if arrival is None or not is_kept:
            return arrival
        return replace(arrival, entry=entry)

    def _judged(self, arrival: Arrival | None) -> Arrival | None:
        """The data set may name another class than its request did."""
        if arrival and arrival.header.sop_class_uid not in self._kept_classes:
            return replace(arrival, kind=ObjectKind.DROPPED)
        return arrival

    def _spool(self, incoming: _Incoming, received: Received) -> SpoolEntry:
        is_note = received.sop_class_uid == KeyObjectSelectionDocumentStorage
        pieces = _of_a_note(received) if is_note else self._while_there_is_room(received)
        # No file is made for an object that is refused at once.
        first_piece = next(pieces)
        return self._writer(incoming).append(
            chain([first_piece], pieces), self._node.clock(), self._is_pulled(received)
        )

    def _writer(self, incoming: _Incoming) -> SpoolWriter:
        if incoming.writer is None:
            incoming.writer = SpoolWriter(self._node.folder.spool, incoming.sender.title, incoming.sender.address)
        return incoming.writer

    def _while_there_is_room(self, received: Received) -> Iterator[bytes]:
        """What min_free_mb keeps free is for results, the database and rejection notes."""
        for piece in received.pieces():
            if not has_room(self._node, len(piece)):
                raise _LowOnSpaceError(f"less than min_free_mb, {self._settings.min_free_mb} MB, is free on the disk")
            yield piece

    def _refuse(self, incoming: _Incoming, received: Received, status: int, reason: str) -> int:
        if reason not in incoming.logged_reasons:
            incoming.logged_reasons.add(reason)
            log.error("Refused an object from %a: %s", incoming.sender.title, reason)
        refused = read_refused(incoming.sender, self._node.clock(), io.BytesIO(received.start), reason)
        if refused:
            self._report(replace(refused, sop_instance_uid=refused.sop_instance_uid or received.sop_instance_uid))
        return status


def _of_a_note(received: Received) -> Iterator[bytes]:
    size = 0
    for piece in received.pieces():
        size += len(piece)
        if size > _MAX_NOTE_BYTES:
            raise UnacceptableObjectError(f"it is a key object note of more than {_MAX_NOTE_BYTES >> 20} MiB")
        yield piece


def has_room(node: NodeContext, for_bytes: int = 0) -> bool:
    """Whether min_free_mb would stay free on the disk of the data folder."""
    return shutil.disk_usage(node.settings.data_dir).free - for_bytes >= node.settings.min_free_mb << 20
