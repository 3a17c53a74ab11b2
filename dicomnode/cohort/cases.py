"""Finds the cases in a folder. Their files are listed on disk, so that memory does not grow with a cohort."""

import hashlib
import json
import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path, PurePosixPath

from dicomnode.imaging import limits
from dicomnode.imaging.files import File, list_files
from dicomnode.imaging.parsing import DAMAGE, read_study_uid
from dicomnode.result_context import derived_uid

_IMAGE_FILE = r"\.(?:nii|nii\.gz|mha|mhd)"
NOTHING_READABLE = "there is no readable DICOM file"


@dataclass(frozen=True)
class Case:
    name: str
    """Of its output folder."""
    source: str
    files: list[File] = field(default_factory=list)
    volumes: dict[str, File] = field(default_factory=dict)
    fault: str | None = None

    @property
    def stamp(self) -> str:
        files = [(file.name, file.stamp) for file in (*self.files, *self.volumes.values())]
        return hashlib.sha256(repr((self.source, files, self.fault)).encode()).hexdigest()


def _folder_name(source: str) -> str:
    """Readable, and different for different sources."""
    plain = re.sub(r"[^\w.-]+", "_", source, flags=re.ASCII).strip("._")[-80:]
    taken = plain != source or plain.endswith(".csv") or not plain
    return f"{plain}-{hashlib.sha256(source.encode()).hexdigest()[:8]}" if taken else plain


def find_exams(path: Path, volume_names: Mapping[str, str], leave_out: Path | None = None) -> list[Case]:
    """Image files make one exam if they share a folder and the start of their names, as `7_t2w.mha` and `7_adc.mha`."""
    if not path.is_dir():
        siblings = [File(one.name, str(one), "") for one in sorted(path.parent.iterdir())]
        return [
            case for case in _exams(siblings, volume_names) if path.name in (one.name for one in case.volumes.values())
        ]
    return _exams((file for file in list_files(path, leave_out) if file.member is None), volume_names)


def is_image_file(path: Path) -> bool:
    return path.is_file() and bool(re.search(f"{_IMAGE_FILE}$", path.name, re.IGNORECASE))


def _exams(files: Iterable[File], volume_names: Mapping[str, str]) -> list[Case]:
    found: dict[str, dict[str, list[File]]] = defaultdict(lambda: defaultdict(list))
    for file in files:
        for name, pattern in volume_names.items():
            if match := re.fullmatch(rf"(?:(.*)[/_ .-])?(?:{pattern}){_IMAGE_FILE}", file.name, re.IGNORECASE):
                found[match[1] or "exam"][name].append(file)
    cases = []
    for source, by_name in found.items():
        faults = [
            f"{' and '.join(one.name for one in own)} are both named as the {name}"
            for name, own in by_name.items()
            if own[1:]
        ]
        if (first := next(iter(volume_names))) not in by_name:
            faults.append(f"no file is named as the {first}")
        volumes = {name: own[0] for name, own in by_name.items()}
        cases.append(Case(_folder_name(source), source, volumes=volumes, fault=next(iter(faults), None)))
    return cases


class Catalogue:
    """The studies of a folder by Study Instance UID, then each subfolder or zip in which nothing is readable."""

    def __init__(self, files: Iterable[File], is_export: bool) -> None:
        """An export with a DICOMDIR has folders of other things, which are no broken cases."""
        # With no name it is a temporary file, which SQLite removes however the process ends.
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.executescript(
            "CREATE TABLE files (uid, name, file, why); CREATE INDEX by_uid ON files (uid);"
            "CREATE TABLE inhabited (folder PRIMARY KEY); CREATE TABLE broken (source PRIMARY KEY, why);"
        )
        for file in files:
            self._add(file)
        for name, why in self._database.execute(
            "SELECT name, why FROM files WHERE uid IS NULL ORDER BY why IS NULL, rowid"
        ):
            source = next((folder for folder in _lineage(name)[:-1] if not self._is_inhabited(folder)), None)
            source = source or (name if name.lower().endswith(".zip") else None)
            if source and (why or not (is_export or "/" in source or source.startswith((".", "__")))):
                reason = f"{NOTHING_READABLE} ({name}: {why})" if why else NOTHING_READABLE
                self._database.execute("INSERT OR IGNORE INTO broken VALUES (?, ?)", (source, reason))

    @property
    def has_studies(self) -> bool:
        return self._database.execute("SELECT 1 FROM files WHERE uid NOT NULL").fetchone() is not None

    def __len__(self) -> int:
        counts = "SELECT (SELECT count(DISTINCT uid) FROM files) + (SELECT count(*) FROM broken)"
        return int(self._database.execute(counts).fetchone()[0])

    def __iter__(self) -> Iterator[Case]:
        for (uid,) in self._database.execute(
            "SELECT uid FROM files WHERE uid NOT NULL GROUP BY uid ORDER BY min(rowid)"
        ):
            rows = self._database.execute(
                "SELECT file FROM files WHERE uid = ? LIMIT ?", (uid, limits.MAX_IMAGES_A_STUDY + 1)
            )
            files = [File(*json.loads(text)) for (text,) in rows]
            shared = [
                folder
                for folder in _lineage(files[0].name)[:-1]
                if all(one.name.startswith(f"{folder}/") for one in files)
            ]
            # A UID is header text, so only a well-formed one may name a folder.
            name = uid if re.fullmatch(r"[0-9][0-9.]{0,63}", uid) else derived_uid(uid)
            yield Case(str(name), shared[-1] if shared else ".", files)
        for source, why in self._database.execute("SELECT source, why FROM broken ORDER BY source"):
            yield Case(f"unreadable-{_folder_name(source)}", source, fault=why)

    def damaged(self) -> Iterator[str]:
        yield from (
            f"{name}: {why}" for name, why in self._database.execute("SELECT name, why FROM files WHERE why NOT NULL")
        )

    def _add(self, file: File) -> None:
        uid = why = None
        try:
            with file.open() as opened:
                uid = read_study_uid(opened)
            self._database.executemany("INSERT OR IGNORE INTO inhabited VALUES (?)", zip(_lineage(file.name)[:-1]))
        except DAMAGE as error:
            why = file.why_unreadable(error)
        self._database.execute("INSERT INTO files VALUES (?, ?, ?, ?)", (uid, file.name, json.dumps(file), why))

    def _is_inhabited(self, folder: str) -> bool:
        return self._database.execute("SELECT 1 FROM inhabited WHERE folder = ?", (folder,)).fetchone() is not None


def _lineage(name: str) -> list[str]:
    """`a/b/c` gives `a`, `a/b` and `a/b/c`."""
    return list(accumulate(PurePosixPath(name).parts, lambda above, part: f"{above}/{part}"))
