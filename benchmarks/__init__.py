"""The commands behind the figures in the docs."""

import dicomnode  # noqa: F401 - it turns off the telemetry of onnxruntime, before anything can load that
