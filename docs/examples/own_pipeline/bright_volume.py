"""A pipeline around one ONNX model that marks voxels. It reports their volume in an SR."""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

import highdicom as hd
from pydicom import Dataset
from pydicom.uid import EnhancedSRStorage, MRImageStorage

from dicomnode.bundle import Bundle
from dicomnode.choice import Choice, Rating, Verdict
from dicomnode.errors import UnusableImagesError, UsageError
from dicomnode.imaging.study import Study
from dicomnode.inference import Compute, load_networks
from dicomnode.outputs import Output
from dicomnode.pipeline import Analyser, BaseFindings, Change, Encoder, Pipeline, Status
from dicomnode.result_context import ResultContext

TITLE = hd.sr.CodedConcept("BRIGHT", "99EXAMPLE", "Bright volume, for research")


class BrightFindings(BaseFindings):
    volume_ml: float | None = None


class BrightAnalyser(Analyser[BrightFindings]):
    def __init__(self, bundle: Bundle, compute: Compute) -> None:
        self._bundle, self._network = bundle, load_networks(bundle, ["marker"], compute)["marker"]

    @property
    def fingerprint(self) -> str:
        return self._bundle.digest

    def analyse(self, choice: Choice) -> BrightFindings:
        if not choice.analysable:
            raise UnusableImagesError(choice.reason)
        image = choice.inputs["image"].read_volume()
        marked = self._network(image=image.voxels)["probability"] > 0.5
        return BrightFindings(status=Status.ANALYSED, volume_ml=round(marked.sum() * image.grid.voxel_ml, 2))


def encode_report(findings: BrightFindings, context: ResultContext) -> list[Dataset]:
    root = hd.sr.ContainerContentItem(TITLE)
    root.ContentSequence = [hd.sr.TextContentItem(TITLE, findings.model_dump_json(), "CONTAINS")]
    return [hd.sr.EnhancedSR([context.source(context.identity)], root, **context.naming("report"))]


class BrightPipeline(Pipeline[BrightFindings]):
    findings_type = BrightFindings
    sop_classes = frozenset({MRImageStorage})
    outputs: ClassVar = {"report": Output((EnhancedSRStorage,), 9101, "AI bright volume (research)")}

    def choose(self, study: Study) -> Choice:
        """The first series whose slices make a whole volume."""
        stack = next((one for series in study.series for one in series.stacks if not one.fault), None)
        if stack is None:
            return Choice(Rating.INSUFFICIENT, "no series makes a whole volume", {})
        verdicts = {stack.header.series_uid: Verdict("image", True, "it is the first whole volume")}
        return Choice(Rating.COMPLETE, None, verdicts, {"image": stack})

    def load(self, models: Path | None, compute: Compute) -> BrightAnalyser:
        if models is None:
            raise UsageError("give this pipeline's bundle with --models")
        return BrightAnalyser(Bundle.open(models), compute)

    def encoders(self) -> Mapping[str, Encoder[BrightFindings]]:
        return {"report": encode_report}

    def compare(self, baseline: BrightFindings, current: BrightFindings) -> list[Change]:
        before, after = baseline.volume_ml, current.volume_ml
        same = before == after or (before and after and abs(after / before - 1) < 0.01)
        return [] if same else [Change("volume_ml", before, after)]

    def read_report(self, dataset: Dataset) -> BrightFindings | None:
        is_ours = dataset.SOPClassUID == EnhancedSRStorage
        return BrightFindings.model_validate_json(dataset.ContentSequence[0].TextValue) if is_ours else None

    def describe(self, findings: BrightFindings) -> list[str]:
        return [f"NOT ANALYSED: {findings.reason}" if findings.reason else f"Bright volume {findings.volume_ml} ml"]
