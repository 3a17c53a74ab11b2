"""The kinds of case in a cohort. Each case gets one output folder and one row in the table of studies."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

from dicomnode.imaging.files import File
from dicomnode.imaging.sidecars import sidecars
from dicomnode.system.content_key import content_key

NOTHING_READABLE = "there is no readable DICOM file"

_LONGEST_NAME = 80
_TABLE_SUFFIXES = (".csv", ".xlsx")


@dataclass(frozen=True)
class _Named:
    name: str
    """The name of its output folder."""
    source: str
    """Where it lies in the cohort's folder."""


@dataclass(frozen=True)
class StudyCase(_Named):
    """The DICOM files that share one Study Instance UID."""

    study_uid: str
    files: list[File]

    @property
    def stamp(self) -> str:
        """Changes when a file is added, removed or changed."""
        return content_key(self.source, [(file.name, file.stamp) for file in self.files])


@dataclass(frozen=True)
class ExamCase(_Named):
    """An exam in NIfTI or MHA files."""

    volumes: dict[str, File]
    """By the names in `Pipeline.volume_names`."""

    @property
    def paths(self) -> dict[str, Path]:
        """The file of each volume."""
        return {name: Path(file.path) for name, file in self.volumes.items()}

    @property
    def stamp(self) -> str:
        """Changes when an image file or one of its sidecar files is added, removed or changed."""
        images = [(file.name, file.stamp) for file in self.volumes.values()]
        beside = [sidecar for path in self.paths.values() for sidecar in sidecars(path) if sidecar.exists()]
        return content_key(self.source, images, [(path.name, path.stat().st_mtime_ns) for path in beside])


@dataclass(frozen=True)
class BrokenCase(_Named):
    """A folder, zip or exam from which no study can be read."""

    fault: str

    @property
    def stamp(self) -> str:
        """Changes with the fault."""
        return content_key(self.source, self.fault)


Case = StudyCase | ExamCase | BrokenCase


def folder_name(source: str) -> str:
    """A safe and readable name. Different sources get different names, and none is the name of a table."""
    name = re.sub(r"[^\w.-]+", "_", source, flags=re.ASCII).strip("._")[-_LONGEST_NAME:]
    if name and name == source and not name.endswith(_TABLE_SUFFIXES):
        return name
    return f"{name}-{hashlib.sha256(source.encode()).hexdigest()[:8]}"
