"""Rebuilds nnU-Net's networks from their weights alone, so that importing needs neither version of nnU-Net."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from dicomnode.errors import NodeError
from dicomnode.imaging.grid import Floats
from dicomnode_models.importing.slice_graph import UNIT_STRIDE, Features, SliceGraph, Stride
from dicomnode_prostate.outside_plan import OutsidePlan


@dataclass(frozen=True)
class WeightNames:
    """How one version of nnU-Net names its layers. `{}` stands for the number of a stage."""

    encoder: str
    decoder: str
    enlarge: str
    head: str
    norm: str
    not_needed: str
    """A pattern for second names of the same weights, and for the heads that only training uses."""


VERSION_1 = WeightNames(
    encoder="conv_blocks_context.{}.",
    decoder="conv_blocks_localization.{}.",
    enlarge="tu.{}",
    head="seg_outputs.{}",
    norm="instnorm",
    not_needed=r"^seg_outputs\.|num_batches_tracked$",
)
VERSION_2 = WeightNames(
    encoder="encoder.stages.{}.",
    decoder="decoder.stages.{}.",
    enlarge="decoder.transpconvs.{}",
    head="decoder.seg_layers.{}",
    norm="norm",
    not_needed=r"^decoder\.(encoder|seg_layers)\.|\.all_modules\.|num_batches_tracked$",
)


@dataclass(frozen=True)
class Architecture:
    """What the weights do not show."""

    names: WeightNames
    strides: Sequence[Sequence[int]]
    """For each stage of the encoder, along the two or three axes of a patch."""
    slope: float = 0.01
    epsilon: float = 1e-5
    ends_with_softmax: bool = False


def unet_to_onnx(weights: Mapping[str, Floats], architecture: Architecture, plan: OutsidePlan, path: Path) -> bytes:
    """A plain or residual U-Net as ONNX. It is refused unless each weight has its place, with the right shape."""
    return _UNetWriter(weights, architecture, plan, path).write()


class _UNetWriter:
    def __init__(
        self, weights: Mapping[str, Floats], architecture: Architecture, plan: OutsidePlan, path: Path
    ) -> None:
        self._unused = dict(weights)
        self._architecture = architecture
        self._names = architecture.names
        self._plan = plan
        self._path = path
        self._graph = SliceGraph(plan.input_name, len(plan.channels), plan.patches.size)

    def write(self) -> bytes:
        skips = self._encode()
        features = skips.pop()
        for stage, skip in enumerate(reversed(skips)):
            features = self._decode(stage, features, skip)
        scores = self._convolve(features, self._names.head.format(len(skips) - 1), UNIT_STRIDE, keep_bias=True)
        if scores.channels != len(self._plan.labels):
            raise self._misfit(f"it must give {len(self._plan.labels)} classes, but it gives {scores.channels}")
        left_over = [name for name in self._unused if not re.search(self._names.not_needed, name)]
        if left_over:
            raise self._unknown_network(f"has the weight {left_over[0]}")
        if self._architecture.ends_with_softmax:
            scores = self._graph.softmax(scores)
        return self._graph.finish(scores, self._plan.output_name)

    def _encode(self) -> list[Features]:
        features = self._graph.images
        for layer in self._layers("encoder.stem.", ".conv.weight"):
            features = self._activated(self._normalised(features, layer, UNIT_STRIDE))
        skips = []
        for stage, sizes in enumerate(self._architecture.strides):
            slices, rows, columns = (1, *sizes)[-3:]
            features = self._stage(features, self._names.encoder.format(stage), (slices, rows, columns))
            skips.append(features)
        return skips

    def _decode(self, stage: int, features: Features, skip: Features) -> Features:
        layer = self._names.enlarge.format(stage)
        weight = self._kernel(layer, features, input_axis=0)
        enlarged = self._graph.enlarge(features, weight, self._unused.pop(f"{layer}.bias", None))
        if enlarged.volume_shape != skip.volume_shape:
            raise self._misfit(f"{layer} must give the shape {skip.volume_shape}, but it gives {enlarged.volume_shape}")
        return self._stage(self._graph.join(enlarged, skip), self._names.decoder.format(stage), UNIT_STRIDE)

    def _stage(self, features: Features, prefix: str, stride: Stride) -> Features:
        residual_blocks = self._layers(prefix, ".conv1.conv.weight")
        layers = residual_blocks or self._layers(prefix, ".conv.weight")
        if not layers:
            raise self._unknown_network(f"has no layers named {prefix}*")
        for layer in layers:
            if residual_blocks:
                features = self._residual_block(features, layer, stride)
            else:
                features = self._activated(self._normalised(features, layer, stride))
            stride = UNIT_STRIDE
        return features

    def _residual_block(self, features: Features, block: str, stride: Stride) -> Features:
        inner = self._activated(self._normalised(features, f"{block}.conv1", stride))
        inner = self._normalised(inner, f"{block}.conv2", UNIT_STRIDE)
        if stride != UNIT_STRIDE:
            features = self._graph.average_pool(features, stride)
        for projection in self._layers(f"{block}.skip.", ".conv.weight"):
            features = self._normalised(features, projection, UNIT_STRIDE)
        return self._activated(self._graph.add(inner, features))

    def _normalised(self, features: Features, layer: str, stride: Stride) -> Features:
        """A convolution and its normalisation."""
        norm = f"{layer}.{self._names.norm}"
        epsilon = self._architecture.epsilon
        is_batch_norm = f"{norm}.running_mean" in self._unused
        # An instance norm takes away the mean, and with it the bias.
        features = self._convolve(features, f"{layer}.conv", stride, keep_bias=is_batch_norm)
        if is_batch_norm:
            statistics = [self._take(f"{norm}.{part}") for part in ("weight", "bias", "running_mean", "running_var")]
            return self._graph.batch_norm(features, statistics, epsilon)
        return self._graph.instance_norm(features, self._take(f"{norm}.weight"), self._take(f"{norm}.bias"), epsilon)

    def _activated(self, features: Features) -> Features:
        return self._graph.leaky_relu(features, self._architecture.slope)

    def _convolve(self, features: Features, layer: str, stride: Stride, keep_bias: bool) -> Features:
        weight = self._kernel(layer, features, input_axis=1)
        if any(size % 2 == 0 for size in weight.shape[2:]):
            raise self._unknown_network(f"has a kernel of even size in {layer}")
        bias = self._unused.pop(f"{layer}.bias", None)
        return self._graph.convolve(features, weight, bias if keep_bias else None, stride)

    def _kernel(self, layer: str, features: Features, input_axis: int) -> Floats:
        """A convolution's weights, with three spatial axes."""
        weight = self._take(f"{layer}.weight")
        expected = [*weight.shape[:2], *([*weight.shape[2:], 3, 3, 3][: len(self._plan.patches.size)])]
        expected[input_axis] = features.channels
        if weight.shape != tuple(expected):
            raise self._misfit(f"{layer}.weight must have the shape {tuple(expected)}, but it has {weight.shape}")
        return weight if weight.ndim == 5 else weight[:, :, None]

    def _layers(self, prefix: str, suffix: str) -> list[str]:
        """The layers with such a weight, in the order of the file, which is the order in which they run."""
        return [name.removesuffix(suffix) for name in self._unused if name.startswith(prefix) and name.endswith(suffix)]

    def _take(self, name: str) -> Floats:
        if name not in self._unused:
            raise self._unknown_network(f"has no weight {name}")
        return self._unused.pop(name)

    def _misfit(self, why: str) -> NodeError:
        return NodeError(f"{self._path} does not fit its plans: {why}")

    def _unknown_network(self, why: str) -> NodeError:
        return NodeError(f"{self._path} {why}, so it is not a standard nnU-Net. Export it to ONNX, and import that")
