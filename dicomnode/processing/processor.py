"""The one path from a study to its result objects. `serve`, `run`, `replay` and `demo` all take it."""

import hashlib
import io
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from pydicom import Dataset
from pydicom.uid import SegmentationStorage

from dicomnode import __version__
from dicomnode.choice import Choice, Rating
from dicomnode.clinical import Clinical
from dicomnode.errors import INTERNAL_FAULT, MIXED_PATIENTS, NodeError, UnusableImagesError, UsageError, where_it_failed
from dicomnode.imaging.header import content_digest
from dicomnode.imaging.instance import Instance
from dicomnode.imaging.study import Study
from dicomnode.outputs import relabelled, selected
from dicomnode.pipeline import BaseFindings, Pipeline, Status, load_pipeline
from dicomnode.result_context import Lineage, Reference, ResultContext
from dicomnode.settings.model import Settings

if TYPE_CHECKING:
    from dicomnode.imaging.segments import Segmentation

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ProcessingRequest:
    """What is asked for, beside the study."""

    outputs: Sequence[str] | None = None
    """None means the pipeline's defaults."""
    clinical: Clinical = field(default_factory=Clinical)
    lineage: Lineage = field(default_factory=Lineage)
    analysis: BaseFindings | None = None
    """An earlier one of the same images, to amend without running any model."""
    corrected: "Segmentation | None" = None
    refuse_with: str | None = None
    """Skips the analysis, and reports the study as not analysed for this reason."""


@dataclass(frozen=True)
class ResultObject:
    output: str
    file_name: str
    reference: Reference
    content: bytes
    """A PS3.10 file."""


@dataclass(frozen=True)
class Result:
    choice: Choice
    analysis: BaseFindings
    """As the models left it."""
    findings: BaseFindings
    objects: list[ResultObject]


class Processor:
    def __init__(self, settings: Settings) -> None:
        from dicomnode.inference import Compute

        self.settings = settings
        self.pipeline: Pipeline[Any] = load_pipeline(settings.pipeline, settings.analysis)
        self.outputs = relabelled(self.pipeline.outputs, settings.series)
        self.analyser = self.pipeline.load(settings.models, Compute(settings.device, settings.threads))

    @property
    def fingerprint(self) -> str:
        """Changes with anything but the study and the order that shapes a result."""
        return repr((__version__, self.analyser.fingerprint, self.pipeline.settings.model_dump_json(), self.outputs))

    def process(self, study: Study, order: ProcessingRequest | None = None) -> Result:
        study, order = study.limited_to(self.pipeline.sop_classes), order or ProcessingRequest()
        choice = self.pipeline.choose(study)
        try:
            return self._result(study, choice, order.analysis or self.find(study, choice, order), order)
        except NodeError:
            raise
        except Exception as error:  # noqa: BLE001 - a fault in one study must not stop the next, nor pass in silence
            log.error("Study %a: %s", study.uid, where_it_failed(error))
            refusal = self.pipeline.refusal(choice, Status.NOT_ANALYSED, f"{INTERNAL_FAULT} ({type(error).__name__})")
            return self._result(study, choice, refusal, order)

    def warm_up(self) -> None:
        """Loads now what the first study would otherwise wait for."""
        from highdicom._standard_utils import is_attribute_in_iod

        self.analyser.warm_up()
        self.pipeline.encoders()
        is_attribute_in_iod("ContentDate", SegmentationStorage)  # Reads its tables of the standard.

    def demo_study(self) -> Study | None:
        """None where the pipeline has none."""
        try:
            files = [_as_file(dataset, "", "").content for dataset in self.pipeline.demo_study()]
        except UsageError:
            return None
        return Study.of(Instance.from_opener(partial(io.BytesIO, content)) for content in files)

    def without_study(self, reason: str) -> Any:
        return self.pipeline.refusal(Choice(Rating.INSUFFICIENT, reason, {}), Status.NOT_ANALYSED, reason)

    def find(self, study: Study, choice: Choice, order: ProcessingRequest) -> Any:
        if refusal := MIXED_PATIENTS if study.patient_count > 1 else order.refuse_with:
            return self.pipeline.refusal(choice, Status.NOT_ANALYSED, refusal)
        if choice.rating is Rating.NOT_MINE:
            return self.pipeline.refusal(choice, Status.IGNORED, choice.reason or "")
        try:
            if order.corrected and choice.inputs:
                order.corrected.check_belongs_to(choice.identity(study).header)
                return self.analyser.analyse_corrected(choice, order.corrected.segments)
            return self.analyser.analyse(choice)
        except UnusableImagesError as error:
            return self.pipeline.refusal(choice, Status.NOT_ANALYSED, str(error))

    def _result(self, study: Study, choice: Choice, analysis: BaseFindings, order: ProcessingRequest) -> Result:
        findings = self.pipeline.amend(analysis, order.clinical)
        return Result(choice, analysis, findings, self.encode(study, choice, findings, order))

    def encode(
        self, study: Study, choice: Choice, findings: BaseFindings, order: ProcessingRequest
    ) -> list[ResultObject]:
        names = selected(self.outputs, order.outputs, "outputs")
        # With several patients there is no chart that a report could safely join.
        if findings.status is Status.IGNORED or study.patient_count > 1 or not names:
            return []
        identity = choice.identity(study)
        shaping = [self.fingerprint, findings.as_json(), repr(order.clinical), repr(order.lineage)]
        shaping += [content_digest(identity.read_header(), identity.header)]
        shaping += [stack.digest for _, stack in sorted(choice.inputs.items())]
        shaping += [order.corrected.header.sop_instance_uid] if order.corrected else []
        key, analysed = hashlib.sha256(repr(shaping).encode()).hexdigest(), findings.status is Status.ANALYSED
        context = ResultContext(key, choice, identity, order.lineage, self.outputs, analysed)
        needed = {*names, *(other for name in names for other in self.outputs[name].needs)}
        encoders, objects = self.pipeline.encoders(), []
        reviewer = order.clinical.review.reviewer if order.clinical.review else ""
        for output in (name for name in self.outputs if name in needed):
            context.written[output] = datasets = encoders[output](findings, context)
            for number, dataset in enumerate(datasets, 1):
                if self.outputs[output].series_number:
                    context.finish(dataset, reviewer)
                objects.append(_as_file(dataset, output, output if len(datasets) == 1 else f"{output}-{number:03d}"))
        return objects


def _as_file(dataset: Dataset, output: str, stem: str) -> ResultObject:
    buffer = io.BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    reference = Reference(str(dataset.SOPClassUID), str(dataset.SeriesInstanceUID), str(dataset.SOPInstanceUID))
    return ResultObject(output, f"{stem}.dcm", reference, buffer.getvalue())
