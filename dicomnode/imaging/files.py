"""Studies in a folder or a zip."""

import io
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO, NamedTuple, Self

from pydicom.errors import InvalidDicomError

from dicomnode.errors import NodeError, UsageError
from dicomnode.imaging import limits
from dicomnode.imaging.instance import Instance
from dicomnode.imaging.parsing import DAMAGE
from dicomnode.imaging.study import Study


class SeveralStudiesError(NodeError):
    """Where only one was expected."""


class File(NamedTuple):
    name: str
    """Within what was given."""
    path: str
    stamp: str
    """Changes with the content."""
    member: int | None = None
    """Its place in the zip at `path`."""
    fault: str | None = None

    def open(self) -> IO[bytes]:
        if self.fault:
            raise ValueError(self.fault)
        if self.member is None:
            return Path(self.path).open("rb")
        archive = _archive(self.path, self.stamp)
        member = archive.infolist()[self.member]
        if member.file_size > limits.MAX_OBJECT_BYTES:
            raise ValueError(limits.OBJECT_TOO_LARGE)
        # pydicom seeks backwards, which makes a compressed stream start again.
        with archive.open(member) as file:
            return io.BytesIO(file.read(member.file_size))

    def why_unreadable(self, error: Exception) -> str | None:
        """None for a file of another kind."""
        if not isinstance(error, InvalidDicomError):
            return str(error) or f"it is damaged ({type(error).__name__})"
        return "it is not a DICOM file" if self.name.lower().endswith((".dcm", ".ima")) else None


@dataclass(frozen=True)
class Contents:
    path: Path
    studies: list[Study]
    unreadable: list[str]
    """A line for each damaged DICOM file, with the cause. Files of other kinds are passed over."""

    def with_studies(self) -> Self:
        if not self.studies:
            cause = f" ({self.unreadable[0]})" if self.unreadable else ""
            raise NodeError(f"{self.path} holds no readable DICOM file{cause}")
        return self


def read_studies(path: Path, files: Iterable[File] | None = None, only_one: bool = False) -> Contents:
    instances: dict[str, list[Instance]] = defaultdict(list)
    unreadable = []
    for file in list_files(path) if files is None else files:
        try:
            instance = Instance.from_opener(file.open)
        except DAMAGE as error:
            unreadable += [f"{file.name}: {why}"] if (why := file.why_unreadable(error)) else []
            continue
        instances[instance.header.study_uid].append(instance)
        if only_one and len(instances) > 1:
            raise SeveralStudiesError(f"{path} holds several studies")
        if len(instances[instance.header.study_uid]) > limits.MAX_IMAGES_A_STUDY:
            raise NodeError(f"{path}: {limits.TOO_MANY_IMAGES}")
    return Contents(path, [Study.of(found) for found in instances.values()], unreadable)


def list_files(path: Path, leave_out: Path | None = None) -> Iterator[File]:
    """With the members of the zips in a folder. `leave_out` is a folder within it."""
    if not path.exists():
        raise UsageError(f"{path} does not exist")
    found = _walk(path, "", 0, leave_out.resolve() if leave_out else None) if path.is_dir() else _members(path, "")
    for file in found:
        name = file.name.rpartition("/")[2]
        if name.upper() != "DICOMDIR" and not name.startswith("._"):
            yield file


def _walk(folder: Path, prefix: str, depth: int, leave_out: Path | None) -> Iterator[File]:
    """Links to folders are followed, so the limit on depth also ends a loop of them."""
    if depth > limits.MAX_FOLDER_DEPTH:
        raise NodeError(f"{folder} lies more than {limits.MAX_FOLDER_DEPTH} folders deep, or in a loop of links")
    for entry in sorted(folder.iterdir()):
        name = prefix + entry.name.encode(errors="backslashreplace").decode()
        try:
            if entry.is_dir():
                yield from _walk(entry, f"{name}/", depth + 1, leave_out) if entry.resolve() != leave_out else ()
            elif entry.is_file():
                yield from (
                    _members_or_fault(entry, name)
                    if entry.suffix.lower() == ".zip"
                    else [File(name, str(entry), _stamp(entry))]
                )
        except PermissionError as error:
            yield File(name, str(entry), "", fault=error.strerror)


def _stamp(path: Path) -> str:
    found = path.stat()
    return f"{found.st_size} {found.st_mtime_ns}"


@lru_cache(maxsize=4)
def _archive(path: str, stamp: str) -> zipfile.ZipFile:
    return zipfile.ZipFile(path)


def _members_or_fault(path: Path, name: str) -> list[File]:
    try:
        return _members(path, f"{name}/")
    except NodeError as error:
        return [File(name, str(path), _stamp(path), fault=str(error).replace(str(path), "it"))]


def _members(path: Path, prefix: str) -> list[File]:
    try:
        members = _archive(str(path), stamp := _stamp(path)).infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise NodeError(f"{path} is neither a folder nor a readable zip") from error
    unpacked = sum(member.file_size for member in members)
    if unpacked > max(limits.MAX_OBJECT_BYTES, limits.MAX_ZIP_EXPANSION * path.stat().st_size):
        raise NodeError(f"{path} unpacks to more than {limits.MAX_ZIP_EXPANSION} times its size")
    return sorted(File(prefix + one.filename, str(path), stamp, n) for n, one in enumerate(members) if not one.is_dir())
