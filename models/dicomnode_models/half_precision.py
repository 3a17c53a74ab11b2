"""A copy of a bundle whose convolutions run in fp16. Inputs, outputs and all sums over regions stay in fp32."""

import hashlib
import shutil
from pathlib import Path

import onnx
import onnxruntime
from onnxruntime.transformers.float16 import convert_float_to_float16

from dicomnode.bundle import MANIFEST_NAME, Bundle
from dicomnode.errors import UsageError
from dicomnode_prostate.pipeline import shipped_bundle

_IN_HALF = {"Conv", "Relu", "Add", "MaxPool", "Concat", "Transpose", "Reshape", "Slice", "Shape"}


def write_half_precision(source: Path | None, out: Path) -> None:
    bundle = Bundle.open(source or shipped_bundle())
    if out.exists() and any(out.iterdir()):
        raise UsageError(f"{out} is not empty")
    shutil.copytree(
        bundle.folder, out, ignore=shutil.ignore_patterns("*.onnx", "__*", MANIFEST_NAME), dirs_exist_ok=True
    )
    sums = {}
    for name in bundle.manifest.sha256:
        path, options = out / f"{Path(name).name}.onnx", onnxruntime.SessionOptions()
        # This folds the batch norms while they are still exact, and adds nothing that is tied to a processor.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(path)
        onnxruntime.InferenceSession(bundle.read_network(name), options, ["CPUExecutionProvider"])
        model = onnx.load(path)
        in_full = sorted({node.op_type for node in model.graph.node} - _IN_HALF)
        onnx.save(convert_float_to_float16(model, keep_io_types=True, op_block_list=in_full), path)
        sums[name] = hashlib.sha256(path.read_bytes()).hexdigest()
    manifest = bundle.manifest.model_copy(update={"sha256": sums, "version": f"{bundle.manifest.version}-fp16"})
    (out / MANIFEST_NAME).write_text(manifest.model_dump_json(indent=1) + "\n")
