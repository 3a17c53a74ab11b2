"""`dicomnode run`."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dicomnode.cli.options import Config, Device, Exit, Models
from dicomnode.errors import UsageError
from dicomnode.system.console import progress_bar, say, stderr, warn

if TYPE_CHECKING:
    from dicomnode.cohort.cases import Case
    from dicomnode.cohort.one_case import RunOptions
    from dicomnode.pipeline import Pipeline
    from dicomnode.settings.model import Settings


def run(
    study: Annotated[Path, typer.Argument(metavar="STUDY", help="A folder or zip: DICOM, or exams in NIfTI or MHA.")],
    out: Annotated[Path, typer.Option(help="Where findings.json and the other results go.", file_okay=False)],
    outputs: Annotated[
        str | None,
        typer.Option(metavar="NAME,...", help="The DICOM outputs, or all or none.", show_default="the usual"),
    ] = None,
    masks: Annotated[bool, typer.Option("--masks", "--nifti", help="Also write the masks as NIfTI.")] = False,
    psa: Annotated[str | None, typer.Option(metavar="NG/ML", help="The patient's PSA, for its density.")] = None,
    seg: Annotated[Path | None, typer.Option(help="A SEG that a reader corrected. Its outlines are measured.")] = None,
    jobs: Annotated[int | None, typer.Option(min=1, max=64, help="Studies at once.", show_default="one a core")] = None,
    config: Config = None,
    models: Models = None,
    device: Device = None,
) -> None:
    """Analyse a study, with no network. Many studies give a subfolder each and three tables, and the run resumes."""
    from dicomnode.api import only_subject
    from dicomnode.clinical import Clinical, parse_psa
    from dicomnode.cohort.cases import Case
    from dicomnode.cohort.one_case import RunOptions, is_output, run_one
    from dicomnode.imaging.files import SeveralStudiesError
    from dicomnode.imaging.segments import read_segmentation
    from dicomnode.outputs import selected
    from dicomnode.pipeline import Status, load_pipeline
    from dicomnode.processing.processor import ProcessingRequest, Processor
    from dicomnode.settings.model import load_settings

    settings = load_settings(config, models=models, device=device)
    pipeline = load_pipeline(settings.pipeline, settings.analysis)
    listed = outputs.lower().replace(",", " ").split() if outputs else None
    groups: dict[str, list[str]] = {"all": list(pipeline.outputs), "none": []}
    names = selected(
        pipeline.outputs, listed and [one for name in listed for one in groups.get(name, [name])], "--outputs"
    )
    if seg and seg.resolve().parent == out.resolve() and is_output(seg.name, list(pipeline.outputs)):
        raise UsageError(f"{seg} would be overwritten; choose another --out")
    order = ProcessingRequest(
        names, Clinical(psa_ng_ml=parse_psa(psa or "")), corrected=read_segmentation(seg) if seg else None
    )
    wishes = RunOptions(order, masks)
    try:
        subject, unreadable = only_subject(study, pipeline, out)
    except SeveralStudiesError as error:
        if psa or seg:
            raise UsageError(f"{error}, but --psa and --seg are for one") from error
        analysed = _run_cohort(study, out, settings, pipeline, wishes, jobs)
    else:
        if seg and isinstance(subject, Case):
            raise UsageError("--seg needs the study as DICOM")
        processor = Processor(settings)
        warn(*(f"Skipped {line}" for line in unreadable))
        findings = run_one(processor, subject, wishes, out)
        say(*pipeline.describe(findings), f"Written to {out}")
        analysed = findings.status is Status.ANALYSED
    if not analysed:
        raise typer.Exit(Exit.NOT_ANALYSED)


def _run_cohort(
    path: Path, out: Path, settings: "Settings", pipeline: "Pipeline[Any]", wishes: "RunOptions", jobs: int | None
) -> bool:
    from dicomnode.cohort.cases import Catalogue, find_exams
    from dicomnode.cohort.many_cases import WorkerPool, write_tables
    from dicomnode.cohort.one_case import read_record
    from dicomnode.imaging.files import list_files

    out.mkdir(parents=True, exist_ok=True)
    with closing(WorkerPool(settings, jobs)) as crew, progress_bar() as progress:
        task = progress.add_task("Finding studies", total=None)
        catalogue = Catalogue(progress.track(list_files(path, out), task_id=task), (path / "DICOMDIR").is_file())
        warn(*(f"Skipped {line}" for line in catalogue.damaged()))
        cases: Catalogue | list[Case] = (
            catalogue if catalogue.has_studies else find_exams(path, pipeline.volume_names, out)
        )
        total, numbers = len(cases), iter(range(1, len(cases) + 1))
        progress.reset(task, total=total, description="Analysing")

        def on_done(case: "Case", earlier: bool) -> None:
            number, shared = next(numbers), read_record(out / case.name)["shared"]
            progress.advance(task)
            if not earlier and (shared["reason"] or not stderr.is_terminal):
                outcome = shared["status"].replace("_", " ") + (f": {shared['reason']}" if shared["reason"] else "")
                warn(f"{number}/{total} {case.source if case.source != '.' else case.name}: {outcome}")

        crew.run(cases, wishes, out, on_done)
    statuses = write_tables(cases, pipeline.table_columns, out)
    say(", ".join(f"{count} {status.replace('_', ' ')}" for status, count in statuses.items()))
    tables = ", ".join(f"{name}.csv" for name in pipeline.table_columns)
    say(f"Written to {out}, with {tables}. For research, not diagnosis.")
    return statuses.keys() == {"analysed"}
