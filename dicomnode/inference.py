"""ONNX sessions: on CUDA where it really runs, else on the CPU."""

import contextlib
import io
import logging
import time
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as native

from dicomnode.bundle import Bundle
from dicomnode.errors import NodeError
from dicomnode.imaging.grid import Floats
from dicomnode.system.cores import usable_cores

Device = Literal["auto", "cuda", "cpu"]

_CUDA, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
_FAILURES = (
    RuntimeError,
    native.EPFail,
    native.Fail,
    native.InvalidArgument,
    native.InvalidGraph,
    native.InvalidProtobuf,
    native.NotImplemented,
    native.RuntimeException,
)

log = logging.getLogger(__name__)


class Compute(NamedTuple):
    device: Device = "auto"
    threads: int | None = None
    """None takes the cores that this process may use, up to 8."""


class Network:
    def __init__(self, model: bytes, provider: str, threads: int | None = None) -> None:
        options = onnxruntime.SessionOptions()
        # Left alone, it takes a thread for each core of the host, even in a container that may use two.
        options.intra_op_num_threads = threads or min(usable_cores(), 8)
        # Several sessions take turns, and one that spins while idle slows down the next.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        _share_one_arena()
        options.add_session_config_entry("session.use_env_allocators", "1")
        # TF32 would move results away from the CPU's, and an exhaustive search stalls on each new shape.
        settings = {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"} if provider == _CUDA else {}
        self._session = onnxruntime.InferenceSession(model, options, [(provider, settings)], enable_fallback=0)
        if self._session.get_providers()[0] != provider:
            raise RuntimeError("its libraries or a GPU are missing")
        self._output_names = [output.name for output in self._session.get_outputs()]
        self._device = "cuda" if provider == _CUDA else "cpu"
        self.on_gpu, self.runs_on = provider == _CUDA, provider
        self.seconds = 0.0
        """Spent in this network so far."""

    def __call__(self, **inputs: Floats) -> dict[str, Floats]:
        return self.run(self.upload(inputs))

    def upload(self, inputs: Mapping[str, Floats]) -> dict[str, Any]:
        """To where the network runs. On the CPU nothing is copied."""
        return {
            name: onnxruntime.OrtValue.ortvalue_from_numpy(np.ascontiguousarray(value, np.float32), self._device, 0)
            for name, value in inputs.items()
        }

    def run(self, uploaded: Mapping[str, Any]) -> dict[str, Floats]:
        started, binding = time.perf_counter(), self._session.io_binding()
        for name, value in uploaded.items():
            binding.bind_ortvalue_input(name, value)
        for name in self._output_names:
            binding.bind_output(name, "cpu")
        self._session.run_with_iobinding(binding)
        outputs = binding.copy_outputs_to_cpu()
        self.seconds += time.perf_counter() - started
        return dict(zip(self._output_names, outputs, strict=True))

    def warm_up(self, **sizes: int) -> None:
        """cuDNN loads on first use, so only a run proves that the provider works. Free axes are sized by name."""
        sizes = {"rows": 32, "columns": 32} | sizes
        shapes = {
            one.name: [sizes.get(n, 2) if not isinstance(n, int) else n for n in one.shape]
            for one in self._session.get_inputs()
        }
        self(**{name: np.ones(shape, np.float32) for name, shape in shapes.items()})


class Ensemble:
    """Networks with the same inputs, whose outputs are averaged."""

    def __init__(self, members: Sequence[Network]) -> None:
        self.members = members

    def __call__(self, **inputs: Floats) -> dict[str, Floats]:
        uploaded = self.members[0].upload(inputs)
        outputs = [member.run(uploaded) for member in self.members]
        return {name: np.mean([one[name] for one in outputs], axis=0) for name in outputs[0]}


def load_networks(bundle: Bundle, names: Sequence[str], compute: Compute) -> Mapping[str, Network]:
    device, threads = compute
    models = {name: bundle.read_network(name) for name in names}
    onnxruntime.set_default_logger_severity(4)  # It would print a page about CUDA on each machine without one.
    why_cpu = "as configured"
    if device != "cpu":
        try:
            _preload_cuda()
            networks = _start(models, _CUDA, threads)
        except _FAILURES as error:
            why_cpu = f"CUDA did not load: {str(error).splitlines()[0][:200]}"
            if device == "cuda":
                raise NodeError(f"device is set to cuda, but {why_cpu}") from error
        else:
            return _announced(networks, f"the GPU ({_CUDA})")
    try:
        networks = _start(models, _CPU, threads)
    except _FAILURES as error:
        raise NodeError(f"a model file in {bundle.folder} does not run: {str(error).splitlines()[0]}") from error
    return _announced(networks, f"the CPU ({_CPU}; {why_cpu})")


def _announced(networks: dict[str, Network], where: str) -> dict[str, Network]:
    log.info("Networks run on %s", where)
    for network in networks.values():
        network.runs_on = where
    return networks


def _start(models: Mapping[str, bytes], provider: str, threads: int | None) -> dict[str, Network]:
    networks = {name: Network(model, provider, threads) for name, model in models.items()}
    for network in networks.values():
        network.warm_up()
    return networks


@cache
def _share_one_arena() -> None:
    """An arena for each session would keep that session's largest tensors for good, which adds up."""
    memory = onnxruntime.OrtMemoryInfo("Cpu", native.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, native.OrtMemType.DEFAULT)
    onnxruntime.create_and_register_allocator(memory, onnxruntime.OrtArenaCfg(0, -1, -1, -1))


@cache
def _preload_cuda() -> None:
    if _CUDA not in onnxruntime.get_available_providers():
        raise RuntimeError("this build of onnxruntime has no CUDA provider")
    with contextlib.redirect_stdout(io.StringIO()):  # It prints each library that it cannot find.
        onnxruntime.preload_dlls()
