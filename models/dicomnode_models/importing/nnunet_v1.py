"""Reads a trained nnU-Net of version 1, in which PI-CAI's baseline is published."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import AliasPath, BaseModel, Field

from dicomnode.errors import NodeError
from dicomnode.system.console import warn
from dicomnode_models.importing import nnunet
from dicomnode_models.importing.names import channels_of, labels_of
from dicomnode_models.importing.pickles import as_arrays, read_checkpoint, read_pickle
from dicomnode_models.importing.source import ImportOptions, OutsideModel, read_json, shown_name, validated
from dicomnode_models.importing.unet_graph import VERSION_1, Architecture, unet_to_onnx
from dicomnode_prostate.outside_plan import (
    Crop,
    IntensityStep,
    Label,
    OutsidePlan,
    Patches,
    Readout,
    Resize,
    ZScore,
)

_CHECKPOINTS = ("model_final_checkpoint.model", "model_best.model")
# The first is nnU-Net's own. The second is PI-CAI's, which changes only the loss.
_KNOWN_TRAINERS = ("nnUNetTrainerV2", "nnUNetTrainerV2_Loss_FL_and_CE_checkpoints")
# These variants of nnU-Net's change the network or its input in ways that the weights do not show.
_OTHER_NETWORKS = r"ReLU|GeLU|Mish|_GN|_FRN|Cascade|Regions|resample33|_MMS"
_WITHOUT_MIRRORING = r"noMirroring|noDA|noDataAugmentation"
_STAGE_ARGUMENT = 5


class _Stage(BaseModel):
    patch_size: tuple[int, ...]
    current_spacing: tuple[float, float, float]
    pool_op_kernel_sizes: list[list[int]]


class _Plans(BaseModel):
    modalities: dict[int, str]
    num_classes: int
    """Without the background."""
    normalization_schemes: dict[int, Literal["CT", "nonCT", "noNorm"]]
    use_mask_for_norm: dict[int, bool]
    intensities: dict[int, nnunet.Intensities] | None = Field(
        validation_alias=AliasPath("dataset_properties", "intensityproperties")
    )
    transpose_forward: tuple[int, int, int] = (0, 1, 2)
    preprocessor_name: Literal["GenericPreprocessor", "PreprocessorFor2D"] = "GenericPreprocessor"
    plans_per_stage: dict[int, _Stage] = Field(min_length=1)


class _Trainer(BaseModel):
    """The pickle beside a checkpoint. nnU-Net predicts by its plans, and not by `plans.pkl`."""

    name: str
    plans: _Plans
    stage: int | None = Field(None, validation_alias=AliasPath("init", _STAGE_ARGUMENT))


class _DataSet(BaseModel):
    labels: dict[int, str] = {}


class _Postprocessing(BaseModel):
    for_which_classes: list[int | list[int]] = []


def read_model(folder: Path, options: ImportOptions) -> OutsideModel:
    """The model in a folder such as `nnUNetTrainerV2__nnUNetPlansv2.1`."""
    paths = nnunet.find_checkpoints(folder, _CHECKPOINTS, options)
    trainer = _read_trainer(next(iter(paths.values())), options)
    plans = trainer.plans
    stage = plans.plans_per_stage.get(max(plans.plans_per_stage) if trainer.stage is None else trainer.stage)
    if stage is None:
        raise NodeError(f"the plans in {folder} have no stage {trainer.stage}")
    patch_axes = len(stage.patch_size)
    architecture = Architecture(VERSION_1, [[1] * patch_axes, *stage.pool_op_kernel_sizes], ends_with_softmax=True)

    channel_names = [name for _, name in sorted(plans.modalities.items())]
    channels = channels_of(channel_names, options)
    labels = labels_of(_class_names(folder, plans.num_classes), channels, options)
    mirrors = not re.search(_WITHOUT_MIRRORING, trainer.name)
    plan = OutsidePlan(
        name=shown_name("nnU-Net", _task_name(folder)),
        members=tuple(paths),
        channels=channels,
        labels=(Label.BACKGROUND, *labels),
        axes=nnunet.array_axes(options.orientation, plans.transpose_forward),
        diffusion_order=nnunet.diffusion_order(channel_names),
        steps=(
            Crop(),
            *nnunet.to_training_units(channels, plans.intensities or {}),
            Resize(spacing_mm=nnunet.target_spacing(stage.current_spacing, stage.patch_size)),
            *_normalisation(plans, folder),
        ),
        patches=Patches(size=stage.patch_size, mirror_axes=tuple(range(3 - patch_axes, 3)) if mirrors else ()),
        readout=Readout(
            activation="none",
            largest_part_of=_classes_in_one_part(folder),
            # PI-CAI's baseline is read by its peaks, and never at one threshold.
            lesion_threshold=None if trainer.name == _KNOWN_TRAINERS[1] else 0.5,
        ),
    )

    def export(fold: str) -> bytes:
        path = paths[fold]
        weights = as_arrays(read_checkpoint(path, options.trust_pickles).get("state_dict"), path)
        return unet_to_onnx(weights, architecture, plan, path)

    return OutsideModel(plan, export)


def _read_trainer(checkpoint: Path, options: ImportOptions) -> _Trainer:
    path = checkpoint.with_name(f"{checkpoint.name}.pkl")
    trainer = validated(_Trainer, _without_numpy(read_pickle(path, options.trust_pickles)), path)
    if re.search(_OTHER_NETWORKS, trainer.name):
        raise NodeError(
            f"the trainer {trainer.name} does not use the standard network. Export that to ONNX, and import it"
        )
    if trainer.name not in _KNOWN_TRAINERS:
        warn(f"The trainer {trainer.name} is taken to use the network and the preprocessing of nnUNetTrainerV2.")
    return trainer


def _without_numpy(content: object) -> object:
    if isinstance(content, np.ndarray | np.generic):
        return content.tolist()
    if isinstance(content, Mapping):
        return {_without_numpy(key): _without_numpy(value) for key, value in content.items()}
    if isinstance(content, list | tuple):
        return [_without_numpy(item) for item in content]
    return content


def _task_name(folder: Path) -> str:
    folder = folder.resolve()
    return folder.parent.name if folder.parent.name.startswith("Task") else folder.name


def _class_names(folder: Path, count: int) -> list[str]:
    """Version 1 stores no names with a model, but the user may have copied the task's `dataset.json` to it."""
    path = folder / "dataset.json"
    labels = validated(_DataSet, read_json(path), path).labels if path.exists() else {}
    return [labels.get(value, "") for value in range(1, count + 1)]


def _classes_in_one_part(folder: Path) -> tuple[int, ...]:
    path = folder / "postprocessing.json"
    if not path.exists():
        return ()
    classes = validated(_Postprocessing, read_json(path), path).for_which_classes
    # A list stands for the whole gland, of which the node keeps one part in any case.
    return tuple(value for value in classes if isinstance(value, int))


def _normalisation(plans: _Plans, folder: Path) -> list[IntensityStep]:
    steps: list[IntensityStep] = []
    for channel, scheme in sorted(plans.normalization_schemes.items()):
        masked = plans.use_mask_for_norm.get(channel, False)
        if scheme == "nonCT":
            steps.append(ZScore(channels=(channel,), voxels="foreground" if masked else "all"))
        elif scheme == "CT":
            if not plans.intensities or channel not in plans.intensities:
                raise NodeError(f"the plans in {folder} lack the intensities of channel {channel}")
            steps.append(plans.intensities[channel].as_ct_normalisation(channel, foreground_only=masked))
    return steps
