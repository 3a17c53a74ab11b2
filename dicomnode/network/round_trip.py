"""Plays the scanner and the PACS towards a node, for `demo` and `replay --via`."""

import io
import threading
import time
from collections.abc import Callable
from typing import Self, TypeVar

from pydicom import Dataset, dcmread

from dicomnode.errors import NodeError
from dicomnode.imaging.parsing import DAMAGE
from dicomnode.imaging.study import Study
from dicomnode.network.acceptor import Received
from dicomnode.network.listener import AccessPolicy, listen

Found = TypeVar("Found")


class Inbox:
    """A storage SCP that keeps what it receives in memory."""

    def __init__(self, title: str, address: tuple[str, int], door: AccessPolicy | None = None) -> None:
        self.received: list[Dataset] = []
        self._arrived = threading.Condition()
        self._server = listen(title, address, self._on_store, door)
        self.port = self._server.port

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._server.close()

    def _on_store(self, association: object, received: Received) -> int:
        dataset = dcmread(io.BytesIO(received.content))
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
