"""Received objects, appended to one plain tar for each association.

A member is named by its place in the file and its CRC-32, which every read checks. Its owner is the calling AE title,
its group is the sender's address, and its date is the time of arrival.
"""

import contextlib
import errno
import io
import os
import secrets
import tarfile
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from dicomnode.errors import NodeError
from dicomnode.node.storage.durable import sync_folder

_BLOCK = tarfile.BLOCKSIZE
_CHUNK_BYTES = 1 << 20
# A member's group number says whether `pull` fetched it. Release 0.1.0 left it at 0.
_GROUP_NUMBERS = {None: 0, False: 1, True: 2}
_PULLED_BY_GROUP = {number: pulled for pulled, number in _GROUP_NUMBERS.items()}
_sync_data = getattr(os, "fdatasync", os.fsync)


class SpoolDamagedError(NodeError):
    """The spool no longer holds an object as it was received."""


def end_of(offset: int, size: int) -> int:
    """Where the next member starts, after content at this offset."""
    return offset + size + -size % _BLOCK


@dataclass(frozen=True)
class SpoolEntry:
    """Where one object lies in the spool."""

    path: Path
    offset: int
    size: int

    @property
    def end(self) -> int:
        """Where the next member starts."""
        return end_of(self.offset, self.size)

    def open(self) -> IO[bytes]:
        """The object, once its checksum is verified. A large one is not held in memory. Raises SpoolDamagedError."""
        try:
            with self.path.open("rb") as file:
                file.seek(self.offset - _BLOCK)
                name = file.read(_BLOCK).partition(b"\0")[0]
                first_chunk = file.read(min(self.size, _CHUNK_BYTES))
                checksum = zlib.crc32(first_chunk)
                for start in range(_CHUNK_BYTES, self.size, _CHUNK_BYTES):
                    checksum = zlib.crc32(file.read(min(self.size - start, _CHUNK_BYTES)), checksum)
                is_whole = file.tell() == self.offset + self.size
        except FileNotFoundError as error:
            raise SpoolDamagedError(f"the spool file {self.path.name} is missing") from error
        except OSError as error:
            if error.errno != errno.EIO:
                raise
            raise SpoolDamagedError(f"the disk cannot read the spool file {self.path.name}") from error
        if not is_whole or name != _member_name(self.offset, checksum).encode():
            raise SpoolDamagedError(f"an object in the spool file {self.path.name} is damaged")
        return io.BytesIO(first_chunk) if self.size <= _CHUNK_BYTES else self.open_unchecked()

    def open_unchecked(self) -> IO[bytes]:
        """Whatever lies there now. It serves to tell which study a damaged object was part of."""
        return io.BufferedReader(_Window(self))

    def is_intact(self) -> bool:
        """Whether the object can still be read as it was received."""
        try:
            self.open().close()
        except SpoolDamagedError:
            return False
        return True


class _Window(io.RawIOBase):
    """One member of a tar, as a file of its own."""

    def __init__(self, entry: SpoolEntry) -> None:
        self.name = str(entry.path)
        self._entry = entry
        self._position = 0
        self._file = entry.path.open("rb", buffering=0)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._entry.size}
        self._position = max(origins[whence] + offset, 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        left = max(self._entry.size - self._position, 0)
        self._file.seek(self._entry.offset + self._position)
        count = self._file.readinto(memoryview(buffer)[:left]) or 0
        self._position += count
        return count

    def close(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()
        super().close()


@dataclass(frozen=True)
class Recovered:
    """A member that was found in the spool, with what its tar header says."""

    entry: SpoolEntry
    caller: str
    address: str
    received_at: float
    pulled: bool | None


def _member_name(offset: int, checksum: int) -> str:
    return f"{offset // _BLOCK - 1:09d}-{checksum:08x}.dcm"


class SpoolWriter:
    """Writes the tar of one association."""

    def __init__(self, folder: Path, caller: str, address: str) -> None:
        self.path = folder / f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}-{secrets.token_hex(6)}.tar"
        self._caller = caller
        self._address = address
        self._end = 0
        self._descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            sync_folder(folder)
        except OSError:
            self.close()
            raise

    def append(self, pieces: Iterable[bytes], received_at: float, pulled: bool | None = None) -> SpoolEntry:
        """Returns once the object is on disk. After any error, the file is as it was before."""
        offset = self._end + _BLOCK
        size = 0
        checksum = 0
        last_piece = b""
        try:
            for piece in pieces:
                self._write(last_piece, offset + size - len(last_piece))
                last_piece = piece
                size += len(piece)
                checksum = zlib.crc32(piece, checksum)
            header = self._header(_member_name(offset, checksum), size, received_at, pulled)
            ending = last_piece + bytes(-size % _BLOCK)
            if len(last_piece) == size:
                # Most images come in one piece, and each further write would let another thread in.
                self._write(header + ending, self._end)
            else:
                self._write(ending, offset + size - len(last_piece))
                self._write(header, self._end)
            _sync_data(self._descriptor)
        except BaseException:
            os.ftruncate(self._descriptor, self._end)
            raise
        self._end = end_of(offset, size)
        return SpoolEntry(self.path, offset, size)

    def take_back(self, last: SpoolEntry) -> None:
        """Removes the object that was appended last."""
        os.ftruncate(self._descriptor, last.offset - _BLOCK)
        self._end = last.offset - _BLOCK

    def close(self) -> None:
        """A tar without a member is deleted."""
        os.close(self._descriptor)
        if self._end == 0:
            self.path.unlink(missing_ok=True)

    def _header(self, name: str, size: int, received_at: float, pulled: bool | None) -> bytes:
        member = tarfile.TarInfo(name)
        member.size = size
        member.mtime = int(received_at)
        member.mode = 0o600
        member.uname = self._caller
        member.gname = self._address[:32]
        member.gid = _GROUP_NUMBERS[pulled]
        return member.tobuf(tarfile.USTAR_FORMAT)

    def _write(self, content: bytes, position: int) -> None:
        written = 0
        while written < len(content):
            written += os.pwrite(self._descriptor, memoryview(content)[written:], position + written)


def blank(entries: Sequence[SpoolEntry]) -> None:
    """Overwrites members of one file with zeros. Their checksums then fail, so they are never read again."""
    with contextlib.suppress(FileNotFoundError), entries[0].path.open("r+b") as file:
        file_size = file.seek(0, io.SEEK_END)
        for entry in entries:
            file.seek(entry.offset)
            end = min(entry.offset + entry.size, file_size)
            for start in range(entry.offset, end, _CHUNK_BYTES):
                file.write(bytes(min(end - start, _CHUNK_BYTES)))
        file.flush()
        _sync_data(file.fileno())


def recover(path: Path, start: int) -> Iterator[Recovered]:
    """The members from `start` on, damaged ones too. A torn tail was never acknowledged, and is cut off."""
    with path.open("r+b") as file:
        file_size = file.seek(0, io.SEEK_END)
        end = start
        for position, member in _members(file, start, file_size):
            entry = SpoolEntry(path, position + _BLOCK, member.size)
            if entry.end > file_size or (entry.end == file_size and not entry.is_intact()):
                break
            yield Recovered(entry, member.uname, member.gname, member.mtime, _PULLED_BY_GROUP.get(member.gid))
            end = entry.end
        if end < file_size:
            file.truncate(end)


def _members(file: IO[bytes], position: int, file_size: int) -> Iterator[tuple[int, tarfile.TarInfo]]:
    """Past a damaged header, the next member is found again by its name, which gives its own place."""
    while position < file_size:
        file.seek(position)
        block = file.read(_BLOCK)
        member = None
        if block.startswith(b"%09d-" % (position // _BLOCK)):
            with contextlib.suppress(tarfile.HeaderError):
                member = tarfile.TarInfo.frombuf(block, "utf-8", "replace")
        if member is None:
            position += _BLOCK
        else:
            yield position, member
            position = end_of(position + _BLOCK, member.size)
