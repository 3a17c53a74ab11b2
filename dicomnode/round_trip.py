"""Plays the scanner and the PACS towards a node, for `demo` and `replay --via`."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import Self, TypeVar

from pydicom import Dataset
from pynetdicom import evt

from dicomnode import network
from dicomnode.errors import NodeError
from dicomnode.imaging.parsing import DAMAGE
from dicomnode.imaging.study import Study
from dicomnode.settings import Destination

Found = TypeVar("Found")


class Inbox:
    """A storage SCP that keeps what it receives in memory."""

    def __init__(self, title: str, address: tuple[str, int]) -> None:
        self.received: list[Dataset] = []
        self._arrived = threading.Condition()
        self._server = network.listen(title, address, self._on_store)
        self.port = self._server.server_address[1]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._server.ae.shutdown()

    def _on_store(self, event: evt.Event) -> int:
        dataset = event.dataset
        dataset.file_meta = event.file_meta
        with self._arrived:
            self.received.append(dataset)
            self._arrived.notify_all()
        return 0

    def wait_for(self, read: Callable[[Dataset], Found | None], timeout_s: float) -> Found | None:
        """The first thing that `read` makes of a received object, or None when the time is up."""
        deadline, seen = time.monotonic() + timeout_s, 0
        with self._arrived:
            while self._arrived.wait_for(lambda: len(self.received) > seen, deadline - time.monotonic()):  # noqa: B023
                if (found := read(self.received[seen])) is not None:
                    return found
                seen += 1
        return None


def read_for_sending(study: Study) -> list[Dataset]:
    try:
        return [instance.read() for instance in study.instances]
    except DAMAGE as error:
        raise NodeError(f"an image of the study is damaged: {error}") from error


def send_study(datasets: Sequence[Dataset], node: Destination, calling_title: str) -> None:
    for outcome, detail in network.store(datasets, node, calling_title):
        if outcome is not network.Outcome.STORED:
            raise NodeError(f"cannot send to {node}: {detail}")
