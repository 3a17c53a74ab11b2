"""ONNX files that keep torch's own weights under torch's own names, so that one file both serves and fine-tunes."""

import logging
import warnings
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from dicomnode_models.networks.ucnet import UCNet
from dicomnode_models.networks.unet import ResidualUNet

_PREFIX = "network."
_OPSET = 18
# Serving needs neither batch counts nor the parts of CorrNet that read histology.
_NOT_SERVED = ("num_batches_tracked", "corrnet.from_histology.", "corrnet.decoder.")


class Served(nn.Module):
    """A network as the node calls it: one exam, with no batch axis."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    @property
    def output_names(self) -> list[str]:
        if isinstance(self.network, UCNet):
            return ["lesion", "grades", "histograms", "region_logits"]
        return ["logits" if isinstance(self.network, ResidualUNet) else "cancer"]

    def forward(self, images: Tensor, regions: Tensor | None = None) -> tuple[Tensor, ...]:
        if isinstance(self.network, UCNet):
            assert regions is not None
            found = self.network(images[None], regions[None])
            return (
                found.lesion_logit[0].sigmoid(),
                found.grade_logits[0].softmax(1),
                found.histograms[0],
                found.region_logits[0],
            )
        if isinstance(self.network, ResidualUNet):
            return (self.network(images[None])[0],)
        return (1 - self.network(images[None])[0][0].softmax(1)[:, 0],)


def to_onnx(network: nn.Module, channels: int) -> bytes:
    """The network as the node calls it, with its slices, rows and columns free."""
    served = Served(network).eval()
    free = torch.export.Dim.AUTO
    inputs: dict[str, Tensor] = {"images": torch.zeros(5, channels, 32, 48)}
    shapes: dict[str, Any] = {"images": {0: free, 2: free, 3: free}}
    if isinstance(network, UCNet):
        inputs["regions"] = torch.ones(3, 5, 32, 48)
        shapes["regions"] = dict.fromkeys(range(4), free)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        # onnxruntime folds constants and batch norms when it loads. Folding them here would lose the weights' names.
        program = torch.onnx.export(
            served,
            kwargs=inputs,
            dynamic_shapes=shapes,
            output_names=served.output_names,
            opset_version=_OPSET,
            optimize=False,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    _strip(model)
    drop_zero_biases(model)
    return bytes(model.SerializeToString())


def _strip(model: onnx.ModelProto) -> None:
    """Drops the exporter's stack traces, which hold local paths, and gives the free axes their names."""
    graph = model.graph
    del graph.value_info[:]
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        del part.metadata_props[:]
    axes = {"images": ("slices", None, "rows", "columns"), "regions": ("regions", "slices", "rows", "columns")}
    for value in graph.input:
        for dimension, name in zip(value.type.tensor_type.shape.dim, axes[value.name], strict=True):
            if name:
                dimension.dim_param = name
    for value in graph.output:
        for dimension in value.type.tensor_type.shape.dim:
            dimension.ClearField("dim_param")


def drop_zero_biases(model: onnx.ModelProto) -> None:
    """The exporter computes a bias of zeros for a convolution that has none, which keeps batch norms from folding."""
    graph = model.graph
    stored = {tensor.name for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Conv" and len(node.input) == 3 and node.input[2] not in stored:
            del node.input[2]
    needed = {output.name for output in graph.output}
    for node in list(reversed(graph.node)):
        if needed.isdisjoint(node.output):
            graph.node.remove(node)
        else:
            needed.update(node.input)


def with_weights(model_bytes: bytes, network: nn.Module) -> bytes:
    """The same graph with another member's weights, which is far quicker than exporting again."""
    model = onnx.load_from_string(model_bytes)
    state = network.state_dict()
    for stored in model.graph.initializer:
        name = stored.name.removeprefix(_PREFIX)
        if name in state:
            stored.CopyFrom(onnx.numpy_helper.from_array(state[name].contiguous().numpy(), stored.name))
    return bytes(model.SerializeToString())


class WeightsMisfitError(Exception):
    """An ONNX file holds a network of another shape."""


def load_weights(network: nn.Module, path: Path, prefix: str = "") -> None:
    """Loads the weights whose names begin with the prefix: all of them, or none."""
    stored = {tensor.name.removeprefix(_PREFIX): tensor for tensor in onnx.load(path).graph.initializer}
    state = network.state_dict()
    loaded = {}
    for name in (name for name in state if name.startswith(prefix)):
        if name in stored and tuple(stored[name].dims) == state[name].shape:
            loaded[name] = torch.tensor(onnx.numpy_helper.to_array(stored[name]))
        elif name in stored or not any(part in name for part in _NOT_SERVED):
            raise WeightsMisfitError(f"{path} has no weight {name} of shape {tuple(state[name].shape)}")
    network.load_state_dict(state | loaded)
