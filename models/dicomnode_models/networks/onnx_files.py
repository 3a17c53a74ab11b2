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
    served = Served(network).eval()
    free = torch.export.Dim.AUTO
    inputs: dict[str, Tensor] = {"images": torch.zeros(5, channels, 32, 48)}
    shapes: dict[str, Any] = {"images": {0: free, 2: free, 3: free}}
    if isinstance(network, UCNet):
        inputs["regions"], shapes["regions"] = torch.ones(3, 5, 32, 48), dict.fromkeys(range(4), free)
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
    stored = {one.name for one in graph.initializer}
    for node in graph.node:
        if node.op_type == "Conv" and len(node.input) == 3 and node.input[2] not in stored:
            del node.input[2]
    needed = {one.name for one in graph.output}
    for node in list(reversed(graph.node)):
        if needed.isdisjoint(node.output):
            graph.node.remove(node)
        else:
            needed.update(node.input)


def with_weights(model_bytes: bytes, network: nn.Module) -> bytes:
    """The same graph with another member's weights, which is far quicker than exporting again."""
    model, state = onnx.load_from_string(model_bytes), network.state_dict()
    for stored in model.graph.initializer:
        if (name := stored.name.removeprefix(_PREFIX)) in state:
            stored.CopyFrom(onnx.numpy_helper.from_array(state[name].contiguous().numpy(), stored.name))
    return bytes(model.SerializeToString())


def load_weights(network: nn.Module, path: Path) -> None:
    """Raises RuntimeError where the file holds a network of another shape."""
    stored = {one.name.removeprefix(_PREFIX): one for one in onnx.load(path).graph.initializer}
    state = network.state_dict()
    # Serving needs neither batch counts nor the parts of CorrNet that read histology.
    unused = ("num_batches_tracked", "corrnet.from_histology.", "corrnet.decoder.")
    if missing := [name for name in state if name not in stored and not any(part in name for part in unused)]:
        raise RuntimeError(f"{path} has no weight {missing[0]}")
    arrays = {name: torch.tensor(onnx.numpy_helper.to_array(stored[name])) for name in state if name in stored}
    network.load_state_dict(state | arrays)
