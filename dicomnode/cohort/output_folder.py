"""Writes result files into a user's folder, and never deletes or overwrites a file that `run` did not write.

A hidden list in the folder holds the checksum of each file that was written. A file that has changed since then is
the user's own.
"""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from dicomnode.errors import UsageError

_CHECKSUMS = TypeAdapter(dict[str, str])


class ForeignFileError(UsageError):
    """A result would take the place of a file that `run` did not write."""


class OutputFolder:
    """One set of files in a folder. Each run replaces the whole set."""

    def __init__(self, path: Path, kind: str, unlisted: Callable[[Path], list[str]]) -> None:
        """`kind` names the set. `unlisted` gives the names in a folder that release 0.1.0 wrote, which kept no list."""
        self.path = path
        self._list = path / f".dicomnode-{kind}"
        self._unfinished = path / f".dicomnode-{kind}.part"
        self._unlisted = unlisted

    def own_files(self) -> list[str]:
        """The names of the files that an earlier run wrote, and that nobody has changed since."""
        if not self.path.is_dir():
            return []
        try:
            checksums = _CHECKSUMS.validate_json(self._list.read_bytes())
        except FileNotFoundError:
            return self._unlisted(self.path)
        except ValidationError:
            return []
        present = {path.name for path in self.path.iterdir()}
        return [name for name in checksums if name in present and _is_unchanged(self.path / name, checksums[name])]

    def check(self, names: Iterable[str]) -> list[str]:
        """Raise ForeignFileError if one of the names is taken. Returns `own_files`."""
        own_files = self.own_files()
        for name in names:
            if name not in own_files and os.path.lexists(self.path / name):
                raise ForeignFileError(
                    f"{self.path / name} would be overwritten, but `run` did not write it, or it was changed since; "
                    "move it away, or choose another --out"
                )
        return own_files

    def replace(self, files: Mapping[str, bytes]) -> None:
        """Delete the earlier set, and write these files in their order. Nothing changes if a name is taken.

        The last file marks a set as whole, so it is also the first to be deleted.
        """
        earlier = self.check(files)
        self.path.mkdir(parents=True, exist_ok=True)
        for name in reversed(earlier):
            (self.path / name).unlink()
        # The list comes first, so that a run that is killed leaves no file that the next run does not know.
        checksums = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
        self._write(self._list, json.dumps(checksums).encode())
        for name, content in files.items():
            self._write(self.path / name, content)

    def _write(self, path: Path, content: bytes) -> None:
        self._unfinished.write_bytes(content)
        self._unfinished.replace(path)


def _is_unchanged(path: Path, checksum: str) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    content = path.read_bytes()
    # A power cut can leave a newly written file empty.
    return not content or hashlib.sha256(content).hexdigest() == checksum
