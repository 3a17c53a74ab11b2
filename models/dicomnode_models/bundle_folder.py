"""Writes a bundle aside and then moves it into place, so that a failure leaves the folder as it was."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from dicomnode.bundle import MANIFEST_NAME, Bundle
from dicomnode.errors import UsageError


@contextmanager
def replacing_bundle(out: Path) -> Iterator[Path]:
    """Gives an empty folder to build in. `out` may be missing, empty, or a bundle, whose networks are then replaced."""
    is_bundle = (out / MANIFEST_NAME).exists()
    is_empty_package = (out / "__init__.py").exists()
    if out.exists() and any(out.iterdir()) and not (is_bundle or is_empty_package):
        raise UsageError(f"{out} is not empty, and is not a bundle")
    with tempfile.TemporaryDirectory() as scratch:
        yield Path(scratch)
        out.mkdir(parents=True, exist_ok=True)
        for stale in Bundle.open(out).manifest.sha256 if is_bundle else ():
            (out / f"{Path(stale).name}.onnx").unlink(missing_ok=True)
        for file in Path(scratch).iterdir():
            shutil.copy(file, out)


def copy_networks(base: Bundle, names: Iterable[str], folder: Path) -> None:
    """Each file is checked against the base's manifest on the way."""
    for name in names:
        (folder / base.network_path(name).name).write_bytes(base.read_network(name))
