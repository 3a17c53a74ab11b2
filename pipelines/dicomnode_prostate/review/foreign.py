"""Turns the outlines from a reader's own viewer into a draft of their report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import cc3d

from dicomnode.errors import NodeError
from dicomnode.imaging.grid import Mask
from dicomnode.imaging.segments import MAX_SEGMENTS, Segment, Segmentation
from dicomnode.review import ADDED_PREFIX, Outline, Review
from dicomnode_prostate.anatomy.shapes import filled
from dicomnode_prostate.anatomy.zones import PERIPHERAL, TRANSITION
from dicomnode_prostate.compare import closest_pairs
from dicomnode_prostate.findings import Findings
from dicomnode_prostate.maps import Maps
from dicomnode_prostate.review import scores
from dicomnode_prostate.review.drawing import GLAND_KEY, PERIPHERAL_ZONE_KEY
from dicomnode_prostate.review.labels import Meaning, category_in, meaning_of
from dicomnode_prostate.review.targets import lesion_key

# For a label map, whose values have no names.
_SAME_STRUCTURE_DICE = 0.5
_LARGEST_LESION_SHARE = 0.25


@dataclass(frozen=True)
class _Drawn:
    """An outline on the canvas."""

    meaning: Meaning
    mask: Mask
    category: int | None = None


def review_from(analysis: Findings, segmentation: Segmentation) -> Review:
    """A drawn lesion takes the place of the model's that it overlaps most. The model's other lesions are rejected."""
    maps = analysis.maps
    if maps is None:
        raise NodeError(f"the outlines cannot be used, as the study was not analysed: {analysis.reason}")
    drawn = [outline for segment in segmentation.segments for outline in _read(segment, maps)]
    if not drawn:
        raise NodeError("the file holds no outline of the prostate, of a zone or of a lesion")
    lesions = [outline for outline in drawn if outline.meaning is Meaning.LESION]
    if len(lesions) > MAX_SEGMENTS:
        raise NodeError(f"the file holds {len(lesions)} separate lesions, and at most {MAX_SEGMENTS} can be read")

    found = dict(zip(map(lesion_key, analysis.lesions or ()), map(maps.on_canvas, maps.lesions), strict=True))
    keys = _keys_for([lesion.mask for lesion in lesions], found)
    masks = _gland_masks(drawn, maps, from_label_map=segmentation.header is None)
    masks |= {key: lesion.mask for key, lesion in zip(keys, lesions, strict=True)}
    return Review(
        rejected=tuple(key for key in found if key not in keys and _speaks_of_lesions(drawn)),
        outlines={key: Outline.of(mask) for key, mask in masks.items()},
        scores={
            key: {scores.CATEGORY.key: str(lesion.category)}
            for key, lesion in zip(keys, lesions, strict=True)
            if lesion.category
        },
    )


def _speaks_of_lesions(drawn: Sequence[_Drawn]) -> bool:
    """Whether a lesion that is missing from the file was left out on purpose.

    A file with the gland and both zones may be the node's own SEG, from which a reader has deleted every lesion. Any
    other file without a lesion says nothing about lesions, and must not turn the result into an all-clear.
    """
    meanings = {outline.meaning for outline in drawn}
    return Meaning.LESION in meanings or meanings == {Meaning.GLAND, Meaning.PERIPHERAL, Meaning.TRANSITION}


def _read(segment: Segment, maps: Maps) -> list[_Drawn]:
    meaning = meaning_of(segment)
    if segment.is_label_value:
        return _read_label_value(segment, meaning, maps)
    if meaning is None:
        raise NodeError(
            f"the outline '{segment.label}' is of no known kind; label it Prostate, Peripheral zone, "
            "Transition zone or Lesion"
        )
    if meaning is Meaning.UNUSED:
        return []
    mask = segment.mask_on(maps.canvas, maps.t2_grid)
    if meaning is Meaning.LESION:
        return [_Drawn(meaning, mask, category_in(segment.label))]
    if mask.sum() < _LARGEST_LESION_SHARE * _anatomy_on_canvas(maps)[meaning].sum():
        raise NodeError(f"'{segment.label}' is too small for the gland or a zone; if it is a lesion, label it Lesion")
    return [_Drawn(meaning, mask)]


def _anatomy_on_canvas(maps: Maps) -> dict[Meaning, Mask]:
    """The model's gland and zones."""
    zones = maps.on_canvas(maps.zones.voxels)
    return {Meaning.GLAND: zones > 0, Meaning.PERIPHERAL: zones == PERIPHERAL, Meaning.TRANSITION: zones == TRANSITION}


def _read_label_value(segment: Segment, named_as: Meaning | None, maps: Maps) -> list[_Drawn]:
    """A value counts as the structure of the model's that it matches. Otherwise each of its islands is a lesion."""
    mask = segment.mask_on(maps.canvas, maps.t2_grid)
    known = _anatomy_on_canvas(maps)
    dice = {meaning: 2 * (mask & other).sum() / (mask.sum() + other.sum()) for meaning, other in known.items()}
    nearest = max(dice, key=dice.__getitem__)
    if named_as is not Meaning.LESION:
        if dice[nearest] >= _SAME_STRUCTURE_DICE:
            return [_Drawn(nearest, mask)]
        if mask.sum() > _LARGEST_LESION_SHARE * known[Meaning.GLAND].sum():
            raise NodeError(
                f"a label in '{segment.label}' matches neither the gland nor a zone. "
                "If it is a lesion, put the word 'lesion' in the file's name"
            )
    lesion = _Drawn(Meaning.LESION, mask, category_in(segment.label))
    islands, count = cc3d.connected_components(mask, connectivity=26, return_N=True)
    if count > MAX_SEGMENTS:
        raise NodeError(f"a label in '{segment.label}' falls into {count} separate parts; is it a label map?")
    return [replace(lesion, mask=islands == label) for label in range(1, count + 1)]


def _keys_for(drawn: Sequence[Mask], found: Mapping[str, Mask]) -> list[str]:
    """The key of each drawn lesion. The largest overlaps are paired first."""
    overlaps = [
        (int(found_mask[mask].sum()), position, found_position)
        for position, mask in enumerate(drawn)
        for found_position, found_mask in enumerate(found.values())
    ]
    pairs = closest_pairs((-overlap, first, second) for overlap, first, second in overlaps if overlap)
    keys = {position: list(found)[found_position] for position, found_position in pairs.items()}
    unpaired = [position for position in range(len(drawn)) if position not in keys]
    keys |= {position: f"{ADDED_PREFIX}{number}" for number, position in enumerate(unpaired, 1)}
    return [keys[position] for position in range(len(drawn))]


def _gland_masks(drawn: Sequence[_Drawn], maps: Maps, from_label_map: bool) -> dict[str, Mask]:
    """The gland and the peripheral zone, as far as the outlines give them. The model supplies the rest."""
    merged: dict[Meaning, Mask] = {}
    for outline in drawn:
        merged[outline.meaning] = merged.get(outline.meaning, False) | outline.mask
    zones = maps.on_canvas(maps.zones.voxels)
    gland = merged.get(Meaning.GLAND)
    peripheral = merged.get(Meaning.PERIPHERAL)
    transition = merged.get(Meaning.TRANSITION)
    if gland is None and peripheral is not None and transition is not None:
        gland = peripheral | transition
    if peripheral is None and transition is not None:
        peripheral = (zones > 0 if gland is None else gland) & ~transition
    if from_label_map and Meaning.LESION in merged:
        # A voxel of a label map has one value, so each lesion has cut a piece out of the gland and its zone.
        if gland is not None:
            gland = filled(gland | (merged[Meaning.LESION] & (zones > 0)))
        if peripheral is not None:
            peripheral = peripheral | (merged[Meaning.LESION] & (zones == PERIPHERAL))
    masks = {GLAND_KEY: gland, PERIPHERAL_ZONE_KEY: peripheral}
    return {key: mask for key, mask in masks.items() if mask is not None}
