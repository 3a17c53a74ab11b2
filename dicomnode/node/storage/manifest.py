"""What a result says of itself. It stands in the result's folder, and in the index, where it outlives the folder."""

import hashlib
from collections.abc import Iterable
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from dicomnode.pipeline import Status
from dicomnode.review import Cell

WEBHOOK_OUTPUT = "webhook"
"""The output that a webhook gets. The node writes it for every pipeline."""


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class ResultFile(_Frozen):
    """One object of an output. The webhook's report has no UIDs."""

    name: str
    series_uid: str | None = None
    sop_class_uid: str | None = None
    sop_instance_uid: str | None = None


class DecidedItem(_Frozen):
    """What a reader decided on one item."""

    item: str
    decision: str
    models: str | None = None
    facts: dict[str, int | Cell] = Field(default_factory=dict)


class Manifest(_Frozen):
    """Whose result it is, and what it holds. Release 0.1.0 wrote none of the fields that have a default."""

    status: Status
    reason: str | None
    impression: str
    set_aside: bool
    """It only reports that the analysis crashed or hung."""
    accession_number: str = Field(repr=False)
    patient_id: str = Field(repr=False)
    patient_name: str = Field(repr=False)
    inputs: str
    """`digest_of_uids` of the images that were analysed."""
    files: dict[str, list[ResultFile]]
    """By output."""
    result_key: str | None = None
    checksums: dict[str, int] = Field(default_factory=dict)
    """The CRC-32 of each file, by its name."""
    analysis_digest: str | None = None
    """Of the findings as the models left them."""
    decisions: tuple[DecidedItem, ...] = ()


class ImageMark(NamedTuple):
    """Short digests by which an image is known again, also after retention has deleted it."""

    uid: str
    pixels: str
    image: str
    """Pixels, geometry and identity."""
    whole: str
    """With its descriptions and history too."""


def short_digest(text: str) -> str:
    """Enough to tell the images of one study apart."""
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=6).hexdigest()


def digest_of_uids(sop_instance_uids: Iterable[str]) -> str:
    """Stored results hold this, so its spelling must not change."""
    return hashlib.sha256(repr(list(sop_instance_uids)).encode()).hexdigest()
