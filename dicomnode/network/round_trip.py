"""Plays the scanner and the PACS towards a node, for `demo` and `replay --via`."""

import io
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self, TypeVar

from pydicom import Dataset, dcmread

from dicomnode.errors import NodeError
from dicomnode.imaging.parsing import DamagedObjectError
from dicomnode.imaging.study import Study
from dicomnode.network.acceptor import Received, Sender
from dicomnode.network.listener import AccessPolicy, Handlers, Listener
from dicomnode.network.outgoing import Outgoing
from dicomnode.network.statuses import SUCCESS
from dicomnode.settings.peers import Peer

Found = TypeVar("Found")


class Inbox:
    """A storage SCP that keeps what it receives in memory. It answers to any called title."""

    def __init__(self, title: str, address: tuple[str, int], policy: AccessPolicy | None = None) -> None:
        self.received: list[Dataset] = []
        self._arrived = threading.Condition()
        self._listener = Listener(address, Handlers(self._on_store), policy or AccessPolicy())
        self.port = self._listener.port
        self.peer = Peer(ae_title=title, host=address[0], port=self.port)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.close()

    def _on_store(self, sender: Sender, received: Received) -> int:
        dataset = dcmread(io.BytesIO(b"".join(received.pieces())))
        with self._arrived:
            self.received.append(dataset)
            self._arrived.notify_all()
        return SUCCESS

    def wait_for(self, read: Callable[[Dataset], Found | None], timeout_s: float) -> Found | None:
        """The first thing that `read` makes of a received object, or None when the time is up."""
        deadline = time.monotonic() + timeout_s
        position = 0
        with self._arrived:
            while position < len(self.received) or self._arrived.wait(deadline - time.monotonic()):
                for dataset in self.received[position:]:
                    found = read(dataset)
                    if found is not None:
                        return found
                position = len(self.received)
        return None


def files_for_sending(study: Study) -> list[Outgoing]:
    """The objects of a study as they are in their files."""
    objects = []
    with _naming_damage():
        for instance in study.instances:
            with instance.open() as file:
                objects.append(Outgoing.from_file(file.read()))
    return objects


def renewed_for_sending(study: Study) -> tuple[list[Outgoing], dict[str, str]]:
    """The objects of a study under new UIDs, and the new UID for each old one."""
    new_uids: defaultdict[str, str] = defaultdict(lambda: f"2.25.{uuid.uuid4().int}")
    with _naming_damage():
        objects = [outgoing.with_uids(new_uids.__getitem__) for outgoing in files_for_sending(study)]
    return objects, dict(new_uids)


@contextmanager
def _naming_damage() -> Iterator[None]:
    try:
        yield
    except DamagedObjectError as error:
        raise NodeError(f"an image of the study is damaged: {error}") from error
