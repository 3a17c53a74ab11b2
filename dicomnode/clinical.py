"""What people add to a study: clinical values, and a reader's decisions."""

import re
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from dicomnode.errors import UsageError

MAX_PSA_NG_ML = 100_000


class Review(BaseModel):
    model_config = ConfigDict(frozen=True)

    reviewer: str = Field(min_length=1, max_length=64, pattern=r"^[^\x00-\x1f\x7f\\]+$")
    rejected: tuple[str, ...] = ()
    """Keys of review items. The others were accepted."""


class Clinical(BaseModel):
    model_config = ConfigDict(frozen=True)

    psa_ng_ml: float | None = Field(default=None, ge=0, le=MAX_PSA_NG_ML, allow_inf_nan=False)
    treated: bool = False
    review: Review | None = None


def parse_psa(text: str) -> float | None:
    """As people type it: with a decimal point or comma, and perhaps its unit. Empty text is no value."""
    if not text.strip():
        return None
    match = re.fullmatch(r"([0-9]*[.,]?[0-9]+)\s*(?:ng/ml|[uµμ]g/l)?", text.strip(), re.IGNORECASE)
    if not match or (value := float(match[1].replace(",", "."))) > MAX_PSA_NG_ML:
        raise UsageError(f"the PSA must be a number of ng/ml from 0 to {MAX_PSA_NG_ML}, such as 6.2")
    if re.fullmatch(r"[1-9][0-9]{0,2},[0-9]{3}", match[1]):
        raise UsageError("the comma in the PSA could mark decimals or thousands; write it with a point or without")
    return value


@dataclass(frozen=True)
class ReviewItem:
    """Something that a reader accepts or rejects."""

    key: str
    text: str
    slice_index: int | None = None
    facts: dict[str, Any] = field(default_factory=dict)
    """Columns for the table of decisions."""
