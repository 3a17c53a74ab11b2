"""Loading and running networks. A stand-in takes the place of onnxruntime's CUDA provider, and fails on demand."""

import json

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper
from onnxruntime.capi import onnxruntime_pybind11_state as native

from dicomnode import inference
from dicomnode.bundle import MANIFEST_NAME, Bundle
from dicomnode.errors import DeviceFaultError, NodeError
from dicomnode.gpu import Card
from dicomnode.inference import Compute, Ensemble, Signature, load_networks
from dicomnode_prostate.outside_plan import Patches, Readout
from tests.support.outside_onnx import model_of, voxelwise, write_bundle

CUDA = "CUDAExecutionProvider"
FREE = ("slices", "rows", "columns")
EXPECTED = Signature(
    inputs={"images": (1, 1, *FREE)},
    outputs={"scores": (1, 2, *FREE)},
    real_sizes=[{"slices": 4, "rows": 40, "columns": 40}, {"slices": 8, "rows": 64, "columns": 64}],
)
IMAGES = np.full((1, 1, 2, 3, 3), 2, np.float32)


@pytest.fixture
def bundle(tmp_path):
    return write_bundle(tmp_path, first=voxelwise([[1], [2]], [0, 0]), second=voxelwise([[3], [6]], [0, 1]))


def load(bundle, device="auto"):
    names = list(bundle.manifest.sha256)
    return load_networks(bundle, names, Compute(device), dict.fromkeys(names, EXPECTED))


class StandInGpu:
    def __init__(self):
        self.memory_voxels = 10**9
        self.fault = None
        self.has_libraries = True
        self.arenas = 0
        self.shares_arena = []
        self.shapes_run = []


@pytest.fixture
def gpu(monkeypatch):
    gpu = StandInGpu()

    class Session(onnxruntime.InferenceSession):
        def __init__(self, model, options, providers, **named):
            super().__init__(model, options, ["CPUExecutionProvider"], **named)
            self.on_gpu = providers[0][0] == CUDA and gpu.has_libraries
            if self.on_gpu:
                gpu.shares_arena.append(options.get_session_config_entry("session.use_env_allocators") == "1")

        def get_providers(self):
            return [CUDA] if self.on_gpu else super().get_providers()

        def run(self, names, inputs):
            if self.on_gpu:
                gpu.shapes_run.append(inputs["images"].shape[2:])
                if gpu.fault:
                    raise gpu.fault
                if inputs["images"].size > gpu.memory_voxels:
                    raise native.RuntimeException("bfc_arena.cc:376 Failed to allocate memory for requested buffer")
            return super().run(names, inputs)

    def register_arena(provider, memory, options, settings):
        gpu.arenas += 1

    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CUDA, "CPUExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)
    monkeypatch.setattr(onnxruntime, "create_and_register_allocator_v2", register_arena)
    monkeypatch.setattr(inference, "find_card", lambda: None)
    inference._prepare_cuda.cache_clear()
    yield gpu
    inference._prepare_cuda.cache_clear()


def test_an_ensemble_gives_the_mean_of_its_members(bundle):
    networks = load(bundle, "cpu")
    scores = Ensemble(list(networks.values()))(images=IMAGES)["scores"]
    assert scores[0, :, 0, 0, 0].tolist() == [4, 8.5]
    assert str(networks["first"].placement) == "the CPU (CPUExecutionProvider; as configured)"


def test_a_gpu_runs_every_real_size_largest_first_and_all_sessions_share_one_arena(bundle, gpu):
    networks = load(bundle)
    assert all(network.placement.on_gpu for network in networks.values())
    assert [shape for shape in gpu.shapes_run if shape[0] > 2] == [(8, 64, 64), (4, 40, 40)] * 2
    assert (gpu.arenas, gpu.shares_arena) == (1, [True, True])


def test_auto_falls_back_where_only_the_real_sizes_do_not_fit(bundle, gpu, caplog):
    gpu.memory_voxels = 10_000
    caplog.set_level("INFO", "dicomnode")
    networks = load(bundle)
    assert not any(network.placement.on_gpu for network in networks.values())
    assert "Failed to allocate memory" in networks["first"].placement.why_cpu
    assert "run on the GPU" not in caplog.text
    assert networks["first"](images=np.ones((1, 1, 8, 64, 64)))["scores"].shape == (1, 2, 8, 64, 64)
    with pytest.raises(NodeError, match=r"device is set to cuda, but .*Failed to allocate memory"):
        load(bundle, "cuda")


def test_a_session_that_silently_runs_on_the_cpu_is_not_taken_for_the_gpu(bundle, gpu):
    gpu.has_libraries = False
    assert load(bundle)["first"].placement.why_cpu == "CUDA did not load: its libraries or a GPU are missing"


def test_a_card_without_code_in_the_wheel_is_named_as_the_cause(bundle, gpu, monkeypatch):
    gpu.fault = native.Fail("cudaErrorNoKernelImageForDevice")
    monkeypatch.setattr(inference, "find_card", lambda: Card("Tesla V100", (7, 0), 580, 16000))
    assert "no code for the Tesla V100" in load(bundle)["first"].placement.why_cpu


@pytest.mark.parametrize("fault", [native.Fail, native.EPFail, native.RuntimeException, RuntimeError])
def test_a_fault_during_a_run_has_its_own_type(bundle, gpu, fault):
    network = load(bundle)["first"]
    gpu.fault = fault("CUDA failure 700: an illegal memory access was encountered")
    with pytest.raises(DeviceFaultError, match="illegal memory access"):
        network(images=IMAGES)


def test_a_wrong_input_is_no_fault_of_the_gpu(bundle, gpu):
    with pytest.raises(native.InvalidArgument):
        load(bundle)["first"](images=np.ones((1, 3, 2, 2, 2)))


def _halving():
    node = helper.make_node("MaxPool", ["images"], ["pooled"], kernel_shape=[1, 2, 2], strides=[1, 2, 2])
    nodes = [node, helper.make_node("Concat", ["pooled", "pooled"], ["scores"], axis=1)]
    return model_of(nodes, {"images": [1, 1, *FREE]}, {"scores": [None] * 5})


def _passing_on(input_name="images", element=TensorProto.FLOAT):
    node = helper.make_node("Identity", [input_name], ["scores"])
    return model_of([node], {input_name: [1, 1, *FREE]}, {"scores": None}, element=element)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (
            voxelwise([[1, 1, 1]] * 2, [0, 0]),
            "must take images of shape (1, 1, slices, rows, columns), but it takes images of shape (1, 3, z, y, x)",
        ),
        (voxelwise([[1]] * 2, [0, 0], (2, 32, 32)), "but it takes images of shape (1, 1, 2, 32, 32)"),
        (voxelwise([[1]] * 2, [0, 0], ("y", "x")), "but it takes images of shape (1, 1, y, x)"),
        (
            voxelwise([[1]] * 3, [0, 0, 0]),
            "must give scores of shape (1, 2, 2, 32, 32), but it gives scores of shape (1, 3, 2, 32, 32)",
        ),
        (_halving(), "but it gives scores of shape (1, 2, 2, 16, 16)"),
        (_passing_on("t2"), "but it takes t2 of shape"),
        (_passing_on(element=TensorProto.DOUBLE), "but it is a tensor(double)"),
        (b"not a model", "does not run"),
    ],
    ids=["channels", "fixed", "2d", "classes", "smaller", "name", "type", "damaged"],
)
@pytest.mark.parametrize("device", ["cpu", "auto"])
def test_a_model_that_does_not_fit_is_refused_when_it_loads(tmp_path, gpu, device, model, message):
    with pytest.raises(NodeError) as refusal:
        load(write_bundle(tmp_path, odd=model), device)
    assert message in str(refusal.value)
    assert "odd.onnx" in str(refusal.value)


def test_a_bundle_for_another_pipeline_is_refused(bundle):
    assert Bundle.open(bundle.folder, "test") == bundle
    with pytest.raises(NodeError, match="for the pipeline 'test', not for 'prostate'"):
        Bundle.open(bundle.folder, "prostate")
    with pytest.raises(NodeError, match="has no network 'marker'; it is a bundle for the pipeline 'test'"):
        load_networks(bundle, ["marker"], Compute("cpu"))


def test_a_changed_file_or_plan_is_refused(bundle):
    assert bundle.read_plan(Readout) == Readout()
    with pytest.raises(NodeError, match="has no valid plan: size: Field required"):
        bundle.read_plan(Patches)
    bundle.network_path("first").write_bytes(voxelwise([[2], [1]], [0, 0]))
    with pytest.raises(NodeError, match=r"first\.onnx is damaged"):
        load(bundle, "cpu")


def test_the_digest_of_a_manifest_is_the_one_that_release_0_1_0_gave(tmp_path):
    plan = {"b": [1, 2.0, 0.1, None], "a": {"on": True, "text": "x"}}
    manifest = {"format_version": 1, "pipeline": "p", "version": "1", "sha256": {"n": "00"}, "plan": plan}
    (tmp_path / MANIFEST_NAME).write_text(json.dumps(manifest))
    assert Bundle.open(tmp_path).digest == "53d77b8c9bacebcb3d9b08d34dc64301a65b5f019c2eed7b16e765e5e74851ff"
