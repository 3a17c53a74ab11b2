"""A DICOM node that runs ONNX pipelines on the studies it receives. For research, not diagnosis."""

import os
from os import PathLike
from pathlib import Path
from typing import Any

__version__ = "0.2.0"

# Without this, onnxruntime sends reports to Microsoft. It reads the variable once, when it loads.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def analyse(
    path: str | PathLike[str],
    *,
    psa_ng_ml: float | None = None,
    config: str | PathLike[str] | None = None,
    models: str | PathLike[str] | None = None,
    device: str | None = None,
) -> Any:
    """The findings of one study or exam, as the pipeline's own type: `dicomnode_prostate.findings.Findings`.

    A study that cannot be analysed gives findings whose `status` and `reason` say so. A missing path, several studies
    or a bad setting raise `dicomnode.errors.NodeError`. The models stay loaded for the next call.
    """
    from dicomnode.api import analyse_path
    from dicomnode.clinical import Clinical
    from dicomnode.settings.model import load_settings

    settings = load_settings(Path(config) if config else None, models=Path(models) if models else None, device=device)
    return analyse_path(Path(path), settings, Clinical(psa_ng_ml=psa_ng_ml))
