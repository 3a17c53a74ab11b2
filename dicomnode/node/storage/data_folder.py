"""The layout of a node's data folder."""

import fcntl
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from dicomnode.errors import NodeError
from dicomnode.node.storage.durable import sync_folder, write_files

FORMAT_VERSION = 2
_READABLE_VERSIONS = ("1", "2")


@dataclass(frozen=True)
class DataFolder:
    """Where a node keeps its images, results and index."""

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

    @property
    def routing(self) -> Path:
        return self.root / "routing.json"

    @property
    def faults(self) -> Path:
        return self.root / "faults.json"

    @property
    def id_file(self) -> Path:
        return self.root / "folder-id"

    @property
    def _version_file(self) -> Path:
        return self.root / "format-version"

    @property
    def _lock_file(self) -> Path:
        return self.root / "lock"

    def result(self, result_id: int) -> Path:
        """Only its manifest says whose result is there."""
        return self.results / str(result_id)

    def read_id(self) -> str:
        """The random name by which a database knows its own data folder."""
        return self.id_file.read_text().strip()

    def is_set_up(self) -> bool:
        """Whether a node has started on it."""
        return self.routing.exists()

    def require_existing(self) -> None:
        """Raises NodeError unless it is a data folder that this release can read."""
        if not self._format_version():
            raise NodeError(f"no node has run on {self.root}; give its data folder with --data-dir or --config")

    def is_claimed(self) -> bool:
        """Whether a node is running on it."""
        try:
            with self._lock_file.open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            return False
        return False

    def claimed_at(self) -> float:
        """When a node last started on it."""
        return self._lock_file.stat().st_mtime

    def replace_file(self, path: Path, content: bytes) -> None:
        """Writes one of its small files, so that a reader finds either the old content or the new."""
        part = path.with_name(f"{path.name}.part")
        write_files(self.root, {part.name: content})
        part.replace(path)
        sync_folder(self.root)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Creates the folder if need be, and keeps a second node out of it."""
        try:
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            # A folder that holds other things is not ours to close.
            if not any(self.root.iterdir()) and self.root.stat().st_uid == os.geteuid():
                self.root.chmod(0o700)
            lock = self._lock_file.open("a")
        except OSError as error:
            raise NodeError(f"data_dir: cannot use {self.root}: {error.strerror}") from error
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError as error:
                raise NodeError(f"another node is running on the data folder {self.root}") from error
            self._lock_file.touch()
            self._set_up()
            yield

    def _set_up(self) -> None:
        found = self._format_version()
        for folder in (self.spool, self.results):
            folder.mkdir(mode=0o700, exist_ok=True)
        if not self.id_file.exists():
            self.replace_file(self.id_file, f"{secrets.token_hex(16)}\n".encode())
        if found != str(FORMAT_VERSION):
            self.replace_file(self._version_file, f"{FORMAT_VERSION}\n".encode())
        self.faults.unlink(missing_ok=True)
        sync_folder(self.root)

    def _format_version(self) -> str:
        """Empty if no node has run on it."""
        found = self._version_file.read_text().strip() if self._version_file.exists() else ""
        if found and found not in _READABLE_VERSIONS:
            raise NodeError(f"{self.root} has format version {found}; this release reads version {FORMAT_VERSION}")
        return found
