"""What a stack of slices is: by physics and geometry first, by name second."""

import re
from enum import StrEnum

import numpy as np

from dicomnode.imaging.header import Header
from dicomnode.imaging.stack import Stack

_T2_MIN_ECHO_MS = 60
_T2_MIN_REPETITION_MS = 1000
_T2_MAX_PIXEL_MM = 1.2
# Axial stacks follow the gland, and tilt by more than 30 degrees in some men.
_AXIAL_MIN_COSINE = np.cos(np.radians(45))

_LOCALIZER_WORDS = {"LOC", "LOCALIZER", "LOCALISER", "SCOUT", "SURVEY", "SCANO"}
_OTHER_MAP_WORDS = {"EADC", "EXP", "EXPONENTIAL", "FA", "COLFA", "TENSOR", "MOSAIC"}
_DIFFUSION_WORDS = {"DIFFUSION", "DIFF", "DWI", "TRACE", "TRACEW"}
_CALCULATED = re.compile(r"CALC_?B|SYNTHETIC|COMPUTED|\bC_?DWI", re.IGNORECASE)
_FAT_SUPPRESSED_WORDS = {"FS", "FATSAT", "STIR", "TIRM", "SPAIR", "SPIR"}


class Role(StrEnum):
    T2 = "axial T2"
    ADC = "ADC"
    DIFFUSION = "diffusion"
    NOT_AXIAL = "not axial"
    LOCALIZER = "localizer"
    OTHER_MAP = "other diffusion map"
    OTHER = "other"


def role_of(stack: Stack) -> Role:
    header = stack.header
    typed, named = set(header.image_type), _words(header.series_description)
    if (typed | named) & _LOCALIZER_WORDS:
        return Role.LOCALIZER
    if abs(stack.normal[2]) < _AXIAL_MIN_COSINE:
        return Role.NOT_AXIAL
    if _is_diffusion(header):
        if (typed | named) & _OTHER_MAP_WORDS:
            return Role.OTHER_MAP
        # Trace images share a protocol name with their map, so a name counts only where the type is silent.
        by_name = bool(named & {"ADC", "DADC", "APPARENT"}) and not typed & {"TRACE", "TRACEW"}
        return Role.ADC if "ADC" in typed or by_name else Role.DIFFUSION
    return Role.T2 if _is_t2(header) and max(stack.plane.pixel_spacing_mm) <= _T2_MAX_PIXEL_MM else Role.OTHER


def is_calculated(header: Header) -> bool:
    """Whether the scanner extrapolated this diffusion image from lower b-values."""
    return bool(_CALCULATED.search(" ".join((*header.image_type, header.series_description))))


def is_fat_suppressed(header: Header) -> bool:
    return "IR" in header.scanning_sequence or bool(_words(header.series_description) & _FAT_SUPPRESSED_WORDS)


def _words(text: str) -> set[str]:
    return set(re.findall(r"[A-Z]+\d?", text.upper()))


def _is_diffusion(header: Header) -> bool:
    words = set(header.image_type) | _words(header.series_description)
    marked = bool(words & (_DIFFUSION_WORDS | {"ADC", "DADC", "EADC", "APPARENT"}))
    # GE and Philips write b=0 on every kind of image.
    return marked or bool(header.b_value) or ("EP" in header.scanning_sequence and header.b_value is not None)


def _is_t2(header: Header) -> bool:
    if "EP" in header.scanning_sequence:
        return False
    if header.echo_time_ms and header.repetition_time_ms:
        return header.echo_time_ms >= _T2_MIN_ECHO_MS and header.repetition_time_ms >= _T2_MIN_REPETITION_MS
    return "T2" in _words(header.series_description)
