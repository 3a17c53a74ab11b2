"""`dicomnode run` on one study or exam, with what it prints."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dicomnode.cohort.cases import BrokenCase, ExamCase
from dicomnode.cohort.clinical_table import ClinicalTable
from dicomnode.cohort.one_case import RunOptions, identity_of, run_alone
from dicomnode.cohort.records import CaseIdentity
from dicomnode.cohort.subject import FoundSubject, check_b_value
from dicomnode.imaging.study import Study
from dicomnode.pipeline import Pipeline, Status
from dicomnode.processing.processor import Processor
from dicomnode.settings.model import Settings
from dicomnode.system.console import say, warn


@dataclass(frozen=True)
class RunJob:
    """One call of `dicomnode run`, with its arguments checked."""

    path: Path
    out: Path
    settings: Settings
    pipeline: Pipeline[Any]
    options: RunOptions
    table: ClinicalTable | None


def run_study(job: RunJob, found: FoundSubject) -> bool:
    """Analyse it, write its results, and print its findings. Returns whether it was analysed."""
    subject = found.subject
    options = job.options
    check_b_value(options.request.b_value, subject)
    if isinstance(subject, ExamCase):
        warn_of_unused_outputs(options)
    if job.table and not isinstance(subject, BrokenCase):
        (clinical,) = job.table.match([_identity(subject, job.path)]).clinical.values()
        options = options.with_request(clinical=clinical)
    processor = Processor(job.settings)
    warn(*(f"Skipped {line}" for line in found.unreadable))
    findings = run_alone(processor, subject, options, job.out)
    say(*job.pipeline.describe(findings), f"Written to {job.out}")
    return findings.status is Status.ANALYSED


def warn_of_unused_outputs(options: RunOptions) -> None:
    """For exams in image files, which have no headers to make DICOM objects from."""
    if options.request.outputs:
        warn("Image files give masks in place of DICOM objects, so --outputs has no effect.")


def _identity(subject: Study | ExamCase, path: Path) -> CaseIdentity:
    name = path.resolve().name
    if isinstance(subject, Study):
        return identity_of(subject, name, name)
    return CaseIdentity(folder=name, source=subject.source)
