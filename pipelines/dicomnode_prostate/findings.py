"""The result of an analysis. `findings.json` and every output are views of it."""

from typing import TYPE_CHECKING, Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, InstanceOf, model_validator

from dicomnode.imaging.volume import Volume
from dicomnode.pipeline import BaseFindings, Status
from dicomnode_prostate.anatomy.sextants import SEXTANTS, Sextant
from dicomnode_prostate.maps import Maps

if TYPE_CHECKING:
    import SimpleITK as sitk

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
    width_mm: float | None = None
    depth_mm: float | None = None
    """Anteroposterior."""
    length_mm: float | None = None


class Lesion(_Frozen):
    number: int | None = None
    """It stays the same when a reader rejects another lesion."""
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
    sectors: tuple[str, ...] = ()
    series_number: int | None = None
    image_number: int | None = None
    """The Instance Number, or the frame, of the T2 slice in which it is largest."""
    capsule_contact_mm: float | None = None
    epe: bool | None

    def counts_in(self, sextant: Sextant, seen: bool) -> bool:
        """A low-scoring outline, which only a reader draws, cannot clear a sextant that went unseen."""
        return sextant in self.sextants and (seen or self.category >= REPORTED_FROM_CATEGORY)


class SextantFinding(_Frozen):
    probability: Probability | None
    category: Category | None
    epe: bool | None
    volume_ml: float | None = None
    mean_adc_um2_s: float | None = None
    overruled: bool = False
    """A reader rejected what the algorithm saw here, so it has no probability."""

    @property
    def seen(self) -> bool:
        return self.probability is not None or self.overruled


class Reviewed(_Frozen):
    reviewer: str
    rejected: tuple[str, ...] = ()
    """A line for each lesion or sextant that the reader rejected."""


class Findings(BaseFindings):
    series: SeriesUsed = SeriesUsed()
    category: Category | None = None
    gland: Gland | None = None
    lesions: tuple[Lesion, ...] | None = None
    """The index lesion comes first."""
    sextants: dict[Sextant, SextantFinding] | None = None
    psa_ng_ml: float | None = None
    psa_density_ng_ml2: float | None = None
    review: Reviewed | None = None
    corrected: bool = False
    """The outlines are a reader's."""
    notes: tuple[str, ...] = ()
    models: str | None = None
    """The bundle's version."""
    calibration_note: str | None = Field(default=None, exclude=True)
    maps: InstanceOf[Maps] | None = Field(default=None, exclude=True, repr=False)

    @model_validator(mode="after")
    def _never_a_false_all_clear(self) -> Self:
        if self.status is not Status.ANALYSED:
            if (self.category, self.lesions, self.sextants) != (None, None, None):
                raise ValueError("a study that was not analysed has no category, lesions or sextants")
        elif self.gland is None or self.lesions is None or set(self.sextants or ()) != set(SEXTANTS):
            raise ValueError("an analysed study has a gland, a list of lesions and all six sextants")
        return self

    @property
    def mask_volumes(self) -> dict[str, Volume]:
        if self.maps is None:
            return {}
        zones = self.maps.zones.voxels
        arrays = {"gland": zones > 0, "zones": zones}
        arrays |= {
            f"lesion_{one.number}": mask for one, mask in zip(self.lesions or (), self.maps.lesions, strict=True)
        }
        if self.maps.extension is not None and self.maps.sextant_index is not None:
            arrays |= {"extension": self.maps.extension, "sextants": (self.maps.sextant_index + 1) * (zones > 0)}
        return {name: self.maps.on_t2(voxels) for name, voxels in arrays.items()}

    @property
    def masks(self) -> dict[str, "sitk.Image"]:
        """On the T2's grid: `gland`, `zones`, and if analysed `lesion_<number>`, `extension` and `sextants`."""
        return {name: volume.to_sitk() for name, volume in self.mask_volumes.items()}


def study_category(sextants: dict[Sextant, SextantFinding]) -> int | None:
    """The highest sextant's. It cannot be low while a part of the gland went unseen."""
    categories = [sextant.category for sextant in sextants.values()]
    highest = max((category or 0 for category in categories), default=0)
    return None if highest < REPORTED_FROM_CATEGORY and None in categories else highest
