"""How each network is built and trained, and the named configurations."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from dicomnode.errors import UsageError, describe_invalid
from dicomnode.imaging.grid import Shape
from dicomnode.settings.model import merged
from dicomnode_models.data.folds import FOLD_COUNT
from dicomnode_prostate.plan import Calibration, UCNetPlan
from dicomnode_prostate.windows import WindowPlan

Fold = Annotated[int, Field(ge=0, lt=FOLD_COUNT)] | Literal["all"]
ALL_FOLDS = tuple(range(FOLD_COUNT))


class Recipe(BaseModel):
    """What the training of every network has in common."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    members: tuple[Fold, ...] = Field(min_length=1)
    """The ensemble. A number is a member that never sees that fold of patients; "all" sees everyone."""
    served_members: int | None = Field(default=None, ge=1)
    """How many of them analyse a study. None means all."""
    widths: tuple[int, ...] = Field(min_length=2, max_length=5)
    patch: Shape
    steps: int = Field(gt=0)
    exams_a_step: int = Field(ge=0)
    learning_rate: float = Field(gt=0)
    validation_share: float = Field(default=0.1, ge=0, le=0.5)
    """Of the training patients. They teach nothing, and choose the checkpoint that is kept."""
    min_validation_patients: int = Field(default=20, ge=1)
    """With fewer, their choice would be mostly chance, so they teach too and the last checkpoint is kept."""


class GlandRecipe(Recipe):
    """For the locator and the segmenter."""

    window: WindowPlan
    reaches: tuple[int, ...]
    """For each of the widths, how many slices away that level's neighbours are. 0 keeps a level in plane."""
    strided: bool = False
    """Whether the first level works on blocks of 2 x 2 pixels."""
    optimiser: Literal["adamw", "muon"] = "adamw"
    off_centre_mm: float
    """Spread of a patch's centre about the gland's, in plane."""
    off_level_mm: float = 9.0
    """The same along the stack."""
    whole_field_weight: float
    """How much more often an exam with a whole field of view is drawn than a central crop."""

    @model_validator(mode="after")
    def _check_levels(self) -> Self:
        if len(self.reaches) != len(self.widths):
            raise ValueError(f"there are {len(self.widths)} widths, so there must be as many reaches")
        multiple = 2 ** (len(self.widths) - 1 + self.strided)
        if any(size % multiple for shape in (self.patch, *self.window.shapes) for size in shape[1:]):
            raise ValueError(f"these levels need the rows and columns of each window and patch to divide by {multiple}")
        return self

    @property
    def architecture(self) -> dict[str, object]:
        """The keys that decide which weights fit the network."""
        return self.model_dump(include={"widths", "reaches", "strided"})


class LesionRecipe(Recipe):
    """What UCNet and EPENet have in common."""

    simulation: Literal["none", "blended", "full"] = "full"
    """`blended` paints lesions into real glands. `full` also simulates the images that an exam lacks."""


class UCNetRecipe(LesionRecipe):
    """UCNet learns from warped whole exams, from single slices, or from both."""

    plan: UCNetPlan
    experiment: str = Field(default="1111", pattern="^[01]{4}$")
    """The paper's four digits: RegionNet, histograms, grade map, segmentation."""
    region_net_on_targets: bool = False
    """The paper gives lesions and sextants one threshold. One that suits a sextant is far too low for a lesion."""
    scales_mm: tuple[float, ...] = ()
    """The blurs of the scale space beside the U-Net. The paper has none."""
    scale_space_speed: float = Field(default=60.0, gt=0)
    """How many times faster than the U-Net the scale space learns."""
    slices_a_step: int = Field(default=24, ge=0)
    painted_a_step: int = Field(default=0, ge=0)
    """Slices with a small painted cancer, beside the real ones."""
    slice_weight: float = 3.0
    slice_grade_weight: float = Field(default=0.0, ge=0)
    """Of the paper's histogram loss on the cancers and benign findings of the slices."""
    t2_dropout: float = Field(default=0.0, ge=0, le=1)
    """The share of exams shown without T2."""
    augmentation: float = Field(default=1.0, ge=0)
    """The strength of the random warps. 0 leaves only mirroring."""


class EPENetRecipe(LesionRecipe):
    window: WindowPlan
    architecture: Literal["two-branch", "three-branch", "unet"] = "two-branch"
    widths: tuple[int, int, int, int, int]
    class_balance: float = Field(default=1.0, ge=0, le=1)
    """1 weighs the three classes alike, as the paper does. That swells lesions past the capsule; 0 weighs voxels."""


AnyRecipe = GlandRecipe | UCNetRecipe | EPENetRecipe


class Configuration(BaseModel):
    """A recipe for each network."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    locator: GlandRecipe
    gland: GlandRecipe
    ucnet: UCNetRecipe
    epenet: EPENetRecipe

    def recipe(self, network: str) -> AnyRecipe:
        """By a name in NETWORKS."""
        recipe: AnyRecipe = getattr(self, network)
        return recipe

    def changed(self, changes: dict[str, Any]) -> "Configuration":
        """A copy with some keys replaced, as a TOML file gives them."""
        return Configuration.model_validate(merged(self.model_dump(), changes))

    def for_fine_tuning(self, base: "Configuration") -> "Configuration":
        """A network whose architecture the user has not chosen takes that of the weights it starts from."""
        changes = {}
        if self.locator.architecture == SHIPPED.locator.architecture:
            changes["locator"] = base.locator.architecture
        if self.gland.architecture == SHIPPED.gland.architecture:
            changes["gland"] = base.gland.architecture
        if self.ucnet.scales_mm == SHIPPED.ucnet.scales_mm and base.ucnet.scales_mm:
            changes["ucnet"] = {"scales_mm": base.ucnet.scales_mm}
        return self.changed(changes)


SHIPPED = Configuration(
    locator=GlandRecipe(
        members=ALL_FOLDS,
        window=WindowPlan(pixel_mm=2.5, shapes=((24, 80, 80), (40, 112, 112), (80, 176, 176))),
        widths=(16, 32, 48, 64),
        reaches=(1, 1, 2, 2),
        strided=True,
        optimiser="muon",
        patch=(16, 64, 64),
        steps=3500,
        exams_a_step=3,
        learning_rate=3e-3,
        off_centre_mm=22,
        off_level_mm=18,
        whole_field_weight=4,
    ),
    gland=GlandRecipe(
        members=ALL_FOLDS,
        served_members=3,
        window=WindowPlan(pixel_mm=0.9, shapes=((24, 96, 96), (28, 112, 112), (48, 160, 160)), margin_mm=7),
        widths=(32, 64, 96, 128),
        reaches=(1, 1, 2, 2),
        strided=True,
        optimiser="muon",
        patch=(16, 80, 80),
        steps=2500,
        exams_a_step=3,
        learning_rate=3e-3,
        off_centre_mm=7,
        whole_field_weight=1.2,
    ),
    ucnet=UCNetRecipe(
        members=ALL_FOLDS,
        plan=UCNetPlan(
            window=WindowPlan(pixel_mm=1.5, shapes=((20, 48, 48), (28, 64, 64), (48, 96, 96)), margin_mm=8),
            normalisation="contrast",
            reading="map",
            lesion_calibration=Calibration(volume_slope=-1.4, later_lesion=-0.5),
            sextant_calibration=None,
            outline_height=0.33,
        ),
        widths=(8, 12),
        scales_mm=(1.0, 2.2, 5.0, 10.0),
        patch=(16, 48, 48),
        steps=300,
        exams_a_step=0,
        slices_a_step=27,
        painted_a_step=2,
        slice_weight=1.0,
        learning_rate=3e-4,
        scale_space_speed=200,
        simulation="blended",
    ),
    epenet=EPENetRecipe(
        members=(0, 1),
        window=WindowPlan(pixel_mm=1.0, shapes=((20, 80, 80), (28, 112, 112), (48, 160, 160)), margin_mm=10),
        widths=(16, 24, 32, 48, 48),
        patch=(6, 64, 64),
        steps=1600,
        exams_a_step=3,
        learning_rate=2e-3,
        class_balance=0.2,
    ),
)

_PAPER_UCNET = {
    "plan": {
        "window": {"pixel_mm": 1.0, "shapes": ((32, 64, 64), (32, 96, 96), (48, 144, 144)), "margin_mm": 2},
        "normalisation": "paper",
        "lesion_calibration": {"volume_slope": 0},
        "sextant_calibration": {},
    },
    "scales_mm": (),
    "min_validation_patients": 2,
    "widths": (32, 64, 128, 256),
    "patch": (32, 64, 64),
    "steps": 57_000,  # 500 epochs of its 679 exams
    "exams_a_step": 6,
    "learning_rate": 1e-4,
    "region_net_on_targets": True,
    "simulation": "none",
    "slices_a_step": 0,
}
_PAPER_EPENET = {
    "window": {"pixel_mm": 0.29, "shapes": ((20, 224, 224), (28, 320, 320), (48, 512, 512)), "margin_mm": 9.3},
    "widths": (64, 128, 256, 256, 256),
    "patch": (8, 224, 224),
    "steps": 10_000,
    "exams_a_step": 4,
    "learning_rate": 1e-3,
    "class_balance": 1.0,
    "simulation": "none",
}
EXPERIMENTS = ("0001", "0011", "0111", "1110", "1111")

NAMED: dict[str, dict[str, Any]] = {
    "shipped": {},
    "large-cohort": {
        "locator": {"members": (0,), "steps": 10_000},
        "gland": {"members": (0,), "steps": 40_000, "exams_a_step": 6},
        "ucnet": {
            "widths": (16, 32, 48),
            "steps": 20_000,
            "exams_a_step": 4,
            "slices_a_step": 64,
            "learning_rate": 1e-3,
            "scale_space_speed": 3,
        },
        "epenet": {"steps": 20_000, "exams_a_step": 8, "learning_rate": 1e-3, "simulation": "blended"},
    },
    **{f"ucnet-{name}": {"ucnet": _PAPER_UCNET | {"experiment": name}} for name in EXPERIMENTS},
    "epenet-spcnet": {"epenet": _PAPER_EPENET},
    "epenet-corrsignia": {"epenet": _PAPER_EPENET | {"architecture": "three-branch"}},
    "unet-epe": {"epenet": _PAPER_EPENET | {"architecture": "unet", "widths": (64, 128, 256, 512, 1024)}},
}


def load_configuration(name_or_file: str) -> Configuration:
    """A TOML file changes the configuration that its `base` key names, which is "shipped" unless it says otherwise."""
    changes: dict[str, Any] = {"base": name_or_file}
    if name_or_file.endswith(".toml"):
        try:
            changes = tomllib.loads(Path(name_or_file).read_text(encoding="utf-8-sig"))
        except (OSError, tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise UsageError(f"cannot read {name_or_file}: {error}") from error
    base = changes.pop("base", "shipped")
    if not isinstance(base, str) or base not in NAMED:
        raise UsageError(f"there is no configuration '{base}'; use a .toml file or one of: {', '.join(NAMED)}")
    try:
        return SHIPPED.changed(NAMED[base]).changed(changes)
    except ValidationError as error:
        raise UsageError(f"bad setting in {name_or_file}: {describe_invalid(error)}") from error
