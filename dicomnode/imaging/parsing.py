"""The one place where bytes become a data set."""

import io
import struct
import zipfile
import zlib
from typing import IO

from pydicom import Dataset
from pydicom.errors import BytesLengthException, InvalidDicomError
from pydicom.filereader import read_dataset, read_partial, read_preamble
from pydicom.uid import DeflatedExplicitVRLittleEndian

from dicomnode.imaging.limits import MAX_OBJECT_BYTES, OBJECT_TOO_LARGE

# What reading or decoding a damaged object raises. A false length gives MemoryError, and endless nesting RuntimeError.
DAMAGE = (
    AttributeError,
    BytesLengthException,
    EOFError,
    InvalidDicomError,
    LookupError,
    MemoryError,
    OSError,
    OverflowError,
    RuntimeError,
    TypeError,
    ValueError,
    struct.error,
    zipfile.BadZipFile,
    zlib.error,
)

_STUDY_UID, _PIXEL_DATA_FROM = 0x0020000D, 0x7FE00008
_CHUNK_BYTES = 1 << 14
_META_WITHIN_BYTES = 1 << 14


def parse(file: IO[bytes], header_only: bool = False) -> Dataset:
    return _parse_until(file, _PIXEL_DATA_FROM if header_only else None)


def read_study_uid(file: IO[bytes]) -> str:
    """Reads no further than it has to."""
    if not (uid := str(_parse_until(file, _STUDY_UID + 1).get("StudyInstanceUID") or "").replace("\0", "").strip()):
        raise ValueError("it has no StudyInstanceUID")
    return uid


def _parse_until(file: IO[bytes], first_unread_tag: int | None) -> Dataset:
    start = file.read(_META_WITHIN_BYTES)
    if start[128:132] == b"DICM" and file.seek(0, io.SEEK_END) > MAX_OBJECT_BYTES:
        raise ValueError(OBJECT_TOO_LARGE)
    if DeflatedExplicitVRLittleEndian.encode() in start:
        _check_inflated_size(file)
    file.seek(0)
    stop_when = None if first_unread_tag is None else lambda tag, vr, length: int.__ge__(tag, first_unread_tag)
    try:
        return read_partial(file, stop_when)  # type: ignore[arg-type]
    except RecursionError as error:
        raise ValueError("its sequences are nested too deeply") from error


def _check_inflated_size(file: IO[bytes]) -> None:
    """pydicom inflates a whole object into memory, even to read its header."""
    file.seek(0)
    read_preamble(file, force=False)  # type: ignore[arg-type]
    meta = read_dataset(file, False, True, stop_when=lambda tag, vr, length: tag >> 16 != 2)  # type: ignore[arg-type]
    if meta.get("TransferSyntaxUID") == DeflatedExplicitVRLittleEndian:
        inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
        while not inflater.eof and (chunk := file.read(_CHUNK_BYTES)):
            size += len(inflater.decompress(chunk))
            if size > MAX_OBJECT_BYTES:
                raise ValueError(OBJECT_TOO_LARGE)
