"""The findings in plain sentences, for the SR, the pictures, the report text and the terminal alike."""

from dicomnode.pipeline import Status
from dicomnode_prostate.anatomy.sextants import SEXTANTS, Sextant
from dicomnode_prostate.findings import REPORTED_FROM_CATEGORY, Findings, Lesion

RESEARCH_ONLY = "For research, not for diagnosis."
LIMITS = (
    "Categories are an algorithm's estimates, not a radiologist's PI-RADS. The analysis assumes an untreated gland. "
    "Contrast images, seminal vesicles, nodes and bones were not assessed. Extension is unvalidated."
)
_ZONE_INITIALS = {"peripheral": " PZ", "transition": " TZ"}


def disclaimer(findings: Findings) -> str:
    """It names nobody, so it may be drawn."""
    made = "Machine-made from a reader's outlines" if findings.corrected else "Machine-made"
    return f"{made} and {'reviewed by a reader' if findings.review else 'not verified by a physician'}. {RESEARCH_ONLY}"


def place(lesion: Lesion) -> str:
    return lesion.sextants[0].words + _ZONE_INITIALS.get(lesion.zone or "", "")


def sectors(lesion: Lesion) -> str:
    return ", ".join(name.replace("_", " ") for name in lesion.sectors)


def image(lesion: Lesion) -> str:
    numbers = (("series", lesion.series_number), ("image", lesion.image_number))
    return ", ".join(f"{what} {number}" for what, number in numbers if number is not None)


def unseen(findings: Findings) -> list[Sextant]:
    return [name for name, one in (findings.sextants or {}).items() if not one.seen]


def raised_without_lesion(findings: Findings) -> list[Sextant]:
    with_lesion = {name for lesion in findings.lesions or () for name in lesion.sextants}
    raised = (name for name, one in (findings.sextants or {}).items() if (one.category or 0) >= REPORTED_FROM_CATEGORY)
    return [name for name in raised if name not in with_lesion]


def listed(sextants: list[Sextant]) -> str:
    return ", ".join(name.words for name in sextants)


def impression(findings: Findings) -> str:
    if findings.status is Status.IGNORED:
        return f"IGNORED: {findings.reason}."
    if findings.lesions is None:
        return f"NOT ANALYSED: {findings.reason}. This says nothing about cancer."
    sentences = []
    if findings.lesions:
        first, count = findings.lesions[0], len(findings.lesions)
        sentences.append(
            f"{count} {'lesion' if count == 1 else 'lesions'}. Index lesion: {place(first)}, "
            f"{first.longest_diameter_mm or 0:.0f} mm, estimated category {first.category}."
        )
    if raised := raised_without_lesion(findings):
        sentences.append(f"Estimated category {REPORTED_FROM_CATEGORY} with no focal lesion in: {listed(raised)}.")
    if short := unseen(findings):
        sentences.append(f"INCOMPLETE: cancer cannot be excluded where the images fall short: {listed(short)}.")
    how = "remains after review" if findings.review and findings.review.rejected else "was found"
    return " ".join(sentences) or f"No lesion of estimated category 3 or more {how}."


def percent(probability: float) -> str:
    """Never 0 or 100, which would read as certainty."""
    return "<1%" if probability < 0.01 else ">99%" if probability > 0.99 else f"{probability:.0%}"


def lesion_line(lesion: Lesion) -> str:
    both_sides = " and across the midline" if len({one.side for one in lesion.sextants}) > 1 else ""
    adc = "no ADC" if lesion.mean_adc_um2_s is None else f"ADC {lesion.mean_adc_um2_s:.0f} um2/s"
    return (
        f"Lesion {lesion.number}: {place(lesion)}{both_sides}, {lesion.longest_diameter_mm or 0:.0f} mm, "
        f"estimated category {lesion.category}, probability {percent(lesion.probability)}, "
        f"{lesion.volume_ml:.2f} ml, {adc}, capsule contact {lesion.capsule_contact_mm or 0:.0f} mm"
        + (", extension suspected (unvalidated)" if lesion.epe else "")
        + (f" ({image(lesion)})" if image(lesion) else "")
    )


def gland_line(findings: Findings) -> str:
    parts = []
    if gland := findings.gland:
        sizes = (gland.width_mm, gland.depth_mm, gland.length_mm)
        size = f" ({' x '.join(f'{mm:.0f}' for mm in sizes if mm)} mm)" if all(sizes) else ""
        parts.append(f"Gland volume {gland.volume_ml:.1f} ml{size}")
    if findings.psa_ng_ml is not None:
        parts.append(f"PSA {findings.psa_ng_ml:g} ng/ml")
    if findings.psa_density_ng_ml2 is not None:
        parts.append(f"PSA density {findings.psa_density_ng_ml2:.3f} ng/ml/ml")
    return ", ".join(parts)


def review_lines(findings: Findings) -> list[str]:
    review = findings.review
    return [f"Reviewed by {review.reviewer}", *(f"REJECTED: {line}" for line in review.rejected)] if review else []


def describe(findings: Findings) -> list[str]:
    lines = [impression(findings), gland_line(findings)]
    if findings.sextants is not None:
        lines.append(f"Estimated study category {findings.category or 'not assessable'}")
        lines += map(lesion_line, findings.lesions or ())
        cells = []
        for sextant in (findings.sextants[name] for name in SEXTANTS):
            probability = "" if sextant.probability is None else f" ({percent(sextant.probability)})"
            cells.append(f"{sextant.category or 'X'}{probability}")
        lines.append(f"{'':6}{'right':12}left")
        lines += [f"{SEXTANTS[level].level:6}{cells[level + 3]:12}{cells[level]}" for level in (2, 1, 0)]
    return [line for line in (*lines, *review_lines(findings), *findings.notes, disclaimer(findings)) if line]
