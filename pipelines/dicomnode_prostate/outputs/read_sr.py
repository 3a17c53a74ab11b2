"""Reads findings back from one of the pipeline's own reports."""

from collections.abc import Mapping
from itertools import count, takewhile
from typing import TypeVar

from pydicom import Dataset
from pydicom.sr.coding import Code
from pydicom.uid import ComprehensiveSRStorage

from dicomnode.pipeline import Status
from dicomnode_prostate.analysis.sextants import SEXTANTS, Sextant
from dicomnode_prostate.findings import Findings, Gland, Lesion, SeriesUsed, SextantFinding
from dicomnode_prostate.outputs import vocabulary as words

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
        percent = self.number(words.PROBABILITY)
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
    groups = {group.text(words.TRACKING_IDENTIFIER): group for group in found}
    summary = groups.get(words.SUMMARY)
    status = summary.choice(words.STATUS, words.STATUSES) if summary else None
    if summary is None or status is None:
        return None

    gland, lesions, sextants = None, None, None
    if words.GLAND in groups:
        zones = {
            zone: groups[name].number(words.VOLUME) if name in groups else 0 for zone, name in words.ZONE_NAMES.items()
        }
        gland = Gland.model_validate(
            {"volume_ml": groups[words.GLAND].number(words.VOLUME)}
            | {f"{zone}_zone_ml": ml for zone, ml in zones.items()}
        )
    if status is Status.ANALYSED:
        names = takewhile(groups.__contains__, map(words.lesion_name, count(1)))
        lesions = tuple(_lesion(groups[name]) for name in names)
        sextants = {name: _sextant(groups[words.sextant_name(name)]) for name in SEXTANTS}
    series = {name: text.rpartition(" ")[2] for name, code in words.SERIES_USED.items() if (text := summary.text(code))}
    return Findings(
        status=status,
        reason=summary.text(words.REASON),
        series=SeriesUsed(**series),
        category=summary.choice(words.CATEGORY, words.STUDY_CATEGORIES),
        gland=gland,
        lesions=lesions,
        sextants=sextants,
        notes=tuple(summary.texts(words.NOTE)),
        models=summary.text(words.MODELS),
    )


def _scores(group: _Group) -> dict[str, object]:
    return {
        "probability": group.probability(),
        "category": group.choice(words.CATEGORY, words.REGION_CATEGORIES),
        "epe": group.choice(words.EXTENSION, words.PRESENCE),
        "volume_ml": group.number(words.VOLUME),
        "mean_adc_um2_s": group.number(words.ADC),
    }


def _sextant(group: _Group) -> SextantFinding:
    return SextantFinding.model_validate(_scores(group))


def _lesion(group: _Group) -> Lesion:
    own = {
        "centroid_lps_mm": [group.number(axis) for axis in words.CENTROID],
        "longest_diameter_mm": group.number(words.LONG_AXIS),
        "capsule_contact_mm": group.number(words.CAPSULE_CONTACT),
        "sextants": group.choices(words.SEXTANT, {name: words.sextant_code(name) for name in Sextant}),
        "zone": group.choice(words.ZONE, words.ZONES),
    }
    return Lesion.model_validate(_scores(group) | own)
