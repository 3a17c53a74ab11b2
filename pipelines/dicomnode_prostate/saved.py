"""Findings with their maps as one .npz file, so that a review amends exactly what the reader saw."""

import io
from typing import Any

import numpy as np

from dicomnode_prostate.findings import Findings
from dicomnode_prostate.maps import as_arrays, from_arrays


def save(findings: Findings) -> bytes:
    texts: dict[str, Any] = {"findings": findings.as_json().encode(), "calibration": findings.calibration_note or ""}
    buffer = io.BytesIO()
    np.savez(buffer, **texts, **(as_arrays(findings.maps) if findings.maps else {}))
    return buffer.getvalue()


def restore(saved: bytes) -> Findings:
    with np.load(io.BytesIO(saved)) as arrays:
        unlisted = {
            "calibration_note": arrays["calibration"].item() or None,
            "maps": from_arrays(arrays) if "zones" in arrays else None,
        }
        return Findings.model_validate_json(arrays["findings"].item()).model_copy(update=unlisted)
