"""`dicomnode run` on a cohort, with what it prints."""

from collections import Counter
from collections.abc import Iterable
from contextlib import closing

from rich.progress import Progress

from dicomnode.cli.run_study import RunJob, warn_of_unused_outputs
from dicomnode.clinical import Clinical
from dicomnode.cohort.cases import BrokenCase, Case, ExamCase
from dicomnode.cohort.catalogue import Catalogue, sort_file
from dicomnode.cohort.clinical_table import ClinicalTable, read_identity
from dicomnode.cohort.exams import find_exams
from dicomnode.cohort.records import CaseOutcome
from dicomnode.cohort.subject import B_VALUE_IS_FOR_FILES
from dicomnode.cohort.tables import CohortTables
from dicomnode.cohort.workers import WorkerPool
from dicomnode.errors import UsageError
from dicomnode.imaging.files import list_files
from dicomnode.pipeline import Status
from dicomnode.system.console import progress_bar, say, stderr, warn

_MOST_ROWS_NAMED = 20


def run_cohort(job: RunJob, processes: int | None) -> bool:
    """Analyse each case that is not yet done, and write the tables. Returns whether every case was analysed."""
    job.out.mkdir(parents=True, exist_ok=True)
    tables = CohortTables(job.out, job.pipeline.table_columns)
    statuses: Counter[Status] = Counter()
    unrecorded: dict[str, CaseOutcome] = {}
    with closing(WorkerPool(job.settings, processes)) as workers, progress_bar() as progress:
        cases = _find_cases(job, progress)
        clinical = _match_table(job.table, cases) if job.table else {}
        total = len(cases)
        finished_cases = workers.run(cases, job.options, clinical, job.out)
        for number, finished in enumerate(progress.track(finished_cases, total, description="Analysing"), 1):
            outcome = finished.outcome
            statuses[outcome.status] += 1
            if not finished.is_recorded:
                unrecorded[outcome.folder] = outcome
            if not finished.from_earlier_run and (outcome.reason or not stderr.is_terminal):
                warn(f"{number}/{total} {_describe(outcome)}")
    tables.write([case.name for case in cases], unrecorded)
    say(", ".join(f"{statuses[status]} {_in_words(status)}" for status in Status if statuses[status]))
    names = ", ".join(f"{name}.csv" for name in job.pipeline.table_columns)
    say(f"Written to {job.out}, with {names}, and the same as .xlsx. For research, not diagnosis.")
    return statuses.keys() == {Status.ANALYSED}


def _find_cases(job: RunJob, progress: Progress) -> Catalogue | list[ExamCase | BrokenCase]:
    task = progress.add_task("Finding studies", total=None)
    files = progress.track(list_files(job.path, leave_out=job.out), task_id=task)
    catalogue = Catalogue(map(sort_file, files), is_export=(job.path / "DICOMDIR").is_file())
    progress.remove_task(task)
    warn(*(f"Skipped {line}" for line in catalogue.damaged()))
    if not catalogue.has_studies:
        warn_of_unused_outputs(job.options)
        return find_exams(job.path, job.pipeline.volume_names, leave_out=job.out)
    if job.options.request.b_value is not None:
        raise UsageError(B_VALUE_IS_FOR_FILES)
    return catalogue


def _match_table(table: ClinicalTable, cases: Iterable[Case]) -> dict[str, Clinical]:
    identities = [read_identity(case) for case in cases]
    matched = table.match(identities)
    warn(f"The table gives values to {len(matched.clinical)} of {len(identities)} studies.")
    if matched.unmatched_rows:
        rows = ", ".join(map(str, matched.unmatched_rows[:_MOST_ROWS_NAMED]))
        more = " and more" if len(matched.unmatched_rows) > _MOST_ROWS_NAMED else ""
        warn(f"These rows name no study of the cohort: {rows}{more}.")
    return matched.clinical


def _in_words(status: Status) -> str:
    return status.replace("_", " ")


def _describe(outcome: CaseOutcome) -> str:
    name = outcome.folder if outcome.source == "." else outcome.source
    line = f"{name}: {_in_words(outcome.status)}"
    return f"{line}: {outcome.reason}" if outcome.reason else line
