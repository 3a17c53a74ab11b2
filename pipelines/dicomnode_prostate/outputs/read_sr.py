"""Reads findings back from one of the pipeline's own reports, of this or an earlier release."""

import re
from collections.abc import Mapping
from typing import TypeVar

from pydicom import Dataset
from pydicom.uid import ComprehensiveSRStorage

from dicomnode.pipeline import Status
from dicomnode_prostate import codes, structures
from dicomnode_prostate.anatomy.sextants import SEXTANTS
from dicomnode_prostate.codes import Code
from dicomnode_prostate.findings import Findings
from dicomnode_prostate.outputs import sr_items

Key = TypeVar("Key")
Fields = dict[str, object]

_CATEGORY_CONCEPTS = (codes.READERS_CATEGORY, codes.REVIEWED_CATEGORY, codes.UNCALIBRATED_CATEGORY, codes.CATEGORY)
_EXTENSION_CONCEPTS = (codes.READERS_EXTENSION, codes.EXTENSION)


class _Container:
    """The content items of one container, by their concepts."""

    def __init__(self, container: Dataset) -> None:
        self._items: dict[tuple[str, str], list[Dataset]] = {}
        for item in container.get("ContentSequence", []):
            if "ConceptNameCodeSequence" in item:
                self._items.setdefault(_code_of(item.ConceptNameCodeSequence[0]), []).append(item)

    def _named(self, *concepts: Code) -> list[Dataset]:
        return [item for concept in concepts for item in self._items.get(concept[:2], [])]

    def has(self, concept: Code) -> bool:
        return bool(self._named(concept))

    def texts(self, concept: Code) -> list[str]:
        return [item.TextValue for item in self._named(concept)]

    def text(self, concept: Code) -> str | None:
        return next(iter(self.texts(concept)), None)

    def number(self, concept: Code) -> float | None:
        return next((float(item.MeasuredValueSequence[0].NumericValue) for item in self._named(concept)), None)

    def numbers(self, quantities: sr_items.Quantities) -> Fields:
        """Only the fields that the report has, so that `replay` does not compare what a release did not write."""
        fields: Fields = {}
        for field, quantity in quantities.items():
            value = self.number(quantity.concept)
            if value is not None:
                fields[field] = round(value / 100, 6) if quantity.unit == codes.PERCENT else value
        return fields

    def choices(self, options: Mapping[Key, Code], *concepts: Code) -> list[Key]:
        values = [_code_of(item.ConceptCodeSequence[0]) for item in self._named(*concepts)]
        return [key for value in values for key, option in options.items() if value == option[:2]]

    def choice(self, options: Mapping[Key, Code], *concepts: Code) -> Key | None:
        return next(iter(self.choices(options, *concepts)), None)


def _code_of(item: Dataset) -> tuple[str, str]:
    return str(item.get("CodeValue")), str(item.get("CodingSchemeDesignator"))


def read_report(dataset: Dataset) -> Findings | None:
    """None for any object but one of the pipeline's SRs."""
    if dataset.get("SOPClassUID") != ComprehensiveSRStorage:
        return None
    sections = dataset.get("ContentSequence", [])
    containers = [_Container(child) for section in sections for child in section.get("ContentSequence", [])]
    groups = {container.text(codes.TRACKING_IDENTIFIER) or "": container for container in containers}
    summary = next((section for section in map(_Container, sections) if section.has(codes.STATUS)), None)
    method = groups.get(codes.METHOD)
    if summary is None or method is None:
        return None

    fields = _about_study(summary, method)
    reading = method.numbers(sr_items.STUDY_READING)
    reading["seminal_vesicle_invasion"] = summary.choice(codes.VESICLE_SIDES, codes.VESICLE_INVASION)
    if structures.GLAND in groups:
        gland = groups[structures.GLAND]
        fields["gland"] = gland.numbers(sr_items.GLAND) | _zone_volumes(groups)
        fields["psa_density_ng_ml2"] = gland.number(codes.PSA_DENSITY)
        reading["gland_outlined"] = gland.has(codes.OUTLINED)
    if any(reading.values()):
        fields["reader"] = reading
    if fields["status"] is Status.ANALYSED:
        fields["lesions"] = [_lesion(name, group) for name, group in groups.items() if name.startswith("Lesion ")]
        fields["sextants"] = {name: _sextant(groups[structures.sextant_name(name)]) for name in SEXTANTS}
    return Findings.model_validate(fields)


def _about_study(summary: _Container, method: _Container) -> Fields:
    notes = method.texts(codes.NOTE)
    series = {name: method.text(concept) for name, concept in codes.SERIES_USED.items()}
    thresholds = method.text(codes.THRESHOLDS)
    fields: Fields = {
        "status": summary.choice(codes.STATUSES, codes.STATUS),
        "reason": method.text(codes.REASON),
        "series": {name: text.rpartition(" ")[2] for name, text in series.items() if text},
        "category": summary.choice(codes.STUDY_CATEGORIES, *_CATEGORY_CONCEPTS),
        "psa_ng_ml": method.number(codes.PSA),
        "corrected": method.has(codes.CORRECTED),
        "estimate": method.numbers(sr_items.STUDY_ESTIMATE) or None,
        "notes": notes,
        "warnings": [caution for caution in summary.texts(codes.CAUTION) if caution in notes],
        "models": method.text(codes.MODELS),
        "outside_models": method.texts(codes.OUTSIDE_MODEL),
        "uncalibrated": method.has(codes.UNCALIBRATED),
        "category_thresholds": thresholds.split(", ") if thresholds else (),
    }
    if summary.has(codes.REVIEWER) or summary.has(codes.REJECTED):
        fields["review"] = {"reviewer": summary.text(codes.REVIEWER), "rejected": summary.texts(codes.REJECTED)}
    return fields


def _zone_volumes(groups: Mapping[str, _Container]) -> Fields:
    """An empty zone has no segment, and so no group."""
    return {
        f"{zone}_zone_ml": groups[name].number(codes.VOLUME) if name in groups else 0
        for zone, name in structures.ZONE_NAMES.items()
    }


def _scores(group: _Container) -> Fields:
    return {
        "probability": None,
        "category": group.choice(codes.REGION_CATEGORIES, *_CATEGORY_CONCEPTS),
        "epe": group.choice(codes.PRESENCE, *_EXTENSION_CONCEPTS),
    }


def _sextant(group: _Container) -> Fields:
    return _scores(group) | group.numbers(sr_items.SEXTANT) | {"overruled": group.has(codes.OVERRULED)}


def _lesion(name: str, group: _Container) -> Fields:
    fields = _scores(group) | group.numbers(sr_items.LESION)
    if "longest_diameter_mm" not in fields:
        # Release 0.1.0 gave the axial diameter as the long axis.
        fields["longest_diameter_mm"] = fields.pop("size_mm", None)
    for what, value in re.findall(r"(series|image) (-?\d+)", group.text(codes.KEY_IMAGE) or ""):
        fields[f"{what}_number"] = value
    reading = _reading(group)
    is_read = any(value is not None for value in reading.values())
    estimate = group.numbers(sr_items.LESION_ESTIMATE) | {"epe": group.choice(codes.PRESENCE, codes.FORMER_EXTENSION)}
    return fields | {
        "number": name.rpartition(" ")[2],
        "centroid_lps_mm": [group.number(axis) for axis in codes.CENTROID],
        "sextants": group.choices(codes.SEXTANT_CODES, codes.SEXTANT),
        "zone": group.choice(codes.ZONES, codes.READERS_ZONE, codes.ZONE),
        "sectors": group.choices(codes.SECTORS, codes.SECTOR),
        "reader": {key: value for key, value in reading.items() if value is not None} if is_read else None,
        "estimate": estimate if is_read or "category" in estimate else None,
    }


def _reading(group: _Container) -> Fields:
    t2_scores = [score for scale in codes.T2_SCORES.values() for score in group.choices(scale, codes.T2_SCORE)]
    return {
        "added": group.choice(codes.PRESENCE, codes.ADDED),
        "outlined": group.choice(codes.PRESENCE, codes.OUTLINED),
        "category": group.choice(codes.REGION_CATEGORIES, codes.READERS_CATEGORY),
        "t2_score": next(iter(t2_scores), None),
        "dwi_score": group.choice(codes.DWI_SCORES, codes.DWI_SCORE),
        "enhances": group.choice(codes.DCE_SCORES, codes.DCE_SCORE),
        "zone": group.choice(codes.ZONES, codes.READERS_ZONE),
        "epe": group.choice(codes.PRESENCE, codes.READERS_EXTENSION),
    }
