"""Analyses one study or exam, and writes its folder."""

import io
import tempfile
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from dicomnode.cohort.cases import BrokenCase, Case, ExamCase, StudyCase
from dicomnode.cohort.output_folder import OutputFolder
from dicomnode.cohort.records import RECORD_NAME, CaseIdentity, CaseOutcome, CaseRecord, Rows
from dicomnode.cohort.subject import Subject
from dicomnode.cohort.unlisted_outputs import unlisted_results
from dicomnode.errors import NodeError, describe_file_error
from dicomnode.imaging.files import read_studies
from dicomnode.imaging.image_files import write_volume
from dicomnode.imaging.study import Study
from dicomnode.imaging.volume import Volume
from dicomnode.pipeline import BaseFindings, Pipeline
from dicomnode.processing.processor import ProcessingRequest, Processor, Result

FINDINGS_NAME = "findings.json"


@dataclass(frozen=True)
class RunOptions:
    """What `run` is asked to make of a case."""

    request: ProcessingRequest
    masks: bool

    def with_request(self, **changes: Any) -> "RunOptions":
        """The same options, with some fields of the request changed."""
        return replace(self, request=replace(self.request, **changes))


def result_folder(path: Path, pipeline: Pipeline[Any]) -> OutputFolder:
    """The folder of one case's results."""
    return OutputFolder(path, "results", partial(unlisted_results, outputs=list(pipeline.outputs)))


def analyse_subject(processor: Processor, subject: Subject, request: ProcessingRequest) -> Result:
    """The result of a DICOM study, of an exam in image files, or of nothing readable."""
    if isinstance(subject, BrokenCase):
        return processor.refuse(subject.fault)
    if isinstance(subject, ExamCase):
        return processor.process_exam(subject.paths, request)
    return processor.process(subject, request)


def run_alone(processor: Processor, subject: Subject, options: RunOptions, folder: Path) -> BaseFindings:
    """Analyse a subject that is not part of a cohort, and write its results."""
    result = analyse_subject(processor, subject, options.request)
    files = _result_files(processor.pipeline, result, options.masks or isinstance(subject, ExamCase))
    result_folder(folder, processor.pipeline).replace(files)
    return result.findings


def run_in_cohort(processor: Processor, case: Case, options: RunOptions, folder: Path, key: str) -> CaseOutcome:
    """Analyse a case in a model process. Its record is written last, so a folder that has a record is whole."""
    identity = CaseIdentity(folder=case.name, source=case.source)
    is_final = options.request.refuse_with is None
    try:
        subject = _read(case) if isinstance(case, StudyCase) else case
        if isinstance(subject, Study):
            identity = identity_of(subject, case.name, case.source)
        result = analyse_subject(processor, subject, options.request)
    except OSError as error:
        result = processor.refuse(f"a file cannot be read ({describe_file_error(error)})")
        is_final = False
    findings = result.findings
    outcome = CaseOutcome(**identity.model_dump(), status=findings.status, reason=findings.reason)
    record = CaseRecord(key=key if is_final else None, shared=outcome, rows=_table_rows(processor.pipeline, findings))
    files = _result_files(processor.pipeline, result, options.masks or isinstance(case, ExamCase))
    files[RECORD_NAME] = record.model_dump_json().encode()
    result_folder(folder, processor.pipeline).replace(files)
    return outcome


def identity_of(study: Study, folder: str, source: str) -> CaseIdentity:
    """A study with several patients is listed under none of them."""
    header = study.series[0].header
    return CaseIdentity(
        folder=folder,
        source=source,
        accession_number=header.accession_number,
        patient_id=header.patient.id if study.patient_count == 1 else None,
        study_date=header.study_date,
        study_uid=study.uid,
    )


def _table_rows(pipeline: Pipeline[Any], findings: BaseFindings) -> Rows:
    """The pipeline's rows, with only the columns that the tables have."""
    rows: Rows = {}
    for table, listed in pipeline.table_rows(findings).items():
        columns = pipeline.table_columns[table]
        rows[table] = [{column: row[column] for column in columns if column in row} for row in listed]
    return rows


def _read(case: StudyCase) -> Study | BrokenCase:
    try:
        return read_studies(Path(case.source), case.files).with_studies().studies[0]
    except NodeError as error:
        return BrokenCase(case.name, case.source, str(error))


def _result_files(pipeline: Pipeline[Any], result: Result, with_masks: bool) -> dict[str, bytes]:
    """By file name. The findings come last."""
    files = {encoded.file_name: encoded.content for encoded in result.objects}
    summary = pipeline.summary(result.findings, 1)
    if summary:
        png = io.BytesIO()
        summary.save(png, "PNG", compress_level=1)
        files["summary.png"] = png.getvalue()
    if with_masks:
        for name, mask in pipeline.masks(result.findings).items():
            files[f"mask-{name}.nii.gz"] = _as_nifti(mask)
    files[FINDINGS_NAME] = result.findings.as_json().encode()
    return files


def _as_nifti(mask: Volume) -> bytes:
    """SimpleITK writes only to files."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "mask.nii.gz"
        write_volume(mask, path)
        return path.read_bytes()
