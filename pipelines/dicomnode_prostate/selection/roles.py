"""What a stack of slices is: by a site's own rules, then by physics and geometry, and last by name."""

import re
from collections.abc import Sequence
from enum import StrEnum

import numpy as np

from dicomnode.imaging.header import Header
from dicomnode.imaging.stack import Stack
from dicomnode.imaging.study import Series
from dicomnode_prostate.settings import SeriesRule

_T2_MIN_ECHO_MS = 60
_T2_MIN_REPETITION_MS = 1000
_T2_MAX_PIXEL_MM = 1.2
# Axial stacks follow the gland, and tilt by more than 30 degrees in some men.
_AXIAL_MIN_COSINE = np.cos(np.radians(45))

_LOCALIZER_WORDS = {"LOC", "LOCALIZER", "LOCALISER", "SCOUT", "SURVEY", "SCANO"}
_OTHER_MAP_WORDS = {"EADC", "EXP", "EXPONENTIAL", "FA", "COLFA", "TENSOR", "ANISO", "ANISOTROPY"}
_ADC_WORDS = {"ADC", "DADC", "APPARENT"}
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
    "TRACE",
    "TRACEW",
}
_DIFFUSION_NAME = re.compile(r"CALC_?BVAL|^B\d{3,4}T?$|^AX FOCUS \d", re.IGNORECASE)
_CALCULATED = re.compile(r"CALC_?B|SYNTHETIC|COMPUTED|\b[CS]_?DWI", re.IGNORECASE)
_FAT_SUPPRESSED_WORDS = {"FS", "FSAT", "FATSAT", "STIR", "TIRM", "SPAIR", "SPIR"}


class Role(StrEnum):
    T2 = "axial T2"
    ADC = "ADC"
    DIFFUSION = "diffusion"
    NOT_AXIAL = "not axial"
    LOCALIZER = "localizer"
    OTHER_MAP = "other diffusion map"
    OTHER = "other"


_RULED_ROLES = {"t2": Role.T2, "adc": Role.ADC, "diffusion": Role.DIFFUSION, "ignore": Role.OTHER}


def rule_for(header: Header, rules: Sequence[SeriesRule]) -> SeriesRule | None:
    return next((rule for rule in rules if rule.description.search(header.series_description)), None)


def roles_of(series: Series, rules: Sequence[SeriesRule]) -> dict[Stack, Role]:
    """No rule makes a stack axial."""
    rule = rule_for(series.header, rules)
    # GE and Philips write b=0 on every kind of image, so only a weighted one marks its series.
    weighted = any(stack.header.b_value for stack in series.stacks)
    has_typed_adc = any("ADC" in stack.header.image_type for stack in series.stacks)
    several_b = len({stack.header.b_value for stack in series.stacks}) > 1
    roles = {}
    for stack in series.stacks:
        role = (
            _RULED_ROLES[rule.role]
            if rule
            else _role(stack, weighted, name_can_mean_adc=not (has_typed_adc or several_b))
        )
        roles[stack] = role if role is Role.LOCALIZER or abs(stack.normal[2]) >= _AXIAL_MIN_COSINE else Role.NOT_AXIAL
    return roles


def role_by_name(description: str) -> Role:
    """All that a name can tell. A T2's plane is left to its geometry."""
    words = _words(description)
    diffusion = bool(words & (_DIFFUSION_WORDS | _ADC_WORDS | {"EADC"}) or _DIFFUSION_NAME.search(description))
    if words & _LOCALIZER_WORDS:
        return Role.LOCALIZER
    if diffusion and words & _OTHER_MAP_WORDS - {"TENSOR"}:
        return Role.OTHER_MAP
    if diffusion:
        return Role.ADC if words & _ADC_WORDS else Role.DIFFUSION
    return Role.T2 if "T2" in words else Role.OTHER


def _role(stack: Stack, in_weighted_series: bool, name_can_mean_adc: bool) -> Role:
    header = stack.header
    typed, named = set(header.image_type), role_by_name(header.series_description)
    if typed & _LOCALIZER_WORDS or named is Role.LOCALIZER:
        return Role.LOCALIZER
    echo_planar = "EP" in header.scanning_sequence
    by_physics = (
        in_weighted_series
        or typed & (_DIFFUSION_WORDS | {"ADC", "EADC"})
        or (echo_planar and header.b_value is not None)
    )
    if by_physics or named in (Role.ADC, Role.DIFFUSION, Role.OTHER_MAP):
        if typed & _OTHER_MAP_WORDS or named is Role.OTHER_MAP:
            return Role.OTHER_MAP
        # Weighted images can share a protocol name with their map, so a name counts only where the rest is silent.
        by_name = named is Role.ADC and name_can_mean_adc and not typed & {"TRACE", "TRACEW"}
        return Role.ADC if "ADC" in typed or by_name else Role.DIFFUSION
    if header.echo_time_ms and header.repetition_time_ms:
        is_t2 = header.echo_time_ms >= _T2_MIN_ECHO_MS and header.repetition_time_ms >= _T2_MIN_REPETITION_MS
    else:
        is_t2 = named is Role.T2 or "T2" in typed
    if echo_planar:
        return Role.DIFFUSION if is_t2 else Role.OTHER  # Nothing else in a pelvis is echo-planar with so long an echo.
    return Role.T2 if is_t2 and max(stack.plane.pixel_spacing_mm) <= _T2_MAX_PIXEL_MM else Role.OTHER


def is_calculated(header: Header) -> bool:
    """Whether the scanner extrapolated this diffusion image from lower b-values."""
    # GE names the acquired series after the synthetic one that it will give.
    described = "" if "ORIGINAL" in header.image_type else header.series_description
    return bool(_CALCULATED.search(" ".join((*header.image_type, described))))


def is_fat_suppressed(header: Header) -> bool:
    return "IR" in header.scanning_sequence or bool(_words(header.series_description) & _FAT_SUPPRESSED_WORDS)


def _words(text: str) -> set[str]:
    return set(re.findall(r"[A-Z]+\d?", text.upper()))
