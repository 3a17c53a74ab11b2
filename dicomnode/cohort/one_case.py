"""Analyses one study or exam, and writes its folder."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dicomnode.cohort.cases import Case
from dicomnode.errors import NodeError
from dicomnode.imaging.files import read_studies
from dicomnode.imaging.image_files import read_volume, write_volume
from dicomnode.imaging.study import Study
from dicomnode.pipeline import BaseFindings
from dicomnode.processing.processor import ProcessingRequest, Processor, ResultObject

RECORD = "study.json"
IDENTITY_COLUMNS = ("folder", "source", "accession_number", "patient_id", "study_date", "study_uid")


@dataclass(frozen=True)
class RunOptions:
    order: ProcessingRequest
    masks: bool


def _analyse_exam(processor: Processor, case: Case, order: ProcessingRequest) -> Any:
    try:
        if case.fault:
            raise NodeError(case.fault)
        volumes = {name: read_volume(Path(file.path)) for name, file in case.volumes.items()}
        volumes = {name: one.with_voxels(one.voxels.astype("f4")) for name, one in volumes.items()}
        return processor.pipeline.amend(processor.analyser.analyse_volumes(volumes), order.clinical)
    except NodeError as error:
        return processor.without_study(str(error))


def analyse_subject(
    processor: Processor, subject: Study | Case, order: ProcessingRequest
) -> tuple[BaseFindings, list[ResultObject]]:
    if isinstance(subject, Case):
        return _analyse_exam(processor, subject, order), []
    result = processor.process(subject, order)
    return result.findings, result.objects


def run_one(processor: Processor, subject: Study | Case, wishes: RunOptions, folder: Path) -> BaseFindings:
    findings, objects = analyse_subject(processor, subject, wishes.order)
    _write(processor, findings, objects, wishes.masks or isinstance(subject, Case), folder)
    return findings


def run_in_cohort(processor: Processor, case: Case, wishes: RunOptions, folder: Path, key: str | None) -> None:
    """Runs in a child. The record comes last, so a folder that has one is whole."""
    (folder / RECORD).unlink(missing_ok=True)
    subject: Study | Case = replace(case, fault=case.fault or wishes.order.refuse_with)
    identity = {"folder": case.name, "source": case.source}
    if case.files:
        try:
            subject = read_studies(Path(case.source), case.files).with_studies().studies[0]
            header = subject.series[0].header
            identity |= {
                "accession_number": header.accession_number,
                "study_date": header.study_date,
                "study_uid": subject.uid,
            }
            identity |= {"patient_id": header.patient.id} if subject.patient_count == 1 else {}
        except NodeError as error:
            subject = replace(case, fault=str(error))
    findings = run_one(processor, subject, wishes, folder)
    rows = processor.pipeline.table_rows(findings)
    write_record(folder, key, identity | {"status": findings.status, "reason": findings.reason}, rows)


def write_record(folder: Path, key: str | None, shared: dict[str, Any], rows: Any) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    unfinished = folder / f"{RECORD}.part"
    unfinished.write_text(json.dumps({"key": key, "shared": shared, "rows": rows}), encoding="utf-8")
    unfinished.replace(folder / RECORD)


def read_record(folder: Path) -> Any:
    try:
        return json.loads((folder / RECORD).read_bytes())
    except (FileNotFoundError, ValueError):
        return None


def is_output(name: str, outputs: Sequence[str]) -> bool:
    return bool(
        re.fullmatch(
            rf"(?:{'|'.join(map(re.escape, outputs))})(?:-\d+)?\.dcm|summary\.png|mask-\w+\.nii\.gz|findings\.json",
            name,
        )
    )


def _write(
    processor: Processor, findings: BaseFindings, objects: list[ResultObject], masks: bool, folder: Path
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    # An earlier run's SEG must not be left beside this run's refusal.
    was_ours = (folder / "findings.json").exists()
    for earlier in [path for path in folder.iterdir() if is_output(path.name, list(processor.outputs))]:
        if was_ours or not earlier.name.startswith("mask-"):
            earlier.unlink()
    for one in objects:
        (folder / one.file_name).write_bytes(one.content)
    if picture := processor.pipeline.summary(findings, 1):
        picture.save(folder / "summary.png", compress_level=1)
    for name, mask in processor.pipeline.masks(findings).items() if masks else ():
        write_volume(mask, folder / f"mask-{name}.nii.gz")
    (folder / "findings.json").write_text(findings.as_json(), encoding="utf-8")
