"""The findings in plain sentences, for the SR, the pictures, the report text and the terminal alike."""

from collections.abc import Iterable

from dicomnode.pipeline import Status
from dicomnode_prostate.anatomy.sextants import LEVELS, SEXTANTS, Sextant
from dicomnode_prostate.findings import Findings, Gland, Lesion, LesionShape, SextantFinding
from dicomnode_prostate.scoring import LARGE_LESION_MM, RAISED_PSA_DENSITY, REPORTED_FROM_CATEGORY, rounded_between

RESEARCH_ONLY = "For research, not for diagnosis."
LIMITS = (
    "Estimated categories are an algorithm's, not a radiologist's PI-RADS. The analysis assumes an untreated gland. "
    "It does not assess contrast images, seminal vesicles, nodes or bones. Its extension is unvalidated."
)
UNCALIBRATED = "UNCALIBRATED: the estimated categories come from the raw scores of an imported model."
ZONE_INITIALS = {"peripheral": "PZ", "transition": "TZ"}
VESICLE_INVASION = {"none": "none", "right": "right", "left": "left", "bilateral": "both sides"}


def disclaimer(findings: Findings) -> str:
    """Who made the result, and what it is for. It names nobody, so it may be drawn."""
    made = "Machine-made from a reader's outlines" if findings.corrected else "Machine-made"
    checked = "reviewed by a reader" if findings.reviewer else "not verified by a physician"
    return f"{made} and {checked}. {RESEARCH_ONLY}"


def cautions(findings: Findings) -> list[str]:
    """The sentences that stand beside the verdict in every output."""
    if findings.uncalibrated:
        return [*findings.warnings, UNCALIBRATED]
    return list(findings.warnings)


def outside_models_line(findings: Findings) -> str:
    """Names the imported models. It is empty where there are none."""
    return f"Imported models: {'; '.join(findings.outside_models)}." if findings.outside_models else ""


def place(lesion: LesionShape) -> str:
    """Such as "left mid PZ"."""
    if lesion.zone is None:
        return lesion.sextants[0].words
    return f"{lesion.sextants[0].words} {ZONE_INITIALS[lesion.zone]}"


def sectors(lesion: LesionShape) -> str:
    """Such as "left mid PZpl, left apex PZpl"."""
    return ", ".join(name.replace("_", " ") for name in lesion.sectors)


def image(lesion: LesionShape) -> str:
    """Such as "series 4, image 11". It is empty for an exam in image files."""
    numbers = (("series", lesion.series_number), ("image", lesion.image_number))
    return ", ".join(f"{what} {number}" for what, number in numbers if number is not None)


def whole_mm(size_mm: float) -> int:
    """A lesion just under 15 mm reads 14, so that its size agrees with its category."""
    return int(rounded_between(size_mm, [LARGE_LESION_MM], 0))


def size(lesion: LesionShape) -> str:
    """Its greatest dimension."""
    return f"{whole_mm(lesion.shown_size_mm)} mm"


def adc(lesion: LesionShape, unit: str = "um2/s") -> str:
    """The mean, with the lowest tenth beside it."""
    if lesion.mean_adc_um2_s is None:
        return "not measured"
    mean = f"{lesion.mean_adc_um2_s:.0f} {unit}"
    if lesion.adc_10th_percentile_um2_s is None:
        return mean
    return f"{mean} (lowest tenth {lesion.adc_10th_percentile_um2_s:.0f})"


def percent(probability: float, findings: Findings) -> str:
    """It never rounds into another category, and is never 0 or 100, which would read as certainty."""
    if probability < 0.01:
        return "<1%"
    if probability > 0.99:
        return ">99%"
    return f"{rounded_between(probability, findings.category_thresholds, 2):.0%}"


def category(lesion: Lesion, findings: Findings) -> str:
    """The category, and whose it is."""
    if lesion.scored_by_reader:
        return f"PI-RADS {lesion.category} by the reader"
    return _estimated(lesion.category, findings)


def short_category(lesion: Lesion, findings: Findings) -> str:
    """As `category`, for labels. Only a reader's is called PI-RADS, as a label that says so is read back as theirs."""
    if lesion.scored_by_reader:
        return f"PI-RADS {lesion.category} (reader)"
    return f"AI {'uncalibrated' if findings.uncalibrated else 'estimate'} {lesion.category}"


def _estimated(number: int, findings: Findings) -> str:
    return f"{'uncalibrated' if findings.uncalibrated else 'estimated'} category {number}"


def _probability(probability: float, findings: Findings) -> str:
    return f"{'score' if findings.uncalibrated else 'probability'} {percent(probability, findings)}"


def readers_scores(lesion: Lesion) -> str:
    """Such as "T2 3, DWI 4, DCE positive"."""
    reading = lesion.reading
    enhancement = {True: "positive", False: "negative", None: None}[reading.enhances]
    scores = (("T2", reading.t2_score), ("DWI", reading.dwi_score), ("DCE", enhancement))
    return ", ".join(f"{name} {score}" for name, score in scores if score is not None)


def models_view(lesion: Lesion, findings: Findings) -> str:
    """What the model said of a lesion that a reader has changed or added."""
    estimate = lesion.estimate
    if estimate is None or estimate.category is None:
        return "not scored"
    parts = [_estimated(estimate.category, findings)]
    if lesion.probability is not None:
        parts.append(_probability(lesion.probability, findings))
    if lesion.reading.outlined and estimate.size_mm is not None:
        parts.append(f"{whole_mm(estimate.size_mm)} mm")
    return ", ".join(parts)


def extension(lesion: Lesion) -> str:
    """What is said about extension, and by whom. It is empty where the model saw none."""
    if lesion.reading.epe is not None:
        return f"extension {'present' if lesion.reading.epe else 'absent'} by the reader"
    if lesion.epe:
        return "extension suspected (unvalidated)"
    if lesion.epe is None and lesion.lies_partly_outside:
        return f"extension undetermined ({lesion.share_outside_gland:.0%} of it lies outside the gland's outline)"
    return "extension not assessed" if lesion.epe is None else ""


def origin(lesion: Lesion) -> str:
    """Says so where the lesion or its outline is the reader's."""
    if lesion.reading.added:
        return "added by the reader"
    return "outlined by the reader" if lesion.reading.outlined else ""


def lesion_line(lesion: Lesion, findings: Findings) -> str:
    """All about a lesion in one line."""
    crosses_midline = len({sextant.side for sextant in lesion.sextants}) > 1
    parts = [place(lesion) + (" and across the midline" if crosses_midline else ""), size(lesion)]
    parts.append(category(lesion, findings) + _in_brackets(readers_scores(lesion)))
    if lesion.probability is not None and not lesion.scored_by_reader:
        parts.append(_probability(lesion.probability, findings))
    parts += [f"{lesion.volume_ml:.2f} ml", f"ADC {adc(lesion)}"]
    parts += [f"capsule contact {lesion.capsule_contact_mm or 0:.0f} mm", extension(lesion)]
    line = f"Lesion {lesion.number}{_in_brackets(origin(lesion))}: {', '.join(filter(None, parts))}"
    line += _in_brackets(image(lesion))
    if lesion.scored_by_reader or (lesion.reading.outlined and not lesion.reading.added):
        line += f". The model: {models_view(lesion, findings)}"
    return line


def _in_brackets(text: str) -> str:
    return f" ({text})" if text else ""


def unseen(findings: Findings) -> list[Sextant]:
    """The sextants that could not be assessed."""
    return [name for name, sextant in (findings.sextants or {}).items() if not sextant.seen]


def raised_without_lesion(findings: Findings) -> list[Sextant]:
    """The sextants of category 3 in which no lesion of category 3 or more is listed."""
    suspicious = [lesion for lesion in findings.lesions or () if lesion.category >= REPORTED_FROM_CATEGORY]
    with_lesion = {name for lesion in suspicious for name in lesion.sextants}
    return [
        name
        for name, sextant in (findings.sextants or {}).items()
        if (sextant.category or 0) >= REPORTED_FROM_CATEGORY and name not in with_lesion
    ]


def listed(sextants: Iterable[Sextant]) -> str:
    """Their names, with commas."""
    return ", ".join(name.words for name in sextants)


def impression(findings: Findings) -> str:
    """The verdict in a sentence or two. It never reads as an all-clear unless the whole gland was seen."""
    if findings.status is Status.IGNORED:
        return f"IGNORED: {findings.reason}."
    if findings.lesions is None:
        return f"NOT ANALYSED: {findings.reason}. This says nothing about cancer."
    sentences = []
    if findings.lesions:
        index = findings.lesions[0]
        count = "1 lesion" if len(findings.lesions) == 1 else f"{len(findings.lesions)} lesions"
        sentences.append(f"{count}. Index lesion: {place(index)}, {size(index)}, {category(index, findings)}.")
    raised = raised_without_lesion(findings)
    if raised:
        estimate = _estimated(REPORTED_FROM_CATEGORY, findings).capitalize()
        sentences.append(f"{estimate} with no focal lesion in: {listed(raised)}.")
    if findings.reading.has_vesicle_invasion:
        sentences.append(f"{_vesicle_line(findings)}.")
    if findings.reading.has_inadequate_images:
        sentences.append("INCOMPLETE: the reader found the images inadequate (PI-QUAL 1).")
    not_seen = unseen(findings)
    if len(not_seen) == len(SEXTANTS):
        sentences.append("INCOMPLETE: the model assessed no part of the gland.")
    elif not_seen:
        sentences.append(f"INCOMPLETE: cancer cannot be excluded where the images fall short: {listed(not_seen)}.")
    how = "remains after review" if findings.review and findings.review.rejected else "was found"
    return " ".join(sentences) or f"No lesion of {_estimated(REPORTED_FROM_CATEGORY, findings)} or more {how}."


def gland_volume(gland: Gland) -> str:
    """The outlined volume, with the diameters and the ellipsoid's volume beside it."""
    volume = f"{gland.volume_ml:.1f} ml"
    diameters = [mm for mm in (gland.width_mm, gland.depth_mm, gland.length_mm) if mm]
    if len(diameters) < 3:
        return volume
    details = " x ".join(f"{mm:.0f}" for mm in diameters) + " mm"
    if gland.ellipsoid_volume_ml is not None:
        details += f"; ellipsoid {gland.ellipsoid_volume_ml:.1f} ml"
    return f"{volume} ({details})"


def psa_density(findings: Findings) -> str:
    """With a mark from 0.15 on."""
    mark = f" (RAISED: {RAISED_PSA_DENSITY} or more)" if findings.psa_density_is_raised else ""
    return f"{findings.psa_density_ng_ml2:.3f} ng/ml/ml{mark}"


def psa_line(findings: Findings) -> str:
    """The PSA and its density. It is empty where no PSA was given."""
    parts = []
    if findings.psa_ng_ml is not None:
        parts.append(f"PSA {findings.psa_ng_ml:g} ng/ml")
    if findings.psa_density_ng_ml2 is not None:
        parts.append(f"PSA density {psa_density(findings)}")
    return ", ".join(parts)


def gland_line(findings: Findings) -> str:
    """The gland's size and the PSA."""
    volume = f"Gland volume {gland_volume(findings.gland)}" if findings.gland else ""
    return ", ".join(filter(None, (volume, psa_line(findings))))


def _vesicle_line(findings: Findings) -> str:
    side = VESICLE_INVASION[findings.reading.seminal_vesicle_invasion or "none"]
    return f"Seminal vesicle invasion by the reader: {side}"


def reading_lines(findings: Findings) -> list[str]:
    """What the reader has said about the whole study. It names nobody."""
    reading = findings.reading
    lines = []
    if reading.gland_outlined and findings.estimate:
        lines.append(f"Gland outlined by the reader. The model: {findings.estimate.gland_volume_ml:.1f} ml")
    if reading.index_lesion is not None:
        lines.append(f"Index lesion chosen by the reader: lesion {reading.index_lesion}")
    if reading.seminal_vesicle_invasion is not None:
        lines.append(_vesicle_line(findings))
    if reading.pi_qual is not None:
        lines.append(f"Image quality by the reader: PI-QUAL {reading.pi_qual}")
    if reading.precise is not None:
        lines.append(f"Change by the reader: PRECISE {reading.precise}")
    return lines


def rejected_lines(findings: Findings) -> list[str]:
    """A line for each finding that the reader rejected."""
    return [f"REJECTED: {line}" for line in findings.review.rejected] if findings.review else []


def review_lines(findings: Findings) -> list[str]:
    """The reviewer's name, what they said about the study, and what they rejected."""
    name = [f"Reviewed by {findings.reviewer}"] if findings.reviewer else []
    return [*name, *reading_lines(findings), *rejected_lines(findings)]


def study_category_line(findings: Findings) -> str:
    """The study's category, and whose it is."""
    if findings.scored_by_reader:
        return f"Study category PI-RADS {findings.category} by the reader"
    if findings.is_overruled:
        return f"Study category {findings.category or 'not assessable'} after review"
    whose = "Uncalibrated" if findings.uncalibrated else "Estimated"
    return f"{whose} study category {findings.category or 'not assessable'}"


def describe(findings: Findings) -> list[str]:
    """The findings for a terminal."""
    lines = [impression(findings), *cautions(findings), gland_line(findings)]
    if findings.sextants is not None:
        lines.append(study_category_line(findings))
        lines += [lesion_line(lesion, findings) for lesion in findings.lesions or ()]
        lines.append(f"{'':6}{'right':12}left")
        for level in reversed(LEVELS):
            right, left = (_cell(findings.sextants[Sextant.at(side, level)], findings) for side in ("right", "left"))
            lines.append(f"{level:6}{right:12}{left}")
    lines += [*review_lines(findings), *findings.minor_notes, outside_models_line(findings), disclaimer(findings)]
    return [line for line in lines if line]


def _cell(sextant: SextantFinding, findings: Findings) -> str:
    probability = "" if sextant.probability is None else percent(sextant.probability, findings)
    return f"{sextant.category or 'X'}{_in_brackets(probability)}"
