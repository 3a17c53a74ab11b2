"""A copy of a bundle whose convolutions run in fp16. Inputs, outputs and all sums over regions stay in fp32."""

import shutil
from pathlib import Path

import onnx
import onnxruntime
from onnxruntime.transformers.float16 import convert_float_to_float16

from dicomnode.bundle import MANIFEST_NAME, Bundle
from dicomnode.errors import UsageError
from dicomnode_prostate.outside_plan import FILE_PREFIX
from dicomnode_prostate.pipeline import shipped_bundle
from dicomnode_prostate.plan import PIPELINE, Plan

_OPERATORS_IN_HALF = {"Conv", "Relu", "Add", "MaxPool", "Concat", "Transpose", "Reshape", "Slice", "Shape"}


def write_half_precision(source: Path | None, out: Path) -> None:
    """An imported model is copied as it is, because nothing is known of the range of its values."""
    bundle = Bundle.open(source or shipped_bundle(), PIPELINE)
    plan = bundle.read_plan(Plan)
    if out.exists() and any(out.iterdir()):
        raise UsageError(f"{out} is not empty")
    left_out = shutil.ignore_patterns("*.onnx", "__*", MANIFEST_NAME)
    shutil.copytree(bundle.folder, out, ignore=left_out, dirs_exist_ok=True)
    for name in bundle.manifest.sha256:
        model = bundle.read_network(name)
        path = out / bundle.network_path(name).name
        if name.startswith(FILE_PREFIX):
            path.write_bytes(model)
        else:
            _write_halved(model, path)
    Bundle.write(out, PIPELINE, plan, f"{bundle.manifest.version}-fp16")


def _write_halved(model: bytes, path: Path) -> None:
    options = onnxruntime.SessionOptions()
    # This folds the batch norms while they are still exact, and adds nothing that is tied to a processor.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    folded = onnx.load(path)
    operators_in_full = sorted({node.op_type for node in folded.graph.node} - _OPERATORS_IN_HALF)
    onnx.save(convert_float_to_float16(folded, keep_io_types=True, op_block_list=operators_in_full), path)
