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
from dicomnode.imaging.instance import DAMAGE, Instance, Opener
from dicomnode.imaging.study import Study

MAX_OBJECT_BYTES = 1 << 30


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
    return Contents(path, [Study.of(found) for found in instances.values()], unreadable)


def _files(path: Path) -> Iterator[tuple[str, Opener]]:
    if path.is_dir():
        for file in sorted(path.rglob("*")):
            if file.is_file():
                yield str(file.relative_to(path)), partial(_open_file, file)
        return
    if not path.exists():
        raise UsageError(f"{path} does not exist")
    try:
        archive = zipfile.ZipFile(path)
    except zipfile.BadZipFile as error:
        raise NodeError(f"{path} is neither a folder nor a readable zip") from error
    for member in sorted(archive.infolist(), key=lambda member: member.filename):
        if not member.is_dir():
            yield member.filename, partial(_open_member, archive, member)


def _open_file(path: Path) -> IO[bytes]:
    return path.open("rb")


def _open_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    if member.file_size > MAX_OBJECT_BYTES:
        raise ValueError(f"it unpacks to more than {MAX_OBJECT_BYTES >> 20} MiB")
    # pydicom seeks backwards, which makes a compressed stream start again.
    return io.BytesIO(archive.read(member))
