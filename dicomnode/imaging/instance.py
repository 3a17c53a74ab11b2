"""One DICOM object, wherever it is kept. A folder, a zip and the spool each supply these."""

import struct
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO

from pydicom import Dataset, dcmread
from pydicom.errors import BytesLengthException, InvalidDicomError

from dicomnode.imaging.header import Header, read_header

Opener = Callable[[], IO[bytes]]

# What reading or decoding a damaged object raises.
DAMAGE = (
    AttributeError,
    BytesLengthException,
    EOFError,
    InvalidDicomError,
    LookupError,
    OSError,
    OverflowError,
    RuntimeError,
    TypeError,
    ValueError,
    struct.error,
    zipfile.BadZipFile,
    zlib.error,
)


@dataclass(frozen=True, eq=False)
class Instance:
    header: Header
    open: Opener
    """Opens the object as a PS3.10 file."""

    @classmethod
    def from_opener(cls, opener: Opener) -> "Instance":
        with opener() as file:
            return cls(read_header(dcmread(file, stop_before_pixels=True)), opener)

    def read(self) -> Dataset:
        with self.open() as file:
            return dcmread(file)

    def read_header(self) -> Dataset:
        with self.open() as file:
            return dcmread(file, stop_before_pixels=True)
