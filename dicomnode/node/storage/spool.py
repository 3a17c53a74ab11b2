"""Received objects, appended as they came to one plain tar for each association.

A member is named by its CRC-32, has the calling AE title as its owner, the sender's address as its group, and
the time of arrival as its date.
"""

import contextlib
import io
import os
import secrets
import tarfile
import time
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from dicomnode.node.storage.durable import sync_folder

_BLOCK = tarfile.BLOCKSIZE
_sync_data = getattr(os, "fdatasync", os.fsync)


def end_of(offset: int, size: int) -> int:
    return offset + size + -size % _BLOCK


@dataclass(frozen=True)
class SpoolEntry:
    path: Path
    offset: int
    size: int

    @property
    def end(self) -> int:
        """Where the next member starts."""
        return end_of(self.offset, self.size)

    def open(self) -> IO[bytes]:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            return io.BytesIO(file.read(self.size))


@dataclass(frozen=True)
class Recovered:
    entry: SpoolEntry
    caller: str
    address: str
    received_at: float


def _member_name(position: int, content: bytes) -> str:
    return f"{position // _BLOCK:09d}-{zlib.crc32(content):08x}.dcm"


class SpoolWriter:
    def __init__(self, folder: Path, caller: str, address: str) -> None:
        self.path = folder / f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}-{secrets.token_hex(6)}.tar"
        self._caller, self._address, self._end = caller, address, 0
        self._descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        sync_folder(folder)

    def append(self, content: bytes, received_at: float) -> SpoolEntry:
        """Returns once the object is on disk. After an OSError the file is as it was before."""
        member = tarfile.TarInfo(_member_name(self._end, content))
        member.size, member.mtime, member.mode, member.uname = len(content), int(received_at), 0o600, self._caller
        member.gname = self._address[:32]
        entry = SpoolEntry(self.path, self._end + _BLOCK, len(content))
        remaining = memoryview(member.tobuf(tarfile.USTAR_FORMAT) + content + bytes(-len(content) % _BLOCK))
        try:
            while remaining:
                remaining = remaining[os.pwrite(self._descriptor, remaining, entry.end - len(remaining)) :]
            _sync_data(self._descriptor)
        except OSError:
            os.ftruncate(self._descriptor, self._end)
            raise
        self._end = entry.end
        return entry

    def close(self) -> None:
        os.close(self._descriptor)
        if self._end == 0:
            self.path.unlink(missing_ok=True)


def blank(entries: Sequence[SpoolEntry]) -> None:
    """Overwrites members of one file with zeros. Their checksums then fail, so they are never read again."""
    with contextlib.suppress(FileNotFoundError), entries[0].path.open("r+b") as file:
        for entry in entries:
            file.seek(entry.offset)
            file.write(bytes(entry.size))


def recover(path: Path, start: int) -> Iterator[Recovered]:
    """The whole members from `start` on. A torn tail was never acknowledged, and is cut off."""
    with path.open("r+b") as file:
        position, size = start, path.stat().st_size
        while position < size:
            file.seek(position)
            try:
                member = tarfile.TarInfo.frombuf(file.read(_BLOCK), "utf-8", "replace")
            except tarfile.HeaderError:
                break
            entry = SpoolEntry(path, position + _BLOCK, member.size)
            if entry.end <= size and member.name == _member_name(position, file.read(member.size)):
                yield Recovered(entry, member.uname, member.gname, member.mtime)
            elif entry.end >= size:
                break
            position = entry.end
        # Damage in the middle of a file is no torn tail, so what follows it is left for an administrator.
        file.seek(position)
        if b"ustar\x0000" not in file.read()[_BLOCK:]:
            file.truncate(position)
