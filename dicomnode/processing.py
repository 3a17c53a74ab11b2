"""The one path from a study to its result objects. `serve`, `run`, `replay` and `demo` all take it."""

import hashlib
import io
import logging
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dicomnode import __version__
from dicomnode.choice import Choice, Rating
from dicomnode.errors import UnusableImagesError
from dicomnode.imaging.header import content_digest
from dicomnode.imaging.study import Study
from dicomnode.pipeline import BaseFindings, Clinical, Pipeline, Status, load_pipeline
from dicomnode.result_context import Lineage, Reference, ResultContext
from dicomnode.settings import Settings

MIXED_PATIENTS = "the images carry more than one patient identity"
INTERNAL_FAULT = "the analysis failed with an internal error"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ResultObject:
    output: str
    reference: Reference
    content: bytes
    """A PS3.10 file."""


@dataclass(frozen=True)
class Result:
    findings: BaseFindings
    objects: list[ResultObject]


def where_it_failed(error: BaseException) -> str:
    """The type and the place of an exception, without its text, which could quote a header."""
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    return f"{type(error).__name__} at " + " > ".join(f"{Path(f.filename).name}:{f.lineno}" for f in frames)


class Processor:
    def __init__(self, settings: Settings) -> None:
        self.pipeline: Pipeline[Any] = load_pipeline(settings.pipeline, settings.analysis)
        self.analyser = self.pipeline.load(settings.models, settings.device)

    def process(self, study: Study, lineage: Lineage | None = None, refuse_with: str | None = None) -> Result:
        """`refuse_with` skips the analysis, and reports the study as not analysed for that reason."""
        study = study.limited_to(self.pipeline.sop_classes)
        choice = self.pipeline.choose(study)
        clinical, lineage = Clinical(), lineage or Lineage()
        try:
            if refuse_with:
                findings = self.pipeline.refusal(choice, Status.NOT_ANALYSED, refuse_with)
            else:
                findings = self.find(study, choice, clinical)
            return Result(findings, self.encode(study, choice, findings, clinical, lineage))
        except Exception as error:  # noqa: BLE001 - a fault in one study must not stop the next, nor pass in silence
            log.error("Study %a: %s", study.uid, where_it_failed(error))
            findings = self.pipeline.refusal(choice, Status.NOT_ANALYSED, f"{INTERNAL_FAULT} ({type(error).__name__})")
            return Result(findings, self.encode(study, choice, findings, clinical, lineage))

    def nothing_readable(self) -> Result:
        reason = "there is no readable DICOM file"
        return Result(self.pipeline.refusal(Choice(Rating.INSUFFICIENT, reason, {}), Status.NOT_ANALYSED, reason), [])

    def find(self, study: Study, choice: Choice, clinical: Clinical) -> Any:
        if study.patient_count > 1:
            return self.pipeline.refusal(choice, Status.NOT_ANALYSED, MIXED_PATIENTS)
        if choice.rating is Rating.NOT_MINE:
            return self.pipeline.refusal(choice, Status.IGNORED, choice.reason or "")
        try:
            return self.analyser.analyse(choice, clinical)
        except UnusableImagesError as error:
            return self.pipeline.refusal(choice, Status.NOT_ANALYSED, str(error))

    def encode(
        self, study: Study, choice: Choice, findings: BaseFindings, clinical: Clinical, lineage: Lineage
    ) -> list[ResultObject]:
        # With several patients there is no chart that a report could safely join.
        if findings.status is Status.IGNORED or study.patient_count > 1:
            return []
        identity = next(iter(choice.inputs.values())).instances[0] if choice.inputs else study.instances[0]
        shaping = [__version__, self.analyser.fingerprint, self.pipeline.settings.model_dump_json(), findings.reason]
        shaping += [
            repr(choice.notes),
            repr(clinical),
            repr(lineage),
            content_digest(identity.read_header(), identity.header),
        ]
        shaping += [stack.digest for _, stack in sorted(choice.inputs.items())]
        context = ResultContext(hashlib.sha256(repr(shaping).encode()).hexdigest(), choice, identity, lineage)
        objects = []
        for output, encoder in self.pipeline.encoders().items():
            if (dataset := encoder(findings, context)) is not None:
                context.written[output] = dataset
                context.keep_character_set(dataset)
                buffer = io.BytesIO()
                dataset.save_as(buffer, enforce_file_format=True)
                reference = Reference(dataset.SOPClassUID, dataset.SeriesInstanceUID, dataset.SOPInstanceUID)
                objects.append(ResultObject(output, reference, buffer.getvalue()))
        return objects
