"""The attributes that several outputs share: what they refer to, where their slices lie, and who made them."""

from collections.abc import Iterable

from pydicom import Dataset
from pydicom.multival import MultiValue

from dicomnode.imaging.instance import Instance
from dicomnode.result_context import Reference, image_reference
from dicomnode_prostate import codes, wording
from dicomnode_prostate.findings import Findings
from dicomnode_prostate.outputs.items import Item, Value, item

CONTENT_LABEL = "AI_RESEARCH"


def copied(dataset: Dataset, *keywords: str) -> dict[str, Value]:
    """Attributes of a data set, with their text as it stands."""
    values = {keyword: dataset[keyword].value for keyword in keywords}
    return {
        keyword: tuple(map(str, value)) if isinstance(value, MultiValue) else str(value)
        for keyword, value in values.items()
    }


def reference_to(image: Instance) -> dict[str, Value]:
    """The attributes that name an image, or a frame of one."""
    reference = image_reference(image)
    return copied(reference, *reference.dir())


def references_by_series(objects: Iterable[Reference], keyword: str) -> list[Item]:
    """An item for each series, which lists its objects in the sequence `keyword`."""
    by_series: dict[str, list[Item]] = {}
    for reference in dict.fromkeys(objects):
        listed = item(
            ReferencedSOPClassUID=reference.sop_class_uid, ReferencedSOPInstanceUID=reference.sop_instance_uid
        )
        by_series.setdefault(reference.series_uid, []).append(listed)
    return [item(SeriesInstanceUID=series_uid, **{keyword: listed}) for series_uid, listed in by_series.items()]


def objects_of(images: Iterable[Instance]) -> list[Reference]:
    """The object that holds each image."""
    headers = (image.header for image in images)
    return [Reference(header.sop_class_uid, header.series_uid, header.sop_instance_uid) for header in headers]


def research_only() -> dict[str, Value]:
    """Marks an object as research, and declares the private coding scheme."""
    scheme = item(CodingSchemeDesignator=codes.PRIVATE_SCHEME, CodingSchemeName="dicomnode concepts")
    return {"ContentQualification": "RESEARCH", "CodingSchemeIdentificationSequence": [scheme]}


def provenance(findings: Findings) -> str:
    """A short text on who made the result, with every caution."""
    sentences = (wording.disclaimer(findings), wording.outside_models_line(findings), *wording.cautions(findings))
    # A Short Text holds 1,024 characters.
    return " ".join(filter(None, sentences))[:1024]
