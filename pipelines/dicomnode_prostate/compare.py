"""What `replay` counts as a change. The tolerances allow for other processors and for a GPU."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pydantic import BaseModel

from dicomnode.pipeline import Change
from dicomnode_prostate.findings import Findings, Lesion
from dicomnode_prostate.wording import place


class Tolerance(NamedTuple):
    """A number may move by the larger of the two."""

    absolute: float
    relative: float = 0.0


_GLAND_VOLUME = Tolerance(0.2, 0.01)
TOLERANCES = {
    "probability": Tolerance(0.02),
    "volume_ml": Tolerance(0.02, 0.05),
    "peripheral_zone_ml": Tolerance(0.2, 0.02),
    "transition_zone_ml": Tolerance(0.2, 0.02),
    "longest_diameter_mm": Tolerance(1.0),
    "capsule_contact_mm": Tolerance(2.0),
    "mean_adc_um2_s": Tolerance(20),
    "width_mm": Tolerance(2.0),
    "depth_mm": Tolerance(2.0),
    "length_mm": Tolerance(4.0),
}
# These label a lesion, or follow from what is compared by a rule that a single voxel can tip.
_NOT_COMPARED = {"number", "series_number", "image_number", "sectors"}
CENTROID_MM = 1.0
_SAME_LESION_MM = 10.0


def compare(baseline: Findings, current: Findings) -> list[Change]:
    if baseline.status != current.status:
        return [Change("status", baseline.status, current.status, current.reason or "")]
    changes = [
        Change(name, getattr(baseline, name), getattr(current, name))
        for name in ("reason", "category")
        if getattr(baseline, name) != getattr(current, name)
    ]
    changes += _fields("series", baseline.series, current.series)
    if baseline.gland and current.gland:
        changes += _fields("gland", baseline.gland, current.gland, volume_ml=_GLAND_VOLUME)
    elif baseline.gland or current.gland:
        changes.append(Change("gland", *("outlined" if one.gland else "none" for one in (baseline, current))))
    changes += _lesions(baseline.lesions or (), current.lesions or ())
    if baseline.sextants and current.sextants:
        for name, sextant in baseline.sextants.items():
            changes += _fields(f"sextants.{name}", sextant, current.sextants[name])
    return changes


def _fields(path: str, baseline: BaseModel, current: BaseModel, **tolerances: Tolerance) -> Iterator[Change]:
    """Keys that the baseline leaves out are not compared, so a release may add some."""
    before, after = (
        baseline.model_dump(mode="json", exclude_unset=True, exclude=_NOT_COMPARED),
        current.model_dump(mode="json"),
    )
    for name, old in before.items():
        new, tolerance = after[name], (TOLERANCES | tolerances).get(name)
        if name == "centroid_lps_mm":
            if (moved := math.dist(old, new)) > CENTROID_MM:
                yield Change(f"{path}.{name}", old, new, f"moved {moved:.1f} mm, tolerance {CENTROID_MM:g}")
        elif tolerance and old is not None and new is not None:
            allowed = max(tolerance.absolute, tolerance.relative * abs(old))
            if abs(new - old) > allowed + 1e-9:
                yield Change(f"{path}.{name}", old, new, f"{new - old:+.3g}, tolerance {allowed:.3g}")
        elif (sorted(old) != sorted(new)) if name == "sextants" else (old != new):
            yield Change(f"{path}.{name}", old, new)


def _lesions(baseline: Sequence[Lesion], current: Sequence[Lesion]) -> Iterator[Change]:
    """Lesions pair up by position, nearest first, since their order can change."""
    distances = sorted(
        (math.dist(old.centroid_lps_mm, new.centroid_lps_mm), before, after)
        for before, old in enumerate(baseline)
        for after, new in enumerate(current)
    )
    pairs: dict[int, int] = {}
    for distance, before, after in distances:
        if distance <= _SAME_LESION_MM and before not in pairs and after not in pairs.values():
            pairs[before] = after
    for before, old in enumerate(baseline):
        if before in pairs:
            yield from _fields(f"lesion {before + 1}", old, current[pairs[before]])
        else:
            yield Change(f"lesion {before + 1}", _brief(old), "gone")
    for after, new in enumerate(current):
        if after not in pairs.values():
            yield Change("new lesion", "none", _brief(new))


def _brief(lesion: Lesion) -> str:
    return f"{place(lesion)}, category {lesion.category}, {lesion.volume_ml:.2f} ml"
