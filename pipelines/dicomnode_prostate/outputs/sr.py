"""One TID 1500 report: the impression, then a group for each segment and sextant, then one on the method."""

from collections.abc import Sequence

from pydicom import Dataset
from pydicom.uid import ComprehensiveSRStorage

from dicomnode import __version__
from dicomnode.result_context import MANUFACTURER, Reference, ResultContext, derived_uid
from dicomnode_prostate import codes, structures, wording
from dicomnode_prostate.anatomy.sextants import Sextant
from dicomnode_prostate.codes import Code
from dicomnode_prostate.findings import Findings, Lesion, SextantFinding
from dicomnode_prostate.outputs import common, sr_items
from dicomnode_prostate.outputs.items import Item, add, item
from dicomnode_prostate.outputs.seg import SEGMENT_TYPES, segments_of
from dicomnode_prostate.outputs.sr_items import CONTEXT, MODIFIES, code, container, number, numbers, present, texts
from dicomnode_prostate.structures import Kind, Structure

_VOLUME_GROUP = "1411"
_PLAIN_GROUP = "1501"


def encode_sr(findings: Findings, context: ResultContext, with_sextants: bool) -> list[Dataset]:
    """The report. It refers to the SEG, which has been written before it."""
    groups = [*_finding_groups(findings, context, with_sextants), _method(findings, context)]
    content = [
        code(codes.LANGUAGE, codes.ENGLISH, MODIFIES),
        code(codes.OBSERVER_TYPE, codes.DEVICE, CONTEXT),
        sr_items.uid(codes.DEVICE_UID, derived_uid(MANUFACTURER), CONTEXT),
        *texts(codes.DEVICE_NAME, codes.ALGORITHM_NAME, relationship=CONTEXT),
        *texts(codes.DEVICE_MANUFACTURER, MANUFACTURER, relationship=CONTEXT),
        code(codes.PROCEDURE_REPORTED, codes.PROCEDURE, MODIFIES),
        _impression(findings, context),
        container(codes.MEASUREMENTS, groups),
    ]
    evidence = common.objects_of(context.choice.instances or [context.identity])
    evidence += [
        Reference(seg.SOPClassUID, seg.SeriesInstanceUID, seg.SOPInstanceUID) for seg in context.written["seg"]
    ]
    report = context.new_object("sr", "SR")
    add(
        report,
        **common.research_only(),
        ReferencedPerformedProcedureStepSequence=[],
        PerformedProcedureCodeSequence=[],
        CurrentRequestedProcedureEvidenceSequence=_in_study(evidence, context),
        CompletionFlag="COMPLETE" if context.analysed else "PARTIAL",
        VerificationFlag="UNVERIFIED",
        PreliminaryFlag="PRELIMINARY",
        ValueType="CONTAINER",
        # With the usual title, 126000, OHIF shows a blank page for groups that have no coordinates.
        ConceptNameCodeSequence=codes.REPORT_TITLE,
        ContinuityOfContent="SEPARATE",
        ContentTemplateSequence=[sr_items.template_item("1500")],
        ContentSequence=content,
    )
    predecessors = [earlier for earlier in context.lineage.replaces if earlier.sop_class_uid == ComprehensiveSRStorage]
    if predecessors:
        add(report, PredecessorDocumentsSequence=_in_study(predecessors, context))
    return [report]


def _in_study(objects: Sequence[Reference], context: ResultContext) -> list[Item]:
    series = common.references_by_series(objects, "ReferencedSOPSequence")
    return [item(StudyInstanceUID=context.identity.header.study_uid, ReferencedSeriesSequence=series)]


def _category_concept(findings: Findings, by_reader: bool, is_overruled: bool = False) -> Code:
    """The concept's name says whose the category is."""
    if by_reader:
        return codes.READERS_CATEGORY
    if is_overruled:
        return codes.REVIEWED_CATEGORY
    return codes.UNCALIBRATED_CATEGORY if findings.uncalibrated else codes.CATEGORY


def _impression(findings: Findings, context: ResultContext) -> Item:
    lesion_lines = [wording.lesion_line(lesion, findings) for lesion in findings.lesions or ()]
    is_changed = findings.estimate is not None or findings.reader is not None
    comments = [wording.outside_models_line(findings), wording.disclaimer(findings)]
    if context.lineage.replaces:
        comments.insert(0, f"Revision {context.lineage.revision}. It replaces the earlier AI result.")
    if context.analysed:
        comments.append(wording.LIMITS)
    whose_category = _category_concept(findings, findings.scored_by_reader, findings.is_overruled)
    content = [
        *texts(codes.REVIEWED_IMPRESSION if is_changed else codes.IMPRESSION, wording.impression(findings)),
        *texts(codes.CAUTION, *wording.cautions(findings)),
        *texts(codes.IN_BRIEF, *lesion_lines, wording.gland_line(findings), *wording.reading_lines(findings)),
        *texts(codes.REVIEWER, findings.reviewer),
        *texts(codes.REJECTED, *(findings.review.rejected if findings.review else ())),
        *texts(codes.COMMENT, *comments),
        code(codes.STATUS, codes.STATUSES[findings.status]),
        code(whose_category, codes.STUDY_CATEGORIES[findings.category]),
    ]
    invasion = findings.reading.seminal_vesicle_invasion
    if invasion:
        content.append(code(codes.VESICLE_INVASION, codes.VESICLE_SIDES[invasion]))
    return container(codes.EVALUATIONS, content)


def _group(context: ResultContext, name: str, content: Sequence[Item], template: str = _PLAIN_GROUP) -> Item:
    tracking = [
        *texts(codes.TRACKING_IDENTIFIER, name, relationship=CONTEXT),
        sr_items.uid(codes.TRACKING_UID, context.uid(name), CONTEXT),
    ]
    return container(codes.MEASUREMENT_GROUP, [*tracking, *content], template)


def _method(findings: Findings, context: ResultContext) -> Item:
    content = [
        *texts(codes.ALGORITHM, codes.ALGORITHM_NAME, relationship=MODIFIES),
        *texts(codes.ALGORITHM_VERSION, __version__, relationship=MODIFIES),
        code(codes.ALGORITHM_FAMILY, codes.ARTIFICIAL_INTELLIGENCE, MODIFIES),
        *number(codes.PSA, findings.psa_ng_ml, codes.PSA_UNIT),
        *numbers(findings.reader, sr_items.STUDY_READING),
        *numbers(findings.estimate, sr_items.STUDY_ESTIMATE),
        *present(codes.CORRECTED, findings.corrected),
        *present(codes.UNCALIBRATED, findings.uncalibrated),
        *texts(codes.REASON, findings.reason),
        *texts(codes.NOTE, *findings.notes),
    ]
    for name, concept in codes.SERIES_USED.items():
        if name in context.choice.inputs:
            header = context.choice.inputs[name].header
            content += texts(concept, f"Series {header.series_number}, UID {header.series_uid}")
    content += [
        *texts(codes.COMMENT, findings.calibration_note),
        *texts(codes.THRESHOLDS, ", ".join(map(str, findings.category_thresholds))),
        *texts(codes.MODELS, findings.models),
        *texts(codes.OUTSIDE_MODEL, *findings.outside_models),
    ]
    return _group(context, codes.METHOD, content)


def _finding_groups(findings: Findings, context: ResultContext, with_sextants: bool) -> list[Item]:
    """In the order of the segments, which is how 3D Slicer pairs them. Sextants without a segment come last."""
    groups = []
    segments = segments_of(findings, with_sextants)
    for segment_number, segment in enumerate(segments, 1):
        (seg,) = context.written["seg"]
        reference = item(
            ReferencedSOPClassUID=seg.SOPClassUID,
            ReferencedSOPInstanceUID=seg.SOPInstanceUID,
            ReferencedSegmentNumber=segment_number,
        )
        content = [
            code(codes.FINDING, SEGMENT_TYPES[segment.kind]),
            *_about(segment, findings),
            sr_items.image(codes.REFERENCED_SEGMENT, reference),
            sr_items.uid(codes.SOURCE_SERIES, context.choice.inputs["t2"].header.series_uid),
        ]
        groups.append(_group(context, segment.name, content, _VOLUME_GROUP))
    with_segment = {segment.sextant for segment in segments}
    for name, sextant in (findings.sextants or {}).items():
        if name not in with_segment:
            groups.append(_group(context, structures.sextant_name(name), _about_sextant(name, sextant, findings)))
    return groups


def _about(segment: Structure, findings: Findings) -> list[Item]:
    assert findings.gland is not None
    assert findings.maps is not None
    if segment.lesion:
        return _about_lesion(segment.lesion, findings)
    if segment.sextant and findings.sextants:
        return _about_sextant(segment.sextant, findings.sextants[segment.sextant], findings)
    if segment.kind is Kind.GLAND:
        return [
            _site(),
            *numbers(findings.gland, sr_items.GLAND),
            *number(codes.PSA_DENSITY, findings.psa_density_ng_ml2, codes.PSA_DENSITY_UNIT),
            *present(codes.RAISED_DENSITY, findings.psa_density_is_raised),
            *present(codes.OUTLINED, segment.by_reader),
        ]
    if segment.kind is Kind.EXTENSION:
        volume_ml = round(float(segment.mask.sum()) * findings.maps.zones.grid.voxel_ml, 3)
    else:
        volume_ml = getattr(findings.gland, f"{segment.kind}_zone_ml")
    return [_site(), *number(codes.VOLUME, volume_ml, codes.MILLILITRE)]


def _site(*sextants: Sextant) -> Item:
    """The prostate, on the side of the sextants and at the level of the first."""
    modifiers = []
    if sextants:
        sides = {sextant.side for sextant in sextants}
        side = codes.BILATERAL if len(sides) > 1 else codes.SIDES[sextants[0].side]
        modifiers.append(code(codes.LATERALITY, side, MODIFIES))
        modifiers.append(code(codes.TOPOGRAPHICAL_MODIFIER, codes.LEVELS[sextants[0].level], MODIFIES))
    return code(codes.FINDING_SITE, codes.PROSTATE, MODIFIES, modifiers)


def _about_lesion(lesion: Lesion, findings: Findings) -> list[Item]:
    reading = lesion.reading
    content = [_site(*lesion.sextants), *numbers(lesion, sr_items.LESION)]
    for axis, position_mm in zip(codes.CENTROID, lesion.centroid_lps_mm, strict=True):
        content += number(axis, position_mm, codes.MILLIMETRE)
    content += numbers(lesion.estimate, sr_items.LESION_ESTIMATE)
    content += present(codes.INDEX_LESION, lesion is (findings.lesions or ())[0])
    # Viewers hide a site's modifiers, so each sextant also has an item of its own.
    content += [code(codes.SEXTANT, codes.SEXTANT_CODES[sextant]) for sextant in lesion.sextants]
    if lesion.zone:
        content.append(code(codes.READERS_ZONE if reading.zone else codes.ZONE, codes.ZONES[lesion.zone]))
    content += [code(codes.SECTOR, codes.SECTORS[sector]) for sector in lesion.sectors]
    content += [
        code(_category_concept(findings, lesion.scored_by_reader), codes.REGION_CATEGORIES[lesion.category]),
        code(codes.EXTENSION if reading.epe is None else codes.READERS_EXTENSION, codes.PRESENCE[lesion.epe]),
        *_readers_scores(lesion),
        *present(codes.ADDED, reading.added),
        *present(codes.OUTLINED, reading.outlined),
    ]
    if lesion.estimate and lesion.estimate.epe is not None:
        content.append(code(codes.FORMER_EXTENSION, codes.PRESENCE[lesion.estimate.epe]))
    return [*content, *texts(codes.KEY_IMAGE, wording.image(lesion))]


def _readers_scores(lesion: Lesion) -> list[Item]:
    reading = lesion.reading
    scores = []
    if reading.t2_score is not None:
        scores.append(code(codes.T2_SCORE, codes.T2_SCORES[lesion.zone or "peripheral"][reading.t2_score]))
    if reading.dwi_score is not None:
        scores.append(code(codes.DWI_SCORE, codes.DWI_SCORES[reading.dwi_score]))
    if reading.enhances is not None:
        scores.append(code(codes.DCE_SCORE, codes.DCE_SCORES[reading.enhances]))
    return scores


def _about_sextant(name: Sextant, sextant: SextantFinding, findings: Findings) -> list[Item]:
    inside = [lesion for lesion in findings.lesions or () if name in lesion.sextants]
    scored_by_reader = any(lesion.scored_by_reader and lesion.category == sextant.category for lesion in inside)
    extends_by_reader = any(lesion.reading.epe for lesion in inside) and sextant.epe
    whose_category = _category_concept(findings, scored_by_reader, sextant.overruled)
    return [
        _site(name),
        *numbers(sextant, sr_items.SEXTANT),
        code(codes.SEXTANT, codes.SEXTANT_CODES[name]),
        code(whose_category, codes.REGION_CATEGORIES[sextant.category]),
        code(codes.READERS_EXTENSION if extends_by_reader else codes.EXTENSION, codes.PRESENCE[sextant.epe]),
        *present(codes.OVERRULED, sextant.overruled),
    ]
