"""Reads a MONAI bundle. MONAI itself builds the network and the transforms from the bundle's configuration."""

import logging
import sys
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from monai.bundle import ConfigParser
from monai.transforms import Compose
from pydantic import AliasPath, BaseModel, Field

from dicomnode.errors import NodeError
from dicomnode.inference import Network
from dicomnode_models.importing.monai_transforms import (
    translate_inferer,
    translate_postprocessing,
    translate_preprocessing,
)
from dicomnode_models.importing.names import channels_of, labels_of
from dicomnode_models.importing.pickles import as_arrays, read_checkpoint
from dicomnode_models.importing.source import ImportOptions, OutsideModel, read_json, shown_name, validated
from dicomnode_prostate.outside_plan import Label, OutsidePlan

_OPSET = 18
_EXPORT_TOLERANCE = 1e-2


class _Tensor(BaseModel):
    num_channels: int | None = None
    channel_def: dict[int, str] = {}


class _Metadata(BaseModel):
    version: str = ""
    inputs: dict[str, _Tensor] = Field({}, validation_alias=AliasPath("network_data_format", "inputs"), max_length=1)
    outputs: dict[str, _Tensor] = Field({}, validation_alias=AliasPath("network_data_format", "outputs"), max_length=1)


class _Configuration:
    """The bundle's `inference` file."""

    def __init__(self, folder: Path, path: Path) -> None:
        self._path = path
        self._parser = ConfigParser()
        try:
            self._parser.read_config(path)
        except Exception as error:  # It passes on the errors of the JSON and YAML libraries.
            raise self._fault("cannot be read", error) from error
        self._parser["bundle_root"] = str(folder)
        self._parser["device"] = "cpu"
        # As when MONAI runs a bundle, its configuration may name the bundle's own `scripts`.
        sys.path.append(str(folder))

    def build(self, *names: str) -> object:
        """The first of these items that the file has."""
        name = next((name for name in names if name in self._parser), None)
        if name is None:
            raise NodeError(f"{self._path} has no '{names[0]}'")
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return self._parser.get_parsed_content(name)
        except Exception as error:  # This runs the bundle's own code.
            raise self._fault(f"cannot build its '{name}'", error) from error

    def transforms(self, name: str) -> Sequence[object]:
        """A chain of transforms, as a flat list."""
        chain = self.build(name)
        return chain.flatten().transforms if isinstance(chain, Compose) else [chain]

    def channel_names(self, count_key: str, described: Mapping[str, _Tensor]) -> list[str]:
        """The name of each channel, or "". The network's own count comes before that of the metadata."""
        tensor = next(iter(described.values()), _Tensor())
        key = f"network_def::{count_key}"
        count = self.build(key) if key in self else tensor.num_channels
        if not isinstance(count, int) or count < 1:
            raise NodeError(f"neither {self._path} nor metadata.json gives the network's {count_key}")
        return [tensor.channel_def.get(index, "") for index in range(count)]

    def __contains__(self, name: str) -> bool:
        return name in self._parser

    def _fault(self, what: str, error: BaseException) -> NodeError:
        return NodeError(f"{self._path} {what}: {_first_line(error.__cause__ or error)}")


def read_model(folder: Path, configuration_path: Path, options: ImportOptions) -> OutsideModel:
    """The bundle in a folder with `configs` and `models`."""
    metadata_path = configuration_path.with_name("metadata.json")
    metadata = validated(_Metadata, read_json(metadata_path) if metadata_path.exists() else {}, metadata_path)
    configuration = _Configuration(folder, configuration_path)
    class_names = configuration.channel_names("out_channels", metadata.outputs)

    channels = channels_of(configuration.channel_names("in_channels", metadata.inputs), options)
    before = translate_preprocessing(configuration.transforms("preprocessing"), options.orientation, len(channels))
    after = configuration.transforms("postprocessing") if "postprocessing" in configuration else []
    readout = translate_postprocessing(after, len(class_names))
    if readout.overlapping:
        labels = labels_of(class_names, channels, options)
    else:
        labels = (Label.BACKGROUND, *labels_of(class_names[1:], channels, options))
    weights_path = folder / "models" / (options.checkpoint or "model.pt")
    plan = OutsidePlan(
        name=shown_name("MONAI", folder.resolve().name, metadata.version),
        members=(weights_path.stem,),
        channels=channels,
        labels=labels,
        axes=before.axes,
        steps=before.steps,
        patches=translate_inferer(configuration.build("inferer")),
        readout=readout,
    )

    def export(member: str) -> bytes:
        network = configuration.build("network_def", "network")
        if not isinstance(network, torch.nn.Module):
            raise NodeError(f"the network in {configuration_path} is not a torch module")
        _load_weights(network, weights_path, options)
        return _to_onnx(network.eval(), plan, folder)

    return OutsideModel(plan, export)


def _load_weights(network: torch.nn.Module, path: Path, options: ImportOptions) -> None:
    checkpoint = read_checkpoint(path, options.trust_pickles)
    weights = as_arrays(checkpoint.get("model", checkpoint.get("state_dict", checkpoint)), path)
    try:
        network.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})
    except RuntimeError as error:
        first_fault = str(error).splitlines()[1].strip()[:300]
        raise NodeError(f"{path} does not fit the bundle's network: {first_fault}") from error


def _to_onnx(network: torch.nn.Module, plan: OutsidePlan, folder: Path) -> bytes:
    """Exports the network, and proves on one patch that the file gives what torch gives."""
    shape = (1, len(plan.channels), *plan.patches.size)
    patch = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            expected = network(patch).numpy()
            program = torch.onnx.export(
                network,
                (patch,),
                input_names=[plan.input_name],
                output_names=[plan.output_name],
                opset_version=_OPSET,
                verbose=False,
            )
        assert program is not None
        model = bytes(program.model_proto.SerializeToString())
        exported = Network(model)(**{plan.input_name: patch.numpy()})[plan.output_name]
    except Exception as error:  # This runs the bundle's own code.
        raise NodeError(
            f"the network of {folder} cannot be exported for an input of shape {shape}: {_first_line(error)}"
        ) from error
    if np.abs(exported - expected).max() > _EXPORT_TOLERANCE * expected.std():
        raise NodeError(f"the network of {folder} gives other values as ONNX than in torch")
    return model


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:300]
