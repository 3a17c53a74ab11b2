"""Studies in a folder or a zip."""

import io
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Self

from pydicom.errors import InvalidDicomError

from dicomnode.errors import NodeError, UsageError
from dicomnode.imaging import limits
from dicomnode.imaging.instance import Instance, Opener
from dicomnode.imaging.parsing import DAMAGE
from dicomnode.imaging.study import Study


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


def read_studies(path: Path) -> Contents:
    instances: dict[str, list[Instance]] = defaultdict(list)
    unreadable = []
    for name, opener in _files(path):
        if Path(name).name.upper() == "DICOMDIR" or Path(name).name.startswith("._"):
            continue
        try:
            instance = Instance.from_opener(opener)
        except InvalidDicomError:
            if name.lower().endswith((".dcm", ".ima")):
                unreadable.append(f"{name}: it is not a DICOM file")
        except DAMAGE as error:
            unreadable.append(f"{name}: {error}")
        else:
            instances[instance.header.study_uid].append(instance)
            if len(instances[instance.header.study_uid]) > limits.MAX_IMAGES_A_STUDY:
                raise NodeError(f"{path}: {limits.TOO_MANY_IMAGES}")
    return Contents(path, [Study.of(found) for found in instances.values()], unreadable)


def _files(path: Path) -> Iterator[tuple[str, Opener]]:
    if path.is_dir():
        yield from ((str(file.relative_to(path)), partial(_open_file, file)) for file in _walk(path, 0))
        return
    if not path.exists():
        raise UsageError(f"{path} does not exist")
    try:
        archive = zipfile.ZipFile(path)
    except zipfile.BadZipFile as error:
        raise NodeError(f"{path} is neither a folder nor a readable zip") from error
    unpacked = sum(member.file_size for member in archive.infolist())
    if unpacked > max(limits.MAX_OBJECT_BYTES, limits.MAX_ZIP_EXPANSION * path.stat().st_size):
        raise NodeError(f"{path} unpacks to more than {limits.MAX_ZIP_EXPANSION} times its size")
    for member in sorted(archive.infolist(), key=lambda member: member.filename):
        if not member.is_dir():
            yield member.filename, partial(_open_member, archive, member)


def _walk(folder: Path, depth: int) -> Iterator[Path]:
    """Links to folders are followed, so the limit on depth also ends a loop of them."""
    if depth > limits.MAX_FOLDER_DEPTH:
        raise NodeError(f"{folder} lies more than {limits.MAX_FOLDER_DEPTH} folders deep, or in a loop of links")
    for entry in sorted(folder.iterdir()):
        if entry.is_dir():
            yield from _walk(entry, depth + 1)
        elif entry.is_file():
            yield entry


def _open_file(path: Path) -> IO[bytes]:
    return path.open("rb")


def _open_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    if member.file_size > limits.MAX_OBJECT_BYTES:
        raise ValueError(limits.OBJECT_TOO_LARGE)
    # pydicom seeks backwards, which makes a compressed stream start again.
    with archive.open(member) as file:
        return io.BytesIO(file.read(member.file_size))
