"""A result on disk. Its folder appears whole or not at all, never changes, and says whose result it is."""

import secrets
import shutil
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel, ValidationError

from dicomnode.errors import NodeError
from dicomnode.node.storage.durable import sync_folder, write_files
from dicomnode.node.storage.manifest import Manifest
from dicomnode.pipeline import F, Pipeline

MANIFEST = "manifest.json"
ANALYSIS = "analysis.bin"
FINDINGS = "findings.json"
REPORT = "report.json"
UNFINISHED_PREFIX = "unfinished-"
UNCLAIMED_PREFIX = "unclaimed-"


class LostResultError(NodeError):
    """A result's files are gone, damaged, or those of another result."""


class _ReportHead(BaseModel):
    study_uid: str
    text: str


def checksum(content: bytes) -> int:
    """What a manifest records of each file."""
    return zlib.crc32(content)


def read_manifest(folder: Path) -> Manifest | None:
    """Whatever manifest a folder holds. None if it is missing or damaged."""
    try:
        return Manifest.model_validate_json((folder / MANIFEST).read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValidationError):
        return None


@dataclass(frozen=True)
class ResultFolder:
    """The files of one result. Each read checks that the bytes are this result's."""

    path: Path
    manifest: Manifest
    """As the index has it."""
    study_uid: str

    def read(self, name: str) -> bytes:
        """Raises LostResultError for a file that is not as it was written."""
        content = self._read_unchecked(name)
        if self.manifest.checksums:
            is_own = checksum(content) == self.manifest.checksums[name]
        else:
            is_own = self._is_own_by_study
        if not is_own:
            raise LostResultError(f"its file {name} is damaged, or is another result's; rerun the study")
        return content

    def analysis(self, pipeline: Pipeline[F]) -> F:
        """The findings as the models left them."""
        return pipeline.restore(self.read(ANALYSIS))

    def report_text(self) -> str:
        """The text that a reader copies."""
        return _ReportHead.model_validate_json(self.read(REPORT)).text

    def is_intact(self) -> bool:
        """Reads every file."""
        listed = [file.name for files in self.manifest.files.values() for file in files]
        try:
            for name in (ANALYSIS, FINDINGS, *listed):
                self.read(name)
        except (LostResultError, OSError):
            return False
        return True

    def is_of_another_study(self) -> bool:
        """Release 0.1.0 could take over another study's folder after its index was rebuilt."""
        return self._report_study_uid() not in (None, self.study_uid)

    @cached_property
    def _is_own_by_study(self) -> bool:
        """Release 0.1.0 wrote no checksums, so the UIDs have to tell."""
        on_disk = read_manifest(self.path)
        is_same = on_disk is not None and on_disk.result_key is None and on_disk.files == self.manifest.files
        return is_same and self._report_study_uid() == self.study_uid

    def _report_study_uid(self) -> str | None:
        try:
            return _ReportHead.model_validate_json(self._read_unchecked(REPORT)).study_uid
        except (LostResultError, ValidationError):
            return None

    def _read_unchecked(self, name: str) -> bytes:
        try:
            return (self.path / name).read_bytes()
        except FileNotFoundError as error:
            raise LostResultError(f"its file {name} is no longer in the data folder; rerun the study") from error


def finished_before(folder: Path, result_key: str) -> Manifest | None:
    """The manifest of this result, if a run that was cut off had already written it."""
    manifest = read_manifest(folder)
    return manifest if manifest and manifest.result_key == result_key else None


def write_whole(folder: Path, manifest: Manifest, contents: Mapping[str, bytes]) -> Manifest:
    """Returns the manifest that the folder then holds."""
    assert manifest.result_key is not None
    unfinished = folder.with_name(f"{UNFINISHED_PREFIX}{secrets.token_hex(8)}")
    try:
        # The manifest is first, so that `erase` knows whose files a kill has left.
        write_files(unfinished, {MANIFEST: manifest.model_dump_json().encode(), **contents})
        # A worker that was taken for dead may have finished the same result first.
        if earlier := finished_before(folder, manifest.result_key):
            return earlier
        if folder.exists():
            # It is from before the index was rebuilt or restored. Retention deletes it.
            folder.rename(folder.with_name(f"{UNCLAIMED_PREFIX}{secrets.token_hex(8)}"))
        unfinished.rename(folder)
    finally:
        shutil.rmtree(unfinished, ignore_errors=True)
    sync_folder(folder.parent)
    return manifest
