"""Reads a reader's corrected outlines, by their codes and labels."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from dicomnode.errors import NodeError
from dicomnode.imaging.grid import Grid, Mask, bounding_box
from dicomnode.imaging.segments import Segment
from dicomnode.imaging.volume import Volume
from dicomnode_prostate import codes
from dicomnode_prostate.anatomy.shapes import distance_outside_mm
from dicomnode_prostate.anatomy.zones import PERIPHERAL, REGION_MARGIN_MM, TRANSITION, Anatomy

# The first that matches applies. Editors give new segments a default code, so labels come before codes.
_KINDS_BY_LABEL = {
    "derived": r"^(extension|sextant)\b",
    "lesion": r"lesion|tumou?r|target|cancer",
    "peripheral": r"peripheral|^pz$",
    "transition": r"transition|^tz$",
    "gland": r"prostate|gland",
}
_KINDS_BY_CODE = {
    codes.ABNORMAL_STRUCTURE.value: "lesion",
    codes.PROSTATE.value: "gland",
    **{code.value: zone for zone, code in codes.ZONES.items()},
}


@dataclass(frozen=True)
class Outlines:
    anatomy: Anatomy
    lesions: list[Mask]


def read_outlines(segments: Sequence[Segment], t2: Grid, own_anatomy: Callable[[], Anatomy]) -> Outlines:
    """Where the SEG has no gland or no zones, the networks supply them."""
    upright = t2.upright()
    found: dict[str, list[Mask]] = {kind: [] for kind in _KINDS_BY_LABEL}
    for segment in segments:
        mask = segment.mask_on(upright)
        if not mask.any():
            raise NodeError(f"the segment '{segment.label}' lies outside the T2")
        found[_kind(segment)].append(mask)
    if found["peripheral"] and found["transition"]:
        zones = np.select(
            [np.any(found[zone], axis=0) for zone in ("peripheral", "transition")], [PERIPHERAL, TRANSITION]
        )
    else:
        zones = own_anatomy().zones.resampled_labels(upright).voxels
    gland = np.any(found["gland"], axis=0) if found["gland"] else zones > 0
    margin_voxels = np.array([1, *(REGION_MARGIN_MM / upright.spacing_mm[1:])])
    box = bounding_box(np.any([gland, *found["lesion"]], axis=0), margin_voxels)
    region = upright.cropped(box)
    # Gland that the reader added joins the nearer zone.
    to_peripheral, to_transition = (
        distance_outside_mm(Volume(zones[box] == one, region)) for one in (PERIPHERAL, TRANSITION)
    )
    labels = np.where(to_peripheral < to_transition, PERIPHERAL, TRANSITION) * gland[box]
    return Outlines(Anatomy(Volume(labels.astype(np.uint8), region)), [mask[box] for mask in found["lesion"]])


def _kind(segment: Segment) -> str:
    by_label = (kind for kind, pattern in _KINDS_BY_LABEL.items() if re.search(pattern, segment.label, re.IGNORECASE))
    kind = next(by_label, None) or _KINDS_BY_CODE.get(segment.category_code) or _KINDS_BY_CODE.get(segment.type_code)
    if kind is None:
        raise NodeError(
            f"the segment '{segment.label}' is of no known kind; label it Prostate, Peripheral zone, "
            "Transition zone or Lesion"
        )
    return kind
