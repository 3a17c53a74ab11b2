"""Opens a DICOM file, with or without its preamble, and tells damage apart from faults of the disk or the program."""

import io
import struct
import tempfile
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from pydicom import Dataset, FileMetaDataset, config
from pydicom.errors import BytesLengthException, InvalidDicomError
from pydicom.filereader import read_dataset
from pydicom.uid import (
    UID,
    DeflatedExplicitVRLittleEndian,
    ExplicitVRBigEndian,
    ExplicitVRLittleEndian,
    ImplicitVRLittleEndian,
)

from dicomnode.imaging import elements
from dicomnode.imaging.elements import CutShortError, Element, Encoded, StructureError
from dicomnode.imaging.limits import HEADER_TOO_LARGE, MAX_HEADER_BYTES, MAX_OBJECT_BYTES, OBJECT_TOO_LARGE

# pydicom and highdicom have no error of their own for a malformed object, and raise any of these.
_LIBRARY_ERRORS = (
    AttributeError,
    BytesLengthException,
    EOFError,
    InvalidDicomError,
    LookupError,
    OverflowError,
    RuntimeError,
    TypeError,
    ValueError,
    struct.error,
)

_PREAMBLE_BYTES = 128
_PREFIX = b"DICM"
_TRANSFER_SYNTAX = 0x00020010
_AFTER_META = 0x00030000
_STUDY_UID = 0x0020000D
_PIXEL_KEYWORDS = {0x7FE00008: "FloatPixelData", 0x7FE00009: "DoubleFloatPixelData", 0x7FE00010: "PixelData"}
_FIRST_PIXEL_TAG = min(_PIXEL_KEYWORDS)
_META_GROUP = b"\x02\x00"
_GROUP_8_BIG_ENDIAN = b"\x00\x08"
# Without a preamble, a file starts with its meta information or with the first elements of group 0008.
_FIRST_GROUPS = (_META_GROUP, b"\x08\x00", _GROUP_8_BIG_ENDIAN)
_LONGEST_HEAD_BYTES = 12
_FIRST_READ_BYTES = 1 << 17
_CHUNK_BYTES = 1 << 20
_DEFLATED_CHUNK_BYTES = 1 << 14
_INFLATED_IN_MEMORY_BYTES = 1 << 24


class DamagedObjectError(ValueError):
    """An object's bytes cannot be read. The message says why, and quotes nothing from the object."""


class NotDicomError(DamagedObjectError):
    """A file of another kind."""


@contextmanager
def as_damage() -> Iterator[None]:
    """For calls into pydicom or highdicom on untrusted data. Keep the project's own logic outside the block."""
    try:
        yield
    except DamagedObjectError:
        raise
    except (*_LIBRARY_ERRORS, OSError) as error:
        if isinstance(error, OSError) and error.errno is not None:
            raise
        raise DamagedObjectError(f"it is damaged ({type(error).__name__})") from error


class DicomFile:
    """An open file whose elements have been found, up to its pixel data or another tag."""

    transfer_syntax: UID
    """The true one, also where the file states none or a wrong VR encoding."""
    dataset_offset: int
    """Where the data set starts in the file."""

    def __init__(self, file: IO[bytes], stop_tag: int = _FIRST_PIXEL_TAG) -> None:
        self._file = file
        data = file.read(_FIRST_READ_BYTES)
        self._meta_offset = _start_of_elements(data)
        if file.seek(0, io.SEEK_END) > MAX_OBJECT_BYTES:
            raise DamagedObjectError(OBJECT_TOO_LARGE)
        try:
            stated_syntax = self._read_meta(data)
            self._start = self.dataset_offset
            if stated_syntax == DeflatedExplicitVRLittleEndian:
                self._file = tempfile.SpooledTemporaryFile(_INFLATED_IN_MEMORY_BYTES)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
                file.seek(self.dataset_offset)
                _inflate(file, self._file)
                self._start = 0
                data = self._read(0, _FIRST_READ_BYTES)
            self.transfer_syntax = _true_syntax(stated_syntax, data, self._start)
            self._scan(data, stop_tag)
        except (CutShortError, StructureError) as error:
            raise DamagedObjectError(str(error)) from error

    def _read_meta(self, data: bytes) -> str:
        meta: dict[int, Element] = {}
        self.dataset_offset = self._meta_offset
        if data.startswith(_META_GROUP, self._meta_offset):
            meta, self.dataset_offset = elements.scan(
                Encoded(data, False, True), self._meta_offset, len(data), _AFTER_META
            )
        self._meta = data[self._meta_offset : self.dataset_offset]
        return _uid(data, meta.get(_TRANSFER_SYNTAX))

    def _scan(self, data: bytes, stop_tag: int) -> None:
        """Most headers fit the first read. For a longer one, more is read, and the scan starts again."""
        is_implicit = not elements.states_vr(data, self._start)
        size = self._file.seek(0, io.SEEK_END)
        while True:
            self.encoded = Encoded(data, is_implicit, self.transfer_syntax != ExplicitVRBigEndian)
            is_whole = len(data) >= size
            try:
                self.elements, self._end = elements.scan(self.encoded, self._start, len(data), stop_tag)
                if is_whole or self._end + _LONGEST_HEAD_BYTES <= len(data):
                    return
            except CutShortError:
                if is_whole:
                    raise
            if len(data) >= MAX_HEADER_BYTES:
                raise DamagedObjectError(HEADER_TOO_LARGE)
            longer = self._read(0, min(8 * len(data), MAX_HEADER_BYTES))
            if len(longer) <= len(data):
                raise CutShortError
            data = longer

    def _read(self, offset: int, size: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(size)

    @property
    def pixel_keyword(self) -> str | None:
        """Which kind of pixel data follows the header, if any."""
        if self._end + elements.ITEM_HEAD_BYTES > len(self.encoded.data):
            return None
        tag, _ = elements.item_head(self.encoded, self._end, len(self.encoded.data))
        return _PIXEL_KEYWORDS.get(tag)

    def pixel_chunks(self) -> Iterator[bytes]:
        """The value of the pixel data, as far as the file holds it, in pieces of bounded size."""
        if self.pixel_keyword is None:
            return
        is_explicit = not self.encoded.is_implicit and elements.states_vr(self.encoded.data, self._end)
        start = self._end + (_LONGEST_HEAD_BYTES if is_explicit else elements.ITEM_HEAD_BYTES)
        length = int.from_bytes(
            self.encoded.data[start - 4 : start], "little" if self.encoded.is_little_endian else "big"
        )
        end = self._end_of_fragments(start) if length == elements.UNDEFINED_LENGTH else start + length
        for offset in range(start, min(end, self._file.seek(0, io.SEEK_END)), _CHUNK_BYTES):
            yield self._read(offset, min(_CHUNK_BYTES, end - offset))

    def _end_of_fragments(self, position: int) -> int:
        while len(head := self._read(position, elements.ITEM_HEAD_BYTES)) == elements.ITEM_HEAD_BYTES:
            tag, length = elements.item_head(Encoded(head, True, True), 0, len(head))
            if tag != elements.ITEM:
                break
            position += len(head) + length
        return position

    def to_dataset(self, header_only: bool) -> Dataset:
        """As pydicom's data set, with meta information that is complete and true."""
        content = self._read(self._start, self._end - self._start if header_only else -1)
        with as_damage():
            dataset = read_dataset(io.BytesIO(content), self.encoded.is_implicit, self.encoded.is_little_endian)
            dataset.file_meta = FileMetaDataset(read_dataset(io.BytesIO(self._meta), False, True))
            dataset.file_meta.TransferSyntaxUID = self.transfer_syntax
        dataset.preamble = bytes(_PREAMBLE_BYTES)
        return dataset


def parse(file: IO[bytes], header_only: bool = False) -> Dataset:
    """A file as pydicom's data set. Raises DamagedObjectError."""
    return DicomFile(file).to_dataset(header_only)


def read_study_uid(file: IO[bytes]) -> str:
    """Reads no further than it has to. Raises DamagedObjectError."""
    opened = DicomFile(file, stop_tag=_STUDY_UID + 1)
    uid = _uid(opened.encoded.data, opened.elements.get(_STUDY_UID))
    if not uid:
        raise DamagedObjectError("it has no StudyInstanceUID")
    return uid


def _uid(data: bytes, element: Element | None) -> str:
    if element is None:
        return ""
    _, start, end = element
    return data[start:end].decode("latin-1").replace("\0", "").strip()


def _start_of_elements(data: bytes) -> int:
    for offset in (_PREAMBLE_BYTES, 0):
        if data.startswith(_PREFIX, offset):
            return offset + len(_PREFIX)
    # The SOP Class UID comes soon after, and begins with the standard's root.
    if data.startswith(_FIRST_GROUPS) and b"1.2.840.10008." in data[:1024]:
        return 0
    raise NotDicomError("it is not a DICOM file")


def _true_syntax(stated: str, data: bytes, start: int) -> UID:
    if stated not in ("", ImplicitVRLittleEndian, ExplicitVRLittleEndian, ExplicitVRBigEndian):
        return UID(stated, validation_mode=config.IGNORE)
    if not elements.states_vr(data, start):
        return ImplicitVRLittleEndian
    is_big_endian = stated == ExplicitVRBigEndian or data.startswith(_GROUP_8_BIG_ENDIAN, start)
    return ExplicitVRBigEndian if is_big_endian else ExplicitVRLittleEndian


def _inflate(file: IO[bytes], inflated: IO[bytes]) -> None:
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    while not inflater.eof and (chunk := file.read(_DEFLATED_CHUNK_BYTES)):
        try:
            inflated.write(inflater.decompress(chunk))
        except zlib.error as error:
            raise DamagedObjectError("its deflated data is damaged") from error
        if inflated.tell() > MAX_OBJECT_BYTES:
            raise DamagedObjectError(OBJECT_TOO_LARGE)
