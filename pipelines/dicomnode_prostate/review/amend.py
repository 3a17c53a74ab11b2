"""Applies what people say to an analysis: a PSA, a treated gland, and a reader's report. No model runs here."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dicomnode.clinical import Clinical
from dicomnode.errors import UsageError
from dicomnode.pipeline import Status
from dicomnode.review import STUDY, Review, added_number
from dicomnode_prostate import wording
from dicomnode_prostate.anatomy.sextants import SEXTANTS, Sextant
from dicomnode_prostate.clinical import PSA, TREATED
from dicomnode_prostate.findings import (
    Findings,
    Lesion,
    Reviewed,
    SextantFinding,
    StudyEstimate,
    StudyReading,
    study_category,
)
from dicomnode_prostate.maps import ADC_WINDOW, Maps
from dicomnode_prostate.measuring import (
    OutlinedLesion,
    index_lesion_first,
    measure_gland,
    measure_sextants,
    with_lesions,
)
from dicomnode_prostate.review import scores
from dicomnode_prostate.review.drawing import GLAND_KEY, PERIPHERAL_ZONE_KEY, Drawing
from dicomnode_prostate.review.targets import Target, lesion_key, targets_of
from dicomnode_prostate.scoring import REPORTED_FROM_CATEGORY

MARKED_TREATED = "the gland was marked as treated, and the models know only untreated glands"
APPROXIMATE_ADC = (
    "An earlier release made this analysis, and kept its images in 256 grey levels. So the ADC under the pointer and "
    f"in a new outline is approximate, and lies between {ADC_WINDOW[0]:.0f} and {ADC_WINDOW[1]:.0f}."
)
_OVERRULED_CATEGORY = 2
_NOT_ASSESSED = SextantFinding(probability=None, category=None, epe=None)


@dataclass(frozen=True)
class Amended:
    """The findings that a report gives, and the steps on the way that the page also shows."""

    findings: Findings
    unreviewed: Findings
    """The analysis, once it is known whether the gland is treated."""
    drawing: Drawing | None = None
    targets: Sequence[Target] = ()

    @property
    def faults(self) -> list[str]:
        """What the reader drew that the findings cannot hold yet."""
        faults = []
        if self.drawing and self.drawing.gland_is_erased:
            faults.append("The outline of the gland is almost empty. Draw it again, or undo the change.")
        for target in self.targets:
            if target.rejected or target.lesion:
                continue
            missing = "a category" if target.shape else "an outline"
            faults.append(f"Lesion {target.number} needs {missing}.")
        return faults


def amend(analysis: Findings, clinical: Clinical) -> Findings:
    """The findings to report. Raises UsageError where a part of the reader's work would be lost."""
    amended = apply(analysis, clinical)
    if amended.faults:
        raise UsageError(" ".join(amended.faults))
    return amended.findings


def apply(analysis: Findings, clinical: Clinical) -> Amended:
    """As `amend`, but a draft may be unfinished."""
    if analysis.status is Status.IGNORED:
        return Amended(analysis, analysis)
    unreviewed = _as_treated(analysis) if clinical.flag(TREATED) else analysis
    review = clinical.review
    if review is None:
        amended = Amended(unreviewed, unreviewed)
    elif unreviewed.maps is None:
        reviewed = Reviewed(reviewer=review.reviewer) if review.reviewer else None
        amended = Amended(unreviewed.model_copy(update={"review": reviewed}), unreviewed)
    else:
        _check_outlines(analysis, review)
        drawing = Drawing(unreviewed.maps, review.outlines)
        targets = targets_of(unreviewed, review, drawing)
        amended = Amended(_reviewed(unreviewed, review, drawing, targets), unreviewed, drawing, targets)
    return replace(amended, findings=_with_psa(amended.findings, clinical.number(PSA)))


def sextant_line(name: Sextant, sextant: SextantFinding) -> str:
    """A sextant that is raised without a lesion, as a reader accepts or rejects it."""
    return f"Sextant {name.words}: category {sextant.category}, with no focal lesion"


def _with_psa(findings: Findings, psa_ng_ml: float | None) -> Findings:
    if psa_ng_ml is None:
        return findings
    density = round(psa_ng_ml / findings.gland.volume_ml, 3) if findings.gland else None
    return findings.model_copy(update={"psa_ng_ml": psa_ng_ml, "psa_density_ng_ml2": density})


def _as_treated(analysis: Findings) -> Findings:
    maps = analysis.maps and Maps(analysis.maps.zones, analysis.maps.t2_grid, images=analysis.maps.images)
    kept = {name: getattr(analysis, name) for name in ("series", "gland", "models", "outside_models")}
    return Findings(status=Status.NOT_ANALYSED, reason=MARKED_TREATED, maps=maps, **kept)


def _check_outlines(analysis: Findings, review: Review) -> None:
    known = {GLAND_KEY, PERIPHERAL_ZONE_KEY, *map(lesion_key, analysis.lesions or ())}
    for key in review.outlines:
        if key not in known and added_number(key) is None:
            raise UsageError(f"this analysis has no outline '{key}' to redraw")


def _reviewed(analysis: Findings, review: Review, drawing: Drawing, targets: Sequence[Target]) -> Findings:
    """The findings as the reader has left them."""
    reported = [target for target in targets if target.lesion and not target.rejected]
    numbers = {target.key: target.number for target in reported}
    reading = scores.study_reading(review.scores.get(STUDY, {}), numbers, drawing.gland_is_redrawn)
    lesions = [OutlinedLesion(target.lesion, target.mask, target.extension) for target in reported if target.lesion]
    lesions.sort(key=lambda outlined: _rank(outlined.lesion, reading))
    rejected_sextants = [name for name in wording.raised_without_lesion(analysis) if name.value in review.rejected]
    rejected_lesions = [target.found for target in targets if target.rejected and target.found]
    rejected = [wording.lesion_line(lesion, analysis) for lesion in rejected_lesions]
    moved_away = [target.found for target in reported if target.found and target.is_new_place]
    rejected += [wording.lesion_line(lesion, analysis) for lesion in moved_away]
    rejected += [sextant_line(name, (analysis.sextants or {})[name]) for name in rejected_sextants]

    findings = analysis
    is_changed = bool(rejected) or drawing.gland_is_redrawn or any(outlined.lesion.reader for outlined in lesions)
    if is_changed or reading.index_lesion is not None:
        overruled = _overruled(targets, wording.raised_without_lesion(analysis)) | set(rejected_sextants)
        findings = _with_readers_changes(analysis, drawing, lesions, overruled)
    update: dict[str, object] = {
        "review": Reviewed(reviewer=review.reviewer, rejected=tuple(rejected)) if review.reviewer or rejected else None,
        "reader": reading if reading != StudyReading() else None,
        "rejected_lesions": tuple(rejected_lesions),
    }
    # A low category would contradict what the reader has just said.
    is_in_doubt = reading.has_inadequate_images or reading.has_vesicle_invasion
    if is_in_doubt and (findings.category or 0) < REPORTED_FROM_CATEGORY:
        update["category"] = None
    return findings.model_copy(update=update)


def _rank(lesion: Lesion, reading: StudyReading) -> tuple[float, ...]:
    return (lesion.number != reading.index_lesion, *index_lesion_first(lesion))


def _overruled(targets: Sequence[Target], raised: Collection[Sextant]) -> set[Sextant]:
    """The sextants whose scores came from something that the reader has rejected, moved or scored otherwise."""
    names: set[Sextant] = set()
    for target in targets:
        lesion = None if target.rejected else target.lesion
        before = set(target.found.sextants) if target.found else set()
        now = set(lesion.sextants) if lesion else set()
        names |= before - now
        if lesion and lesion.estimate and _differs_from_model(lesion, target.found):
            # A raised sextant is an item of its own. A harmless outline in it does not reject it.
            names |= now if lesion.category >= REPORTED_FROM_CATEGORY else now.difference(raised)
    return names


def _differs_from_model(lesion: Lesion, found: Lesion | None) -> bool:
    """The model's probability does not tell 4 from 5, so a change between those two contradicts nothing."""
    if found and found.probability != lesion.probability:
        return True
    estimated = lesion.estimate.category if lesion.estimate else None
    return estimated is None or min(estimated, 4) != min(lesion.category, 4)


def _with_readers_changes(
    analysis: Findings, drawing: Drawing, lesions: Sequence[OutlinedLesion], overruled: Collection[Sextant]
) -> Findings:
    assert analysis.gland is not None
    anatomy = drawing.anatomy
    corrected = drawing.gland_is_redrawn or any(outlined.lesion.reading.outlined for outlined in lesions)
    maps = Maps(anatomy.zones, drawing.maps.t2_grid, images=drawing.maps.images)
    update = {
        "gland": measure_gland(anatomy) if drawing.gland_is_redrawn else analysis.gland,
        "corrected": corrected,
        "estimate": StudyEstimate(category=analysis.category, gland_volume_ml=analysis.gland.volume_ml),
        "maps": maps,
    }
    if analysis.sextants is None and not lesions:
        return analysis.model_copy(update=update)

    sextants = with_lesions(_sextants_alone(analysis, drawing, overruled), lesions, anatomy)
    extensions = tuple(outlined.extension for outlined in lesions)
    suspicion = drawing.maps.suspicion
    update["maps"] = replace(
        maps,
        lesions=tuple(outlined.mask for outlined in lesions),
        lesion_extensions=extensions,
        extension=np.any([np.zeros_like(anatomy.gland.voxels), *extensions], axis=0),
        sextant_index=anatomy.sextant_index,
        # The voxel scores would still point at what the reader has overruled.
        suspicion=None if overruled or suspicion is None else drawing.taken_over(suspicion),
    )
    update["lesions"] = tuple(outlined.lesion for outlined in lesions)
    update["sextants"] = sextants
    update["category"] = study_category(sextants)
    if analysis.sextants is None:
        warning = f"The model gave no result: {analysis.reason}. Only the reader's targets are reported."
        update |= {"status": Status.ANALYSED, "reason": None, "warnings": (warning,), "notes": (warning,)}
    elif corrected and has_approximate_adc(drawing.maps):
        update["notes"] = (*analysis.notes, APPROXIMATE_ADC)
    return analysis.model_copy(update=update)


def has_approximate_adc(maps: Maps) -> bool:
    """Whether the ADC was kept only as grey levels."""
    return "adc" in maps.images and maps.images["adc"].approximate


def _sextants_alone(
    analysis: Findings, drawing: Drawing, overruled: Collection[Sextant]
) -> dict[Sextant, SextantFinding]:
    """The sextants without what their lesions add to them."""
    stored = analysis.sextants or dict.fromkeys(SEXTANTS, _NOT_ASSESSED)
    is_remeasured = drawing.gland_is_redrawn or analysis.sextants is None
    sizes = measure_sextants(drawing.anatomy, drawing.adc) if is_remeasured else {}
    sextants = {}
    for name, sextant in stored.items():
        if not sextant.seen:
            sextant = sextant.model_copy(update={"category": None, "epe": None})
        elif name in overruled:
            update = {"probability": None, "category": _OVERRULED_CATEGORY, "epe": False, "overruled": True}
            sextant = sextant.model_copy(update=update)
        else:
            category = min(sextant.category or 1, REPORTED_FROM_CATEGORY)
            sextant = sextant.model_copy(update={"category": category, "epe": False})
        if is_remeasured:
            mean_adc = sizes[name].mean_adc_um2_s if sextant.seen else None
            sextant = sextant.model_copy(update={"volume_ml": sizes[name].volume_ml, "mean_adc_um2_s": mean_adc})
        sextants[name] = sextant
    return sextants
