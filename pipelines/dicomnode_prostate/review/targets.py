"""Each lesion as a reader has left it: accepted, rejected, redrawn, scored or added."""

from dataclasses import dataclass, replace

import numpy as np

from dicomnode.errors import UsageError
from dicomnode.imaging.grid import Mask
from dicomnode.review import Review, added_number
from dicomnode_prostate.findings import Findings, Lesion, LesionEstimate, LesionReading, LesionShape
from dicomnode_prostate.measuring import extension_verdict, measure_lesion
from dicomnode_prostate.review import scores
from dicomnode_prostate.review.drawing import Drawing
from dicomnode_prostate.scoring import category_by_size, estimated_category

MAX_ADDED_NUMBER = 99


@dataclass(frozen=True)
class Target:
    """A lesion of the model's, or one that the reader added. Its masks lie on the drawing's grid."""

    key: str
    number: int
    mask: Mask
    extension: Mask
    found: Lesion | None
    """As the model reported it. None for an added one."""
    shape: LesionShape | None = None
    """None while its outline is empty."""
    lesion: Lesion | None = None
    """As it would be reported. None while it lacks an outline or a category."""
    rejected: bool = False
    is_new_place: bool = False
    """The model found nothing here, so its estimate cannot stand in for the reader's score."""


def lesion_key(lesion: Lesion) -> str:
    """The key by which a review names one of the model's lesions."""
    return f"lesion_{lesion.number}"


def targets_of(analysis: Findings, review: Review, drawing: Drawing) -> list[Target]:
    """The model's lesions in their order, and then the added ones."""
    found = analysis.lesions or ()
    maps = drawing.maps
    targets = [
        _reviewed(lesion, drawing.taken_over(mask), drawing.taken_over(extension), analysis, review, drawing)
        for lesion, mask, extension in zip(found, maps.lesions, maps.lesion_extensions, strict=True)
    ]
    numbers = {key: added_number(key) for key in review.outlines}
    added = {key: number for key, number in numbers.items() if number is not None}
    for key in sorted(added, key=added.__getitem__):
        if added[key] > MAX_ADDED_NUMBER:
            raise UsageError(f"an added target needs a number from 1 to {MAX_ADDED_NUMBER}")
        # It keeps its number when another added target is deleted.
        targets.append(_added(key, len(found) + added[key], analysis, review, drawing))
    return targets


def _reviewed(
    found: Lesion, found_mask: Mask, extension: Mask, analysis: Findings, review: Review, drawing: Drawing
) -> Target:
    key = lesion_key(found)
    number = found.number or 0
    if key in review.rejected:
        return Target(key, number, found_mask, extension, found, found, found, rejected=True)
    mask = drawing.masks.get(key, found_mask)
    if not mask.any():
        return Target(key, number, mask, mask, found)

    answers = review.scores.get(key, {})
    is_remeasured = drawing.gland_is_redrawn or scores.ZONE.key in answers or not np.array_equal(mask, found_mask)
    shape = _measured(mask, number, answers, drawing) if is_remeasured else found
    reading = scores.lesion_reading(answers, shape.zone or "peripheral", added=False, outlined=key in drawing.masks)
    estimate = LesionEstimate(category=found.category, size_mm=found.size_mm, volume_ml=found.volume_ml, epe=found.epe)
    if not found_mask[mask].any():
        # The outline has moved to another place, of which the lesion's scores say nothing.
        return _scored_from_map(
            Target(key, number, mask, np.zeros_like(mask), found, shape), reading, analysis, drawing
        )
    category = found.category
    epe = found.epe
    if is_remeasured:
        extension = extension & ~drawing.anatomy.gland.voxels
        category = category_by_size(category, shape.shown_size_mm)
        epe = extension_verdict(shape, extension)
    if reading.epe is False:
        extension = np.zeros_like(mask)
    is_changed = reading != LesionReading()
    lesion = Lesion(
        **shape.model_dump(include=set(LesionShape.model_fields)),
        probability=found.probability,
        category=reading.category or category,
        epe=epe if reading.epe is None else reading.epe,
        reader=reading if is_changed else None,
        estimate=estimate if is_changed or is_remeasured else None,
    )
    return Target(key, number, mask, extension, found, shape, lesion)


def _added(key: str, number: int, analysis: Findings, review: Review, drawing: Drawing) -> Target:
    mask = drawing.masks[key]
    rejected = key in review.rejected
    if not mask.any():
        return Target(key, number, mask, mask, None, rejected=rejected)
    answers = review.scores.get(key, {})
    shape = _measured(mask, number, answers, drawing)
    reading = scores.lesion_reading(answers, shape.zone or "peripheral", added=True, outlined=True)
    target = Target(key, number, mask, np.zeros_like(mask), None, shape, rejected=rejected)
    return _scored_from_map(target, reading, analysis, drawing)


def _measured(mask: Mask, number: int, answers: scores.Answers, drawing: Drawing) -> LesionShape:
    t2 = drawing.maps.images["t2"]
    shape = measure_lesion(mask, drawing.anatomy, drawing.adc, t2, scores.readers_zone(answers))
    return shape.model_copy(update={"number": number})


def _scored_from_map(target: Target, reading: LesionReading, analysis: Findings, drawing: Drawing) -> Target:
    """An outline that the model did not find takes the highest probability that its map has there."""
    shape = target.shape
    assert shape is not None
    probability = _highest_probability(target.mask, shape, analysis, drawing)
    estimated = None
    if probability is not None:
        estimated = category_by_size(estimated_category(probability, analysis.category_thresholds), shape.shown_size_mm)
    category = reading.category or estimated
    if category is None:
        return target
    epe = reading.epe
    # The model never looked for extension here, so only a lesion that is clear of the capsule has none.
    if epe is None and not shape.capsule_contact_mm and not shape.share_outside_gland:
        epe = False
    lesion = Lesion(
        **dict(shape),
        probability=probability,
        category=category,
        epe=epe,
        reader=reading,
        estimate=LesionEstimate(category=estimated),
    )
    return replace(target, lesion=lesion, is_new_place=True)


def _highest_probability(mask: Mask, shape: LesionShape, analysis: Findings, drawing: Drawing) -> float | None:
    """None where the model could not have seen it. The map of release 0.1.0 has no thresholds, and is not used."""
    suspicion = drawing.maps.suspicion
    if suspicion is None or analysis.sextants is None or not analysis.category_thresholds:
        return None
    if not analysis.sextants[shape.sextants[0]].seen or shape.share_outside_gland == 1:
        return None
    return int(drawing.taken_over(suspicion)[mask].max()) / 100
