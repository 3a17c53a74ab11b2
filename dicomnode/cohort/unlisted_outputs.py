"""Recognises the files that `run` wrote in release 0.1.0, so that a cohort from that release can be run again.

That release kept no list of its files. It wrote them all within moments, under fixed names.
"""

import codecs
import re
from collections.abc import Collection
from pathlib import Path

from pydantic import ValidationError

from dicomnode.pipeline import BaseFindings
from dicomnode.result_context import MANUFACTURER

_WITHIN_NS = 10 * 10**9
_HEADER_BYTES = 1 << 14


def unlisted_results(folder: Path, outputs: Collection[str]) -> list[str]:
    """The files with a result's name that were written just before a valid `findings.json`, and not touched since."""
    findings = folder / "findings.json"
    try:
        BaseFindings.model_validate_json(findings.read_bytes())
    except (OSError, ValidationError):
        return []
    stems = "|".join(map(re.escape, outputs))
    pattern = rf"(?:{stems})(?:-\d+)?\.dcm|summary\.png|mask-\w+\.nii\.gz"
    named_as_results = [path for path in folder.iterdir() if re.fullmatch(pattern, path.name) and path.is_file()]
    results = [path.name for path in named_as_results if _came_just_before(path, findings) and not _is_foreign(path)]
    record = folder / "study.json"
    has_record = record.is_file() and record.read_bytes().startswith(b'{"key":')
    return [*results, findings.name, *([record.name] if has_record else [])]


def unlisted_tables(folder: Path, tables: Collection[str]) -> list[str]:
    """All the CSV tables, if each starts as `run` starts them and all were written together."""
    paths = [folder / f"{name}.csv" for name in tables]
    if not all(path.is_file() and _start_of(path).startswith(codecs.BOM_UTF8 + b"folder,") for path in paths):
        return []
    times = [path.stat().st_mtime_ns for path in paths]
    return [path.name for path in paths] if max(times) - min(times) < _WITHIN_NS else []


def _came_just_before(path: Path, last: Path) -> bool:
    """The time of the last change of status also shows a file that was moved or copied in with its old date."""
    earlier = path.lstat()
    later = last.stat()
    return 0 <= later.st_mtime_ns - earlier.st_mtime_ns < _WITHIN_NS and earlier.st_ctime_ns <= later.st_ctime_ns


def _is_foreign(path: Path) -> bool:
    """A single object names this program as its maker. Numbered ones may be copies of the scanner's images."""
    is_single_object = path.suffix == ".dcm" and not re.search(r"-\d+$", path.stem)
    return is_single_object and MANUFACTURER.encode() not in _start_of(path)


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEADER_BYTES)
