"""The findings in plain sentences, for the SR and the terminal alike."""

from dicomnode.pipeline import Status
from dicomnode_prostate.analysis.sextants import SEXTANTS
from dicomnode_prostate.findings import REPORTED_FROM_CATEGORY, Findings, Lesion
from dicomnode_prostate.outputs.vocabulary import DISCLAIMER

_ZONE_INITIALS = {"peripheral": " PZ", "transition": " TZ"}


def place(lesion: Lesion) -> str:
    return lesion.sextants[0].words + _ZONE_INITIALS.get(lesion.zone or "", "")


def impression(findings: Findings) -> str:
    if findings.status is Status.IGNORED:
        return f"IGNORED: {findings.reason}."
    if findings.lesions is None or findings.sextants is None:
        return f"NOT ANALYSED: {findings.reason}. This says nothing about cancer."
    sentences = []
    if findings.lesions:
        first, count = findings.lesions[0], len(findings.lesions)
        sentences.append(
            f"{count} {'lesion' if count == 1 else 'lesions'} of category 3 or more. "
            f"Index lesion: {place(first)}, {first.longest_diameter_mm or 0:.0f} mm, category {first.category}."
        )
    elif (findings.category or 0) >= REPORTED_FROM_CATEGORY:
        raised = (name.words for name, one in findings.sextants.items() if one.category == findings.category)
        sentences.append(f"No focal lesion, but category {findings.category} in: {', '.join(raised)}.")
    if unseen := [name.words for name, one in findings.sextants.items() if one.probability is None]:
        sentences.append(f"INCOMPLETE: cancer cannot be excluded where the images fall short: {', '.join(unseen)}.")
    return " ".join(sentences) or "No lesion of category 3 or more was found."


def describe(findings: Findings) -> list[str]:
    lines = [impression(findings)]
    if findings.gland:
        lines.append(f"Gland volume {findings.gland.volume_ml:.1f} ml")
    if findings.sextants is not None:
        lines.append(f"Study category {findings.category or 'not assessable'}")
        for number, lesion in enumerate(findings.lesions or (), 1):
            lines.append(
                f"Lesion {number}: {place(lesion)}, category {lesion.category}, probability {lesion.probability:.0%}, "
                f"{lesion.longest_diameter_mm or 0:.0f} mm, {lesion.volume_ml:.2f} ml, "
                f"ADC {lesion.mean_adc_um2_s or 0:.0f} um2/s, capsule contact {lesion.capsule_contact_mm or 0:.0f} mm"
                + (", extension suspected (unvalidated)" if lesion.epe else "")
            )
        cells = []
        for sextant in (findings.sextants[name] for name in SEXTANTS):
            probability = "" if sextant.probability is None else f" ({sextant.probability:.0%})"
            cells.append(f"{sextant.category or 'X'}{probability}")
        lines.append(f"{'':6}{'right':12}left")
        lines += [f"{SEXTANTS[level].level:6}{cells[level + 3]:12}{cells[level]}" for level in (2, 1, 0)]
    return [*lines, *findings.notes, DISCLAIMER]
