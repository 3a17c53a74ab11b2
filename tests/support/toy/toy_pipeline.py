"""A second pipeline, which reports the mean signal of the first series. It knows only the node's own interface."""

import os
import time
from pathlib import Path
from typing import ClassVar

from pydantic import BaseModel
from pydicom.uid import BasicTextSRStorage, MRImageStorage

from dicomnode.choice import Cause, Choice, Rating, Verdict
from dicomnode.clinical import NumberField
from dicomnode.outputs import Output
from dicomnode.pipeline import Analyser, BaseFindings, Change, Pipeline, Status
from dicomnode.review import Review, ReviewItem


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


WEIGHT = NumberField("weight_kg", "weight", "kg", 500, "80")


class FullToyFindings(ToyFindings):
    series_uid: str | None = None
    weight_kg: float | None = None
    reviewer: str | None = None
    rejected: tuple[str, ...] = ()


class FullToyAnalyser(ToyAnalyser):
    def analyse(self, choice):
        if choice.reason:
            return FullToyFindings(status=Status.NOT_ANALYSED, reason=choice.reason)
        series_uid = choice.inputs["image"].header.series_uid
        return FullToyFindings(**super().analyse(choice).model_dump(), series_uid=series_uid)


def encode_pages(findings, context):
    return [context.new_object("pages", "SR", number) for number in (1, 2, 3)]


class FullToyPipeline(ToyPipeline):
    """Adds what the node's own tests need: refusals, unused series, a review, and an output of several objects."""

    findings_type = FullToyFindings
    clinical_fields = (WEIGHT,)
    outputs: ClassVar = ToyPipeline.outputs | {"pages": Output((BasicTextSRStorage,), 9002, "AI toy pages (research)")}

    def choose(self, study):
        usable = [series for series in study.series if series.header.series_description != "localizer"]
        verdicts = {series.header.series_uid: Verdict("any", series in usable[:1], "first") for series in study.series}
        if study.series[0].header.body_part == "KNEE":
            return Choice(Rating.NOT_MINE, "it is a knee", verdicts)
        if not usable or len(usable[0].instances) < 2:
            return Choice(Rating.INSUFFICIENT, "too few images", verdicts)
        inputs = {"image": usable[0].stacks[0]}
        if "removed" in usable[0].header.clinical_text:
            return Choice(Rating.COMPLETE, "the organ was removed", verdicts, inputs, cause=Cause.ORGAN_REMOVED)
        return Choice(Rating.COMPLETE, None, verdicts, inputs)

    def load(self, models, compute):
        return FullToyAnalyser(self.settings)

    def encoders(self):
        return {"report": encode, "pages": encode_pages}

    def review_items(self, findings):
        return [ReviewItem(key="signal", text="Signal", facts={"category": 3})] if findings.mean else []

    def amend(self, findings, clinical):
        review = clinical.review or Review()
        if review.reviewer == "raise" and findings.mean:
            raise KeyError(review.reviewer)
        stated = {"weight_kg": clinical.number(WEIGHT), "reviewer": review.reviewer, "rejected": review.rejected}
        return findings.model_copy(update=stated)
