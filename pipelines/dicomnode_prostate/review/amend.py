"""Applies what people say to an analysis: a PSA, a treated gland, and a reader's decisions. No model runs here."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from dicomnode.clinical import Clinical, Review, ReviewItem
from dicomnode.pipeline import Status
from dicomnode_prostate import wording
from dicomnode_prostate.anatomy.sextants import SEXTANTS, Sextant
from dicomnode_prostate.anatomy.shapes import widest_slice
from dicomnode_prostate.findings import Findings, Lesion, Reviewed, SextantFinding, study_category
from dicomnode_prostate.maps import Maps

MARKED_TREATED = "the gland was marked as treated, and the models know only untreated glands"
_OVERRULED_CATEGORY = 2


def amend(findings: Findings, clinical: Clinical) -> Findings:
    if findings.status is Status.IGNORED:
        return findings
    if clinical.treated:
        findings = _as_treated(findings)
    if clinical.review:
        findings = _reviewed(findings, clinical.review)
    if (psa := clinical.psa_ng_ml) is not None:
        density = round(psa / findings.gland.volume_ml, 3) if findings.gland else None
        findings = findings.model_copy(update={"psa_ng_ml": psa, "psa_density_ng_ml2": density})
    return findings


def review_items(findings: Findings) -> list[ReviewItem]:
    """Each lesion, and each sextant that is raised without one."""
    if findings.lesions is None or findings.sextants is None or findings.maps is None:
        return []
    items = [
        ReviewItem(_key(lesion), wording.lesion_line(lesion), widest_slice(mask), _facts(lesion, wording.place(lesion)))
        for lesion, mask in zip(findings.lesions, findings.maps.lesions, strict=True)
    ]
    for name in wording.raised_without_lesion(findings):
        sextant, maps = findings.sextants[name], findings.maps
        own = (maps.sextant_index == SEXTANTS.index(name)) & (maps.zones.voxels > 0)
        text = f"Sextant {name.words}: category {sextant.category}, with no focal lesion"
        items.append(ReviewItem(name.value, text, widest_slice(own), _facts(sextant, name.words)))
    return items


def overruled(
    sextants: dict[Sextant, SextantFinding], names: Collection[str], remaining: Sequence[Lesion]
) -> dict[Sextant, SextantFinding]:
    """The score of such a sextant came from what the reader rejected, so only the remaining lesions count in it."""
    changed = {}
    for name in (name for name in SEXTANTS if name in names):
        seen = sextants[name].seen
        categories = [one.category for one in remaining if one.counts_in(name, seen)] + [_OVERRULED_CATEGORY] * seen
        update = {"probability": None, "category": max(categories, default=None), "overruled": seen}
        changed[name] = sextants[name].model_copy(update=update)
    return sextants | changed


def _key(lesion: Lesion) -> str:
    return f"lesion_{lesion.number}"


def _facts(scored: Lesion | SextantFinding, place: str) -> dict[str, object]:
    return {"place": place, "category": scored.category, "probability": scored.probability}


def _as_treated(findings: Findings) -> Findings:
    maps = findings.maps and Maps(findings.maps.zones, findings.maps.t2_grid, images=findings.maps.images)
    kept = {name: getattr(findings, name) for name in ("series", "gland", "models")}
    return Findings(status=Status.NOT_ANALYSED, reason=MARKED_TREATED, maps=maps, **kept)


def _reviewed(findings: Findings, review: Review) -> Findings:
    rejected = tuple(item.text for item in review_items(findings) if item.key in review.rejected)
    findings = findings.model_copy(update={"review": Reviewed(reviewer=review.reviewer, rejected=rejected)})
    maps = findings.maps
    if not rejected or findings.lesions is None or findings.sextants is None or maps is None:
        return findings
    kept = [index for index, lesion in enumerate(findings.lesions) if _key(lesion) not in review.rejected]
    lesions = tuple(findings.lesions[index] for index in kept)
    emptied = {name for lesion in findings.lesions if lesion not in lesions for name in lesion.sextants}
    sextants = overruled(findings.sextants, {*emptied, *review.rejected}, lesions)

    assert maps.extension is not None
    own_extensions = tuple(maps.lesion_extensions[index] for index in kept)
    nothing = np.zeros_like(maps.extension)
    unattached = maps.extension & ~np.any([nothing, *maps.lesion_extensions], axis=0)
    extension = np.any([unattached, *own_extensions], axis=0)
    for index, name in enumerate(SEXTANTS):
        if sextants[name].epe and not np.any(extension & (maps.sextant_index == index)):
            sextants[name] = sextants[name].model_copy(update={"epe": False if sextants[name].seen else None})
    masks = tuple(maps.lesions[index] for index in kept)
    # The voxel scores would still point at what was rejected.
    maps = replace(maps, lesions=masks, lesion_extensions=own_extensions, extension=extension, suspicion=None)
    update = {"lesions": lesions, "sextants": sextants, "category": study_category(sextants), "maps": maps}
    return findings.model_copy(update=update)
