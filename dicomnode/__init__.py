"""A DICOM node that runs ONNX pipelines on the studies it receives. For research, not diagnosis."""

import os
from typing import TYPE_CHECKING

__all__ = ["__version__", "analyse"]
__version__ = "0.2.0"

# Without this, onnxruntime sends reports to Microsoft. It reads the variable once, when it loads.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

if TYPE_CHECKING:
    from dicomnode.api import analyse
else:

    def __getattr__(name: str) -> object:
        """Import `analyse` when it is first used, so that `dicomnode --help` loads no image library."""
        if name != "analyse":
            raise AttributeError(f"module 'dicomnode' has no attribute '{name}'")
        from dicomnode.api import analyse

        return analyse
