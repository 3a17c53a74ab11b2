"""The content items of an SR, and the measurements that both its writer and its reader go by."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pydantic import BaseModel

from dicomnode_prostate import codes
from dicomnode_prostate.codes import Code
from dicomnode_prostate.outputs.items import Item, Value, item

CONTAINS = "CONTAINS"
MODIFIES = "HAS CONCEPT MOD"
CONTEXT = "HAS OBS CONTEXT"


class Quantity(NamedTuple):
    """How a field of the findings is written. A share from 0 to 1 is written in per cent."""

    concept: Code
    unit: Code


Quantities = Mapping[str, Quantity]

_VOLUME = Quantity(codes.VOLUME, codes.MILLILITRE)
_MEAN_ADC = Quantity(codes.ADC, codes.ADC_UNIT)
_PROBABILITY = Quantity(codes.PROBABILITY, codes.PERCENT)
_FORMER_CATEGORY = Quantity(codes.FORMER_ESTIMATE, codes.NO_UNIT)
_FORMER_VOLUME = Quantity(codes.FORMER_VOLUME, codes.MILLILITRE)

GLAND: Quantities = {
    "volume_ml": _VOLUME,
    "width_mm": Quantity(codes.WIDTH, codes.MILLIMETRE),
    "depth_mm": Quantity(codes.DEPTH, codes.MILLIMETRE),
    "length_mm": Quantity(codes.LENGTH, codes.MILLIMETRE),
    "ellipsoid_volume_ml": Quantity(codes.ELLIPSOID_VOLUME, codes.MILLILITRE),
}
LESION: Quantities = {
    "size_mm": Quantity(codes.LONG_AXIS, codes.MILLIMETRE),
    "longest_diameter_mm": Quantity(codes.AXIAL_DIAMETER, codes.MILLIMETRE),
    "volume_ml": _VOLUME,
    "mean_adc_um2_s": _MEAN_ADC,
    "adc_10th_percentile_um2_s": Quantity(codes.LOW_ADC, codes.ADC_UNIT),
    "probability": _PROBABILITY,
    "capsule_contact_mm": Quantity(codes.CAPSULE_CONTACT, codes.MILLIMETRE),
    "share_outside_gland": Quantity(codes.SHARE_OUTSIDE, codes.PERCENT),
}
LESION_ESTIMATE: Quantities = {
    "category": _FORMER_CATEGORY,
    "size_mm": Quantity(codes.FORMER_SIZE, codes.MILLIMETRE),
    "volume_ml": _FORMER_VOLUME,
}
SEXTANT: Quantities = {"probability": _PROBABILITY, "volume_ml": _VOLUME, "mean_adc_um2_s": _MEAN_ADC}
STUDY_READING: Quantities = {
    "index_lesion": Quantity(codes.READERS_INDEX_LESION, codes.NO_UNIT),
    "pi_qual": Quantity(codes.PI_QUAL, codes.NO_UNIT),
    "precise": Quantity(codes.PRECISE, codes.NO_UNIT),
}
STUDY_ESTIMATE: Quantities = {"category": _FORMER_CATEGORY, "gland_volume_ml": _FORMER_VOLUME}


def _content(value_type: str, concept: Code, relationship: str, children: Sequence[Item], **value: Value) -> Item:
    if children:
        value["ContentSequence"] = list(children)
    return item(RelationshipType=relationship, ValueType=value_type, ConceptNameCodeSequence=concept, **value)


def container(concept: Code, children: Sequence[Item], template: str | None = None) -> Item:
    """Its items are SEPARATE, as viewers print a CONTINUOUS container as one unlabelled run of values."""
    attributes: dict[str, Value] = {"ContinuityOfContent": "SEPARATE"}
    if template:
        attributes["ContentTemplateSequence"] = [template_item(template)]
    return _content("CONTAINER", concept, CONTAINS, children, **attributes)


def template_item(identifier: str) -> Item:
    """Names a template of PS3.16."""
    return item(MappingResource="DCMR", TemplateIdentifier=identifier)


def code(concept: Code, value: Code, relationship: str = CONTAINS, modifiers: Sequence[Item] = ()) -> Item:
    """A CODE item."""
    return _content("CODE", concept, relationship, modifiers, ConceptCodeSequence=value)


def present(concept: Code, holds: bool) -> list[Item]:
    """A CODE item that says "Present" if something holds, and otherwise no item."""
    return [code(concept, codes.PRESENCE[True])] if holds else []


def texts(concept: Code, *values: str | None, relationship: str = CONTAINS) -> list[Item]:
    """A TEXT item for each text that is not empty."""
    return [_content("TEXT", concept, relationship, (), TextValue=value) for value in values if value]


def uid(concept: Code, value: str, relationship: str = CONTAINS) -> Item:
    """A UIDREF item."""
    return _content("UIDREF", concept, relationship, (), UID=value)


def image(concept: Code, reference: Item) -> Item:
    """An IMAGE item."""
    return _content("IMAGE", concept, CONTAINS, (), ReferencedSOPSequence=[reference])


def number(concept: Code, value: float | None, unit: Code) -> list[Item]:
    """A NUM item, or no item where there is no value."""
    if value is None:
        return []
    if unit == codes.PERCENT:
        value *= 100
    measured = item(MeasurementUnitsCodeSequence=unit, NumericValue=f"{value:.10g}")
    modifiers = [code(codes.DERIVATION, codes.MEAN, MODIFIES)] if concept == codes.ADC else []
    return [_content("NUM", concept, CONTAINS, modifiers, MeasuredValueSequence=[measured])]


def numbers(record: BaseModel | None, quantities: Quantities) -> list[Item]:
    """A NUM item for each of these fields that has a value."""
    if record is None:
        return []
    return [
        written
        for field, quantity in quantities.items()
        for written in number(quantity.concept, getattr(record, field), quantity.unit)
    ]
