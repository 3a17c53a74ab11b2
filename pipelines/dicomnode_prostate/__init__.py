"""The prostate MRI pipeline: series choice, analysis, and its SEG and SR."""

import dicomnode  # noqa: F401 - it turns off the telemetry of onnxruntime, before anything can load that
