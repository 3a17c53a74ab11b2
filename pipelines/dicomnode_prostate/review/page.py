"""What the reader's page shows: the images, and a draft with its measurements."""

import numpy as np

from dicomnode.clinical import Clinical
from dicomnode.imaging.grid import Mask, bounding_box
from dicomnode.review import (
    Cell,
    Layer,
    LayerKind,
    Measured,
    Measurement,
    Option,
    Outcome,
    Review,
    ReviewItem,
    Score,
    Viewer,
    ViewerImage,
)
from dicomnode_prostate import structures, wording
from dicomnode_prostate.anatomy.sextants import Sextant
from dicomnode_prostate.anatomy.shapes import voxels_of, widest_slice
from dicomnode_prostate.anatomy.zones import PERIPHERAL
from dicomnode_prostate.findings import Findings, Lesion, LesionShape
from dicomnode_prostate.review import amend, scores
from dicomnode_prostate.review.drawing import GLAND_KEY, PERIPHERAL_ZONE_KEY, Drawing
from dicomnode_prostate.review.targets import Target
from dicomnode_prostate.scoring import LARGE_LESION_MM

DECISION_COLUMNS = ("place", "category", "probability", "reader_category", "size_mm", "outline", "index_lesion")
_UNITS = {"adc": "µm²/s"}
_MIN_FIELD_MM = 80.0
_FIELD_MARGIN_MM = 30.0
# A thin line of the zone's dark colour in the SEG would not show on the images.
_ZONE_LINE_RGB = (0, 200, 140)

Voxel = tuple[int, int, int]


def viewer(analysis: Findings) -> Viewer | None:
    """The images, opening on the index lesion or else on the middle of the gland."""
    maps = analysis.maps
    if maps is None:
        return None
    images = tuple(
        ViewerImage(
            key, image.label, image.volume, image.window, _UNITS.get(key, ""), image.series_number, image.image_numbers
        )
        for key, image in maps.images.items()
    )
    gland = maps.anatomy.gland
    box = gland.grid.cropped(bounding_box(gland.voxels))
    x, y, z = box.centre_lps_mm.tolist()
    field_mm = max(_MIN_FIELD_MM, float((box.shape * box.spacing_mm)[1:].max()) + _FIELD_MARGIN_MM)
    first_voxel = _middle(maps.lesions[0] if maps.lesions else gland.voxels, Drawing(maps, {}))
    return Viewer(images, first_voxel, (x, y, z), field_mm, can_add=True)


def measure(analysis: Findings, clinical: Clinical) -> Measured[Findings]:
    """A draft, as the page shows it."""
    review = clinical.review or Review()
    amended = amend.apply(analysis, clinical.with_review(review))
    findings = amended.findings
    drawing = amended.drawing
    if drawing is None:
        return Measured(findings, wording.impression(findings), measurements=_study_measurements(findings))
    items = [_target_item(target, findings, drawing) for target in amended.targets]
    for name in wording.raised_without_lesion(amended.unreviewed):
        items.append(_sextant_item(name, amended.unreviewed, review))
    items.sort(key=lambda item: item.outcome is Outcome.ADDED)
    notes = [*findings.minor_notes, wording.outside_models_line(findings)]
    if amend.has_approximate_adc(drawing.maps):
        notes.append(amend.APPROXIMATE_ADC)
    return Measured(
        findings,
        wording.impression(findings),
        items=tuple(items),
        layers=_layers(amended, drawing),
        scores=_study_scores(amended),
        measurements=_study_measurements(findings),
        warnings=tuple(wording.cautions(findings)),
        notes=tuple(dict.fromkeys(filter(None, notes))),
        unfinished=(*amended.faults, *filter(None, map(_missing_scores, amended.targets))),
    )


def _middle(mask: Mask, drawing: Drawing) -> Voxel:
    """The voxel of the canvas in the middle of the mask's widest slice."""
    index = widest_slice(mask)
    voxel = np.rint([index, *voxels_of(mask[index]).mean(axis=0)]) + [axis.start for axis in drawing.box]
    slice_index, row, column = voxel.astype(int).tolist()
    return slice_index, row, column


def _target_item(target: Target, findings: Findings, drawing: Drawing) -> ReviewItem:
    outcome = Outcome.ACCEPTED if target.found else Outcome.ADDED
    if target.rejected:
        outcome = Outcome.REJECTED
    name = f"Lesion {target.number}"
    if target.shape is None:
        return ReviewItem(target.key, name, title=name, badge="?", scores=scores.LESION_SCORES, outcome=outcome)
    lesion = target.lesion
    title = f"{name}, {wording.place(target.shape)}"
    centre = _middle(target.mask, drawing)
    awaits_score = lesion is None or (outcome is Outcome.ADDED and not lesion.scored_by_reader)
    return ReviewItem(
        target.key,
        wording.lesion_line(lesion, findings) if lesion else title,
        slice_index=centre[0],
        facts=_facts(target, target.shape, findings),
        title=title,
        measurements=_lesion_measurements(target.shape, lesion, findings),
        badge="?" if lesion is None or awaits_score else str(lesion.category),
        scores=scores.LESION_SCORES,
        centre=centre,
        outcome=outcome,
    )


def _facts(target: Target, shape: LesionShape, findings: Findings) -> dict[str, Cell]:
    """`category` and `probability` are the model's."""
    lesion = target.lesion
    facts: dict[str, Cell] = {"place": wording.place(shape), "size_mm": shape.shown_size_mm}
    if lesion is None:
        return facts
    is_index = bool(findings.lesions) and target.number == (findings.lesions or ())[0].number
    return facts | {
        "category": lesion.estimate.category if lesion.estimate else lesion.category,
        "probability": lesion.probability,
        "reader_category": lesion.reading.category,
        "outline": "reader" if lesion.reading.outlined else "model",
        "index_lesion": is_index,
    }


def _lesion_measurements(shape: LesionShape, lesion: Lesion | None, findings: Findings) -> tuple[Measurement, ...]:
    measurements = _verdicts(lesion, findings) if lesion else []
    measurements += [
        Measurement("Size", wording.size(shape)),
        Measurement("Volume", f"{shape.volume_ml:.2f} ml"),
        Measurement("ADC", wording.adc(shape, _UNITS["adc"])),
        Measurement("Capsule contact", f"{shape.capsule_contact_mm or 0:.0f} mm"),
        Measurement("Sectors", wording.sectors(shape)),
        Measurement("Largest on", wording.image(shape)),
    ]
    return tuple(measurement for measurement in measurements if measurement.text)


def _verdicts(lesion: Lesion, findings: Findings) -> list[Measurement]:
    verdicts = []
    if lesion.scored_by_reader:
        verdicts.append(Measurement("Reader", f"PI-RADS {lesion.category}"))
    if lesion.estimate:
        verdicts.append(Measurement("Model", wording.models_view(lesion, findings)))
    else:
        probability = wording.percent(lesion.probability or 0, findings)
        verdicts.append(Measurement("Model", f"{wording.category(lesion, findings)}, {probability}"))
    if lesion.category == 4 and (lesion.shown_size_mm >= LARGE_LESION_MM or lesion.reading.epe):
        advice = f"PI-RADS gives 5 from {LARGE_LESION_MM:g} mm on, or with definite extension"
        verdicts.append(Measurement("Check", advice, marked=True))
    extension = wording.extension(lesion).removeprefix("extension ")
    may_extend = lesion.lies_partly_outside if lesion.epe is None else lesion.epe
    return [*verdicts, Measurement("Extension", extension, marked=may_extend)]


def _sextant_item(name: Sextant, unreviewed: Findings, review: Review) -> ReviewItem:
    assert unreviewed.sextants is not None
    assert unreviewed.maps is not None
    sextant = unreviewed.sextants[name]
    maps = unreviewed.maps
    centre = _middle(maps.anatomy.gland.voxels & (maps.sextant_index == name.label), Drawing(maps, {}))
    probability = wording.percent(sextant.probability or 0, unreviewed)
    return ReviewItem(
        name.value,
        amend.sextant_line(name, sextant),
        slice_index=centre[0],
        facts={"place": name.words, "category": sextant.category, "probability": sextant.probability},
        title=f"Sextant {name.words}, no focal lesion",
        measurements=(Measurement("Model", f"category {sextant.category}, {probability}"),),
        badge=str(sextant.category),
        centre=centre,
        outcome=Outcome.REJECTED if name.value in review.rejected else Outcome.ACCEPTED,
    )


def _missing_scores(target: Target) -> str | None:
    """The model's estimate may stand for its own lesions, but not for an added one, nor beside half of the scores."""
    lesion = target.lesion
    if target.rejected or lesion is None or lesion.scored_by_reader:
        return None
    if not target.is_new_place and not wording.readers_scores(lesion):
        return None
    needed = "its DWI score" if lesion.zone == "peripheral" and lesion.reading.dwi_score != "X" else "its T2 score"
    if lesion.zone == "transition" and lesion.reading.t2_score is not None:
        needed = "its DWI score"
    return f"Lesion {target.number} needs {needed}, or a category."


def _layers(amended: amend.Amended, drawing: Drawing) -> tuple[Layer, ...]:
    anatomy = drawing.anatomy
    gland = drawing.outline_of(drawing.masks.get(GLAND_KEY, anatomy.gland.voxels))
    peripheral = drawing.outline_of(anatomy.zones.voxels == PERIPHERAL)
    zone_name = structures.ZONE_NAMES["peripheral"]
    layers = [
        Layer(GLAND_KEY, structures.GLAND, LayerKind.ORGAN, structures.GLAND_RGB, gland, editable=True),
        Layer(PERIPHERAL_ZONE_KEY, zone_name, LayerKind.PART, _ZONE_LINE_RGB, peripheral, editable=True),
    ]
    extensions = [target.extension for target in amended.targets if not target.rejected and target.extension.any()]
    if extensions:
        extension = drawing.outline_of(np.any(extensions, axis=0))
        layers.append(Layer("extension", structures.EXTENSION, LayerKind.DETAIL, structures.EXTENSION_RGB, extension))
    for target in amended.targets:
        colour = structures.REJECTED_RGB if target.rejected else structures.rgb_of_number(target.number)
        outline = drawing.outline_of(target.mask)
        label = f"Lesion {target.number}"
        layers.append(Layer(target.key, label, LayerKind.ITEM, colour, outline, not target.rejected, target.rejected))
    return tuple(layers)


def _study_scores(amended: amend.Amended) -> tuple[Score, ...]:
    reported = [target for target in amended.targets if target.lesion and not target.rejected]
    if len(reported) < 2:
        return scores.STUDY_SCORES
    options = tuple(Option(target.key, f"Lesion {target.number}") for target in reported)
    hint = "Left open, it is the highest category, then extension, then size."
    return (Score(scores.INDEX_LESION, "Index lesion", options, hint), *scores.STUDY_SCORES)


def _study_measurements(findings: Findings) -> tuple[Measurement, ...]:
    measurements = []
    if findings.sextants is not None:
        whose = "after review" if findings.is_overruled else "model"
        if findings.scored_by_reader:
            whose = "reader"
        category = f"{findings.category} ({whose})" if findings.category else "not assessable"
        measurements.append(Measurement("Study category", category))
    if findings.gland:
        measurements.append(Measurement("Gland volume", wording.gland_volume(findings.gland)))
    if findings.psa_density_ng_ml2 is not None:
        measurements.append(Measurement("PSA density", wording.psa_density(findings), findings.psa_density_is_raised))
    return tuple(measurements)
