"""The work of `dicomnode run`, on one study or on a cohort, with what it prints."""

from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dicomnode.clinical import Clinical, parse_values
from dicomnode.cohort.cases import BrokenCase, ExamCase
from dicomnode.cohort.catalogue import Catalogue, sort_file
from dicomnode.cohort.clinical_table import ClinicalTable, read_identity
from dicomnode.cohort.exams import find_exams
from dicomnode.cohort.one_case import RunOptions, identity_of, result_folder, run_alone
from dicomnode.cohort.records import CaseIdentity, CaseOutcome
from dicomnode.cohort.subject import B_VALUE_IS_FOR_FILES, FoundSubject, check_b_value, find_subject
from dicomnode.cohort.tables import CohortTables
from dicomnode.cohort.workers import WorkerPool
from dicomnode.errors import UsageError
from dicomnode.imaging.files import SeveralStudiesError, list_files
from dicomnode.imaging.segments import Segmentation, read_segmentation
from dicomnode.imaging.study import Study
from dicomnode.outputs import selected
from dicomnode.pipeline import Pipeline, Status, load_pipeline
from dicomnode.processing.processor import ProcessingRequest, Processor
from dicomnode.settings.model import Settings
from dicomnode.system.console import progress_bar, say, stderr, warn

if TYPE_CHECKING:
    from rich.progress import Progress

_MOST_ROWS_NAMED = 20


@dataclass(frozen=True)
class RunArguments:
    """The arguments of `dicomnode run` that are not settings."""

    path: Path
    out: Path
    outputs: str | None
    masks: bool
    clinical: dict[str, str]
    clinical_table: Path | None
    seg: Path | None
    b_value: float | None
    jobs: int | None


class FileRun:
    """One call of `dicomnode run`. Its arguments are checked before any image is read."""

    def __init__(self, arguments: RunArguments, settings: Settings) -> None:
        self._arguments = arguments
        self._settings = settings
        self._pipeline = load_pipeline(settings.pipeline, settings.analysis)
        fields = self._pipeline.clinical_fields
        check_b_value(arguments.b_value)
        request = ProcessingRequest(
            outputs=_output_names(self._pipeline, arguments.outputs),
            clinical=Clinical(values=parse_values(fields, arguments.clinical)),
            corrected=self._read_outlines(arguments.seg) if arguments.seg else None,
            b_value=arguments.b_value,
        )
        self._options = RunOptions(request, arguments.masks)
        self._table = ClinicalTable(arguments.clinical_table, fields) if arguments.clinical_table else None

    def run(self) -> bool:
        """Returns whether every study was analysed."""
        arguments = self._arguments
        try:
            found = find_subject(arguments.path, self._pipeline, leave_out=arguments.out)
        except SeveralStudiesError as error:
            if arguments.seg:
                raise UsageError(f"{error}, but --seg is for one") from error
            if arguments.clinical:
                raise UsageError(f"{error}, but --psa and --clinical are for one; use --clinical-table") from error
            return self._run_cohort()
        return self._run_alone(found)

    def _read_outlines(self, path: Path) -> Segmentation:
        out = self._arguments.out
        if not self._pipeline.takes_outlines:
            raise UsageError("--seg: this pipeline takes no corrected outlines")
        if path.resolve().parent == out.resolve() and path.name in result_folder(out, self._pipeline).own_files():
            raise UsageError(f"{path} would be overwritten; choose another --out")
        return read_segmentation(path)

    def _run_alone(self, found: FoundSubject) -> bool:
        subject = found.subject
        options = self._options
        check_b_value(self._arguments.b_value, subject)
        if isinstance(subject, ExamCase):
            self._warn_of_unused_outputs()
        if self._table and not isinstance(subject, BrokenCase):
            (clinical,) = self._table.match([self._identity_alone(subject)]).clinical.values()
            options = options.with_request(clinical=clinical)
        processor = Processor(self._settings)
        warn(*(f"Skipped {line}" for line in found.unreadable))
        findings = run_alone(processor, subject, options, self._arguments.out)
        say(*self._pipeline.describe(findings), f"Written to {self._arguments.out}")
        return findings.status is Status.ANALYSED

    def _identity_alone(self, subject: Study | ExamCase) -> CaseIdentity:
        given_name = self._arguments.path.resolve().name
        if isinstance(subject, Study):
            return identity_of(subject, given_name, given_name)
        return CaseIdentity(folder=given_name, source=subject.source)

    def _run_cohort(self) -> bool:
        out = self._arguments.out
        out.mkdir(parents=True, exist_ok=True)
        tables = CohortTables(out, self._pipeline.table_columns)
        statuses: Counter[Status] = Counter()
        unrecorded: dict[str, CaseOutcome] = {}
        with closing(WorkerPool(self._settings, self._arguments.jobs)) as workers, progress_bar() as progress:
            cases = self._find_cases(progress)
            clinical = self._match_table(map(read_identity, cases))
            total = len(cases)
            finished_cases = workers.run(cases, self._options, clinical, out)
            for number, finished in enumerate(progress.track(finished_cases, total, description="Analysing"), 1):
                outcome = finished.outcome
                statuses[outcome.status] += 1
                if not finished.is_recorded:
                    unrecorded[outcome.folder] = outcome
                if not finished.from_earlier_run and (outcome.reason or not stderr.is_terminal):
                    warn(f"{number}/{total} {_describe(outcome)}")
        tables.write([case.name for case in cases], unrecorded)
        say(", ".join(f"{statuses[status]} {_in_words(status)}" for status in Status if statuses[status]))
        names = ", ".join(f"{name}.csv" for name in self._pipeline.table_columns)
        say(f"Written to {out}, with {names}, and the same as .xlsx. For research, not diagnosis.")
        return statuses.keys() == {Status.ANALYSED}

    def _find_cases(self, progress: "Progress") -> Catalogue | list[ExamCase | BrokenCase]:
        path = self._arguments.path
        out = self._arguments.out
        task = progress.add_task("Finding studies", total=None)
        files = progress.track(list_files(path, leave_out=out), task_id=task)
        catalogue = Catalogue(map(sort_file, files), is_export=(path / "DICOMDIR").is_file())
        progress.remove_task(task)
        warn(*(f"Skipped {line}" for line in catalogue.damaged()))
        if not catalogue.has_studies:
            self._warn_of_unused_outputs()
            return find_exams(path, self._pipeline.volume_names, leave_out=out)
        if self._arguments.b_value is not None:
            raise UsageError(B_VALUE_IS_FOR_FILES)
        return catalogue

    def _match_table(self, cases: Iterable[CaseIdentity]) -> dict[str, Clinical]:
        if self._table is None:
            return {}
        identities = list(cases)
        matched = self._table.match(identities)
        warn(f"{self._arguments.clinical_table} gives values to {len(matched.clinical)} of {len(identities)} studies.")
        if matched.unmatched_rows:
            rows = ", ".join(map(str, matched.unmatched_rows[:_MOST_ROWS_NAMED]))
            more = " and more" if len(matched.unmatched_rows) > _MOST_ROWS_NAMED else ""
            warn(f"These rows name no study of the cohort: {rows}{more}.")
        return matched.clinical

    def _warn_of_unused_outputs(self) -> None:
        if self._arguments.outputs and self._options.request.outputs:
            warn("Image files give masks in place of DICOM objects, so --outputs has no effect.")


def _output_names(pipeline: Pipeline[Any], typed: str | None) -> list[str]:
    if not typed:
        return selected(pipeline.outputs, None, "--outputs")
    groups: dict[str, list[str]] = {"all": list(pipeline.outputs), "none": []}
    words = typed.lower().replace(",", " ").split()
    return selected(pipeline.outputs, [name for word in words for name in groups.get(word, [word])], "--outputs")


def _in_words(status: Status) -> str:
    return status.replace("_", " ")


def _describe(outcome: CaseOutcome) -> str:
    name = outcome.folder if outcome.source == "." else outcome.source
    line = f"{name}: {_in_words(outcome.status)}"
    return f"{line}: {outcome.reason}" if outcome.reason else line
