"""A DICOM node that runs ONNX pipelines on the studies it receives. For research, not diagnosis."""

__version__ = "0.1.0"
