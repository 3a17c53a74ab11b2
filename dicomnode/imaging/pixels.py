"""The pixels of one object, as the values that the scanner meant."""

import math
from functools import cached_property
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from pydicom.pixels.decoders.base import get_decoder
from pydicom.uid import UID

from dicomnode.imaging.attributes import Attributes, UnreadableValueError
from dicomnode.imaging.frames import Frame, frames_of
from dicomnode.imaging.header import Header
from dicomnode.imaging.parsing import DamagedObjectError, DicomFile, as_damage
from dicomnode.imaging.scaling import read_lookup_table

_END_SHARE = 0.1
_SAME_TOP_SHARE = 0.005


class UnsupportedSyntaxError(DamagedObjectError):
    """The pixels are compressed in a way that no installed decoder reads."""


class Pixels:
    """The pixel data of an object, still encoded. Its methods raise DamagedObjectError."""

    def __init__(self, file: IO[bytes]) -> None:
        opened = DicomFile(file)
        self.attributes = Attributes.of_file(opened)
        self.transfer_syntax: UID = opened.transfer_syntax
        self.data = b"".join(opened.pixel_chunks())
        self._keyword = opened.pixel_keyword

    @property
    def is_monochrome1(self) -> bool:
        """Whether the lowest value is to be shown as white."""
        return self.attributes.text("PhotometricInterpretation") == "MONOCHROME1"

    @property
    def compression_ratio(self) -> float:
        """The size of the pixels once decoded, against their size as stored."""
        keywords = ("Rows", "Columns", "NumberOfFrames", "BitsAllocated")
        bits = math.prod(self.attributes.number_or_none(keyword) or 1 for keyword in keywords)
        return bits / 8 / max(len(self.data), 1)

    def values(self, header: Header, out: NDArray[np.float32]) -> None:
        """Fills `out` with the object's one slice, or with the frame that the header names. Padding becomes NaN."""
        try:
            frame = self._frame(header.frame_number)
            stored = self._stored(frame, header.frame_number or 1)
            table = read_lookup_table(frame.attributes)
            padding = self._padding(stored)
        except UnreadableValueError as error:
            raise DamagedObjectError(f"its {error.keyword} cannot be read") from error
        if stored.shape != out.shape:
            raise DamagedObjectError("its pixels do not have the size that it states")
        slope, intercept = header.rescale
        try:
            with np.errstate(over="raise"):
                if table:
                    out[...] = table.apply(stored)
                else:
                    out[...] = stored if header.rescale == (1, 0) else stored * slope + intercept
        except FloatingPointError as error:
            raise DamagedObjectError("its values are too large") from error
        if padding is not None:
            out[padding] = np.nan

    @cached_property
    def _frames(self) -> list[Frame]:
        return frames_of(self.attributes)

    def _frame(self, frame_number: int | None) -> Frame:
        if frame_number is None:
            return Frame(self.attributes)
        if frame_number > len(self._frames):
            raise DamagedObjectError("it lacks a frame")
        return self._frames[frame_number - 1]

    def _stored(self, frame: Frame, frame_number: int) -> NDArray[Any]:
        if frame.tile_size is None:
            return self._decoded(frame_number - 1)
        rows, columns = frame.tile_size
        row, column = divmod(frame_number - 1, self._tiled_image.shape[1] // columns)
        return self._tiled_image[row * rows : (row + 1) * rows, column * columns : (column + 1) * columns]

    @cached_property
    def _tiled_image(self) -> NDArray[Any]:
        return self._decoded(0)

    def _integer(self, keyword: str, default: int) -> int:
        number = self.attributes.number(keyword)
        return default if number is None else int(number)

    def _decoded(self, index: int) -> NDArray[Any]:
        if self._keyword is None:
            raise DamagedObjectError("it has no pixel data")
        try:
            decoder = get_decoder(self.transfer_syntax)
        except NotImplementedError as error:
            raise UnsupportedSyntaxError(f"no decoder reads {self.transfer_syntax.name[:64]}") from error
        bits_allocated = self._integer("BitsAllocated", 16)
        bits_stored = self._integer("BitsStored", bits_allocated)
        # Old writers put the stored bits at the top of each word, and say so by High Bit.
        shift = min(self._integer("HighBit", 0) + 1, bits_allocated) - bits_stored
        options: dict[str, Any] = {
            "rows": self._integer("Rows", 0),
            "columns": self._integer("Columns", 0),
            "number_of_frames": self._integer("NumberOfFrames", 1) or 1,
            "samples_per_pixel": 1,
            "photometric_interpretation": "MONOCHROME2",
            "bits_allocated": bits_allocated,
            "bits_stored": bits_stored + max(shift, 0),
            "pixel_representation": self._integer("PixelRepresentation", 0),
            "pixel_keyword": self._keyword,
            "pixel_vr": "OW" if bits_allocated > 8 else "OB",
        }
        with as_damage():
            stored, _ = decoder.as_array(self.data, index=index, **options)
        if stored.dtype.kind == "f":
            return np.where(np.isfinite(stored), stored, np.nan)
        # Where the low bits are in use, it is High Bit that is wrong.
        if shift > 0 and not (stored & ((1 << shift) - 1)).any():
            return np.asarray(stored >> shift)
        return stored

    def _padding(self, stored: NDArray[Any]) -> NDArray[np.bool_] | None:
        limits = [self.attributes.number(keyword) for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
        if limits[0] is None or stored.dtype.kind == "f":
            return None
        # The VR is signed or not as the pixels are, and is often stated wrongly or not at all.
        as_stored = np.array([int(limit) & 0xFFFF for limit in limits if limit is not None], np.uint16)
        ends = as_stored.view(np.int16) if stored.dtype.kind == "i" else as_stored
        return np.asarray((stored >= ends.min()) & (stored <= ends.max()))


def with_dark_zero(voxels: NDArray[np.float32]) -> NDArray[np.float32]:
    """Slices that are marked MONOCHROME1, with the least signal as zero.

    Some writers invert the values, and some only ask for an inverted display. An MR image has far more pixels near
    its true zero than near its brightest value, which tells the two apart.
    """
    if np.isnan(voxels).all():
        return voxels
    low = np.nanmin(voxels)
    high = np.nanmax(voxels)
    band = _END_SHARE * (high - low)
    if np.count_nonzero(voxels < low + band) >= np.count_nonzero(voxels > high - band):
        return voxels
    # Some invert each slice about its own highest value.
    tops = np.fmax.reduce(voxels, axis=(1, 2), keepdims=True)
    is_common = np.nanmedian(high - tops) <= _SAME_TOP_SHARE * (high - low)
    return np.asarray((high if is_common else tops) - voxels, np.float32)
