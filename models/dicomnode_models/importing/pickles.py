"""Reads pickles and torch's checkpoints. Unless the user trusts a file, it may hold only plain data and arrays."""

import codecs
import pickle
import warnings
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch

from dicomnode.errors import NodeError
from dicomnode.imaging.grid import Floats

_GIT_LFS_POINTER = b"version https://git-lfs"
# What wrapping a network for several GPUs, or compiling it, puts before its weights' names.
_WRAPPER_PREFIXES = ("module.", "_orig_mod.")

# The functions that NumPy's pickles call. NumPy 1 kept them in `core`, and NumPy 2 keeps them in `_core`.
_NUMPY_MAKERS = {
    "multiarray.scalar": np.float64(0).__reduce__()[0],
    "multiarray._reconstruct": np.zeros(1).__reduce__()[0],
    "numeric._frombuffer": np.zeros(1).__reduce_ex__(5)[0],
}
_PLAIN_DATA: dict[str, object] = {
    "collections.OrderedDict": OrderedDict,
    "_codecs.encode": codecs.encode,
    "numpy.dtype": np.dtype,
    "numpy.ndarray": np.ndarray,
    **{f"numpy.{core}.{name}": maker for core in ("core", "_core") for name, maker in _NUMPY_MAKERS.items()},
}
_ARRAY_TYPES = [type(np.dtype(code)) for code in "?bBhHiIlLqQefdU"]


class _NotPlainDataError(Exception):
    pass


class _PlainDataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
        if f"{module}.{name}" not in _PLAIN_DATA:
            raise _NotPlainDataError(f"{module}.{name}")
        return _PLAIN_DATA[f"{module}.{name}"]


def read_pickle(path: Path, trusted: bool) -> object:
    """The content of a pickle file."""
    _require_real_file(path)
    try:
        with path.open("rb") as file:
            return pickle.load(file) if trusted else _PlainDataUnpickler(file).load()
    except _NotPlainDataError as error:
        raise _needs_trust(path, f"holds {error}, which is not plain data") from error
    except Exception as error:  # A damaged pickle can raise anything.
        raise _damaged(path, error) from error


def read_checkpoint(path: Path, trusted: bool) -> Mapping[str, object]:
    """The content of a file that `torch.save` wrote."""
    _require_real_file(path)
    allowed = [*((value, name) for name, value in _PLAIN_DATA.items()), *_ARRAY_TYPES]
    try:
        with torch.serialization.safe_globals(allowed), warnings.catch_warnings():  # type: ignore[arg-type]
            warnings.simplefilter("ignore")
            content = torch.load(path, map_location="cpu", weights_only=not trusted)
    except Exception as error:  # A damaged pickle can raise anything.
        if isinstance(error, pickle.UnpicklingError) and not trusted:
            raise _needs_trust(path, "is damaged, or holds more than plain data") from error
        raise _damaged(path, error) from error
    if not isinstance(content, Mapping):
        raise NodeError(f"{path} holds a {type(content).__name__}, and not a network's weights")
    return content


def as_arrays(state: object, path: Path) -> dict[str, Floats]:
    """A torch state dict as arrays."""
    if not isinstance(state, Mapping) or not all(isinstance(tensor, torch.Tensor) for tensor in state.values()):
        raise NodeError(f"{path} holds no weights where they were expected")
    arrays = {}
    for name, tensor in state.items():
        for prefix in _WRAPPER_PREFIXES:
            name = name.removeprefix(prefix)
        arrays[name] = tensor.detach().float().numpy()
    return arrays


def _require_real_file(path: Path) -> None:
    if not path.is_file():
        raise NodeError(f"{path} is missing")
    with path.open("rb") as file:
        if file.read(len(_GIT_LFS_POINTER)) == _GIT_LFS_POINTER:
            raise NodeError(f"{path} is only a Git LFS pointer; run `git lfs pull` in the model's repository")


def _needs_trust(path: Path, why: str) -> NodeError:
    return NodeError(f"{path} {why}. To unpickle it could run code. If you trust its source, add --trust-pickles")


def _damaged(path: Path, error: Exception) -> NodeError:
    cause = str(error).partition("\n")[0][:200] or type(error).__name__
    return NodeError(f"{path} cannot be read, and may be damaged or incomplete: {cause}")
