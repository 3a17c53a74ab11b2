"""The layout of a node's data folder."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from dicomnode.errors import NodeError
from dicomnode.node.durable import sync_folder, write_files

FORMAT_VERSION = 1


@dataclass(frozen=True)
class DataFolder:
    root: Path

    @property
    def spool(self) -> Path:
        return self.root / "spool"

    @property
    def database(self) -> Path:
        return self.root / "index.sqlite"

    def result(self, result_id: int) -> Path:
        return self.root / "results" / str(result_id)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Creates the folder if need be, and keeps a second node out of it."""
        version_file = self.root / "format-version"
        try:
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = (self.root / "lock").open("w")
        except OSError as error:
            raise NodeError(f"data_dir: cannot use {self.root}: {error.strerror}") from error
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError as error:
                raise NodeError(f"another node is running on the data folder {self.root}") from error
            found = version_file.read_text().strip() if version_file.exists() else ""
            if found not in ("", str(FORMAT_VERSION)):
                raise NodeError(f"{self.root} has format version {found}; this release reads version {FORMAT_VERSION}")
            for folder in (self.spool, self.root / "results"):
                folder.mkdir(mode=0o700, exist_ok=True)
            if not found:
                write_files(self.root, {version_file.name: f"{FORMAT_VERSION}\n".encode()})
            sync_folder(self.root)
            yield
