"""Takes objects from the network to the disk. No database write lies on this path."""

import logging
import shutil
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from pynetdicom.association import Association

from dicomnode.imaging.parsing import DAMAGE
from dicomnode.network.acceptor import Received
from dicomnode.node import metrics
from dicomnode.node.context import NodeContext
from dicomnode.node.receiving.arrivals import (
    Arrival,
    AssociationEnded,
    Event,
    Sender,
    Unread,
    read_arrival,
    series_mark,
)
from dicomnode.node.storage.spool import SpoolEntry, SpoolWriter

# PS3.4 B.2.3
SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
_MAX_KNOWN_SERIES = 1000

log = logging.getLogger(__name__)


@dataclass
class _Incoming:
    sender: Sender
    writer: SpoolWriter | None = None
    warned: bool = False
    known_series: dict[object, Arrival] = field(default_factory=dict)


class Intake:
    def __init__(self, node: NodeContext, report: Callable[[Event | Unread], None]) -> None:
        self._node, self._settings, self._spool, self._report = node, node.settings, node.folder.spool, report
        self._incoming: dict[Association, _Incoming] = {}
        self._lock = threading.Lock()

    def admits_address(self, address: str) -> bool:
        known = self._settings.bind.is_loopback or bool(self._settings.titles_at(address))
        if not known:
            log.warning("Refused a connection from %s: the address is not among the [[callers]]", address)
            metrics.REFUSED_ASSOCIATIONS.inc()
        return known

    def admits(self, association: Association) -> bool:
        request = association.requestor.primitive
        assert request is not None
        title, address = request.calling_ae_title, association.requestor.address
        why = self._settings.why_refused(title, address)
        if not why and not self._settings.bind.is_loopback and request.called_ae_title != self._settings.ae_title:
            why = f"it called {request.called_ae_title!a}"
        if why:
            log.warning("Refused %a at %s: %s", title, address, why)
            metrics.REFUSED_ASSOCIATIONS.inc()
        return not why

    def on_store(self, association: Association, received: Received) -> int:
        if (incoming := self._incoming.get(association)) is None:
            incoming = _Incoming(Sender(association.requestor.ae_title, association.requestor.address))
            with self._lock:
                self._incoming[association] = incoming
        status = self._take(incoming, received)
        metrics.OBJECTS.labels(f"{status:04X}").inc()
        return status

    def _take(self, incoming: _Incoming, received: Received) -> int:
        """The first image of each series is read before it is answered. The others need only be on disk."""
        content, at = received.content, self._node.clock()
        mark = (received.sop_class_uid, series_mark(content))
        try:
            if like := incoming.known_series.get(mark):
                self._report(Unread(like, at, self._append(incoming, content, at, is_image=True)))
                return SUCCESS
            try:
                arrival = read_arrival(incoming.sender, at, content)
            except DAMAGE as error:
                log.warning("Refused an unreadable object from %a (%s)", incoming.sender.title, type(error).__name__)
                return CANNOT_UNDERSTAND
            if arrival is None:
                return SUCCESS
            is_image = arrival.header.sop_class_uid in self._node.pipeline.sop_classes
            if is_image or arrival.rejects is not None:
                arrival = arrival.spooled_as(self._append(incoming, content, at, is_image))
        except OSError as error:
            if not incoming.warned:
                log.error("Cannot write to the spool: %s", error.strerror)
            incoming.warned = True
            return OUT_OF_RESOURCES
        if is_image and mark[1] and not arrival.header.frames and len(incoming.known_series) < _MAX_KNOWN_SERIES:
            incoming.known_series[mark] = arrival
        self._report(arrival)
        return SUCCESS

    def _append(self, incoming: _Incoming, content: bytes, at: float, is_image: bool) -> SpoolEntry:
        # What is left is for results, the database and rejection notes.
        if is_image and not has_room(self._node, len(content)):
            raise OSError(0, f"less than min_free_mb, {self._settings.min_free_mb} MB, is free")
        incoming.writer = incoming.writer or SpoolWriter(self._spool, incoming.sender.title, incoming.sender.address)
        return incoming.writer.append(content, at)

    def open_files(self) -> set[Path]:
        with self._lock:
            return {one.writer.path for one in self._incoming.values() if one.writer}

    def close_ended(self) -> None:
        """An association's threads end however the association does, and nothing can be stored after that."""
        with self._lock:
            over = [one for one in self._incoming if not one.is_alive() and not one.dul.is_alive()]
            ended = {one: self._incoming.pop(one) for one in over}
        for association, incoming in ended.items():
            if incoming.writer:
                incoming.writer.close()
            self._report(AssociationEnded(incoming.sender, association.is_released))


def has_room(node: NodeContext, for_bytes: int = 0) -> bool:
    return shutil.disk_usage(node.settings.data_dir).free - for_bytes >= node.settings.min_free_mb << 20
