"""Reads a trained nnU-Net of version 2: `plans.json`, `dataset.json` and a checkpoint for each fold."""

from pathlib import Path
from typing import Literal

from pydantic import AliasChoices, AliasPath, BaseModel, Field, JsonValue

from dicomnode.errors import NodeError
from dicomnode.system.console import warn
from dicomnode_models.importing import nnunet
from dicomnode_models.importing.names import channels_of, labels_of
from dicomnode_models.importing.pickles import as_arrays, read_checkpoint
from dicomnode_models.importing.source import ImportOptions, OutsideModel, read_json, shown_name, validated
from dicomnode_models.importing.unet_graph import VERSION_2, Architecture, unet_to_onnx
from dicomnode_prostate.outside_plan import (
    Crop,
    IntensityStep,
    Label,
    OutsidePlan,
    Patches,
    Readout,
    Resize,
    SplineOrder,
    Stretch,
    ZScore,
)

_CHECKPOINTS = ("checkpoint_final.pth", "checkpoint_best.pth")
_NETWORKS = ("PlainConvUNet", "ResidualEncoderUNet")
_NORMS = ("InstanceNorm2d", "InstanceNorm3d", "BatchNorm2d", "BatchNorm3d")
_DEFAULT_SLOPES = {"LeakyReLU": 0.01, "ReLU": 0.0}


class _Checkpoint(BaseModel):
    trainer_name: str
    configuration: str = Field(validation_alias=AliasPath("init_args", "configuration"))
    inference_allowed_mirroring_axes: tuple[int, ...] | None = None


class _DataSet(BaseModel):
    channel_names: dict[int, str] = Field(validation_alias=AliasChoices("channel_names", "modality"))
    labels: dict[str, int | list[int]]

    @property
    def has_regions(self) -> bool:
        """Whether its classes overlap."""
        return any(isinstance(value, list) and len(value) > 1 for value in self.labels.values())

    @property
    def class_names(self) -> list[str]:
        """In the order of the network's outputs, the background left out."""
        values = {name: value if isinstance(value, list) else [value] for name, value in self.labels.items()}
        names = [name for name in values if name != "ignore" and any(values[name])]
        return names if self.has_regions else sorted(names, key=lambda name: values[name])


class _Plans(BaseModel):
    dataset_name: str
    transpose_forward: tuple[int, int, int]
    image_reader_writer: str = "SimpleITKIO"
    configurations: dict[str, dict[str, JsonValue]]
    foreground_intensity_properties_per_channel: dict[int, nnunet.Intensities]


class _Resampling(BaseModel):
    order: SplineOrder
    order_z: Literal[0, 1] = 0
    force_separate_z: bool | None = None


class _ResamplingBack(_Resampling):
    order: Literal[0, 1]


def _in_architecture(*keys: str) -> AliasPath:
    return AliasPath("architecture", "arch_kwargs", *keys)


class _Configuration(BaseModel):
    """Plans from before nnU-Net 2.3 have no `architecture`, and name two of its values otherwise."""

    preprocessor_name: Literal["DefaultPreprocessor"]
    patch_size: tuple[int, ...]
    spacing: tuple[float, ...] = Field(min_length=2, max_length=3)
    normalization_schemes: list[
        Literal["ZScoreNormalization", "CTNormalization", "RescaleTo01Normalization", "NoNormalization"]
    ]
    use_mask_for_norm: list[bool]
    resampling_fn_data: Literal["resample_data_or_seg_to_shape"]
    resampling_fn_data_kwargs: _Resampling
    resampling_fn_probabilities: Literal["resample_data_or_seg_to_shape"]
    resampling_fn_probabilities_kwargs: _ResamplingBack
    previous_stage: str | None = None
    network: str = Field(
        validation_alias=AliasChoices(AliasPath("architecture", "network_class_name"), "UNet_class_name")
    )
    strides: list[list[int] | int] = Field(
        validation_alias=AliasChoices(_in_architecture("strides"), "pool_op_kernel_sizes")
    )
    norm: str = Field("InstanceNorm3d", validation_alias=_in_architecture("norm_op"))
    epsilon: float = Field(1e-5, validation_alias=_in_architecture("norm_op_kwargs", "eps"))
    activation: str = Field("LeakyReLU", validation_alias=_in_architecture("nonlin"))
    slope: float | None = Field(None, validation_alias=_in_architecture("nonlin_kwargs", "negative_slope"))
    nonlin_first: Literal[False] = Field(False, validation_alias=_in_architecture("nonlin_first"))


def read_model(folder: Path, options: ImportOptions) -> OutsideModel:
    """The model in a folder such as `nnUNetTrainer__nnUNetPlans__3d_fullres`."""
    plans_path = folder / "plans.json"
    plans = validated(_Plans, read_json(plans_path), plans_path)
    data_set = validated(_DataSet, read_json(folder / "dataset.json"), folder / "dataset.json")
    paths = nnunet.find_checkpoints(folder, _CHECKPOINTS, options)
    first_path = next(iter(paths.values()))
    checkpoint = validated(_Checkpoint, read_checkpoint(first_path, options.trust_pickles), first_path)
    configuration = _configuration(plans, checkpoint.configuration, plans_path)
    architecture = _architecture(configuration, plans_path)
    if checkpoint.trainer_name != "nnUNetTrainer":
        warn(f"The trainer {checkpoint.trainer_name} is taken to use the network and the preprocessing of its plans.")

    channel_names = [name for _, name in sorted(data_set.channel_names.items())]
    channels = channels_of(channel_names, options)
    labels = labels_of(data_set.class_names, channels, options)
    intensities = plans.foreground_intensity_properties_per_channel
    orientation = "RAS" if plans.image_reader_writer.endswith("WithReorient") else options.orientation
    resampling = configuration.resampling_fn_data_kwargs
    back = configuration.resampling_fn_probabilities_kwargs
    missing_axes = 3 - len(configuration.patch_size)
    plan = OutsidePlan(
        name=shown_name("nnU-Net", plans.dataset_name),
        members=tuple(paths),
        channels=channels,
        labels=labels if data_set.has_regions else (Label.BACKGROUND, *labels),
        axes=nnunet.array_axes(orientation, plans.transpose_forward),
        diffusion_order=nnunet.diffusion_order(channel_names),
        steps=(
            Crop(),
            *nnunet.to_training_units(channels, intensities),
            *_normalisation(configuration, intensities, len(channels), plans_path),
            Resize(
                spacing_mm=nnunet.target_spacing(configuration.spacing, configuration.patch_size),
                order=resampling.order,
                order_across_slices=resampling.order_z,
                separate_slices=resampling.force_separate_z,
            ),
        ),
        patches=Patches(
            size=configuration.patch_size,
            mirror_axes=tuple(axis + missing_axes for axis in checkpoint.inference_allowed_mirroring_axes or ()),
        ),
        readout=Readout(
            activation="sigmoid" if data_set.has_regions else "softmax",
            overlapping=data_set.has_regions,
            order=back.order,
            order_across_slices=back.order_z,
        ),
    )

    def export(fold: str) -> bytes:
        path = paths[fold]
        weights = as_arrays(read_checkpoint(path, options.trust_pickles).get("network_weights"), path)
        return unet_to_onnx(weights, architecture, plan, path)

    return OutsideModel(plan, export)


def _configuration(plans: _Plans, name: str, path: Path) -> _Configuration:
    """A configuration, with all that it inherits."""
    values: dict[str, JsonValue] = {}
    not_visited = dict(plans.configurations)
    parent: JsonValue = name
    while parent is not None:
        if str(parent) not in not_visited:
            raise NodeError(f"{path} has no configuration '{parent}', or it inherits from itself")
        inherited = not_visited.pop(str(parent))
        values = inherited | values
        parent = inherited.get("inherits_from")
    configuration = validated(_Configuration, values, path)
    if configuration.previous_stage:
        raise NodeError(f"{name} is the second stage of a cascade, which cannot be imported. Import 3d_fullres")
    return configuration


def _architecture(configuration: _Configuration, path: Path) -> Architecture:
    network, norm, activation = (
        name.rpartition(".")[2] for name in (configuration.network, configuration.norm, configuration.activation)
    )
    for part, known in ((network, _NETWORKS), (norm, _NORMS), (activation, _DEFAULT_SLOPES)):
        if part not in known:
            raise NodeError(
                f"{path} uses {part}, and only {', '.join(known)} can be imported. "
                "Export the network to ONNX, and import that"
            )
    axes = len(configuration.patch_size)
    strides = [[stride] * axes if isinstance(stride, int) else stride for stride in configuration.strides]
    slope = _DEFAULT_SLOPES[activation] if configuration.slope is None else configuration.slope
    return Architecture(VERSION_2, strides, slope, configuration.epsilon)


def _normalisation(
    configuration: _Configuration, intensities: dict[int, nnunet.Intensities], channels: int, path: Path
) -> list[IntensityStep]:
    schemes = configuration.normalization_schemes
    if {len(schemes), len(configuration.use_mask_for_norm), len(intensities)} != {channels}:
        raise NodeError(f"{path} is for {len(schemes)} channels, but dataset.json names {channels}")
    steps: list[IntensityStep] = []
    for channel, scheme in enumerate(schemes):
        if scheme == "ZScoreNormalization":
            masked = configuration.use_mask_for_norm[channel]
            steps.append(ZScore(channels=(channel,), voxels="foreground" if masked else "all"))
        elif scheme == "CTNormalization":
            steps.append(intensities[channel].as_ct_normalisation(channel))
        elif scheme == "RescaleTo01Normalization":
            steps.append(Stretch(channels=(channel,)))
    return steps
