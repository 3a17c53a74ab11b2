"""Sets an earlier study of the same man beside the current one. Lesions are matched by their place in the gland."""

from dataclasses import dataclass

import numpy as np

from dicomnode.imaging.grid import Floats
from dicomnode.review import ADDED_PREFIX, ComparedItem, Comparison
from dicomnode_prostate import wording
from dicomnode_prostate.anatomy.shapes import centre_voxel, extent_mm, patient_axes
from dicomnode_prostate.compare import closest_pairs
from dicomnode_prostate.findings import Findings, Lesion
from dicomnode_prostate.review.targets import lesion_key

_SAME_PLACE_MM = 10.0
_MIDLINE_MM = 2.0


@dataclass(frozen=True)
class _GlandFrame:
    """Positions as shares of the gland's own length, depth and width, so that it may have moved, tilted or grown."""

    centre_lps_mm: Floats
    axes: Floats
    extent_mm: Floats

    @classmethod
    def of(cls, findings: Findings) -> "_GlandFrame":
        assert findings.maps is not None
        gland = findings.maps.anatomy.gland
        return cls(gland.grid.to_lps(centre_voxel(gland.voxels)), patient_axes(gland.grid), extent_mm(gland))

    def place_of(self, lesion: Lesion) -> Floats:
        return np.asarray(self.axes @ (lesion.centroid_lps_mm - self.centre_lps_mm) / self.extent_mm)


def compare_with_earlier(current: Findings, earlier: Findings) -> Comparison:
    """The earlier gland and PSA, and a line for each lesion of either study."""
    summary = " ".join(filter(None, (wording.impression(earlier), _gland_sentence(current, earlier))))
    if earlier.lesions is None:
        return Comparison(summary)
    if current.lesions is None or current.maps is None or earlier.maps is None:
        return Comparison(
            summary, tuple(ComparedItem(None, f"Then: {_brief(old, earlier)}") for old in earlier.lesions)
        )
    matches = _matches(current, earlier)
    items = []
    for position, lesion in enumerate(current.lesions):
        if position in matches:
            text = _change(lesion, earlier.lesions[matches[position]], current, earlier)
        else:
            text = f"{_brief(lesion, current)}. {_not_reported(lesion, earlier, 'then')}"
        items.append(ComparedItem(_key(lesion, current), text))
    for position, old in enumerate(earlier.lesions):
        if position not in matches.values():
            items.append(ComparedItem(None, f"Then: {_brief(old, earlier)}. {_not_reported(old, current, 'now')}"))
    return Comparison(summary, tuple(items))


def _gland_sentence(current: Findings, earlier: Findings) -> str:
    if earlier.gland is None:
        return ""
    sentence = f"Gland volume {earlier.gland.volume_ml:.1f} ml"
    if current.gland:
        sentence += f" (now {current.gland.volume_ml:.1f} ml)"
    return ", ".join(filter(None, (sentence, wording.psa_line(earlier)))) + "."


def _matches(current: Findings, earlier: Findings) -> dict[int, int]:
    """For the position of a current lesion, that of the earlier one. The nearest pairs are made first."""
    frame = _GlandFrame.of(current)
    earlier_frame = _GlandFrame.of(earlier)
    pairs = []
    for position, lesion in enumerate(current.lesions or ()):
        place_mm = frame.place_of(lesion) * frame.extent_mm
        for old_position, old in enumerate(earlier.lesions or ()):
            old_place_mm = earlier_frame.place_of(old) * frame.extent_mm
            sideways_mm = sorted([place_mm[2], old_place_mm[2]])
            on_opposite_sides = sideways_mm[0] < -_MIDLINE_MM and sideways_mm[1] > _MIDLINE_MM
            distance_mm = float(np.linalg.norm(place_mm - old_place_mm))
            reach_mm = max(_SAME_PLACE_MM, lesion.shown_size_mm / 2, old.shown_size_mm / 2)
            if distance_mm <= reach_mm and not on_opposite_sides:
                pairs.append((distance_mm, position, old_position))
    return closest_pairs(pairs)


def _key(lesion: Lesion, findings: Findings) -> str:
    if not lesion.reading.added:
        return lesion_key(lesion)
    found_count = sum(not other.reading.added for other in findings.lesions or ()) + len(findings.rejected_lesions)
    return f"{ADDED_PREFIX}{(lesion.number or 0) - found_count}"


def _brief(lesion: Lesion, findings: Findings) -> str:
    return (
        f"Lesion {lesion.number}, {wording.place(lesion)}, {wording.size(lesion)}, {wording.category(lesion, findings)}"
    )


def _not_reported(lesion: Lesion, other: Findings, when: str) -> str:
    """A place that went unseen in the other study says nothing about change."""
    if any(name in wording.unseen(other) for name in lesion.sextants):
        return f"This place was not assessed {when}."
    return f"No lesion was reported at this place {when}."


def _change(lesion: Lesion, old: Lesion, current: Findings, earlier: Findings) -> str:
    change_mm = wording.whole_mm(lesion.shown_size_mm) - wording.whole_mm(old.shown_size_mm)
    return (
        f"{_brief(lesion, current)}. Then: lesion {old.number}, {wording.size(old)}, {wording.category(old, earlier)}. "
        f"Change {change_mm:+d} mm, {lesion.volume_ml - old.volume_ml:+.2f} ml."
    )
