"""Takes objects from the network to the disk. No database write lies on this path."""

import io
import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pynetdicom import evt
from pynetdicom.association import Association

from dicomnode.imaging.header import Header, content_digest, read_header
from dicomnode.imaging.parsing import DAMAGE, parse
from dicomnode.imaging.values import text
from dicomnode.node.spool import SpoolEntry, SpoolWriter
from dicomnode.result_context import MANUFACTURER
from dicomnode.settings import Settings

# PS3.4 B.2.3
SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Arrival:
    association: object
    caller: str
    at: float
    header: Header
    digest: str
    entry: SpoolEntry | None
    """None for an object that was dropped, as the pipeline has no use for its class."""


@dataclass(frozen=True)
class AssociationEnded:
    association: object
    released: bool


Event = Arrival | AssociationEnded


class Intake:
    def __init__(
        self,
        settings: Settings,
        spool: Path,
        sop_classes: frozenset[str],
        clock: Callable[[], float],
        report: Callable[[Event], None],
    ) -> None:
        self._settings, self._spool, self._sop_classes = settings, spool, sop_classes
        self._clock, self._report = clock, report
        self._writers: dict[Association, SpoolWriter] = {}
        self._lock = threading.Lock()

    def admit(self, association: Association) -> bool:
        request = association.requestor.primitive
        assert request is not None
        title, address = request.calling_ae_title, association.requestor.address
        why = self._settings.why_refused(title, address)
        if not why and not self._settings.bind.is_loopback and request.called_ae_title != self._settings.ae_title:
            why = f"it called {request.called_ae_title!a}"
        if why:
            log.warning("Refused %a at %s: %s", title, address, why)
        return not why

    def on_store(self, event: evt.Event) -> int:
        return self.receive(event.assoc, event.assoc.requestor.ae_title, event.encoded_dataset())

    def receive(self, association: Association, caller: str, content: bytes) -> int:
        try:
            dataset = parse(io.BytesIO(content))
            header = read_header(dataset)
            digest = content_digest(dataset, header)
        except DAMAGE as error:
            log.warning("Refused an unreadable object from %a (%s)", caller, type(error).__name__)
            return CANNOT_UNDERSTAND
        if text(dataset, "Manufacturer") == MANUFACTURER:
            return SUCCESS  # One of our own results, routed back.
        at, entry = self._clock(), None
        if header.sop_class_uid in self._sop_classes:
            try:
                entry = self._writer(association, caller).append(content, at)
            except OSError as error:
                log.error("Cannot write to the spool: %s", error.strerror)
                return OUT_OF_RESOURCES
        self._report(Arrival(association, caller, at, header, digest, entry))
        return SUCCESS

    def _writer(self, association: Association, caller: str) -> SpoolWriter:
        if association not in self._writers:
            writer = SpoolWriter(self._spool, caller)
            with self._lock:
                self._writers[association] = writer
        return self._writers[association]

    def close_ended(self) -> None:
        """An association's thread ends however the association does, and nothing can be stored after that."""
        with self._lock:
            ended = {one: self._writers.pop(one) for one in list(self._writers) if not one.is_alive()}
        for association, writer in ended.items():
            writer.close()
            self._report(AssociationEnded(association, association.is_released))
