"""Networks, training, export and evaluation. `evaluate` and `calibrate` work without the `train` extra."""

import dicomnode  # noqa: F401 - it turns off the telemetry of onnxruntime, before anything can load that
