"""The one path from a study to its result objects. `serve`, `run`, `replay` and `demo` all take it."""

import io
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydicom import Dataset

from dicomnode import __version__
from dicomnode.choice import Cause, Choice, Rating, decide
from dicomnode.clinical import Clinical
from dicomnode.errors import (
    INTERNAL_FAULT,
    DeviceFaultError,
    NodeError,
    UnusableImagesError,
    UsageError,
    where_it_failed,
)
from dicomnode.imaging.image_files import read_exam
from dicomnode.imaging.instance import Instance
from dicomnode.imaging.study import Study
from dicomnode.outputs import relabelled, selected
from dicomnode.pipeline import Analyser, BaseFindings, Pipeline, Status, load_pipeline
from dicomnode.result_context import Lineage, Reference, ResultContext, copied_digest
from dicomnode.settings.model import Settings
from dicomnode.system.content_key import content_key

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
    """An earlier analysis of the same images, to amend without running any model."""
    corrected: "Segmentation | None" = None
    """A reader's outlines from another program, which take the place of the models' own."""
    refuse_with: str | None = None
    """Skips the analysis, and reports the study as not analysed for this reason."""
    b_value: float | None = None
    """Of the high-b image of an exam in image files, in s/mm2."""


@dataclass(frozen=True)
class ResultObject:
    """One encoded DICOM object of a result."""

    output: str
    file_name: str
    reference: Reference
    content: bytes
    """A PS3.10 file."""


@dataclass(frozen=True)
class Result:
    """All that was made of one study."""

    choice: Choice
    analysis: BaseFindings
    """As the models left it."""
    findings: BaseFindings
    """The analysis with clinical values and the reader's report applied."""
    objects: list[ResultObject]


class Processor:
    """A pipeline with its models loaded."""

    def __init__(self, settings: Settings) -> None:
        from dicomnode.inference import Compute

        self.settings = settings
        self.pipeline: Pipeline[Any] = load_pipeline(settings.pipeline, settings.analysis)
        self.outputs = relabelled(self.pipeline.outputs, settings.series)
        self.analyser: Analyser[Any] = self.pipeline.load(settings.models, Compute(settings.device, settings.threads))

    @property
    def fingerprint(self) -> str:
        """Changes with anything that shapes a result, apart from the study and the request."""
        return content_key(__version__, self.analyser.fingerprint, self.pipeline.settings, self.outputs)

    def warm_up(self) -> None:
        """Load now what the first study would otherwise wait for."""
        self.analyser.warm_up()
        self.pipeline.encoders()

    def process(self, study: Study, request: ProcessingRequest | None = None) -> Result:
        """Choose the series, analyse them, apply what people have said, and encode the outputs.

        A fault in the program gives a report that the study was not analysed. A fault of the machine is raised.
        """
        request = request or ProcessingRequest()
        study = study.limited_to(self.pipeline.sop_classes)
        choice = decide(self.pipeline, study)
        try:
            analysis = request.analysis or self.find(choice, request.refuse_with)
            clinical = request.clinical
            if request.corrected and choice.inputs and choice.cause is not Cause.MIXED_PATIENTS:
                request.corrected.check_belongs_to(choice.identity(study).header)
                clinical = clinical.with_review(self.pipeline.review_from(analysis, request.corrected))
            return self._result(study, choice, analysis, clinical, request)
        except (NodeError, OSError):
            raise
        except Exception as error:  # noqa: BLE001 - a fault in one study must not stop the next, nor pass in silence
            log.error("Study %a: %s", study.uid, where_it_failed(error))
            refusal = self.pipeline.refusal(choice, Status.NOT_ANALYSED, _internal_fault(error))
            return self._result(study, choice, refusal, request.clinical, request)

    def process_exam(self, files: Mapping[str, Path], request: ProcessingRequest) -> Result:
        """As `process`, for image files by the names in `Pipeline.volume_names`. There are no objects to encode."""
        if request.refuse_with:
            return self.refuse(request.refuse_with)
        try:
            analysis = self.analyser.analyse_volumes(read_exam(files, b_value=request.b_value))
        except (DeviceFaultError, OSError):
            raise
        except NodeError as error:
            return self.refuse(str(error))
        except Exception as error:  # noqa: BLE001 - as in `process`
            log.error("%s", where_it_failed(error))
            return self.refuse(_internal_fault(error))
        clinical = request.clinical
        if request.corrected:
            clinical = clinical.with_review(self.pipeline.review_from(analysis, request.corrected))
        return Result(Choice(Rating.COMPLETE, None, {}), analysis, self.pipeline.amend(analysis, clinical), [])

    def refuse(self, reason: str) -> Result:
        """The result where there is no study at all, such as for a folder in which nothing is readable."""
        choice = Choice(Rating.INSUFFICIENT, reason, {})
        findings = self.pipeline.refusal(choice, Status.NOT_ANALYSED, reason)
        return Result(choice, findings, findings, [])

    def find(self, choice: Choice, refuse_with: str | None = None) -> BaseFindings:
        """Run the models on the chosen series, or give the findings of a refusal."""
        refusal = silent_refusal(self.pipeline, choice)
        if refusal:
            return refusal
        try:
            if refuse_with:
                raise UnusableImagesError(refuse_with)
            findings: BaseFindings = self.analyser.analyse(choice)
        except UnusableImagesError as error:
            findings = self.pipeline.refusal(choice, Status.NOT_ANALYSED, str(error))
        return findings

    def encode(
        self, study: Study, choice: Choice, findings: BaseFindings, request: ProcessingRequest
    ) -> list[ResultObject]:
        """The DICOM objects of the requested outputs, and of the outputs that those refer to."""
        requested = selected(self.outputs, request.outputs, "outputs")
        if not requested or findings.status is Status.IGNORED or choice.cause is Cause.MIXED_PATIENTS:
            return []
        identity = choice.identity(study)
        context = ResultContext(
            key=self._result_key(choice, identity, findings, request),
            choice=choice,
            identity=identity,
            lineage=request.lineage,
            outputs=self.outputs,
            analysed=findings.status is Status.ANALYSED,
            model_version=self.analyser.model_version,
        )
        referred_to = [needed for name in requested for needed in self.outputs[name].needs]
        encoders = self.pipeline.encoders()
        objects = []
        for name, output in self.outputs.items():
            if name not in requested and name not in referred_to:
                continue
            datasets = encoders[name](findings, context)
            context.written[name] = datasets
            for number, dataset in enumerate(datasets, 1):
                if output.series_number:
                    context.finish(dataset)
                stem = name if len(datasets) == 1 else f"{name}-{number:03d}"
                objects.append(ResultObject(name, f"{stem}.dcm", _reference(dataset), _as_file(dataset)))
        return objects

    def demo_study(self) -> Study | None:
        """The pipeline's own study, or None where it has none."""
        try:
            files = [_as_file(dataset) for dataset in self.pipeline.demo_study()]
        except UsageError:
            return None
        return Study.of(Instance.from_opener(partial(io.BytesIO, content)) for content in files)

    def _result(
        self, study: Study, choice: Choice, analysis: BaseFindings, clinical: Clinical, request: ProcessingRequest
    ) -> Result:
        findings = self.pipeline.amend(analysis, clinical)
        objects = self.encode(study, choice, findings, replace(request, clinical=clinical))
        return Result(choice, analysis, findings, objects)

    def _result_key(
        self, choice: Choice, identity: Instance, findings: BaseFindings, request: ProcessingRequest
    ) -> str:
        """Result UIDs come from this key, so it holds all that shapes the objects. The review holds drawn outlines."""
        inputs = {name: stack.digest for name, stack in choice.inputs.items()}
        images = (inputs, identity.digest, copied_digest(identity))
        return content_key(self.fingerprint, images, findings, request.clinical, request.lineage)


def silent_refusal(pipeline: Pipeline[Any], choice: Choice) -> BaseFindings | None:
    """The findings of a study for which no object is written, or None for any other study.

    With several patients, there is no chart that a report could safely join.
    """
    statuses = {Cause.OTHER_ANATOMY: Status.IGNORED, Cause.MIXED_PATIENTS: Status.NOT_ANALYSED}
    if choice.cause not in statuses:
        return None
    findings: BaseFindings = pipeline.refusal(choice, statuses[choice.cause], choice.reason or "")
    return findings


def _internal_fault(error: Exception) -> str:
    return f"{INTERNAL_FAULT} ({type(error).__name__})"


def _reference(dataset: Dataset) -> Reference:
    return Reference(str(dataset.SOPClassUID), str(dataset.SeriesInstanceUID), str(dataset.SOPInstanceUID))


def _as_file(dataset: Dataset) -> bytes:
    buffer = io.BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()
