"""Departures from the PI-RADS v2.1 technical minimum. Most sites have some, so they are notes and never refusals."""

from collections.abc import Mapping

from dicomnode.imaging.stack import Stack
from dicomnode_prostate.selection.roles import is_fat_suppressed

_SLACK = 1.02


def technique_notes(inputs: Mapping[str, Stack]) -> list[str]:
    departures = []
    diffusion = next((stack for name, stack in inputs.items() if name != "t2"), None)
    for name, stack, slice_mm, pixel_mm, field_mm in (
        ("T2", inputs.get("t2"), 3, 0.7, 200),
        ("diffusion", diffusion, 4, 2.5, 220),
    ):
        if stack:
            spacing_mm = stack.grid.spacing_mm
            # Headers do not say which direction is which, so each limit is the more lenient one's.
            field = min(stack.grid.shape[1:] * spacing_mm[1:])
            found = (
                ("slice spacing", spacing_mm[0], slice_mm),
                ("pixel size", max(spacing_mm[1:]), pixel_mm),
                ("field of view", field, field_mm),
            )
            departures += [
                f"{name} {what} {mm:.3g} mm (at most {limit:g})" for what, mm, limit in found if mm > limit * _SLACK
            ]
    if "high_b" in inputs and (b_value := inputs["high_b"].header.b_value) and b_value < 1400:
        departures.append(f"high b-value {b_value:.0f} (at least 1400)")
    notes = [f"Outside the PI-RADS v2.1 technical minimum: {'; '.join(departures)}."] if departures else []
    if "t2" in inputs and is_fat_suppressed(inputs["t2"].header):
        notes.append("The T2 is fat-suppressed, which the models have not seen.")
    return notes
