"""One DICOM object, wherever it is kept. A folder, a zip and the spool each supply these."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO

import numpy as np
from pydicom import Dataset

from dicomnode.imaging.attributes import Attributes
from dicomnode.imaging.digest import digest_of
from dicomnode.imaging.header import Header, read_header
from dicomnode.imaging.parsing import DamagedObjectError, DicomFile, parse
from dicomnode.imaging.pixels import Pixels

Opener = Callable[[], IO[bytes]]


@dataclass(frozen=True, eq=False)
class Instance:
    """An object's header, and the means to read the rest. Reading raises DamagedObjectError, or the disk's OSError."""

    header: Header
    open: Opener
    """Opens the object as a file."""
    _checksums: dict[int | None, bytes] = field(default_factory=dict, repr=False)
    """By frame number. The frames of an object share them."""

    @classmethod
    def from_opener(cls, opener: Opener) -> "Instance":
        """Reads the header."""
        with opener() as file:
            return cls(read_header(DicomFile(file)), opener)

    @cached_property
    def _frames(self) -> list["Instance"]:
        return [Instance(frame, self.open, self._checksums) for frame in self.header.frames]

    @property
    def slices(self) -> list["Instance"]:
        """Itself, or a view of each of its frames."""
        return self._frames or [self]

    def read(self) -> Dataset:
        """The whole object."""
        with self.open() as file:
            return parse(file)

    def read_header(self) -> Dataset:
        """The object without its pixels."""
        with self.open() as file:
            return parse(file, header_only=True)

    def read_attributes(self) -> Attributes:
        """As `read_header`, with the values as they are stored."""
        with self.open() as file:
            return Attributes.of_file(DicomFile(file))

    def read_pixels(self) -> Pixels:
        """The object's pixel data, not yet decoded."""
        with self.open() as file:
            return Pixels(file)

    @cached_property
    def digest(self) -> str:
        """Changes with the pixels, the geometry, the identity and the text."""
        pixels = self.read_pixels()
        return digest_of(self.header, pixels.attributes, [pixels.data])

    def checksum(self, read_pixels: Callable[["Instance"], Pixels]) -> bytes:
        """Equal for placed slices with the same values, however they are compressed. It is worked out once."""
        header = self.header
        if header.frame_number not in self._checksums:
            assert header.plane is not None
            values = np.empty((header.plane.rows, header.plane.columns), np.float32)
            try:
                read_pixels(self).values(header, values)
            except (DamagedObjectError, OSError):
                # Such a slice is like no other. The fault is reported if its series is ever read.
                return f"{header.sop_instance_uid} {header.frame_number}".encode()
            self._checksums[header.frame_number] = hashlib.sha256(values.data).digest()
        return self._checksums[header.frame_number]
