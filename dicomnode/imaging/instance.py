"""One DICOM object, wherever it is kept. A folder, a zip and the spool each supply these."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import IO

from pydicom import Dataset

from dicomnode.imaging.header import Header, read_header
from dicomnode.imaging.parsing import parse

Opener = Callable[[], IO[bytes]]


@dataclass(frozen=True, eq=False)
class Instance:
    header: Header
    open: Opener
    """Opens the object as a PS3.10 file."""

    @classmethod
    def from_opener(cls, opener: Opener) -> "Instance":
        with opener() as file:
            return cls(read_header(parse(file, header_only=True)), opener)

    @property
    def slices(self) -> list["Instance"]:
        """Itself, or a view of each of its frames."""
        return [Instance(frame, self.open) for frame in self.header.frames] or [self]

    def read(self) -> Dataset:
        with self.open() as file:
            return parse(file)

    def read_header(self) -> Dataset:
        with self.open() as file:
            return parse(file, header_only=True)
