"""A pipeline around one ONNX model that marks voxels. It reports their volume in an SR."""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

import highdicom as hd
from pydicom import Dataset
from pydicom.uid import EnhancedSRStorage, MRImageStorage

from dicomnode import plugin

TITLE = hd.sr.CodedConcept("BRIGHT", "99EXAMPLE", "Bright volume, for research")
AXES = ("slices", "rows", "columns")
SIGNATURE = plugin.Signature(inputs={"image": AXES}, outputs={"probability": AXES})


class BrightFindings(plugin.BaseFindings):
    """The content of `findings.json`."""

    volume_ml: float | None = None


class BrightAnalyser(plugin.Analyser[BrightFindings]):
    """The loaded model."""

    def __init__(self, bundle: plugin.Bundle, compute: plugin.Compute) -> None:
        networks = plugin.load_networks(bundle, ["marker"], compute, {"marker": SIGNATURE})
        self._network = networks["marker"]
        self._bundle = bundle

    @property
    def fingerprint(self) -> str:
        return self._bundle.digest

    def analyse(self, choice: plugin.Choice) -> BrightFindings:
        if not choice.analysable:
            raise plugin.UnusableImagesError(choice.reason)
        image = choice.inputs["image"].read_volume()
        marked = self._network(image=image.voxels)["probability"] > 0.5
        volume_ml = round(marked.sum() * image.grid.voxel_ml, 2)
        return BrightFindings(status=plugin.Status.ANALYSED, volume_ml=volume_ml)


def encode_report(findings: BrightFindings, context: plugin.ResultContext) -> list[Dataset]:
    """An SR with one text item, which holds the findings as JSON."""
    root = hd.sr.ContainerContentItem(TITLE)
    root.ContentSequence = [hd.sr.TextContentItem(TITLE, findings.model_dump_json(), "CONTAINS")]
    return [hd.sr.EnhancedSR([context.source(context.identity)], root, **context.naming("report"))]


class BrightPipeline(plugin.Pipeline[BrightFindings]):
    """The class that the entry point in `pyproject.toml` names."""

    findings_type = BrightFindings
    sop_classes = frozenset({MRImageStorage})
    outputs: ClassVar = {"report": plugin.Output((EnhancedSRStorage,), 9101, "AI bright volume (research)")}

    def choose(self, study: plugin.Study) -> plugin.Choice:
        """The first series whose slices make a whole volume."""
        whole = [stack for series in study.series for stack in series.stacks if not stack.fault]
        if not whole:
            return plugin.Choice(plugin.Rating.INSUFFICIENT, "no series makes a whole volume", {})
        stack = whole[0]
        verdicts = {stack.header.series_uid: plugin.Verdict("image", True, "it is the first whole volume")}
        return plugin.Choice(plugin.Rating.COMPLETE, None, verdicts, {"image": stack})

    def load(self, models: Path | None, compute: plugin.Compute) -> BrightAnalyser:
        if models is None:
            raise plugin.UsageError("give this pipeline's bundle with --models")
        return BrightAnalyser(plugin.Bundle.open(models, "bright"), compute)

    def encoders(self) -> Mapping[str, plugin.Encoder[BrightFindings]]:
        return {"report": encode_report}

    def compare(self, baseline: BrightFindings, current: BrightFindings) -> list[plugin.Change]:
        before = baseline.volume_ml
        after = current.volume_ml
        same = before == after or (before and after and abs(after / before - 1) < 0.01)
        return [] if same else [plugin.Change("volume_ml", before, after)]

    def read_report(self, dataset: Dataset) -> BrightFindings | None:
        is_ours = dataset.SOPClassUID == EnhancedSRStorage
        return BrightFindings.model_validate_json(dataset.ContentSequence[0].TextValue) if is_ours else None

    def describe(self, findings: BrightFindings) -> list[str]:
        return [f"NOT ANALYSED: {findings.reason}" if findings.reason else f"Bright volume {findings.volume_ml} ml"]
