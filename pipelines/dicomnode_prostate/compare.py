"""What `replay` counts as a change. The tolerances allow for other processors and for a GPU."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import BaseModel

from dicomnode.pipeline import Change
from dicomnode_prostate.findings import Findings, Lesion
from dicomnode_prostate.wording import place


class Tolerance(NamedTuple):
    """A number may move by the larger of the two."""

    absolute: float
    relative: float = 0.0


TOLERANCES = {
    "probability": Tolerance(0.02),
    "volume_ml": Tolerance(0.02, 0.05),
    "peripheral_zone_ml": Tolerance(0.2, 0.02),
    "transition_zone_ml": Tolerance(0.2, 0.02),
    "ellipsoid_volume_ml": Tolerance(1.0, 0.15),
    "size_mm": Tolerance(3.0),
    "longest_diameter_mm": Tolerance(1.0),
    "capsule_contact_mm": Tolerance(2.0),
    "share_outside_gland": Tolerance(0.05),
    "mean_adc_um2_s": Tolerance(20),
    "adc_10th_percentile_um2_s": Tolerance(20),
    "width_mm": Tolerance(2.0),
    "depth_mm": Tolerance(2.0),
    "length_mm": Tolerance(4.0),
}
_GLAND_TOLERANCES = TOLERANCES | {"volume_ml": Tolerance(0.2, 0.01)}
# These label a lesion, say whose it is, or follow from what is compared by a rule that a single voxel can tip.
_NOT_COMPARED = {"number", "series_number", "image_number", "sectors", "reader", "estimate"}
CENTROID_MM = 1.0
_SAME_LESION_MM = 10.0


def compare(baseline: Findings, current: Findings) -> list[Change]:
    """Every difference that is beyond its tolerance."""
    if baseline.status != current.status:
        return [Change("status", baseline.status, current.status, current.reason or "")]
    changes = [
        Change(name, getattr(baseline, name), getattr(current, name))
        for name in ("reason", "category")
        if getattr(baseline, name) != getattr(current, name)
    ]
    changes += _fields("series", baseline.series, current.series)
    if baseline.gland and current.gland:
        changes += _fields("gland", baseline.gland, current.gland, _GLAND_TOLERANCES)
    elif baseline.gland:
        changes.append(Change("gland", "outlined", "none"))
    elif current.gland:
        changes.append(Change("gland", "none", "outlined"))
    changes += _lesions(baseline.lesions or (), current.lesions or ())
    if baseline.sextants and current.sextants:
        for name, sextant in baseline.sextants.items():
            changes += _fields(f"sextants.{name}", sextant, current.sextants[name])
    return changes


def _fields(
    path: str, baseline: BaseModel, current: BaseModel, tolerances: Mapping[str, Tolerance] = TOLERANCES
) -> Iterator[Change]:
    """Keys that the baseline leaves out are not compared, so a release may add some."""
    before = baseline.model_dump(mode="json", exclude_unset=True, exclude=_NOT_COMPARED)
    after = current.model_dump(mode="json")
    for name, old in before.items():
        difference = _difference(name, old, after[name], tolerances.get(name))
        if difference is not None:
            yield Change(f"{path}.{name}", old, after[name], difference)


def _difference(name: str, old: Any, new: Any, tolerance: Tolerance | None) -> str | None:
    """None where two JSON values count as equal. Otherwise how far apart they are, which may be empty."""
    if name == "centroid_lps_mm":
        moved_mm = math.dist(old, new)
        return f"moved {moved_mm:.1f} mm, tolerance {CENTROID_MM:g}" if moved_mm > CENTROID_MM else None
    if name == "sextants":
        return None if sorted(old) == sorted(new) else ""
    if tolerance is None or old is None or new is None:
        return None if old == new else ""
    allowed = max(tolerance.absolute, tolerance.relative * abs(old))
    return f"{new - old:+.3g}, tolerance {allowed:.3g}" if abs(new - old) > allowed + 1e-9 else None


def _lesions(baseline: Sequence[Lesion], current: Sequence[Lesion]) -> Iterator[Change]:
    """Lesions pair up by position, since their order can change."""
    distances = [
        (math.dist(old.centroid_lps_mm, new.centroid_lps_mm), before, after)
        for before, old in enumerate(baseline)
        for after, new in enumerate(current)
    ]
    pairs = closest_pairs(pair for pair in distances if pair[0] <= _SAME_LESION_MM)
    for before, old in enumerate(baseline):
        if before in pairs:
            yield from _fields(f"lesion {before + 1}", old, current[pairs[before]])
        else:
            yield Change(f"lesion {before + 1}", _brief(old), "gone")
    for after, new in enumerate(current):
        if after not in pairs.values():
            yield Change("new lesion", "none", _brief(new))


def closest_pairs(candidates: Iterable[tuple[float, int, int]]) -> dict[int, int]:
    """Pairs the positions of two lists, each at most once. A candidate is a distance and two positions."""
    pairs: dict[int, int] = {}
    for _, first, second in sorted(candidates):
        if first not in pairs and second not in pairs.values():
            pairs[first] = second
    return pairs


def _brief(lesion: Lesion) -> str:
    return f"{place(lesion)}, category {lesion.category}, {lesion.volume_ml:.2f} ml"
