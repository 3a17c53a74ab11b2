"""Finds the DICOM studies of a cohort. The list of files is kept on disk, so memory does not grow with the cohort."""

import json
import re
import sqlite3
from collections.abc import Iterable, Iterator
from itertools import accumulate
from pathlib import PurePosixPath
from typing import NamedTuple

from dicomnode.cohort.cases import NOTHING_READABLE, BrokenCase, StudyCase, folder_name
from dicomnode.imaging import limits
from dicomnode.imaging.files import File
from dicomnode.imaging.parsing import DamagedObjectError, read_study_uid
from dicomnode.result_context import derived_uid

_TABLES = """
CREATE TABLE files (uid, name, file, fault);
CREATE INDEX by_uid ON files (uid);
CREATE TABLE folders_with_studies (folder PRIMARY KEY);
CREATE TABLE broken (source PRIMARY KEY, fault);
"""


class SortedFile(NamedTuple):
    """A file with the study that it belongs to. A file of another kind has neither a UID nor a fault."""

    file: File
    study_uid: str | None
    fault: str | None


def sort_file(file: File) -> SortedFile:
    """Read just enough of a file to know its study."""
    try:
        with file.open() as opened:
            return SortedFile(file, read_study_uid(opened), None)
    except (DamagedObjectError, OSError) as error:
        return SortedFile(file, None, file.why_unreadable(error))


class Catalogue:
    """The studies of a folder by Study Instance UID, and then each subfolder or zip in which nothing is readable."""

    def __init__(self, files: Iterable[SortedFile], is_export: bool) -> None:
        """An export with a DICOMDIR has folders of other things, such as a viewer. Those are not broken cases."""
        # A database with no name is a temporary file, which SQLite removes however the process ends.
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.executescript(_TABLES)
        for file in files:
            self._add(file)
        without_study = "SELECT name, fault FROM files WHERE uid IS NULL ORDER BY fault IS NULL, rowid"
        for name, fault in self._database.execute(without_study):
            source = self._source_without_study(name)
            if source and (fault or _looks_like_a_case(source, is_export)):
                reason = f"{NOTHING_READABLE} ({name}: {fault})" if fault else NOTHING_READABLE
                self._database.execute("INSERT OR IGNORE INTO broken VALUES (?, ?)", (source, reason))

    @property
    def has_studies(self) -> bool:
        """Whether any DICOM file was readable."""
        return self._database.execute("SELECT 1 FROM files WHERE uid NOT NULL").fetchone() is not None

    def __len__(self) -> int:
        counts = "SELECT (SELECT count(DISTINCT uid) FROM files) + (SELECT count(*) FROM broken)"
        return int(self._database.execute(counts).fetchone()[0])

    def __iter__(self) -> Iterator[StudyCase | BrokenCase]:
        in_order_found = "SELECT uid FROM files WHERE uid NOT NULL GROUP BY uid ORDER BY min(rowid)"
        for (uid,) in self._database.execute(in_order_found):
            yield self.case(uid)
        for source, fault in self._database.execute("SELECT source, fault FROM broken ORDER BY source"):
            yield BrokenCase(f"unreadable-{folder_name(source)}", source, fault)

    def case(self, uid: str) -> StudyCase:
        """The study with this Study Instance UID, which must be in the catalogue."""
        # One file past the limit is enough for the study to be refused when it is read.
        limit = limits.MAX_IMAGES_A_STUDY + 1
        rows = self._database.execute("SELECT file FROM files WHERE uid = ? LIMIT ?", (uid, limit))
        files = [File(*json.loads(text)) for (text,) in rows]
        source = "."
        for folder in _folders_above(files[0].name):
            if all(file.name.startswith(f"{folder}/") for file in files):
                source = folder
        # A UID is header text, so only a well-formed one may name a folder.
        name = uid if re.fullmatch(r"[0-9][0-9.]{0,63}", uid) else str(derived_uid(uid))
        return StudyCase(name, source, uid, files)

    def damaged(self) -> Iterator[str]:
        """A line for each damaged file, with the cause."""
        for name, fault in self._database.execute("SELECT name, fault FROM files WHERE fault NOT NULL"):
            yield f"{name}: {fault}"

    def _add(self, entry: SortedFile) -> None:
        name = entry.file.name
        row = (entry.study_uid, name, json.dumps(entry.file), entry.fault)
        self._database.execute("INSERT INTO files VALUES (?, ?, ?, ?)", row)
        if entry.study_uid:
            folders = [(folder,) for folder in _folders_above(name)]
            self._database.executemany("INSERT OR IGNORE INTO folders_with_studies VALUES (?)", folders)

    def _source_without_study(self, name: str) -> str | None:
        """The highest folder above a file in which there is no study, or else the file itself if it is a zip."""
        for folder in _folders_above(name):
            if not self._database.execute("SELECT 1 FROM folders_with_studies WHERE folder = ?", (folder,)).fetchone():
                return folder
        return name if name.lower().endswith(".zip") else None


def _looks_like_a_case(source: str, is_export: bool) -> bool:
    """A visible folder at the top of a cohort was meant as a case, even if it holds no DICOM file at all."""
    is_hidden = source.startswith((".", "__"))
    return not is_export and not is_hidden and "/" not in source


def _folders_above(name: str) -> list[str]:
    """`a/b/c` gives `a` and `a/b`."""
    return list(accumulate(PurePosixPath(name).parts[:-1], lambda above, part: f"{above}/{part}"))
