"""ONNX sessions: on CUDA where it really runs, else on the CPU."""

import contextlib
import io
import logging
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as native

from dicomnode.bundle import Bundle
from dicomnode.errors import DeviceFaultError, NodeError
from dicomnode.gpu import Placement, find_card
from dicomnode.imaging.grid import Floats
from dicomnode.system.cores import usable_cores

Device = Literal["auto", "cuda", "cpu"]
Axes = Sequence[int | str | None]
"""A tensor's shape. Each axis has a fixed size, or the name of a free size, or None for any size."""

_CUDA = "CUDAExecutionProvider"
_CPU = "CPUExecutionProvider"
_ON_CPU = Placement(on_gpu=False)
_CUDA_OPTIONS = {
    "use_tf32": "0",  # It would move results away from the CPU's.
    "cudnn_conv_algo_search": "HEURISTIC",  # An exhaustive search stalls on each new shape.
    "cudnn_conv_use_max_workspace": "0",
}
# onnxruntime's errors share no base class.
_FAILURES = (
    RuntimeError,
    native.EngineError,
    native.EPFail,
    native.Fail,
    native.InvalidArgument,
    native.InvalidGraph,
    native.InvalidProtobuf,
    native.NoModel,
    native.NoSuchFile,
    native.NotImplemented,
    native.RuntimeException,
)
_MAX_DEFAULT_THREADS = 8
_FATAL_ONLY = 4
# Freed tensors merge only within one block of an arena. This one holds the largest windows of the shipped bundle.
_FIRST_GPU_BLOCK_BYTES = 2**30
_FLOAT = "tensor(float)"
# Free axes in a trial run. Images are large enough to be halved five times.
_TRIAL_SIZES = {"rows": 32, "columns": 32}
_OTHER_TRIAL_SIZE = 2

log = logging.getLogger(__name__)


class Compute(NamedTuple):
    """Where networks should run, and with how many threads."""

    device: Device = "auto"
    threads: int | None = None
    """None takes the cores that this process may use, up to 8."""


@dataclass(frozen=True)
class Signature:
    """What a pipeline gives a network, and what it expects back."""

    inputs: Mapping[str, Axes]
    outputs: Mapping[str, Axes]
    real_sizes: Sequence[Mapping[str, int]] = ()
    """The sizes that the free axes have in use. A GPU must run each of them before it is trusted."""


class MisfitError(NodeError):
    """A network's inputs or outputs are not those that the pipeline expects."""


class Network:
    """One ONNX file, ready to run. Call it with its inputs by name."""

    def __init__(self, model: bytes | Path, placement: Placement = _ON_CPU, threads: int | None = None) -> None:
        self.placement = placement
        self.seconds = 0.0
        """Spent in this network so far."""
        self._session = _start_session(model, self.placement.on_gpu, threads)
        self.signature = Signature(
            inputs={tensor.name: tensor.shape for tensor in self._session.get_inputs()},
            outputs={tensor.name: tensor.shape for tensor in self._session.get_outputs()},
        )
        """As the file declares it."""

    def __call__(self, **inputs: Floats) -> dict[str, Floats]:
        arrays = {name: np.ascontiguousarray(array, np.float32) for name, array in inputs.items()}
        started = time.perf_counter()
        try:
            outputs = self._session.run(None, arrays)
        except _FAILURES as error:
            if self.placement.on_gpu and not isinstance(error, native.InvalidArgument):
                raise DeviceFaultError(f"the GPU failed: {_first_line(error)}") from error
            raise
        self.seconds += time.perf_counter() - started
        return dict(zip(self.signature.outputs, outputs, strict=True))

    def check(self, expected: Signature) -> None:
        """Raises MisfitError unless the network takes and gives what is expected."""
        declared = self.signature
        if not _takes(declared.inputs, expected.inputs):
            raise MisfitError(f"it must take {_describe(expected.inputs)}, but it takes {_describe(declared.inputs)}")
        for tensor in self._session.get_inputs():
            if tensor.type != _FLOAT:
                raise MisfitError(f"its input {tensor.name} must be a {_FLOAT}, but it is a {tensor.type}")
        if all(_is_fixed(axes) for axes in declared.outputs.values()):
            # The file says it all, and a trial of a large patch would take seconds.
            given = declared.outputs
        else:
            given = self._try(expected, {})
        wanted = {name: _sized(axes, {}) for name, axes in expected.outputs.items()}
        if not all(name in given and _matches(given[name], axes) for name, axes in wanted.items()):
            trial = {name: _sized(axes, {}) for name, axes in expected.inputs.items()}
            raise MisfitError(
                f"for {_describe(trial)} it must give {_describe(wanted)}, but it gives {_describe(given)}"
            )

    def warm_up(self, expected: Signature) -> None:
        """Runs each real size. cuDNN is loaded and memory is claimed on first use, so only runs prove them."""
        # The largest goes first, so that the others fit into the memory that it leaves.
        for sizes in sorted(expected.real_sizes or [{}], key=lambda sizes: -np.prod(list(sizes.values()))):
            self._try(expected, sizes)

    def _try(self, expected: Signature, sizes: Mapping[str, int]) -> Mapping[str, Axes]:
        """The shapes of the outputs of one run."""
        inputs = {}
        for name, axes in expected.inputs.items():
            shape = [size or _OTHER_TRIAL_SIZE for size in _sized(axes, sizes)]
            inputs[name] = np.ones(shape, np.float32)
        return {name: output.shape for name, output in self(**inputs).items()}


class Ensemble:
    """Networks with the same inputs, whose outputs are averaged."""

    def __init__(self, members: Sequence[Network]) -> None:
        self.members = members

    def __call__(self, **inputs: Floats) -> dict[str, Floats]:
        arrays = {name: np.ascontiguousarray(array, np.float32) for name, array in inputs.items()}
        totals = self.members[0](**arrays)
        for member in self.members[1:]:
            totals = {name: totals[name] + output for name, output in member(**arrays).items()}
        return {name: total / len(self.members) for name, total in totals.items()}


def load_networks(
    bundle: Bundle, names: Sequence[str], compute: Compute, signatures: Mapping[str, Signature] | None = None
) -> Mapping[str, Network]:
    """Starts networks of a bundle, all in one place. One that does not fit its signature is refused."""
    # It would print a page about CUDA on each machine without a GPU.
    onnxruntime.set_default_logger_severity(_FATAL_ONLY)
    placement = _ON_CPU
    if compute.device != "cpu":
        try:
            _prepare_cuda()
            return _start_all(bundle, names, Placement(on_gpu=True), compute.threads, signatures or {})
        except DeviceFaultError as error:
            why_cpu = _why_not_cuda(error)
        if compute.device == "cuda":
            raise NodeError(f"device is set to cuda, but {why_cpu}")
        placement = Placement(on_gpu=False, why_cpu=why_cpu)
    return _start_all(bundle, names, placement, compute.threads, signatures or {})


def _start_all(
    bundle: Bundle, names: Sequence[str], placement: Placement, threads: int | None, signatures: Mapping[str, Signature]
) -> dict[str, Network]:
    def start(name: str) -> Network:
        bundle.read_network(name)  # This checks the file. A session that was given its bytes would keep them for good.
        path = bundle.network_path(name)
        return start_network(path, path, signatures.get(name), placement, threads)

    _share_cpu_arena()
    # On a GPU, warm-ups that ran side by side would claim more memory than serving needs.
    with ThreadPoolExecutor(1 if placement.on_gpu else _thread_count(threads)) as pool:
        networks = dict(zip(names, pool.map(start, names), strict=True))
    log.info("Networks run on %s", placement)
    return networks


def start_network(
    model: bytes | Path,
    path: Path,
    expected: Signature | None = None,
    placement: Placement = _ON_CPU,
    threads: int | None = None,
) -> Network:
    """Starts a model. Raises NodeError, which names `path`, if it does not run or is not as expected."""
    try:
        network = Network(model, placement, threads)
        if expected:
            network.check(expected)
        if placement.on_gpu:
            network.warm_up(expected or network.signature)
    except MisfitError as error:
        raise MisfitError(f"the model {path} does not fit: {error}") from error
    except _FAILURES as error:
        if placement.on_gpu:
            raise DeviceFaultError(_first_line(error)) from error
        raise NodeError(f"the model {path} does not run: {_first_line(error)}") from error
    return network


def _start_session(model: bytes | Path, on_gpu: bool, threads: int | None) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = _thread_count(threads)
    # Several sessions take turns, and one that spins while idle slows down the next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # With a memory pattern, the second run of a shape claims one more block, as large as all that the first run used.
    options.enable_mem_pattern = False
    _share_cpu_arena()
    options.add_session_config_entry("session.use_env_allocators", "1")
    provider = (_CUDA, _CUDA_OPTIONS) if on_gpu else (_CPU, {})
    session = onnxruntime.InferenceSession(model, options, [provider], enable_fallback=0)
    # Where CUDA does not load, onnxruntime goes on without it.
    if on_gpu and session.get_providers()[0] != _CUDA:
        raise DeviceFaultError("its libraries or a GPU are missing")
    return session


def _thread_count(threads: int | None) -> int:
    """Left alone, onnxruntime takes a thread for each core of the host, even in a container that may use two."""
    return threads or min(usable_cores(), _MAX_DEFAULT_THREADS)


def _why_not_cuda(error: DeviceFaultError) -> str:
    card = find_card()
    if card and card.fault:
        return card.fault
    return f"CUDA did not load: {error}"


def _memory(device_name: str) -> onnxruntime.OrtMemoryInfo:
    return onnxruntime.OrtMemoryInfo(
        device_name, native.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, native.OrtMemType.DEFAULT
    )


@cache
def _share_cpu_arena() -> None:
    """An arena for each session would keep that session's largest tensors for good, which adds up."""
    onnxruntime.create_and_register_allocator(_memory("Cpu"), onnxruntime.OrtArenaCfg({}))


@cache
def _prepare_cuda() -> None:
    """Loads NVIDIA's libraries, and makes the one GPU arena that all sessions share."""
    if _CUDA not in onnxruntime.get_available_providers():
        raise DeviceFaultError("this build of onnxruntime has no CUDA provider")
    with contextlib.redirect_stdout(io.StringIO()):  # It prints each library that it cannot find.
        onnxruntime.preload_dlls()
    arena = onnxruntime.OrtArenaCfg({"initial_chunk_size_bytes": _FIRST_GPU_BLOCK_BYTES})
    try:
        onnxruntime.create_and_register_allocator_v2(_CUDA, _memory("Cuda"), {}, arena)
    except _FAILURES as error:
        raise DeviceFaultError("its libraries or a GPU are missing") from error


def _first_line(error: Exception) -> str:
    """onnxruntime's messages begin with paths of its source, and end with the cause."""
    return str(error).strip().partition("\n")[0][-300:]


def _is_fixed(axes: Axes) -> bool:
    return bool(axes) and all(isinstance(size, int) for size in axes)


def _sized(axes: Axes, sizes: Mapping[str, int]) -> list[int | None]:
    """With a number for each named axis."""
    known = {**_TRIAL_SIZES, **sizes}
    return [known.get(size, _OTHER_TRIAL_SIZE) if isinstance(size, str) else size for size in axes]


def _matches(shape: Axes, wanted: Axes) -> bool:
    if len(shape) != len(wanted):
        return False
    return all(wanted_size in (None, size) for size, wanted_size in zip(shape, wanted, strict=True))


def _takes(declared: Mapping[str, Axes], given: Mapping[str, Axes]) -> bool:
    """Whether a network with the declared inputs accepts the given ones. A free axis accepts any size."""
    if declared.keys() != given.keys():
        return False
    for name, axes in declared.items():
        fixed_sizes = [size if isinstance(size, int) else None for size in axes]
        if not _matches(given[name], fixed_sizes):
            return False
    return True


def _describe(tensors: Mapping[str, Axes]) -> str:
    descriptions = []
    for name, axes in tensors.items():
        sizes = ", ".join("any" if size is None else str(size) for size in axes)
        descriptions.append(f"{name} of shape ({sizes})")
    return " and ".join(descriptions)
