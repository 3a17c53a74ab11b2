"""ONNX files of one layer, whose outputs can be worked out by hand."""

import json

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from dicomnode.bundle import Bundle
from dicomnode_prostate.outside_plan import Readout


def model_of(nodes, inputs, outputs, constants=None, element=TensorProto.FLOAT):
    """`inputs` and `outputs` give the declared shapes by name."""
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info(name, element, shape) for name, shape in inputs.items()],
        [helper.make_tensor_value_info(name, element, shape) for name, shape in outputs.items()],
        [numpy_helper.from_array(np.asarray(value, np.float32), name) for name, value in (constants or {}).items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9).SerializeToString()


def voxelwise(weights, biases, size=("z", "y", "x")):
    """Each class is a weighted sum of the channels at the same voxel."""
    classes, channels = np.shape(weights)
    constants = {"weights": np.reshape(weights, (classes, channels, *[1] * len(size))), "biases": biases}
    node = helper.make_node("Conv", ["images", "weights", "biases"], ["scores"])
    return model_of([node], {"images": [1, channels, *size]}, {"scores": [1, classes, *size]}, constants)


def write_bundle(folder, pipeline="test", **models):
    for name, model in models.items():
        (folder / f"{name}.onnx").write_bytes(model)
    return Bundle.write(folder, pipeline, Readout())


def write_described(folder, model, **description):
    """An ONNX file with its description. A key that is None is left out."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(model)
    lines = [f"{key} = {json.dumps(value)}" for key, value in description.items() if value is not None]
    (folder / "model.toml").write_text("\n".join(lines) + "\n")
    return folder / "model.onnx"
