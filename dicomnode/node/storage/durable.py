"""Writes that survive a power cut."""

import os
from pathlib import Path


def sync_folder(folder: Path) -> None:
    """Puts a folder's entries on disk. A new file is safe only once its entry is."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_files(folder: Path, contents: dict[str, bytes]) -> None:
    """Writes each content under its name, and returns once all are on disk."""
    folder.mkdir(exist_ok=True)
    for name, content in contents.items():
        with (folder / name).open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
    sync_folder(folder)
    sync_folder(folder.parent)
