"""Writes that survive a power cut."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_SYNCS_AT_ONCE = 8


def sync_folder(folder: Path) -> None:
    """Puts a folder's entries on disk. A new file is safe only once its entry is."""
    _sync(folder)


def write_files(folder: Path, contents: dict[str, bytes]) -> None:
    """Writes each content under its name, and returns once all are on disk."""
    folder.mkdir(exist_ok=True)
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    paths = [*(folder / name for name in contents), folder, folder.parent]
    # Syncs that wait at the same time share one write of the file system's journal.
    with ThreadPoolExecutor(_SYNCS_AT_ONCE) as pool:
        list(pool.map(_sync, paths))


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
