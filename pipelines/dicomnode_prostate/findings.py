"""The result of an analysis. `findings.json`, the SEG and the SR are all views of it."""

from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, InstanceOf, model_validator

from dicomnode.imaging.grid import Mask
from dicomnode.imaging.volume import Volume
from dicomnode.pipeline import BaseFindings, Status
from dicomnode_prostate.analysis.sextants import SEXTANTS, Sextant

Probability = Annotated[float, Field(ge=0, le=1)]
Category = Annotated[int, Field(ge=1, le=5)]

REPORTED_FROM_CATEGORY = 3


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class SeriesUsed(_Frozen):
    """Series Instance UIDs. None where the image was derived, or is missing."""

    t2: str | None = None
    adc: str | None = None
    high_b: str | None = None


class Gland(_Frozen):
    volume_ml: float
    peripheral_zone_ml: float | None = None
    transition_zone_ml: float | None = None


class Lesion(_Frozen):
    centroid_lps_mm: tuple[float, float, float]
    volume_ml: float
    longest_diameter_mm: float | None = None
    """Within an axial slice."""
    mean_adc_um2_s: float | None = None
    probability: Probability
    """Of clinically significant cancer."""
    category: Category
    sextants: tuple[Sextant, ...] = Field(min_length=1)
    """The one that holds most of it comes first."""
    zone: str | None = None
    capsule_contact_mm: float | None = None
    epe: bool | None


class SextantFinding(_Frozen):
    probability: Probability | None
    category: Category | None
    epe: bool | None
    volume_ml: float | None = None
    mean_adc_um2_s: float | None = None


@dataclass(frozen=True)
class Masks:
    """On the T2's own voxels around the gland."""

    zones: Volume
    lesions: tuple[Mask, ...] = ()
    """In the order of `Findings.lesions`."""
    extension: Mask | None = None


class Findings(BaseFindings):
    series: SeriesUsed = SeriesUsed()
    category: Category | None = None
    gland: Gland | None = None
    lesions: tuple[Lesion, ...] | None = None
    """The index lesion comes first."""
    sextants: dict[Sextant, SextantFinding] | None = None
    notes: tuple[str, ...] = ()
    models: str | None = None
    """The bundle's version."""
    calibration_note: str | None = Field(default=None, exclude=True)
    masks: InstanceOf[Masks] | None = Field(default=None, exclude=True, repr=False)

    @model_validator(mode="after")
    def _never_a_false_all_clear(self) -> Self:
        if self.status is not Status.ANALYSED:
            if (self.category, self.lesions, self.sextants) != (None, None, None):
                raise ValueError("a study that was not analysed has no category, lesions or sextants")
        elif self.gland is None or self.lesions is None or set(self.sextants or ()) != set(SEXTANTS):
            raise ValueError("an analysed study has a gland, a list of lesions and all six sextants")
        return self


def study_category(sextants: dict[Sextant, SextantFinding]) -> int | None:
    """The highest sextant's. It cannot be low while a part of the gland went unseen."""
    categories = [sextant.category for sextant in sextants.values()]
    highest = max((category or 0 for category in categories), default=0)
    return None if highest < REPORTED_FROM_CATEGORY and None in categories else highest
