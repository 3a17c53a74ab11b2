"""Reads findings back from one of the pipeline's own reports."""

import re
from collections.abc import Mapping
from typing import TypeVar

from pydicom import Dataset
from pydicom.sr.coding import Code
from pydicom.uid import ComprehensiveSRStorage

from dicomnode.pipeline import Status
from dicomnode_prostate import codes, structures
from dicomnode_prostate.anatomy.sextants import SEXTANTS, Sextant
from dicomnode_prostate.findings import Findings, Lesion, SextantFinding

Key = TypeVar("Key")


class _Group:
    def __init__(self, container: Dataset) -> None:
        self._items = [item for item in container.get("ContentSequence", []) if "ConceptNameCodeSequence" in item]

    def _named(self, concept: Code) -> list[Dataset]:
        return [item for item in self._items if _is(item.ConceptNameCodeSequence[0], concept)]

    def texts(self, concept: Code) -> list[str]:
        return [item.TextValue for item in self._named(concept)]

    def text(self, concept: Code) -> str | None:
        return next(iter(self.texts(concept)), None)

    def number(self, concept: Code) -> float | None:
        return next((float(item.MeasuredValueSequence[0].NumericValue) for item in self._named(concept)), None)

    def probability(self) -> float | None:
        percent = self.number(codes.PROBABILITY)
        return None if percent is None else round(percent / 100, 3)

    def choices(self, concept: Code, options: Mapping[Key, Code]) -> list[Key]:
        values = [item.ConceptCodeSequence[0] for item in self._named(concept)]
        return [key for value in values for key, code in options.items() if _is(value, code)]

    def choice(self, concept: Code, options: Mapping[Key, Code]) -> Key | None:
        return next(iter(self.choices(concept, options)), None)


def _is(item: Dataset, code: Code) -> bool:
    return bool(item.get("CodeValue") == code.value and item.get("CodingSchemeDesignator") == code.scheme_designator)


def read_report(dataset: Dataset) -> Findings | None:
    if dataset.get("SOPClassUID") != ComprehensiveSRStorage:
        return None
    sections = dataset.get("ContentSequence", [])
    found = (_Group(container) for section in sections for container in section.get("ContentSequence", []))
    groups = {name: group for group in found if (name := group.text(codes.TRACKING_IDENTIFIER))}
    summary = next((group for group in map(_Group, sections) if group.choice(codes.STATUS, codes.STATUSES)), None)
    method = groups.get(codes.METHOD)
    if summary is None or method is None:
        return None

    values: dict[str, object] = {"status": summary.choice(codes.STATUS, codes.STATUSES)}
    if gland := groups.get(structures.GLAND):
        zones = {
            f"{zone}_zone_ml": groups[name].number(codes.VOLUME) if name in groups else 0
            for zone, name in structures.ZONE_NAMES.items()
        }
        sizes = {name: gland.number(code) for name, code in {"volume_ml": codes.VOLUME, **codes.DIAMETERS}.items()}
        values |= {"gland": sizes | zones, "psa_density_ng_ml2": gland.number(codes.PSA_DENSITY)}
    if values["status"] is Status.ANALYSED:
        values["lesions"] = [_lesion(name, group) for name, group in groups.items() if name.startswith("Lesion ")]
        values["sextants"] = {name: _sextant(groups[structures.sextant_name(name)]) for name in SEXTANTS}
    if reviewer := summary.text(codes.REVIEWER):
        values["review"] = {"reviewer": reviewer, "rejected": summary.texts(codes.REJECTED)}
    series = {name: text.rpartition(" ")[2] for name, code in codes.SERIES_USED.items() if (text := method.text(code))}
    values |= {
        "reason": method.text(codes.REASON),
        "series": series,
        "category": summary.choice(codes.CATEGORY, codes.STUDY_CATEGORIES),
        "psa_ng_ml": method.number(codes.PSA),
        "corrected": bool(method.choice(codes.CORRECTED, codes.PRESENCE)),
        "notes": method.texts(codes.NOTE),
        "models": method.text(codes.MODELS),
    }
    return Findings.model_validate(values)


def _scores(group: _Group) -> dict[str, object]:
    return {
        "probability": group.probability(),
        "category": group.choice(codes.CATEGORY, codes.REGION_CATEGORIES),
        "epe": group.choice(codes.EXTENSION, codes.PRESENCE),
        "volume_ml": group.number(codes.VOLUME),
        "mean_adc_um2_s": group.number(codes.ADC),
    }


def _sextant(group: _Group) -> SextantFinding:
    return SextantFinding.model_validate(
        _scores(group) | {"overruled": bool(group.choice(codes.OVERRULED, codes.PRESENCE))}
    )


def _lesion(name: str, group: _Group) -> Lesion:
    own = {
        "number": name.rpartition(" ")[2],
        "sectors": group.choices(codes.SECTOR, codes.SECTORS),
        **{f"{what}_number": n for what, n in re.findall(r"(\w+) (-?\d+)", group.text(codes.KEY_IMAGE) or "")},
        "centroid_lps_mm": [group.number(axis) for axis in codes.CENTROID],
        "longest_diameter_mm": group.number(codes.LONG_AXIS),
        "capsule_contact_mm": group.number(codes.CAPSULE_CONTACT),
        "sextants": group.choices(codes.SEXTANT, {name: codes.sextant_code(name) for name in Sextant}),
        "zone": group.choice(codes.ZONE, codes.ZONES),
    }
    return Lesion.model_validate(_scores(group) | own)
