"""A second pipeline, which reports the mean signal of the first series. It knows only the node's own interface."""

import os
import time
from pathlib import Path

from pydantic import BaseModel
from pydicom import FileMetaDataset
from pydicom.uid import BasicTextSRStorage, ExplicitVRLittleEndian, MRImageStorage

from dicomnode.choice import Choice, Rating, Verdict
from dicomnode.pipeline import BaseFindings, Change, Pipeline, Status


class ToySettings(BaseModel):
    hold_while: Path | None = None


class ToyFindings(BaseFindings):
    mean: float | None = None


class ToyAnalyser:
    fingerprint = "toy"

    def __init__(self, settings):
        self.hold_while = settings.hold_while

    def analyse(self, choice, clinical):
        stack = choice.inputs["image"]
        misbehaviour = stack.header.study_description
        if misbehaviour == "crash":
            os._exit(1)
        if misbehaviour == "raise":
            raise KeyError(stack.header.patient.name)
        if self.hold_while and self.hold_while.exists():
            self.hold_while.with_suffix(".reached").touch()
        while misbehaviour == "hang" or (self.hold_while and self.hold_while.exists()):
            time.sleep(0.05)
        return ToyFindings(status=Status.ANALYSED, mean=float(stack.read_volume().voxels.mean()))


def encode(findings, context):
    dataset = context.source(context.identity)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    dataset.SOPClassUID, dataset.Modality, dataset.SeriesDescription = BasicTextSRStorage, "SR", "Toy"
    dataset.SeriesInstanceUID, dataset.SOPInstanceUID = context.uid("series"), context.uid("report")
    dataset.Manufacturer, dataset.TextValue = context.equipment["manufacturer"], findings.as_json()
    return dataset


class ToyPipeline(Pipeline):
    settings_type = ToySettings
    findings_type = ToyFindings
    sop_classes = frozenset({MRImageStorage})

    def choose(self, study):
        verdicts = {one.header.series_uid: Verdict("any", one is study.series[0], "first") for one in study.series}
        return Choice(Rating.COMPLETE, None, verdicts, {"image": study.series[0].stacks[0]})

    def load(self, models, device):
        return ToyAnalyser(self.settings)

    def refusal(self, choice, status, reason):
        return ToyFindings(status=status, reason=reason)

    def encoders(self):
        return {"report": encode}

    def compare(self, baseline, current):
        return [] if baseline.mean == current.mean else [Change("mean", baseline.mean, current.mean)]

    def read_report(self, dataset):
        return ToyFindings.model_validate_json(dataset.TextValue)

    def describe(self, findings):
        return [f"Mean signal {findings.mean}"]

    def demo_study(self):
        return []
