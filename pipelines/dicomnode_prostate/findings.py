"""The result of an analysis. `findings.json` and every output are views of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, InstanceOf, model_validator

from dicomnode.clinical import Offer
from dicomnode.imaging.volume import Volume
from dicomnode.pipeline import BaseFindings, Status
from dicomnode_prostate.anatomy.sextants import SEXTANTS, Sextant
from dicomnode_prostate.anatomy.zones import Zone
from dicomnode_prostate.maps import Maps
from dicomnode_prostate.scoring import DOUBTFUL_SHARE_OUTSIDE, RAISED_PSA_DENSITY, REPORTED_FROM_CATEGORY, DwiScore

if TYPE_CHECKING:
    import SimpleITK as sitk

Probability = Annotated[float, Field(ge=0, le=1)]
Category = Annotated[int, Field(ge=1, le=5)]
VesicleInvasion = Literal["none", "right", "left", "bilateral"]


@dataclass(frozen=True)
class ModelsUsed:
    """The models of a bundle, as every output names them."""

    version: str
    outside: tuple[str, ...] = ()
    """The names of imported models, each with its task."""
    uncalibrated: bool = False
    """The categories come from an imported detector's raw scores."""


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class SeriesUsed(_Frozen):
    """Series Instance UIDs. None where the image was derived, or is missing."""

    t2: str | None = None
    adc: str | None = None
    high_b: str | None = None


class Gland(_Frozen):
    """The gland's measurements."""

    volume_ml: float
    peripheral_zone_ml: float | None = None
    transition_zone_ml: float | None = None
    width_mm: float | None = None
    depth_mm: float | None = None
    """Anteroposterior."""
    length_mm: float | None = None
    ellipsoid_volume_ml: float | None = None
    """Width x depth x length x 0.52, as PI-RADS has it."""


class LesionShape(_Frozen):
    """What a lesion's outline gives, whoever drew it."""

    number: int | None = None
    """It stays the same when a reader rejects another lesion."""
    centroid_lps_mm: tuple[float, float, float]
    volume_ml: float
    size_mm: float | None = None
    """The greatest dimension in the axial, sagittal or coronal plane."""
    longest_diameter_mm: float | None = None
    """Within an axial slice."""
    mean_adc_um2_s: float | None = None
    adc_10th_percentile_um2_s: float | None = None
    sextants: tuple[Sextant, ...] = Field(min_length=1)
    """The one that holds most of it comes first."""
    zone: Zone | None = None
    sectors: tuple[str, ...] = ()
    series_number: int | None = None
    image_number: int | None = None
    """The Instance Number, or the frame, of the T2 slice in which it is largest."""
    capsule_contact_mm: float | None = None
    share_outside_gland: float | None = None

    @property
    def shown_size_mm(self) -> float:
        """Findings that release 0.1.0 wrote have only the axial diameter."""
        return self.size_mm or self.longest_diameter_mm or 0.0

    @property
    def lies_partly_outside(self) -> bool:
        """Whether more of it lies outside the gland than the outlines' own error explains."""
        return (self.share_outside_gland or 0) >= DOUBTFUL_SHARE_OUTSIDE


class LesionReading(_Frozen):
    """What a reader has said about a lesion. A value that is None was left to the model."""

    added: bool = False
    outlined: bool = False
    """The outline is the reader's."""
    category: Category | None = None
    t2_score: Category | None = None
    dwi_score: DwiScore | None = None
    enhances: bool | None = None
    zone: Zone | None = None
    epe: bool | None = None


class LesionEstimate(_Frozen):
    """What the model said about a lesion before a reader changed it. Of an added one, it has at most a category."""

    category: Category | None = None
    size_mm: float | None = None
    volume_ml: float | None = None
    epe: bool | None = None


class Lesion(LesionShape):
    """A reported lesion. Each value is the reader's where `reader` has it, and otherwise the model's."""

    probability: Probability | None
    """Of clinically significant cancer. It is always the model's, and None for a target that it could not score."""
    category: Category
    epe: bool | None
    """None means that it is undetermined."""
    reader: LesionReading | None = None
    estimate: LesionEstimate | None = None

    @property
    def reading(self) -> LesionReading:
        """As `reader`, but empty where the reader changed nothing."""
        return self.reader or LesionReading()

    @property
    def scored_by_reader(self) -> bool:
        """Whether the category is the reader's."""
        return self.reading.category is not None

    def counts_in(self, sextant: Sextant, was_assessed: bool) -> bool:
        """A low-scoring outline, which only a reader draws, cannot clear a sextant that went unseen."""
        return sextant in self.sextants and (was_assessed or self.category >= REPORTED_FROM_CATEGORY)


class SextantFinding(_Frozen):
    """A sextant's scores and measurements."""

    probability: Probability | None
    category: Category | None
    epe: bool | None
    volume_ml: float | None = None
    mean_adc_um2_s: float | None = None
    overruled: bool = False
    """A reader rejected or rescored what the model saw here, so it has no probability."""

    @property
    def seen(self) -> bool:
        """Whether the images showed it well enough to assess it."""
        return self.probability is not None or self.overruled


class Reviewed(_Frozen):
    """Who released the report, and what they took out of it."""

    reviewer: str | None
    """None in a draft, and where the outlines came from a file."""
    rejected: tuple[str, ...] = ()
    """A line for each lesion or sextant that the reader rejected."""


class StudyReading(_Frozen):
    """What a reader has said about the whole study."""

    gland_outlined: bool = False
    """The outline of the gland or of its zones is the reader's."""
    index_lesion: int | None = None
    seminal_vesicle_invasion: VesicleInvasion | None = None
    pi_qual: Annotated[int, Field(ge=1, le=3)] | None = None
    precise: Category | None = None

    @property
    def has_vesicle_invasion(self) -> bool:
        """Whether the reader saw cancer in a seminal vesicle."""
        return self.seminal_vesicle_invasion not in (None, "none")

    @property
    def has_inadequate_images(self) -> bool:
        """PI-QUAL 1 means that the images cannot rule a cancer out."""
        return self.pi_qual == 1


class StudyEstimate(_Frozen):
    """What the model said about the study before a reader changed it."""

    category: Category | None = None
    gland_volume_ml: float | None = None


class Findings(BaseFindings):
    """All that is reported about one study."""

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
    """Some outline is a reader's."""
    reader: StudyReading | None = None
    estimate: StudyEstimate | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    """Those of the notes that a reader must not miss."""
    models: str | None = None
    """The bundle's version."""
    outside_models: tuple[str, ...] = ()
    uncalibrated: bool = False
    category_thresholds: tuple[float, ...] = ()
    """The lowest probabilities of categories 2, 3 and 4."""
    calibration_note: str | None = Field(default=None, exclude=True)
    offers: Mapping[str, Offer] = Field(default_factory=dict, exclude=True)
    rejected_lesions: tuple[Lesion, ...] = Field(default=(), exclude=True)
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
    def reading(self) -> StudyReading:
        """As `reader`, but empty where the reader set nothing."""
        return self.reader or StudyReading()

    @property
    def reviewer(self) -> str | None:
        """The reader who released these findings."""
        return self.review.reviewer if self.review else None

    @property
    def scored_by_reader(self) -> bool:
        """Whether the study's category is one that the reader gave to a lesion."""
        return any(lesion.scored_by_reader and lesion.category == self.category for lesion in self.lesions or ())

    @property
    def is_overruled(self) -> bool:
        """Whether the review has changed the study's category."""
        return self.estimate is not None and self.estimate.category != self.category

    @property
    def psa_density_is_raised(self) -> bool:
        """Whether the density has reached the level from which guidelines weigh a biopsy."""
        return (self.psa_density_ng_ml2 or 0) >= RAISED_PSA_DENSITY

    @property
    def minor_notes(self) -> tuple[str, ...]:
        """The notes that are not warnings."""
        return tuple(note for note in self.notes if note not in self.warnings)

    @property
    def mask_volumes(self) -> dict[str, Volume]:
        """As `masks`, in the node's own type."""
        if self.maps is None:
            return {}
        zones = self.maps.zones.voxels
        arrays = {"gland": zones > 0, "zones": zones}
        for lesion, mask in zip(self.lesions or (), self.maps.lesions, strict=True):
            arrays[f"lesion_{lesion.number}"] = mask
        if self.maps.extension is not None and self.maps.sextant_index is not None:
            arrays["extension"] = self.maps.extension
            arrays["sextants"] = (self.maps.sextant_index + 1) * (zones > 0)
        return {name: self.maps.on_t2(voxels) for name, voxels in arrays.items()}

    @property
    def masks(self) -> dict[str, "sitk.Image"]:
        """On the T2's grid: `gland`, `zones`, and if analysed `lesion_<number>`, `extension` and `sextants`."""
        return {name: volume.to_sitk() for name, volume in self.mask_volumes.items()}


def study_category(sextants: Mapping[Sextant, SextantFinding]) -> int | None:
    """The highest sextant's. It cannot be low while a part of the gland went unseen."""
    categories = [sextant.category for sextant in sextants.values()]
    highest = max((category or 0 for category in categories), default=0)
    if highest < REPORTED_FROM_CATEGORY and None in categories:
        return None
    return highest
