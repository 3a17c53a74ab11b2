"""Studies in a folder or a zip."""

import io
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO, NamedTuple, Self

from dicomnode.errors import NodeError, UsageError
from dicomnode.imaging import limits
from dicomnode.imaging.instance import Instance
from dicomnode.imaging.parsing import DamagedObjectError, NotDicomError
from dicomnode.imaging.study import Study

_DICOM_SUFFIXES = (".dcm", ".ima")
_ENCRYPTED_FLAG = 0x1


class SeveralStudiesError(NodeError):
    """Where only one was expected."""


class File(NamedTuple):
    """A file on disk, or a member of a zip."""

    name: str
    """Within what was given."""
    path: str
    stamp: str
    """Changes with the content."""
    member: int | None = None
    """Its place in the zip at `path`."""
    fault: str | None = None

    def open(self) -> IO[bytes]:
        """Raises DamagedObjectError, or the disk's OSError."""
        if self.fault:
            raise DamagedObjectError(self.fault)
        if self.member is None:
            return Path(self.path).open("rb")
        archive = _archive(self.path, self.stamp)
        member = archive.infolist()[self.member]
        if member.file_size > limits.MAX_OBJECT_BYTES:
            raise DamagedObjectError(limits.OBJECT_TOO_LARGE)
        if member.flag_bits & _ENCRYPTED_FLAG:
            raise DamagedObjectError("the zip needs a password")
        # Reading seeks backwards, which would make a compressed stream start again.
        try:
            with archive.open(member) as file:
                return io.BytesIO(file.read(member.file_size))
        except NotImplementedError as error:
            raise DamagedObjectError("the zip is packed by a method that cannot be read; unpack it first") from error
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise DamagedObjectError("the zip is damaged") from error

    def why_unreadable(self, error: Exception) -> str | None:
        """None for a file of another kind."""
        if isinstance(error, NotDicomError) and not self.name.lower().endswith(_DICOM_SUFFIXES):
            return None
        if isinstance(error, OSError):
            return f"the system cannot read it ({error.strerror})"
        return str(error)


@dataclass(frozen=True)
class Contents:
    """What a folder or a zip holds."""

    path: Path
    studies: list[Study]
    unreadable: list[str]
    """A line for each damaged DICOM file, with the cause. Files of other kinds are passed over."""

    def with_studies(self) -> Self:
        """Raises NodeError if there are none."""
        if not self.studies:
            cause = f" ({self.unreadable[0]})" if self.unreadable else ""
            raise NodeError(f"{self.path} holds no readable DICOM file{cause}")
        return self


def read_studies(path: Path, files: Iterable[File] | None = None, only_one: bool = False) -> Contents:
    """Reads the headers of all files at a path, or of those given."""
    by_study: dict[str, list[Instance]] = defaultdict(list)
    unreadable = []
    for file in list_files(path) if files is None else files:
        try:
            instance = Instance.from_opener(file.open)
        except (DamagedObjectError, OSError) as error:
            why = file.why_unreadable(error)
            if why:
                unreadable.append(f"{file.name}: {why}")
            continue
        instances = by_study[instance.header.study_uid]
        instances.append(instance)
        if only_one and len(by_study) > 1:
            raise SeveralStudiesError(f"{path} holds several studies")
        if len(instances) > limits.MAX_IMAGES_A_STUDY:
            raise NodeError(f"{path}: {limits.TOO_MANY_IMAGES}")
    return Contents(path, [Study.of(instances) for instances in by_study.values()], unreadable)


def list_files(path: Path, leave_out: Path | None = None) -> Iterator[File]:
    """With the members of the zips in a folder. `leave_out` is a folder within it."""
    if not path.exists():
        raise UsageError(f"{path} does not exist")
    leave_out = leave_out and leave_out.resolve()
    files = _walk(path, "", 0, leave_out) if path.is_dir() else _members(path, "")
    for file in files:
        name = file.name.rpartition("/")[2]
        if name.upper() != "DICOMDIR" and not name.startswith("._"):
            yield file


def _walk(folder: Path, prefix: str, depth: int, leave_out: Path | None) -> Iterator[File]:
    """Links to folders are followed, so the limit on depth also ends a loop of them."""
    if depth > limits.MAX_FOLDER_DEPTH:
        raise NodeError(f"{folder} lies more than {limits.MAX_FOLDER_DEPTH} folders deep, or in a loop of links")
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        name = prefix + entry.name.encode(errors="backslashreplace").decode()
        try:
            if entry.is_file():
                yield from _files_at(entry, name)
            elif entry.is_dir() and entry.resolve() != leave_out:
                yield from _walk(entry, f"{name}/", depth + 1, leave_out)
        except PermissionError as error:
            yield File(name, str(entry), "", fault=error.strerror)


def _files_at(path: Path, name: str) -> list[File]:
    if not name.lower().endswith(".zip"):
        return [File(name, str(path), _stamp(path))]
    try:
        return _members(path, f"{name}/")
    except NodeError as error:
        return [File(name, str(path), _stamp(path), fault=str(error).replace(str(path), "it"))]


def _stamp(path: Path) -> str:
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns}"


@lru_cache(maxsize=4)
def _archive(path: str, stamp: str) -> zipfile.ZipFile:
    return zipfile.ZipFile(path)


def _members(path: Path, prefix: str) -> list[File]:
    stamp = _stamp(path)
    try:
        members = _archive(str(path), stamp).infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise NodeError(f"{path} is neither a folder nor a readable zip") from error
    unpacked_bytes = sum(member.file_size for member in members)
    if unpacked_bytes > max(limits.MAX_OBJECT_BYTES, limits.MAX_ZIP_EXPANSION * path.stat().st_size):
        raise NodeError(f"{path} unpacks to more than {limits.MAX_ZIP_EXPANSION} times its size")
    return sorted(
        File(prefix + member.filename, str(path), stamp, index)
        for index, member in enumerate(members)
        if not member.is_dir()
    )
