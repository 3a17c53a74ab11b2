"""Puts the findings together from what the networks and the quality checks have given. No network runs here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from dicomnode.choice import Choice
from dicomnode.imaging.grid import Floats, Grid, Mask
from dicomnode.imaging.stack import Stack
from dicomnode.imaging.volume import Volume
from dicomnode.pipeline import Status
from dicomnode_prostate.analysis.display import shown_images
from dicomnode_prostate.analysis.extension import extending_regions
from dicomnode_prostate.analysis.quality import Quality
from dicomnode_prostate.anatomy.sextants import SEXTANTS, Sextant
from dicomnode_prostate.anatomy.shapes import widest_slice
from dicomnode_prostate.anatomy.zones import Anatomy
from dicomnode_prostate.findings import Findings, Lesion, ModelsUsed, SextantFinding, study_category
from dicomnode_prostate.maps import Maps, ShownImage, adc_on
from dicomnode_prostate.measuring import (
    OutlinedLesion,
    extension_verdict,
    index_lesion_first,
    measure_gland,
    measure_lesion,
    measure_sextants,
    with_lesions,
)
from dicomnode_prostate.plan import Plan
from dicomnode_prostate.scoring import REPORTED_FROM_CATEGORY, category_by_size, estimated_category, rounded_between
from dicomnode_prostate.selection.exam import Diffusion
from dicomnode_prostate.settings import ExtensionRule

# The cosine of the largest angle at which two sets of slices still count as the same.
_PARALLEL = 0.99


class ScoredMask(Protocol):
    """A candidate lesion."""

    @property
    def mask(self) -> Mask:
        """On the anatomy's grid."""

    @property
    def probability(self) -> float:
        """Of clinically significant cancer."""


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """All that the analysis of one exam has found out. Arrays lie on the anatomy's grid."""

    t2: Volume
    diffusion: Diffusion
    """As it was moved onto the T2."""
    anatomy: Anatomy
    candidates: Sequence[ScoredMask]
    """Those below category 3 are not reported."""
    sextant_probabilities: Sequence[float]
    """In the order of SEXTANTS."""
    probability_map: Floats
    """On the scale of a candidate's probability. An outline that a reader adds takes its highest value."""
    extension_map: Callable[[], Floats]
    """Gives EPENet's probability of cancer. It is called only if there is a lesion."""
    extension_rule: ExtensionRule
    quality: Quality
    plan: Plan
    models: ModelsUsed
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    """Sentences that every output shows beside the verdict."""

    @property
    def thresholds(self) -> tuple[float, ...]:
        """The lowest probabilities of categories 2, 3 and 4."""
        return tuple(self.plan.category_thresholds[:3])


def findings_of(evidence: Evidence) -> Findings:
    """Measures and ranks the lesions, gives each its category, and fills in the sextants."""
    anatomy = evidence.anatomy
    images = shown_images(evidence.t2, evidence.diffusion, anatomy.gland)
    adc = adc_on(evidence.diffusion.adc, anatomy.zones.grid)
    found = _reported_lesions(evidence, adc, images["t2"])
    found.sort(key=lambda outlined: index_lesion_first(outlined.lesion))
    sextants = with_lesions(_sextants_alone(evidence, adc), found, anatomy)
    extensions = tuple(outlined.extension for outlined in found)
    maps = Maps(
        anatomy.zones,
        evidence.t2.grid,
        lesions=tuple(outlined.mask for outlined in found),
        lesion_extensions=extensions,
        extension=np.any([np.zeros_like(anatomy.gland.voxels), *extensions], axis=0),
        sextant_index=anatomy.sextant_index,
        suspicion=(100 * np.clip(evidence.probability_map, 0, 1)).astype(np.uint8),
        images=images,
    )
    return Findings(
        status=Status.ANALYSED,
        category=study_category(sextants),
        gland=measure_gland(anatomy),
        lesions=tuple(outlined.lesion.model_copy(update={"number": n}) for n, outlined in enumerate(found, 1)),
        sextants=sextants,
        notes=tuple(dict.fromkeys([*evidence.warnings, *evidence.notes, *evidence.quality.notes])),
        warnings=tuple(evidence.warnings),
        models=evidence.models.version,
        outside_models=evidence.models.outside,
        uncalibrated=evidence.models.uncalibrated,
        category_thresholds=evidence.thresholds,
        calibration_note=evidence.plan.calibration_note,
        maps=maps,
    )


def _reported_lesions(evidence: Evidence, adc: Floats, t2: ShownImage) -> list[OutlinedLesion]:
    anatomy = evidence.anatomy
    reported = [
        candidate
        for candidate in evidence.candidates
        if estimated_category(candidate.probability, evidence.thresholds) >= REPORTED_FROM_CATEGORY
    ]
    if not reported:
        return []
    around = anatomy.surroundings
    masks = [candidate.mask for candidate in reported]
    regions = extending_regions(evidence.extension_map(), around, masks, evidence.extension_rule)
    found = []
    for candidate, region in zip(reported, regions, strict=True):
        shape = measure_lesion(candidate.mask, anatomy, adc, t2)
        contact_mm = max(shape.capsule_contact_mm or 0, round(around.capsule.crossing_mm(region), 1))
        extension = region & ~anatomy.gland.voxels
        category = estimated_category(candidate.probability, evidence.thresholds)
        lesion = Lesion(
            **dict(shape.model_copy(update={"capsule_contact_mm": contact_mm})),
            probability=rounded_between(float(candidate.probability), evidence.thresholds, 3),
            category=category_by_size(category, shape.shown_size_mm),
            epe=extension_verdict(shape, extension),
        )
        found.append(OutlinedLesion(lesion, candidate.mask, extension))
    return found


def _sextants_alone(evidence: Evidence, adc: Floats) -> dict[Sextant, SextantFinding]:
    """The sextants by their own scores, before any lesion raises them."""
    sizes = measure_sextants(evidence.anatomy, adc)
    sextants = {}
    for name, probability in zip(SEXTANTS, evidence.sextant_probabilities, strict=True):
        size = sizes[name]
        if name in evidence.quality.unassessable:
            sextants[name] = SextantFinding(probability=None, category=None, epe=None, volume_ml=size.volume_ml)
            continue
        sextants[name] = SextantFinding(
            probability=rounded_between(float(probability), evidence.thresholds, 3),
            # Sextant scores were never checked against biopsies, so only a lesion can raise one past "intermediate".
            category=min(estimated_category(probability, evidence.thresholds), REPORTED_FROM_CATEGORY),
            epe=False,
            volume_ml=size.volume_ml,
            mean_adc_um2_s=size.mean_adc_um2_s,
        )
    return sextants


def gland_only(t2: Volume, anatomy: Anatomy, reason: str, models: ModelsUsed) -> Findings:
    """The findings of an exam whose gland could be outlined, but whose lesions could not be looked for."""
    return Findings(
        status=Status.NOT_ANALYSED,
        reason=reason,
        gland=measure_gland(anatomy),
        models=models.version,
        outside_models=models.outside,
        maps=Maps(anatomy.zones, t2.grid, images=shown_images(t2, None, anatomy.gland)),
    )


def on_grid(findings: Findings, t2_grid: Grid) -> Findings:
    """The same findings, with their masks given on this grid: the T2 as it came, before anything was cut off."""
    assert findings.maps is not None
    return findings.model_copy(update={"maps": replace(findings.maps, t2_grid=t2_grid)})


def with_sources(findings: Findings, choice: Choice) -> Findings:
    """Adds what only DICOM gives: series and image numbers, the notes on the series, and values from the history."""
    assert findings.maps is not None
    images = {name: _numbered(image, choice.inputs.get(name)) for name, image in findings.maps.images.items()}
    maps = replace(findings.maps, t2_grid=choice.inputs["t2"].grid, images=images)
    update: dict[str, object] = {"maps": maps, "offers": choice.offers}
    if findings.lesions is not None:
        lesions = []
        for lesion, mask in zip(findings.lesions, maps.lesions, strict=True):
            image_number = images["t2"].image_number_at(maps.zones.grid.to_lps((widest_slice(mask), 0, 0)))
            numbers = {"series_number": images["t2"].series_number, "image_number": image_number}
            lesions.append(lesion.model_copy(update=numbers))
        update["lesions"] = tuple(lesions)
        update["warnings"] = (*findings.warnings, *choice.warnings)
    update["notes"] = tuple(dict.fromkeys([*choice.warnings, *findings.notes, *choice.notes]))
    return findings.model_copy(update=update)


def _numbered(image: ShownImage, stack: Stack | None) -> ShownImage:
    """Gives each slice the number of the image that it came from."""
    if stack is None:
        return image
    grid = image.volume.grid
    image = replace(image, series_number=stack.header.series_number)
    cosine = grid.steps_lps_mm[0] @ stack.grid.steps_lps_mm[0] / (grid.spacing_mm[0] * stack.grid.spacing_mm[0])
    combines_images = len(stack.instances) > len(stack)
    if abs(cosine) < _PARALLEL or combines_images:
        return image
    numbers = [instance.header.image_number for instance in stack.instances]
    # Diffusion may have been moved, so its slices are matched by their order and not by their place.
    if len(numbers) == grid.shape[0]:
        return replace(image, image_numbers=tuple(numbers if cosine > 0 else reversed(numbers)))
    first_voxels = grid.to_lps([(index, 0, 0) for index in range(grid.shape[0])])
    nearest = np.clip(np.rint(stack.grid.to_index(first_voxels)[:, 0]), 0, len(numbers) - 1).astype(int)
    return replace(image, image_numbers=tuple(numbers[index] for index in nearest))
