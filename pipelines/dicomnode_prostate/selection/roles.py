"""What a stack of slices is: by a site's own rules, then by physics and geometry, and last by name."""

import re
from collections.abc import Sequence
from enum import StrEnum
from functools import lru_cache

import numpy as np

from dicomnode.imaging.header import Header
from dicomnode.imaging.stack import Stack
from dicomnode.imaging.study import Series
from dicomnode_prostate.settings import SeriesRule

# Each limit lies a little beyond a round value, so that noise in a header cannot carry a protocol across it.
_T2_MIN_ECHO_MS = 58.5
_T2_MIN_REPETITION_MS = 985
_T2_MAX_PIXEL_MM = 1.215
_THIN_SLICE_MM = 1.65
# Axial stacks follow the gland, and tilt by more than 30 degrees in some men.
_AXIAL_MIN_COSINE = np.cos(np.radians(45.3))

_LOCALIZER_WORDS = {"LOC", "LOCALIZER", "LOCALISER", "SCOUT", "SURVEY", "SCANO"}
_OTHER_MAP_WORDS = {"EADC", "EXP", "EXPONENTIAL", "FA", "COLFA", "TENSOR", "ANISO", "ANISOTROPY"}
_ADC_WORDS = {"ADC", "DADC", "APPARENT"}
_TRACE_WORDS = {"TRACE", "TRACEW"}
_DIFFUSION_WORDS = {
    "DIFFUSION",
    "DIFFUSIE",
    "DIFF",
    "ADVDIFF",
    "DWI",
    "EDWI",
    "SDWI",
    "CDWI",
    "DW",
    "DTI",
} | _TRACE_WORDS
_DIFFUSION_NAME = re.compile(r"CALC_?BVAL|^B\d{3,4}T?$|^AX FOCUS \d", re.IGNORECASE)
_CALCULATED = re.compile(r"CALC_?B|SYNTHETIC|COMPUTED|\b[CS]_?DWI", re.IGNORECASE)
_FAT_SUPPRESSED_WORDS = {"FS", "FSAT", "FATSAT", "STIR", "TIRM", "SPAIR", "SPIR"}
_NOT_MAGNITUDE_TYPES = {"P", "PHASE", "I", "IMAGINARY"}
_PROJECTION_TYPES = {"MIP", "MIP_TRA", "PROJECTION IMAGE"}


class Role(StrEnum):
    """What a stack is to the analysis."""

    T2 = "axial T2"
    ADC = "ADC"
    DIFFUSION = "diffusion"
    NOT_AXIAL = "not axial"
    LOCALIZER = "localizer"
    OTHER_MAP = "other diffusion map"
    OTHER = "other"


_RULED_ROLES = {"t2": Role.T2, "adc": Role.ADC, "diffusion": Role.DIFFUSION, "ignore": Role.OTHER}


def rule_for(header: Header, rules: Sequence[SeriesRule]) -> SeriesRule | None:
    """The first of a site's rules that names the series."""
    return next((rule for rule in rules if rule.description.search(header.series_description)), None)


def roles_of(series: Series, rules: Sequence[SeriesRule]) -> dict[Stack, Role]:
    """The role of each stack in a series. No rule makes a stack axial."""
    rule = rule_for(series.header, rules)
    # GE and Philips write b=0 on every kind of image, so only a weighted one marks its series.
    is_weighted = any(stack.b_value for stack in series.stacks)
    has_typed_adc = any("ADC" in stack.header.image_type for stack in series.stacks)
    has_several_b = len({stack.b_value for stack in series.stacks}) > 1
    roles = {}
    for stack in series.stacks:
        if rule:
            role = _RULED_ROLES[rule.role]
        else:
            role = role_of_image(stack.header, is_weighted, name_can_mean_adc=not (has_typed_adc or has_several_b))
        # A 3D T2 shows the axial plane as well as any other, whichever way it was acquired.
        fits_plane = is_axial(stack) or role is Role.LOCALIZER or (role is Role.T2 and is_3d(stack))
        roles[stack] = role if fits_plane else Role.NOT_AXIAL
    return roles


def role_of_image(header: Header, in_weighted_series: bool = False, name_can_mean_adc: bool = True) -> Role:
    """By contrast, type and name, whatever the plane."""
    types = set(header.image_type)
    named = role_by_name(header.series_description)
    if types & _LOCALIZER_WORDS or named is Role.LOCALIZER:
        return Role.LOCALIZER
    if types & (_NOT_MAGNITUDE_TYPES | _PROJECTION_TYPES):
        return Role.OTHER
    is_echo_planar = "EP" in header.scanning_sequence
    is_typed_diffusion = bool(types & (_DIFFUSION_WORDS | {"ADC", "EADC"}))
    by_physics = in_weighted_series or is_typed_diffusion or (is_echo_planar and header.b_value is not None)
    if by_physics or named in (Role.ADC, Role.DIFFUSION, Role.OTHER_MAP):
        if types & _OTHER_MAP_WORDS or named is Role.OTHER_MAP:
            return Role.OTHER_MAP
        # Weighted images can share a protocol name with their map, so a name counts only where the rest is silent.
        is_named_adc = named is Role.ADC and name_can_mean_adc and not types & _TRACE_WORDS
        return Role.ADC if "ADC" in types or is_named_adc else Role.DIFFUSION
    if header.echo_time_ms and header.repetition_time_ms:
        is_t2 = header.echo_time_ms >= _T2_MIN_ECHO_MS and header.repetition_time_ms >= _T2_MIN_REPETITION_MS
    else:
        is_t2 = named is Role.T2 or "T2" in types
    if is_echo_planar:
        return Role.DIFFUSION if is_t2 else Role.OTHER  # Nothing else in a pelvis is echo-planar with so long an echo.
    is_coarse = header.plane is not None and max(header.plane.pixel_spacing_mm) > _T2_MAX_PIXEL_MM
    return Role.T2 if is_t2 and not is_coarse else Role.OTHER


@lru_cache(maxsize=256)
def role_by_name(description: str) -> Role:
    """All that a name can tell. A T2's plane is left to its geometry."""
    words = words_of(description)
    is_diffusion = bool(words & (_DIFFUSION_WORDS | _ADC_WORDS | {"EADC"}) or _DIFFUSION_NAME.search(description))
    if words & _LOCALIZER_WORDS:
        return Role.LOCALIZER
    if is_diffusion and words & _OTHER_MAP_WORDS - {"TENSOR"}:
        return Role.OTHER_MAP
    if is_diffusion:
        return Role.ADC if words & _ADC_WORDS else Role.DIFFUSION
    return Role.T2 if "T2" in words else Role.OTHER


def is_axial(stack: Stack) -> bool:
    """Nearer to the axial plane than to any other."""
    return bool(abs(stack.normal[2]) >= _AXIAL_MIN_COSINE)


def is_3d(stack: Stack) -> bool:
    """With slices as thin as those of SPACE, CUBE or VISTA."""
    return len(stack) > 1 and bool(stack.grid.spacing_mm[0] <= _THIN_SLICE_MM)


def is_calculated(header: Header) -> bool:
    """Whether the scanner extrapolated this diffusion image from lower b-values."""
    # GE names the acquired series after the synthetic one that it will give.
    description = "" if "ORIGINAL" in header.image_type else header.series_description
    return bool(_CALCULATED.search(" ".join((*header.image_type, description))))


def is_fat_suppressed(header: Header) -> bool:
    """By inversion recovery, or by name."""
    return "IR" in header.scanning_sequence or bool(words_of(header.series_description) & _FAT_SUPPRESSED_WORDS)


def words_of(description: str) -> set[str]:
    """In capitals. A digit after letters stays with them, as in T2."""
    return set(re.findall(r"[A-Z]+\d?", description.upper()))
