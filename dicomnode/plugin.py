"""All that the author of a pipeline needs, in one import. docs/researcher/own-pipeline.md shows how it is used."""

from dicomnode.bundle import Bundle, Manifest
from dicomnode.choice import Cause, Choice, Rating, Verdict
from dicomnode.clinical import Clinical, FlagField, NumberField, Offer
from dicomnode.errors import NodeError, UnusableImagesError, UsageError
from dicomnode.imaging.grid import Grid
from dicomnode.imaging.header import Header
from dicomnode.imaging.instance import Instance
from dicomnode.imaging.segments import Segment, Segmentation
from dicomnode.imaging.stack import Stack
from dicomnode.imaging.study import Series, Study
from dicomnode.imaging.volume import Volume
from dicomnode.inference import Compute, Ensemble, Network, Signature, load_networks
from dicomnode.outputs import Output
from dicomnode.pipeline import Analyser, BaseFindings, Change, Encoder, Pipeline, Status
from dicomnode.result_context import ResultContext, image_reference
from dicomnode.review import (
    ComparedItem,
    Comparison,
    Decision,
    Layer,
    LayerKind,
    Measured,
    Measurement,
    Option,
    Outcome,
    Outline,
    Review,
    ReviewItem,
    Score,
    Viewer,
    ViewerImage,
)

__all__ = [
    "Analyser",
    "BaseFindings",
    "Bundle",
    "Cause",
    "Change",
    "Choice",
    "Clinical",
    "ComparedItem",
    "Comparison",
    "Compute",
    "Decision",
    "Encoder",
    "Ensemble",
    "FlagField",
    "Grid",
    "Header",
    "Instance",
    "Layer",
    "LayerKind",
    "Manifest",
    "Measured",
    "Measurement",
    "Network",
    "NodeError",
    "NumberField",
    "Offer",
    "Option",
    "Outcome",
    "Outline",
    "Output",
    "Pipeline",
    "Rating",
    "ResultContext",
    "Review",
    "ReviewItem",
    "Score",
    "Segment",
    "Segmentation",
    "Series",
    "Signature",
    "Stack",
    "Status",
    "Study",
    "UnusableImagesError",
    "UsageError",
    "Verdict",
    "Viewer",
    "ViewerImage",
    "Volume",
    "image_reference",
    "load_networks",
]
