"""The layout of a node's data folder."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from dicomnode.errors import NodeError
from dicomnode.node.storage.durable import sync_folder, write_files

FORMAT_VERSION = 1
_VERSION_FILE = "format-version"


@dataclass(frozen=True)
class DataFolder:
    root: Path

    @property
    def spool(self) -> Path:
        return self.root / "spool"

    @property
    def database(self) -> Path:
        return self.root / "index.sqlite"

    @property
    def results(self) -> Path:
        return self.root / "results"

    def result(self, result_id: int) -> Path:
        return self.results / str(result_id)

    def require_existing(self) -> None:
        if not self._has_format():
            raise NodeError(f"no node has run on {self.root}; give its data folder with --data-dir or --config")

    def is_claimed(self) -> bool:
        try:
            with (self.root / "lock").open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except (BlockingIOError, FileNotFoundError) as error:
            return isinstance(error, BlockingIOError)
        return False

    def _has_format(self) -> bool:
        path = self.root / _VERSION_FILE
        found = path.read_text().strip() if path.exists() else ""
        if found not in ("", str(FORMAT_VERSION)):
            raise NodeError(f"{self.root} has format version {found}; this release reads version {FORMAT_VERSION}")
        return bool(found)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Creates the folder if need be, and keeps a second node out of it."""
        try:
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            # A folder that holds other things is not ours to close.
            if not any(self.root.iterdir()) and self.root.stat().st_uid == os.geteuid():
                self.root.chmod(0o700)
            lock = (self.root / "lock").open("w")
        except OSError as error:
            raise NodeError(f"data_dir: cannot use {self.root}: {error.strerror}") from error
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError as error:
                raise NodeError(f"another node is running on the data folder {self.root}") from error
            found = self._has_format()
            for folder in (self.spool, self.results):
                folder.mkdir(mode=0o700, exist_ok=True)
            if not found:
                write_files(self.root, {_VERSION_FILE: f"{FORMAT_VERSION}\n".encode()})
            sync_folder(self.root)
            yield
