"""Departures from the PI-RADS v2.1 technical minimum. Most sites have some, so they are notes and never refusals."""

from collections.abc import Mapping
from typing import NamedTuple

from dicomnode.imaging.stack import Stack
from dicomnode_prostate.selection.inputs import TARGET_B
from dicomnode_prostate.selection.roles import is_3d, is_axial, is_fat_suppressed

_SLACK = 1.02


class _Minimum(NamedTuple):
    name: str
    slice_mm: float
    coarser_pixel_mm: float
    finer_pixel_mm: float
    field_mm: float


# The T2's limits are 0.7 mm in the phase direction and 0.4 mm in the frequency direction.
_T2 = _Minimum("T2", slice_mm=3, coarser_pixel_mm=0.7, finer_pixel_mm=0.4, field_mm=200)
_DIFFUSION = _Minimum("diffusion", slice_mm=4, coarser_pixel_mm=2.5, finer_pixel_mm=2.5, field_mm=220)


def technique_notes(inputs: Mapping[str, Stack]) -> list[str]:
    """Notes for the report, on the chosen stacks."""
    t2 = inputs.get("t2")
    diffusion = next((stack for name, stack in inputs.items() if name != "t2"), None)
    departures = _departures(t2, _T2) + _departures(diffusion, _DIFFUSION)
    b_value = inputs["high_b"].b_value if "high_b" in inputs else None
    if b_value and b_value < TARGET_B:
        departures.append(f"high b-value {b_value:.0f} (at least {TARGET_B:.0f})")
    notes = [f"Outside the PI-RADS v2.1 technical minimum: {'; '.join(departures)}."] if departures else []
    if t2 and is_fat_suppressed(t2.header):
        notes.append("The T2 is fat-suppressed, which the models have not seen.")
    if t2 and is_3d(t2):
        plane = "" if is_axial(t2) else " It was not acquired in the axial plane."
        notes.append(f"The T2 is a 3D sequence, and the models learned from 2D ones.{plane}")
    return notes


def _departures(stack: Stack | None, minimum: _Minimum) -> list[str]:
    if stack is None:
        return []
    spacing_mm = stack.grid.spacing_mm
    finer_mm, coarser_mm = sorted(spacing_mm[1:])
    field_mm = min(stack.grid.shape[1:] * spacing_mm[1:])
    departures = []
    if spacing_mm[0] > minimum.slice_mm * _SLACK:
        departures.append(f"slice spacing {spacing_mm[0]:.3g} mm (at most {minimum.slice_mm:g})")
    if coarser_mm > minimum.coarser_pixel_mm * _SLACK or finer_mm > minimum.finer_pixel_mm * _SLACK:
        limits = f"{minimum.coarser_pixel_mm:g} x {minimum.finer_pixel_mm:g}"
        departures.append(f"pixel size {coarser_mm:.3g} x {finer_mm:.3g} mm (at most {limits})")
    if field_mm > minimum.field_mm * _SLACK:
        departures.append(f"field of view {field_mm:.3g} mm (at most {minimum.field_mm:g})")
    return [f"{minimum.name} {departure}" for departure in departures]
