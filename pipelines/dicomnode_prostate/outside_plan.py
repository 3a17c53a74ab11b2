"""How an imported model is fed and read. `import-model` writes this into the bundle's plan."""

from enum import StrEnum
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

_OPPOSITES = ("LR", "PA", "SI")
MAX_PATCH_VOXELS = 2**25
MAX_NAME_LENGTH = 48
FILE_PREFIX = "outside-"
"""Of each file in a bundle that belongs to an imported model."""


def check_directions(code: str) -> str:
    """Three letters, such as LPS, name the side of the patient that each axis runs towards."""
    if len(code) != 3 or not all(set(code) & set(pair) for pair in _OPPOSITES):
        raise ValueError(f"'{code}' is not an orientation; give one of L and R, one of P and A, and one of S and I")
    return code


def _check_order(axes: tuple[int, int, int]) -> tuple[int, int, int]:
    if sorted(axes) != [0, 1, 2]:
        raise ValueError("it must hold each of 0, 1 and 2")
    return axes


Directions = Annotated[str, AfterValidator(check_directions)]
Millimetres = Annotated[float, Field(ge=0.1, le=20)]
Spacing = tuple[Millimetres | None, Millimetres | None, Millimetres | None]
"""For each array axis. None keeps the image's own spacing."""
SplineOrder = Literal[0, 1, 3]
"""Nearest neighbour, linear, or a cubic spline."""
Activation = Literal["softmax", "sigmoid", "none"]


class Channel(StrEnum):
    """An image that a model takes."""

    T2 = "t2"
    ADC = "adc"
    HIGH_B = "high_b"


class Label(StrEnum):
    """What one of a model's output classes shows. Other organs count as background."""

    BACKGROUND = "background"
    GLAND = "gland"
    PERIPHERAL = "peripheral"
    TRANSITION = "transition"
    LESION = "lesion"


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Crop(_Part):
    """Crops to the box around the foreground, which is where any channel is not zero, or is positive."""

    step: Literal["crop"] = "crop"
    foreground: Literal["nonzero", "positive"] = "nonzero"


class Resize(_Part):
    """Changes the spacing as nnU-Net does: the outer edges of the image stay in place."""

    step: Literal["resize"] = "resize"
    spacing_mm: Spacing
    order: SplineOrder = 3
    order_across_slices: Literal[0, 1] = 0
    separate_slices: bool | None = None
    """Whether the coarsest axis is treated apart. With None it is, where it is over three times coarser."""


class Respace(_Part):
    """Changes the spacing as MONAI's Spacingd does."""

    step: Literal["respace"] = "respace"
    spacing_mm: Spacing
    order: Literal[0, 1] = 1
    from_end: tuple[bool, bool, bool] = (False, False, False)
    """For each axis, whether it ran the other way when the bundle changed the spacing."""
    axis_order: Annotated[tuple[int, int, int], AfterValidator(_check_order)] = (0, 1, 2)
    """The order that the axes had then."""


class _IntensityStep(_Part):
    channels: tuple[int, ...]
    """The channels that change. They share their statistics."""


class ZScore(_IntensityStep):
    """Gives a mean of 0 and a standard deviation of 1 to some voxels, and sets the others to 0."""

    step: Literal["z_score"] = "z_score"
    voxels: Literal["all", "foreground", "nonzero"] = "all"


class Rescale(_IntensityStep):
    """Clips to fixed limits, then subtracts one number and divides by another."""

    step: Literal["rescale"] = "rescale"
    lowest: float | None = None
    highest: float | None = None
    subtract: float = 0.0
    divide: float = Field(default=1.0, gt=0)
    foreground_only: bool = False
    """Sets the background to 0."""


class Stretch(_IntensityStep):
    """Maps two percentiles of the image to two fixed values."""

    step: Literal["stretch"] = "stretch"
    percentiles: tuple[float, float] = (0.0, 100.0)
    to: tuple[float, float] = (0.0, 1.0)
    clip: bool = False


IntensityStep = ZScore | Rescale | Stretch
Step = Annotated[Crop | Resize | Respace | IntensityStep, Field(discriminator="step")]


class Patches(_Part):
    """How the network slides over an image."""

    size: tuple[Annotated[int, Field(ge=1)], ...] = Field(min_length=2, max_length=3)
    """With two sizes, the network sees one slice at a time."""
    overlap: float = Field(default=0.5, ge=0, le=0.9)
    convention: Literal["nnunet", "monai"] = "nnunet"
    """nnU-Net spreads the patches evenly. MONAI takes fixed steps, and moves the last patch back."""
    gaussian_width: float | None = Field(default=0.125, gt=0)
    """The sigma of a patch's weights, as a share of its size. With None, all voxels weigh the same."""
    mirror_axes: tuple[Annotated[int, Field(ge=0, le=2)], ...] = Field(default=(), max_length=3)
    """The outputs are averaged over every combination of these flips."""

    @property
    def shape(self) -> tuple[int, int, int]:
        """The size along all three axes."""
        slices, rows, columns = (1, *self.size)[-3:]
        return slices, rows, columns

    @model_validator(mode="after")
    def _fits_in_memory(self) -> Self:
        slices, rows, columns = self.shape
        if slices * rows * columns > MAX_PATCH_VOXELS:
            raise ValueError(f"a patch may have at most {MAX_PATCH_VOXELS:,} voxels")
        return self


class Readout(_Part):
    """How the network's outputs become probabilities on the T2's voxels."""

    activation: Activation = "softmax"
    activate_first: bool = False
    """Whether the activation comes before the resampling."""
    choose_first: bool = False
    """Whether a gland model's classes are chosen before the resampling, which is then by nearest neighbour."""
    order: Literal[0, 1] = 1
    order_across_slices: Literal[0, 1] = 0
    """For the axis that a Resize step treated apart."""
    overlapping: bool = False
    """If so, each class claims the voxels where it is above 0.5, and later classes win. Else the largest wins."""
    largest_part_of: tuple[int, ...] = ()
    """The classes of a gland model of which only the largest connected part is kept."""
    lesion_threshold: float | None = 0.5
    """A lesion is outlined at this probability where it reaches it. Else the outline depends on the lesion's peak."""

    @model_validator(mode="after")
    def _classes_are_never_blended(self) -> Self:
        if self.choose_first and (self.order or self.order_across_slices):
            raise ValueError("choose_first needs an order of 0")
        return self


class OutsidePlan(_Part):
    """An imported model: its files, and every step between the node's images and its probabilities."""

    name: str = Field(min_length=1, max_length=MAX_NAME_LENGTH)
    """As the outputs show it."""
    members: tuple[str, ...] = Field(min_length=1)
    """The ONNX files whose outputs are averaged, one for each fold."""
    input_name: str = "images"
    output_name: str = "scores"
    channels: tuple[Channel, ...] = Field(min_length=1)
    labels: tuple[Label, ...] = Field(min_length=1)
    """One for each output class."""
    axes: Directions
    """Of the array that the network gets. SPL is slices towards the head, rows to the back, columns to the left."""
    diffusion_order: Literal[1, 3] = 1
    """Diffusion is put on the T2's voxels linearly, or by a cubic spline."""
    steps: tuple[Step, ...]
    patches: Patches
    readout: Readout = Readout()

    @property
    def needs_diffusion(self) -> bool:
        """Whether it takes more than the T2."""
        return any(channel is not Channel.T2 for channel in self.channels)

    @model_validator(mode="after")
    def _steps_name_real_channels(self) -> Self:
        for step in self.steps:
            if isinstance(step, _IntensityStep) and not set(step.channels) <= set(range(len(self.channels))):
                raise ValueError(f"the step {step.step} names a channel that the model does not have")
        return self
