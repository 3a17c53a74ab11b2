"""Writes the layers of a 3D network as an ONNX graph that runs fast on a CPU.

onnxruntime's fast kernels are for 2D convolutions. So a volume is held as a batch of slices, and whatever a layer does
across slices is a product with a small matrix. The results are those of the 3D layers, up to rounding.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from dicomnode.imaging.grid import Floats

_OPSET = 18
_IR_VERSION = 9

# Winograd's F(4, 3) gives 4 slices from 6 convolutions in place of 12 (Lavin and Gray 2016, equation 15).
_WINOGRAD_INPUT = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_WINOGRAD_KERNEL = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_WINOGRAD_OUTPUT = np.array([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]])
# It doubles a layer's weights, which pays only where the layer does much work.
_WINOGRAD_MIN_CHANNELS = 16
_WINOGRAD_MIN_VOXELS = 2048

Stride = tuple[int, int, int]
UNIT_STRIDE: Stride = (1, 1, 1)


@dataclass(frozen=True)
class Features:
    """A tensor in the graph, of shape (slices, channels, rows, columns)."""

    name: str
    slices: int
    channels: int
    rows: int
    columns: int

    @property
    def volume_shape(self) -> tuple[int, int, int]:
        """Without the channels."""
        return self.slices, self.rows, self.columns


class SliceGraph:
    """A graph under construction. Each method adds one layer. Weights come in torch's 3D layouts."""

    def __init__(self, input_name: str, channels: int, patch_size: Sequence[int]) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._patch_size = patch_size
        self._input = helper.make_tensor_value_info(input_name, onnx.TensorProto.FLOAT, [1, channels, *patch_size])
        slices, rows, columns = (1, *patch_size)[-3:]
        stacked = self._reshape(input_name, channels, slices, rows, columns)
        self.images = Features(self._add("Transpose", stacked, perm=[1, 0, 2, 3]), slices, channels, rows, columns)

    def finish(self, scores: Features, output_name: str) -> bytes:
        """The ONNX file, whose output has the layout of its input."""
        shape = [1, scores.channels, *self._patch_size]
        channels_first = self._add("Transpose", scores.name, perm=[1, 0, 2, 3])
        self._nodes.append(helper.make_node("Reshape", [channels_first, self._integers(*shape)], [output_name]))
        output = helper.make_tensor_value_info(output_name, onnx.TensorProto.FLOAT, shape)
        graph = helper.make_graph(self._nodes, "unet", [self._input], [output], self._constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION)
        return bytes(model.SerializeToString())

    def convolve(self, features: Features, weight: Floats, bias: Floats | None, stride: Stride) -> Features:
        """A convolution that is padded with zeros by half its kernel."""
        outputs, _, depth, height, width = weight.shape
        is_heavy = (
            features.channels >= _WINOGRAD_MIN_CHANNELS and math.prod(features.volume_shape) >= _WINOGRAD_MIN_VOXELS
        )
        if depth == 3 and stride[0] == 1 and features.slices >= 4 and bias is None and is_heavy:
            return self._convolve_by_winograd(features, weight, stride)
        if depth > 1 or stride[0] > 1:
            # Each slice takes its neighbours as further channels.
            padded = np.eye(features.slices + depth - 1, features.slices, k=-(depth // 2))
            neighbours = [padded[start : start + depth] for start in range(0, features.slices, stride[0])]
            features = self._mix_slices(features, np.concatenate(neighbours), features.channels, len(neighbours))
        kernel = weight.transpose(0, 2, 1, 3, 4).reshape(outputs, -1, height, width)
        return self._convolve_slices(features, kernel, bias, stride, groups=1)

    def _convolve_by_winograd(self, features: Features, weight: Floats, stride: Stride) -> Features:
        outputs, inputs, _, height, width = weight.shape
        tiles = math.ceil(features.slices / 4)
        padded = np.eye(4 * tiles + 2, features.slices, k=-1)
        forward = np.concatenate([_WINOGRAD_INPUT @ padded[4 * tile : 4 * tile + 6] for tile in range(tiles)])
        backward = np.kron(np.eye(tiles), _WINOGRAD_OUTPUT)[: features.slices]
        kernel = np.einsum("gd,oidhw->goihw", _WINOGRAD_KERNEL, weight).reshape(-1, inputs, height, width)
        transformed = self._mix_slices(features, forward, inputs, tiles)
        convolved = self._convolve_slices(transformed, kernel, None, stride, groups=6)
        return self._mix_slices(convolved, backward, outputs, features.slices)

    def _convolve_slices(
        self, features: Features, kernel: Floats, bias: Floats | None, stride: Stride, groups: int
    ) -> Features:
        outputs, _, height, width = kernel.shape
        weights = [self._floats(kernel)] if bias is None else [self._floats(kernel), self._floats(bias)]
        pads = [height // 2, width // 2] * 2
        name = self._add("Conv", features.name, *weights, pads=pads, strides=stride[1:], group=groups)
        rows = math.ceil(features.rows / stride[1])
        columns = math.ceil(features.columns / stride[2])
        return Features(name, features.slices, outputs, rows, columns)

    def _mix_slices(self, features: Features, matrix: Floats, block_channels: int, slices: int) -> Features:
        """Takes the tensor as a row of blocks of channels, mixes those by the matrix, and deals them out to slices."""
        blocks = self._reshape(features.name, -1, block_channels * features.rows * features.columns)
        mixed = self._add("MatMul", self._floats(matrix), blocks)
        channels = len(matrix) * block_channels // slices
        name = self._reshape(mixed, slices, channels, features.rows, features.columns)
        return Features(name, slices, channels, features.rows, features.columns)

    def enlarge(self, features: Features, weight: Floats, bias: Floats | None) -> Features:
        """A transposed convolution whose stride is its kernel."""
        inputs, outputs, depth, height, width = weight.shape
        kernel = weight.transpose(0, 2, 1, 3, 4).reshape(inputs, depth * outputs, height, width)
        weights = [self._floats(kernel)] if bias is None else [self._floats(kernel), self._floats(np.tile(bias, depth))]
        enlarged = self._add("ConvTranspose", features.name, *weights, strides=[height, width])
        shape = (features.slices * depth, outputs, features.rows * height, features.columns * width)
        return Features(self._reshape(enlarged, *shape), *shape)

    def average_pool(self, features: Features, stride: Stride) -> Features:
        """The mean over blocks of the stride's size."""
        name = self._add("AveragePool", features.name, kernel_shape=stride[1:], strides=stride[1:])
        rows = features.rows // stride[1]
        columns = features.columns // stride[2]
        pooled = Features(name, features.slices, features.channels, rows, columns)
        if stride[0] == 1:
            return pooled
        slices = features.slices // stride[0]
        means = np.kron(np.eye(slices), np.full(stride[0], 1 / stride[0]))
        return self._mix_slices(pooled, means, features.channels, slices)

    def instance_norm(self, features: Features, scale: Floats, shift: Floats, epsilon: float) -> Features:
        """Normalises each channel over the whole volume."""
        all_but_channels = self._integers(0, 2, 3)
        slice_means = self._add("GlobalAveragePool", features.name)
        mean = self._add("ReduceMean", slice_means, all_but_channels, keepdims=0)
        slice_squares = self._add("ReduceSumSquare", features.name, self._integers(2, 3))
        squares = self._add("ReduceMean", slice_squares, all_but_channels, keepdims=0)
        mean_square = self._add("Div", squares, self._floats(features.rows * features.columns))
        # Rounding could make the variance of an even channel negative.
        variance = self._add("Relu", self._add("Sub", mean_square, self._add("Mul", mean, mean)))
        statistics = (self._floats(scale), self._floats(shift), mean, variance)
        return self._like(features, self._add("BatchNormalization", features.name, *statistics, epsilon=epsilon))

    def batch_norm(self, features: Features, statistics: Sequence[Floats], epsilon: float) -> Features:
        """The statistics are the scale, the shift, the mean and the variance."""
        stored = [self._floats(values) for values in statistics]
        return self._like(features, self._add("BatchNormalization", features.name, *stored, epsilon=epsilon))

    def leaky_relu(self, features: Features, slope: float) -> Features:
        """With a slope of 0, this is a ReLU."""
        return self._like(features, self._add("LeakyRelu", features.name, alpha=slope))

    def softmax(self, features: Features) -> Features:
        """Over the channels."""
        return self._like(features, self._add("Softmax", features.name, axis=1))

    def add(self, first: Features, second: Features) -> Features:
        """The sum of two tensors of one shape."""
        return self._like(first, self._add("Add", first.name, second.name))

    def join(self, first: Features, second: Features) -> Features:
        """The channels of both."""
        name = self._add("Concat", first.name, second.name, axis=1)
        return Features(name, first.slices, first.channels + second.channels, first.rows, first.columns)

    def _like(self, features: Features, name: str) -> Features:
        return Features(name, features.slices, features.channels, features.rows, features.columns)

    def _reshape(self, name: str, *shape: int) -> str:
        return self._add("Reshape", name, self._integers(*shape))

    def _add(self, operator: str, *inputs: str, **attributes: float | Sequence[int]) -> str:
        output = f"{operator}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, inputs, [output], **attributes))  # type: ignore[arg-type]
        return output

    def _floats(self, values: ArrayLike) -> str:
        return self._constant(np.asarray(values, np.float32))

    def _integers(self, *values: int) -> str:
        return self._constant(np.array(values, np.int64))

    def _constant(self, values: np.ndarray) -> str:
        name = f"constant_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(values, name))
        return name
