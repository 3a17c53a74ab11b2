"""One TID 1500 report: the impression, then a group for each segment and sextant, then one on the method."""

from collections.abc import Iterable, Sequence
from typing import Any

import highdicom as hd
from pydicom import Dataset
from pydicom.sr.coding import Code
from pydicom.uid import ComprehensiveSRStorage

from dicomnode import __version__
from dicomnode.result_context import MANUFACTURER, ResultContext, derived_uid
from dicomnode_prostate import codes, structures, wording
from dicomnode_prostate.anatomy.sextants import Sextant
from dicomnode_prostate.findings import Findings, Lesion, SextantFinding
from dicomnode_prostate.outputs.seg import coding_schemes

_DEVICE = hd.sr.CodedConcept("121007", "DCM", "Device")

Quantity = tuple[Code, float | None, Code]
Texts = Sequence[tuple[Code, str | None]]


def encode_sr(findings: Findings, context: ResultContext) -> list[Dataset]:
    groups = [*_finding_groups(findings, context), _method(findings, context)]
    device = hd.sr.DeviceObserverIdentifyingAttributes(derived_uid(MANUFACTURER), codes.ALGORITHM_NAME, MANUFACTURER)
    observer = hd.sr.ObservationContext(observer_device_context=hd.sr.ObserverContext(_DEVICE, device))
    # With the usual title, 126000, OHIF shows a blank page for groups that have no coordinates.
    report = hd.sr.MeasurementReport(observer, codes.PROCEDURE, groups, title=codes.REPORT_TITLE)
    report[0].ContentSequence.insert(len(report[0].ContentSequence) - 1, _impression(findings, context))
    _separate_containers(report)
    images = [context.source(instance) for instance in context.choice.instances or [context.identity]]
    document = hd.sr.ComprehensiveSR(
        evidence=[*images, *context.written["seg"]],
        content=report[0],
        is_complete=context.analysed,
        previous_versions=_predecessors(context) or None,
        content_qualification="RESEARCH",
        coding_schemes=coding_schemes(),
        **context.naming("sr"),
    )
    return [document]


def _predecessors(context: ResultContext) -> list[Dataset]:
    documents = []
    for earlier in context.lineage.replaces:
        if earlier.sop_class_uid == ComprehensiveSRStorage:
            document = context.source(context.identity)
            document.add_new("SOPClassUID", "UI", earlier.sop_class_uid)
            document.add_new("SeriesInstanceUID", "UI", earlier.series_uid)
            document.add_new("SOPInstanceUID", "UI", earlier.sop_instance_uid)
            documents.append(document)
    return documents


def _separate_containers(items: Iterable[Dataset]) -> None:
    """Viewers print a CONTINUOUS container as one unlabelled run of values."""
    for item in items:
        if item.ValueType == "CONTAINER":
            item.ContinuityOfContent = "SEPARATE"
            _separate_containers(item.ContentSequence)


def _text_items(texts: Texts) -> list[hd.sr.ContentItem]:
    return [hd.sr.TextContentItem(concept, text, "CONTAINS") for concept, text in texts if text]


def _impression(findings: Findings, context: ResultContext) -> Any:
    review, revision = findings.review, context.lineage.revision
    texts = [
        (codes.IMPRESSION, wording.impression(findings)),
        *((codes.IN_BRIEF, wording.lesion_line(lesion, findings)) for lesion in findings.lesions or ()),
        (codes.IN_BRIEF, wording.gland_line(findings)),
        (codes.REVIEWER, review.reviewer if review else None),
        *((codes.REJECTED, line) for line in (review.rejected if review else ())),
        (
            codes.COMMENT,
            f"Revision {revision}. It replaces the earlier AI result." if context.lineage.replaces else None,
        ),
        (codes.COMMENT, wording.disclaimer(findings)),
        (codes.COMMENT, wording.LIMITS if context.analysed else None),
    ]
    container: Any = hd.sr.ContainerContentItem(codes.EVALUATIONS, relationship_type="CONTAINS")
    container.ContentSequence = [
        *_text_items(texts),
        hd.sr.CodeContentItem(codes.STATUS, codes.STATUSES[findings.status], "CONTAINS"),
        hd.sr.CodeContentItem(codes.CATEGORY, codes.STUDY_CATEGORIES[findings.category], "CONTAINS"),
    ]
    return container


def _group(
    context: ResultContext,
    name: str,
    quantities: Sequence[Quantity] = (),
    coded: Sequence[tuple[Code, Code]] = (),
    texts: Texts = (),
    **arguments: Any,
) -> Any:
    with_segment = "referenced_segment" in arguments
    template = (
        hd.sr.VolumetricROIMeasurementsAndQualitativeEvaluations
        if with_segment
        else hd.sr.MeasurementsAndQualitativeEvaluations
    )
    group = template(
        hd.sr.TrackingIdentifier(context.uid(name), name),
        measurements=[
            hd.sr.Measurement(concept, value, unit, derivation=codes.MEAN if concept is codes.ADC else None)
            for concept, value, unit in quantities
            if value is not None
        ],
        qualitative_evaluations=[hd.sr.QualitativeEvaluation(concept, value) for concept, value in coded],
        **arguments,
    )
    group[0].ContentSequence.extend(_text_items(texts))
    return group


def _method(findings: Findings, context: ResultContext) -> Any:
    texts = [(codes.REASON, findings.reason), *((codes.NOTE, note) for note in findings.notes)]
    for name, concept in codes.SERIES_USED.items():
        if stack := context.choice.inputs.get(name):
            texts.append((concept, f"Series {stack.header.series_number}, UID {stack.header.series_uid}"))
    texts += [(codes.COMMENT, findings.calibration_note), (codes.MODELS, findings.models)]
    quantities = [(codes.PSA, findings.psa_ng_ml, codes.PSA_UNIT)]
    coded = [(codes.CORRECTED, codes.PRESENCE[True])] if findings.corrected else []
    algorithm = hd.sr.AlgorithmIdentification(codes.ALGORITHM_NAME, __version__, family=codes.ARTIFICIAL_INTELLIGENCE)
    return _group(context, codes.METHOD, quantities, coded, texts, algorithm_id=algorithm)


def _finding_groups(findings: Findings, context: ResultContext) -> list[Any]:
    """In the order of the segments, which is how 3D Slicer pairs them."""
    if findings.gland is None or findings.maps is None:
        return []
    (seg,), gland, maps = context.written["seg"], findings.gland, findings.maps
    source = hd.sr.SourceSeriesForSegmentation(context.choice.inputs["t2"].header.series_uid)
    segments: dict[str, dict[str, Any]] = {
        segment.TrackingID: {
            "referenced_segment": hd.sr.ReferencedSegment(
                seg.SOPClassUID, seg.SOPInstanceUID, segment.SegmentNumber, source_series=source
            ),
            "finding_type": segment.SegmentedPropertyTypeCodeSequence[0],
        }
        for segment in seg.SegmentSequence
    }

    def measured(name: str, volume_ml: float | None, *more: Quantity) -> list[Any]:
        quantities, site = [(codes.VOLUME, volume_ml, codes.MILLILITRE), *more], hd.sr.FindingSite(codes.PROSTATE)
        return [_group(context, name, quantities, finding_sites=[site], **segments[name])] if name in segments else []

    diameters = [(concept, getattr(gland, name), codes.MILLIMETRE) for name, concept in codes.DIAMETERS.items()]
    density = (codes.PSA_DENSITY, findings.psa_density_ng_ml2, codes.PSA_DENSITY_UNIT)
    groups = measured(structures.GLAND, gland.volume_ml, *diameters, density)
    for zone, name in structures.ZONE_NAMES.items():
        groups += measured(name, getattr(gland, f"{zone}_zone_ml"))
    for position, lesion in enumerate(findings.lesions or ()):
        groups.append(_lesion_group(context, lesion, position == 0, segments[structures.lesion_name(lesion)]))
    if maps.extension is not None:
        groups += measured(structures.EXTENSION, round(maps.extension.sum() * maps.zones.grid.voxel_ml, 3))
    for sextant, found in (findings.sextants or {}).items():
        groups.append(_sextant_group(context, sextant, found, segments.get(structures.sextant_name(sextant), {})))
    return groups


def _lesion_group(context: ResultContext, lesion: Lesion, is_index: bool, segment: dict[str, Any]) -> Any:
    quantities = [
        (codes.LONG_AXIS, lesion.longest_diameter_mm, codes.MILLIMETRE),
        (codes.VOLUME, lesion.volume_ml, codes.MILLILITRE),
        (codes.ADC, lesion.mean_adc_um2_s, codes.ADC_UNIT),
        (codes.PROBABILITY, _percent(lesion.probability), codes.PERCENT),
        (codes.CAPSULE_CONTACT, lesion.capsule_contact_mm, codes.MILLIMETRE),
        *((axis, mm, codes.MILLIMETRE) for axis, mm in zip(codes.CENTROID, lesion.centroid_lps_mm, strict=True)),
    ]
    # Viewers hide a site's modifiers, so each sextant also has an item of its own.
    coded = [(codes.INDEX_LESION, codes.PRESENCE[True])] if is_index else []
    coded += [(codes.SEXTANT, codes.sextant_code(sextant)) for sextant in lesion.sextants]
    coded += [(codes.ZONE, codes.ZONES[lesion.zone])] if lesion.zone else []
    coded += [(codes.SECTOR, codes.SECTORS[sector]) for sector in lesion.sectors]
    coded += [(codes.CATEGORY, codes.REGION_CATEGORIES[lesion.category]), (codes.EXTENSION, codes.PRESENCE[lesion.epe])]
    first = lesion.sextants[0]
    side = codes.BILATERAL if any(one.side != first.side for one in lesion.sextants) else codes.SIDES[first.side]
    site = hd.sr.FindingSite(codes.PROSTATE, side, codes.LEVELS[first.level])
    name, texts = structures.lesion_name(lesion), [(codes.KEY_IMAGE, wording.image(lesion))]
    return _group(context, name, quantities, coded, texts, finding_sites=[site], **segment)


def _sextant_group(context: ResultContext, name: Sextant, sextant: SextantFinding, segment: dict[str, Any]) -> Any:
    quantities = [
        (codes.PROBABILITY, _percent(sextant.probability), codes.PERCENT),
        (codes.VOLUME, sextant.volume_ml, codes.MILLILITRE),
        (codes.ADC, sextant.mean_adc_um2_s, codes.ADC_UNIT),
    ]
    coded = [
        (codes.SEXTANT, codes.sextant_code(name)),
        (codes.CATEGORY, codes.REGION_CATEGORIES[sextant.category]),
        (codes.EXTENSION, codes.PRESENCE[sextant.epe]),
        *([(codes.OVERRULED, codes.PRESENCE[True])] if sextant.overruled else []),
    ]
    site = hd.sr.FindingSite(codes.PROSTATE, codes.SIDES[name.side], codes.LEVELS[name.level])
    return _group(context, structures.sextant_name(name), quantities, coded, finding_sites=[site], **segment)


def _percent(probability: float | None) -> float | None:
    return None if probability is None else round(100 * probability, 1)
