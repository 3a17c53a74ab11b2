"""A second pipeline, which reports the mean signal of the first series. It knows only the node's own interface."""

import os
import time
from pathlib import Path
from typing import ClassVar

from pydantic import BaseModel
from pydicom.uid import BasicTextSRStorage, MRImageStorage

from dicomnode.choice import Choice, Rating, Verdict
from dicomnode.outputs import Output
from dicomnode.pipeline import Analyser, BaseFindings, Change, Pipeline, Status


class ToySettings(BaseModel):
    hold_while: Path | None = None


class ToyFindings(BaseFindings):
    mean: float | None = None


class ToyAnalyser(Analyser):
    fingerprint = "toy"

    def __init__(self, settings):
        self.hold_while = settings.hold_while

    def analyse(self, choice):
        stack = choice.inputs["image"]
        misbehaviour = stack.header.study_description
        if misbehaviour == "crash":
            os._exit(1)
        if misbehaviour == "raise":
            raise KeyError(stack.header.patient.name)
        if self.hold_while and self.hold_while.exists():
            self.hold_while.with_suffix(".reached").write_text(str(os.getppid()))
        while misbehaviour == "hang" or (self.hold_while and self.hold_while.exists()):
            time.sleep(0.05)
        return ToyFindings(status=Status.ANALYSED, mean=float(stack.read_volume().voxels.mean()))


def encode(findings, context):
    dataset = context.new_object("report", "SR")
    dataset.TextValue = findings.as_json()
    return [dataset]


class ToyPipeline(Pipeline):
    settings_type = ToySettings
    findings_type = ToyFindings
    outputs: ClassVar = {"report": Output((BasicTextSRStorage,), 9001, "AI toy (research)")}
    sop_classes = frozenset({MRImageStorage})

    def choose(self, study):
        verdicts = {one.header.series_uid: Verdict("any", one is study.series[0], "first") for one in study.series}
        return Choice(Rating.COMPLETE, None, verdicts, {"image": study.series[0].stacks[0]})

    def load(self, models, compute):
        return ToyAnalyser(self.settings)

    def encoders(self):
        return {"report": encode}

    def compare(self, baseline, current):
        return [] if baseline.mean == current.mean else [Change("mean", baseline.mean, current.mean)]

    def read_report(self, dataset):
        return ToyFindings.model_validate_json(dataset.TextValue)

    def describe(self, findings):
        return [f"Mean signal {findings.mean}"]
