"""One TID 1500 report: a summary, a group for each segment of the SEG, and a group for each sextant."""

from collections.abc import Iterable, Sequence
from typing import Any

import highdicom as hd
from pydicom import Dataset
from pydicom.sr.coding import Code
from pydicom.uid import ComprehensiveSRStorage

from dicomnode import __version__
from dicomnode.pipeline import Status
from dicomnode.result_context import MANUFACTURER, ResultContext, derived_uid
from dicomnode_prostate.analysis.sextants import Sextant
from dicomnode_prostate.findings import Findings, Lesion, SextantFinding
from dicomnode_prostate.outputs import vocabulary as words
from dicomnode_prostate.outputs.seg import coding_schemes
from dicomnode_prostate.outputs.words import impression

SERIES_NUMBER = 9002
_DEVICE = hd.sr.CodedConcept("121007", "DCM", "Device")
_LIMITS = (
    "Categories are an algorithm's estimates, not a radiologist's PI-RADS. The analysis assumes an untreated gland. "
    "Contrast images, seminal vesicles, nodes and bones were not assessed. Extension is unvalidated."
)

Quantity = tuple[Code, float | None, Code]


def encode_sr(findings: Findings, context: ResultContext) -> hd.sr.ComprehensiveSR:
    seg = context.written.get("seg")
    groups = [_summary(findings, context)]
    if seg is not None:
        groups += _segment_groups(findings, context, seg)
    groups += [_sextant_group(context, name, sextant) for name, sextant in (findings.sextants or {}).items()]

    device = hd.sr.DeviceObserverIdentifyingAttributes(derived_uid(MANUFACTURER), words.ALGORITHM_NAME, MANUFACTURER)
    observer = hd.sr.ObservationContext(observer_device_context=hd.sr.ObserverContext(_DEVICE, device))
    # With the usual title, 126000, OHIF shows a blank page for groups that have no coordinates.
    report = hd.sr.MeasurementReport(observer, words.PROCEDURE, groups, title=words.REPORT_TITLE)
    _separate_containers(report)
    images = [context.source(instance) for instance in context.choice.instances or [context.identity]]
    analysed = findings.status is Status.ANALYSED
    return hd.sr.ComprehensiveSR(
        evidence=[*images, *([] if seg is None else [seg])],
        content=report[0],
        series_instance_uid=context.uid("sr series"),
        series_number=SERIES_NUMBER,
        sop_instance_uid=context.uid("sr"),
        instance_number=1,
        is_complete=analysed,
        previous_versions=_predecessors(context) or None,
        series_description=context.series_description(
            "AI prostate report (research)" if analysed else "AI prostate NOT ANALYSED (research)"
        ),
        content_qualification="RESEARCH",
        coding_schemes=coding_schemes(),
        **context.equipment,
    )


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


def _group(
    context: ResultContext,
    name: str,
    quantities: Sequence[Quantity] = (),
    coded: Sequence[tuple[Code, Code]] = (),
    **arguments: Any,
) -> Any:
    with_segment = "referenced_segment" in arguments
    template = (
        hd.sr.VolumetricROIMeasurementsAndQualitativeEvaluations
        if with_segment
        else hd.sr.MeasurementsAndQualitativeEvaluations
    )
    return template(
        hd.sr.TrackingIdentifier(context.uid(name), name),
        measurements=[
            hd.sr.Measurement(concept, value, unit, derivation=words.MEAN if concept is words.ADC else None)
            for concept, value, unit in quantities
            if value is not None
        ],
        qualitative_evaluations=[hd.sr.QualitativeEvaluation(concept, value) for concept, value in coded],
        **arguments,
    )


def _summary(findings: Findings, context: ResultContext) -> Any:
    algorithm = hd.sr.AlgorithmIdentification(words.ALGORITHM_NAME, __version__, family=words.ARTIFICIAL_INTELLIGENCE)
    coded = [
        (words.STATUS, words.STATUSES[findings.status]),
        (words.CATEGORY, words.STUDY_CATEGORIES[findings.category]),
    ]
    group = _group(context, words.SUMMARY, coded=coded, algorithm_id=algorithm)
    texts = [
        (words.IMPRESSION, impression(findings)),
        (words.REASON, findings.reason),
        (words.COMMENT, words.DISCLAIMER),
    ]
    if context.lineage.replaces:
        texts.append((words.COMMENT, f"Revision {context.lineage.revision}. It replaces the earlier AI result."))
    if findings.status is Status.ANALYSED:
        texts += [(words.COMMENT, _LIMITS), (words.COMMENT, findings.calibration_note)]
    texts += [(words.NOTE, note) for note in findings.notes]
    for name, concept in words.SERIES_USED.items():
        if stack := context.choice.inputs.get(name):
            texts.append((concept, f"Series {stack.header.series_number}, UID {stack.header.series_uid}"))
    texts.append((words.MODELS, findings.models))
    group[0].ContentSequence.extend(hd.sr.TextContentItem(name, text, "CONTAINS") for name, text in texts if text)
    return group


def _segment_groups(findings: Findings, context: ResultContext, seg: Dataset) -> list[Any]:
    """In the order of the segments, which is how 3D Slicer pairs them."""
    assert findings.gland is not None
    assert findings.masks is not None
    source = hd.sr.SourceSeriesForSegmentation(context.choice.inputs["t2"].header.series_uid)
    lesions = {words.lesion_name(number): lesion for number, lesion in enumerate(findings.lesions or (), 1)}
    extension = findings.masks.extension
    volumes_ml = {
        words.GLAND: findings.gland.volume_ml,
        words.ZONE_NAMES["peripheral"]: findings.gland.peripheral_zone_ml,
        words.ZONE_NAMES["transition"]: findings.gland.transition_zone_ml,
        words.EXTENSION_NAME: None
        if extension is None
        else round(extension.sum() * findings.masks.zones.grid.voxel_ml, 3),
    }
    groups = []
    for segment in seg.SegmentSequence:
        name = segment.TrackingID
        common = {
            "referenced_segment": hd.sr.ReferencedSegment(
                seg.SOPClassUID, seg.SOPInstanceUID, segment.SegmentNumber, source_series=source
            ),
            "finding_type": segment.SegmentedPropertyTypeCodeSequence[0],
        }
        if name in lesions:
            groups.append(_lesion_group(context, name, lesions[name], common))
        else:
            volume = (words.VOLUME, volumes_ml[name], words.MILLILITRE)
            groups.append(_group(context, name, [volume], finding_sites=[hd.sr.FindingSite(words.PROSTATE)], **common))
    return groups


def _lesion_group(context: ResultContext, name: str, lesion: Lesion, common: dict[str, Any]) -> Any:
    quantities = [
        (words.VOLUME, lesion.volume_ml, words.MILLILITRE),
        (words.LONG_AXIS, lesion.longest_diameter_mm, words.MILLIMETRE),
        (words.ADC, lesion.mean_adc_um2_s, words.ADC_UNIT),
        (words.PROBABILITY, _percent(lesion.probability), words.PERCENT),
        (words.CAPSULE_CONTACT, lesion.capsule_contact_mm, words.MILLIMETRE),
        *((axis, mm, words.MILLIMETRE) for axis, mm in zip(words.CENTROID, lesion.centroid_lps_mm, strict=True)),
    ]
    # Viewers hide a site's modifiers, so each sextant also has an item of its own.
    coded = [(words.SEXTANT, words.sextant_code(sextant)) for sextant in lesion.sextants]
    coded += [(words.ZONE, words.ZONES[lesion.zone])] if lesion.zone else []
    coded += [(words.CATEGORY, words.REGION_CATEGORIES[lesion.category]), (words.EXTENSION, words.PRESENCE[lesion.epe])]
    first = lesion.sextants[0]
    side = words.BILATERAL if any(one.side != first.side for one in lesion.sextants) else words.SIDES[first.side]
    site = hd.sr.FindingSite(words.PROSTATE, side, words.LEVELS[first.level])
    return _group(context, name, quantities, coded, finding_sites=[site], **common)


def _sextant_group(context: ResultContext, name: Sextant, sextant: SextantFinding) -> Any:
    quantities = [
        (words.PROBABILITY, _percent(sextant.probability), words.PERCENT),
        (words.VOLUME, sextant.volume_ml, words.MILLILITRE),
        (words.ADC, sextant.mean_adc_um2_s, words.ADC_UNIT),
    ]
    coded = [
        (words.SEXTANT, words.sextant_code(name)),
        (words.CATEGORY, words.REGION_CATEGORIES[sextant.category]),
        (words.EXTENSION, words.PRESENCE[sextant.epe]),
    ]
    site = hd.sr.FindingSite(words.PROSTATE, words.SIDES[name.side], words.LEVELS[name.level])
    return _group(context, words.sextant_name(name), quantities, coded, finding_sites=[site])


def _percent(probability: float | None) -> float | None:
    return None if probability is None else round(100 * probability, 1)
