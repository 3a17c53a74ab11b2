"""A result on disk. Its folder appears whole or not at all, and never changes."""

import hashlib
import json
import secrets
import shutil
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dicomnode.errors import NodeError
from dicomnode.imaging.study import Study
from dicomnode.node.routing import WEBHOOK_OUTPUT
from dicomnode.node.storage.durable import sync_folder, write_files
from dicomnode.node.storage.spooled import Spooled, readable
from dicomnode.pipeline import Pipeline
from dicomnode.processing.processor import ProcessingRequest
from dicomnode.processing.report_text import report_text

if TYPE_CHECKING:
    from dicomnode.processing.processor import Processor, Result

MANIFEST, ANALYSIS, REPORT = "manifest.json", "analysis.bin", "report.json"
UNFINISHED_PREFIX = "unfinished-"

Manifest = dict[str, Any]


class UnworkableError(NodeError):
    """Trying again would change nothing."""


@dataclass(frozen=True)
class Request:
    objects: list[Spooled]
    order: ProcessingRequest
    folder: Path
    amends: Path | None = None


def read_manifest(folder: Path) -> Manifest:
    return dict(json.loads((folder / MANIFEST).read_bytes()))


def read_analysis(pipeline: Pipeline[Any], folder: Path) -> Any:
    return pipeline.restore((folder / ANALYSIS).read_bytes())


def make_result(processor: "Processor", request: Request) -> Manifest:
    """Runs in the child. If the folder exists, a run that was cut off had got that far."""
    if request.folder.exists():
        return read_manifest(request.folder)
    if missing := next((one.entry.path for one in request.objects if not one.entry.path.exists()), None):
        if not missing.parent.is_dir():
            raise NodeError(f"{missing.parent} is missing; is the data folder mounted?")
        raise UnworkableError(f"the spool file {missing.name} is missing; send the study again")
    instances = [instance for _, instance in readable(request.objects)]
    if not instances:
        raise UnworkableError("none of its images is left")
    study, order = Study.of(instances), request.order
    if request.amends:
        order = replace(order, analysis=read_analysis(processor.pipeline, request.amends))
        if _inputs_digest(processor.pipeline.choose(study)) != read_manifest(request.amends)["inputs"]:
            raise UnworkableError("the settings now choose other series than were analysed; rerun the study")
    result = processor.process(study, order)
    manifest = _manifest(study, result, order, processor.pipeline.describe(result.findings)[0])
    contents = {one.file_name: one.content for one in result.objects} | {
        "findings.json": result.findings.as_json().encode(),
        ANALYSIS: processor.pipeline.save(result.analysis),
        REPORT: json.dumps(_report(processor, study, result, order, manifest), indent=2).encode(),
        MANIFEST: json.dumps(manifest).encode(),
    }
    _write_whole(request.folder, contents)
    return read_manifest(request.folder)


def _inputs_digest(choice: Any) -> str:
    return hashlib.sha256(repr([one.header.sop_instance_uid for one in choice.instances]).encode()).hexdigest()


def _manifest(study: Study, result: "Result", order: ProcessingRequest, impression: str) -> Manifest:
    header = result.choice.identity(study).header
    files: dict[str, list[dict[str, Any]]] = {WEBHOOK_OUTPUT: [{"name": REPORT, "series_uid": None}]}
    for one in result.objects:
        files.setdefault(one.output, []).append({"name": one.file_name} | asdict(one.reference))
    return {
        "status": result.findings.status,
        "reason": result.findings.reason,
        "impression": impression,
        "mixed_patients": study.patient_count > 1,
        "set_aside": order.refuse_with is not None,
        "accession_number": header.accession_number,
        "patient_id": header.patient.id,
        "patient_name": header.patient.name,
        "inputs": _inputs_digest(result.choice),
        "files": files,
    }


def _report(
    processor: "Processor", study: Study, result: "Result", order: ProcessingRequest, manifest: Manifest
) -> dict[str, Any]:
    """What the page shows for copying, and what a webhook gets."""
    return {
        "format_version": 1,
        "study_uid": study.uid,
        **{key: manifest[key] for key in ("accession_number", "patient_id", "patient_name", "status")},
        "revision": order.lineage.revision,
        "text": report_text(processor.pipeline, result.findings, processor.settings.report_template),
        "findings": result.findings.model_dump(mode="json"),
    }


def _write_whole(folder: Path, contents: dict[str, bytes]) -> None:
    unfinished = folder.with_name(f"{UNFINISHED_PREFIX}{secrets.token_hex(8)}")
    try:
        write_files(unfinished, contents)
        unfinished.rename(folder)
    except OSError:
        shutil.rmtree(unfinished, ignore_errors=True)
        # A worker that was taken for dead may have finished the same result first.
        if not folder.exists():
            raise
    sync_folder(folder.parent)
