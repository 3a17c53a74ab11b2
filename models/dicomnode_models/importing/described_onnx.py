"""Reads an ONNX file with a short description in TOML or JSON."""

import tomllib
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from dicomnode.errors import NodeError, UsageError
from dicomnode.inference import Signature, start_network
from dicomnode_models.importing.names import channels_of, labels_of
from dicomnode_models.importing.source import (
    ImportOptions,
    OutsideModel,
    read_json,
    read_text,
    shown_name,
    validated,
)
from dicomnode_models.options import require
from dicomnode_prostate.outside_plan import (
    Activation,
    Directions,
    IntensityStep,
    Label,
    OutsidePlan,
    Patches,
    Readout,
    Rescale,
    Resize,
    Spacing,
    SplineOrder,
    Stretch,
    ZScore,
)

DESCRIPTION_SUFFIXES = (".toml", ".json")
# The key under which a tensor names the other file that holds its values.
_EXTERNAL_DATA_KEY = b"location"


class _FixedNormalisation(BaseModel):
    model_config = ConfigDict(extra="forbid")

    mean: float
    sd: float = Field(gt=0)
    clip: tuple[float, float] | None = None


_Normalisation = Literal["z-score", "min-max", "none"] | _FixedNormalisation


class _Description(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str | None = None
    files: list[str] = []
    channels: list[str] = Field(min_length=1)
    labels: list[str] = Field(min_length=1)
    spacing_mm: Spacing
    normalisation: _Normalisation | list[_Normalisation]
    output: Literal["logits", "probabilities"] = "logits"
    axes: Directions = "SPL"
    spline_order: SplineOrder = 1
    patch_size: tuple[int, ...] | None = None
    overlap: float = 0.5
    mirror_axes: tuple[int, ...] = ()


def find_description(model: Path) -> Path:
    """The description that lies beside an ONNX file, under the same name."""
    for suffix in DESCRIPTION_SUFFIXES:
        if model.with_suffix(suffix).is_file():
            return model.with_suffix(suffix)
    raise UsageError(
        f"{model} needs a description in {model.with_suffix('.toml')}, with the keys channels, labels, spacing_mm "
        "and normalisation; see docs/researcher/outside-models.md"
    )


def read_model(path: Path, options: ImportOptions) -> OutsideModel:
    """The model that a description is of."""
    description = validated(_Description, _read_description(path), path)
    files = {name: path.parent / name for name in description.files or [f"{path.stem}.onnx"]}
    first_file = next(iter(files.values()))
    signature = start_network(_read_onnx(first_file), first_file).signature
    if len(signature.inputs) != 1:
        raise NodeError(f"{first_file} must take one input, but it takes {', '.join(signature.inputs) or 'none'}")

    channels = channels_of(description.channels, options)
    has_background = description.labels[0].strip().lower() == Label.BACKGROUND
    if has_background:
        labels = (Label.BACKGROUND, *labels_of(description.labels[1:], channels, options))
    else:
        labels = labels_of(description.labels, channels, options)
    activation: Activation = "softmax" if has_background else "sigmoid"
    plan = OutsidePlan(
        name=shown_name(description.name or path.stem),
        members=tuple(files),
        input_name=next(iter(signature.inputs)),
        output_name=next(iter(signature.outputs)),
        channels=channels,
        labels=labels,
        axes=description.axes,
        steps=(
            *_normalisation(description, path),
            Resize(spacing_mm=description.spacing_mm, order=description.spline_order),
        ),
        patches=Patches(
            size=description.patch_size or _declared_patch_size(signature, path),
            overlap=description.overlap,
            mirror_axes=description.mirror_axes,
        ),
        readout=Readout(
            activation=activation if description.output == "logits" else "none", overlapping=not has_background
        ),
    )
    return OutsideModel(plan, lambda name: _read_onnx(files[name]))


def _read_description(path: Path) -> object:
    if path.suffix.lower() == ".json":
        return read_json(path)
    try:
        return tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise NodeError(f"{path} is not valid TOML: {error}") from error


def _read_onnx(path: Path) -> bytes:
    """The file's bytes, with any weights that it keeps in other files."""
    if not path.is_file():
        raise NodeError(f"{path} is missing")
    content = path.read_bytes()
    if _EXTERNAL_DATA_KEY not in content:
        return content
    require("onnx")
    import onnx
    from google.protobuf.message import DecodeError

    try:
        return bytes(onnx.load(path).SerializeToString())
    except (DecodeError, onnx.checker.ValidationError, ValueError) as error:
        raise NodeError(f"{path} or the file with its weights cannot be read: {error}") from error


def _declared_patch_size(signature: Signature, path: Path) -> tuple[int, ...]:
    (axes,) = signature.inputs.values()
    sizes = tuple(size for size in axes[2:] if isinstance(size, int))
    if len(sizes) < len(axes[2:]) or len(sizes) not in (2, 3):
        raise NodeError(f"{path} needs a patch_size, because the model's input has the shape {tuple(axes)}")
    return sizes


def _normalisation(description: _Description, path: Path) -> list[IntensityStep]:
    schemes = description.normalisation
    if not isinstance(schemes, list):
        schemes = [schemes] * len(description.channels)
    if len(schemes) != len(description.channels):
        raise NodeError(f"{path} gives {len(schemes)} normalisations for {len(description.channels)} channels")
    steps: list[IntensityStep] = []
    for channel, scheme in enumerate(schemes):
        if isinstance(scheme, _FixedNormalisation):
            lowest, highest = scheme.clip or (None, None)
            steps.append(
                Rescale(channels=(channel,), lowest=lowest, highest=highest, subtract=scheme.mean, divide=scheme.sd)
            )
        elif scheme == "z-score":
            steps.append(ZScore(channels=(channel,)))
        elif scheme == "min-max":
            steps.append(Stretch(channels=(channel,)))
    return steps
