"""Makes one result and writes its folder. This runs in the model process, which needs no database."""

import hashlib
import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from dicomnode.choice import Choice, decide
from dicomnode.errors import NodeError, UsageError
from dicomnode.imaging.study import Study
from dicomnode.node.storage import result_folder
from dicomnode.node.storage.manifest import WEBHOOK_OUTPUT, DecidedItem, Manifest, ResultFile, digest_of_uids
from dicomnode.node.storage.result_folder import ANALYSIS, FINDINGS, REPORT, LostResultError, ResultFolder
from dicomnode.node.storage.spool import SpoolDamagedError
from dicomnode.node.storage.spooled import Spooled
from dicomnode.processing.processor import ProcessingRequest
from dicomnode.processing.report_text import report_text

if TYPE_CHECKING:
    from dicomnode.processing.processor import Processor, Result

_NOTHING_TO_DECIDE = DecidedItem(item="nothing_to_decide", decision="released")


class UnworkableError(NodeError):
    """Trying again would change nothing."""


@dataclass(frozen=True)
class ResultRequest:
    """All that the model process needs to make a result."""

    key: str
    folder: Path
    images: list[Spooled]
    processing: ProcessingRequest
    amends: ResultFolder | None = None


def make_result(processor: "Processor", request: ResultRequest) -> Manifest:
    """It can run again after a kill. Raises UnworkableError where a person or a resend has to help."""
    if manifest := result_folder.finished_before(request.folder, request.key):
        return manifest
    if not request.folder.parent.is_dir():
        raise NodeError(f"{request.folder.parent} is missing; is the data folder mounted?")
    if not request.images:
        raise UnworkableError("none of its images is left")
    try:
        study = Study.of(image.instance() for image in request.images)
        if request.amends:
            result = _amend(processor, study, request.processing, request.amends)
        else:
            result = processor.process(study, request.processing)
    except SpoolDamagedError as error:
        raise UnworkableError(f"{error}; send the study again") from error
    except (LostResultError, UsageError) as error:
        raise UnworkableError(str(error)) from error

    contents = {made.file_name: made.content for made in result.objects}
    contents[FINDINGS] = result.findings.as_json().encode()
    contents[ANALYSIS] = processor.pipeline.save(result.analysis)
    contents[REPORT] = _report(processor, study, result, request.processing)
    manifest = _manifest(processor, study, result, request, contents)
    return result_folder.write_whole(request.folder, manifest, contents)


def _amend(processor: "Processor", study: Study, processing: ProcessingRequest, amended: ResultFolder) -> "Result":
    if _digest_of_inputs(decide(processor.pipeline, study)) != amended.manifest.inputs:
        raise UnworkableError("the settings now choose other series than were analysed; rerun the study")
    analysis = amended.analysis(processor.pipeline)
    result = processor.process(study, replace(processing, analysis=analysis))
    # After an internal error the processor reports "not analysed". That must never pass for a reader's report.
    if result.analysis is not analysis:
        raise UnworkableError(result.analysis.reason or "the report could not be written")
    return result


def _digest_of_inputs(choice: Choice) -> str:
    return digest_of_uids(instance.header.sop_instance_uid for instance in choice.instances)


def _manifest(
    processor: "Processor", study: Study, result: "Result", request: ResultRequest, contents: dict[str, bytes]
) -> Manifest:
    header = result.choice.identity(study).header
    files = {WEBHOOK_OUTPUT: [ResultFile(name=REPORT)]}
    for made in result.objects:
        files.setdefault(made.output, []).append(ResultFile(name=made.file_name, **vars(made.reference)))
    return Manifest(
        result_key=request.key,
        status=result.findings.status,
        reason=result.findings.reason,
        impression=processor.pipeline.describe(result.findings)[0],
        set_aside=request.amends.manifest.set_aside if request.amends else request.processing.refuse_with is not None,
        accession_number=header.accession_number,
        patient_id=header.patient.id,
        patient_name=header.patient.name,
        inputs=_digest_of_inputs(result.choice),
        files=files,
        checksums={name: result_folder.checksum(content) for name, content in contents.items()},
        analysis_digest=hashlib.sha256(result.analysis.as_json().encode()).hexdigest(),
        decisions=_decisions(processor, result, request.processing),
    )


def _decisions(processor: "Processor", result: "Result", processing: ProcessingRequest) -> tuple[DecidedItem, ...]:
    if processing.clinical.review is None:
        return ()
    decided = tuple(
        DecidedItem(item=decision.item, decision=decision.outcome, models=decision.models, facts=dict(decision.facts))
        for decision in processor.pipeline.decisions(result.analysis, processing.clinical)
    )
    models = processor.pipeline.model_version(result.analysis)
    return decided or (_NOTHING_TO_DECIDE.model_copy(update={"models": models}),)


def _report(processor: "Processor", study: Study, result: "Result", processing: ProcessingRequest) -> bytes:
    """What the page shows for copying, and what a webhook gets."""
    header = result.choice.identity(study).header
    report = {
        "format_version": 1,
        "study_uid": study.uid,
        "accession_number": header.accession_number,
        "patient_id": header.patient.id,
        "patient_name": header.patient.name,
        "status": result.findings.status,
        "revision": processing.lineage.revision,
        "text": report_text(processor.pipeline, result.findings, processor.settings.report_template),
        "findings": result.findings.model_dump(mode="json"),
    }
    return json.dumps(report, indent=2).encode()
