"""From stored pixel values to the scanner's units (PS3.3 C.11.1, C.7.6.16.2.11)."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydicom.datadict import keyword_dict

from dicomnode.imaging.attributes import Attributes, UnreadableValueError
from dicomnode.imaging.parsing import DamagedObjectError

_SIGNED_16_BIT = 1 << 15


class LookupTable(NamedTuple):
    """A value for each stored value, from the first that is mapped."""

    first_mapped: int
    values: NDArray[np.float32]

    def apply(self, stored: NDArray[Any]) -> NDArray[np.float32]:
        """Stored values beyond either end get the value at that end."""
        first = self.first_mapped
        # Without a VR, nothing but the pixels says whether the first value is signed.
        if stored.dtype.kind == "i" and first >= _SIGNED_16_BIT:
            first -= 2 * _SIGNED_16_BIT
        return self.values.take(stored.astype(np.int64) - first, mode="clip")


def read_rescale(attributes: Attributes) -> tuple[float, float]:
    """Slope and intercept. A mapping in units of diffusivity comes first. Raises UnreadableValueError."""
    if read_lookup_table(attributes):
        return 1.0, 0.0
    mapping = _diffusivity_mapping(attributes)
    if mapping and mapping.number("RealWorldValueSlope") is not None:
        return _line(mapping, "RealWorldValueSlope", "RealWorldValueIntercept")
    return _line(attributes, "RescaleSlope", "RescaleIntercept")


def read_lookup_table(attributes: Attributes) -> LookupTable | None:
    """The table that takes the place of slope and intercept, if there is one. Raises UnreadableValueError."""
    mapping = _diffusivity_mapping(attributes)
    if mapping and "RealWorldValueLUTData" in mapping:
        values = _table_values(mapping, "RealWorldValueLUTData", "f8")
        return LookupTable(int(mapping.number("RealWorldValueFirstValueMapped") or 0), values)
    tables = _items(attributes, "ModalityLUTSequence")
    if not tables or (mapping and mapping.number("RealWorldValueSlope")):
        return None
    descriptor = tables[0].numbers("LUTDescriptor", 3)
    if descriptor is None:
        raise UnreadableValueError("LUTDescriptor")
    count, first_mapped, bits = map(int, descriptor)
    count = count % (1 << 16) or 1 << 16
    is_packed = bits == 8 and len(tables[0].raw(keyword_dict["LUTData"])) < 2 * count
    values = _table_values(tables[0], "LUTData", "u1" if is_packed else "u2")
    if len(values) < count:
        raise UnreadableValueError("LUTData")
    return LookupTable(first_mapped, values[:count])


def _line(attributes: Attributes, slope_keyword: str, intercept_keyword: str) -> tuple[float, float]:
    slope = attributes.number(slope_keyword)
    if slope == 0:
        raise UnreadableValueError(slope_keyword)
    return slope or 1.0, attributes.number(intercept_keyword) or 0.0


def _diffusivity_mapping(attributes: Attributes) -> Attributes | None:
    for mapping in _items(attributes, "RealWorldValueMappingSequence"):
        if any("m2/" in unit.text("CodeValue") for unit in _items(mapping, "MeasurementUnitsCodeSequence")):
            return mapping
    return None


def _items(attributes: Attributes, keyword: str) -> list[Attributes]:
    try:
        return attributes.items(keyword)
    except DamagedObjectError as error:
        raise UnreadableValueError(keyword) from error


def _table_values(item: Attributes, keyword: str, kind: str) -> NDArray[np.float32]:
    dtype = np.dtype(kind).newbyteorder("<" if item.is_little_endian else ">")
    raw = item.raw(keyword_dict[keyword])
    if not raw or len(raw) % dtype.itemsize:
        raise UnreadableValueError(keyword)
    return np.frombuffer(raw, dtype).astype(np.float32)
