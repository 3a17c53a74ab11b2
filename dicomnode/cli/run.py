"""`dicomnode run`: its options, and the choice between one study and a cohort."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dicomnode.errors import UsageError
from dicomnode.system.options import Config, Device, Exit, Models

if TYPE_CHECKING:
    from dicomnode.imaging.segments import Segmentation
    from dicomnode.pipeline import Pipeline


def run(
    study: Annotated[Path, typer.Argument(metavar="STUDY", help="A folder or zip: DICOM, or exams in NIfTI or MHA.")],
    out: Annotated[Path, typer.Option(help="Where findings.json and the other results go.", file_okay=False)],
    outputs: Annotated[
        str | None,
        typer.Option(metavar="NAME,...", help="The DICOM outputs, or all or none.", show_default="the usual"),
    ] = None,
    masks: Annotated[bool, typer.Option("--masks", "--nifti", help="Also write the masks as NIfTI.")] = False,
    psa: Annotated[str | None, typer.Option(metavar="NG/ML", help="Short for --clinical psa_ng_ml=NG/ML.")] = None,
    clinical: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="A clinical value that the pipeline declares. Repeatable."),
    ] = None,
    clinical_table: Annotated[
        Path | None,
        typer.Option("--clinical-table", "--psa-table", help="A CSV or .xlsx table with each study's clinical values."),
    ] = None,
    seg: Annotated[
        Path | None, typer.Option(help="A reader's outlines, as SEG, RTSTRUCT or NIfTI. They replace the model's.")
    ] = None,
    b_value: Annotated[
        float | None,
        typer.Option(metavar="S/MM2", help="The b-value of the high-b image in NIfTI or MHA. DICOM states its own."),
    ] = None,
    jobs: Annotated[int | None, typer.Option(min=1, max=64, help="Studies at once.", show_default="one a core")] = None,
    config: Config = None,
    models: Models = None,
    device: Device = None,
) -> None:
    """Analyse a study, with no network. Many studies give a subfolder each and some tables, and the run resumes."""
    from dicomnode.cli.run_study import RunJob, run_study
    from dicomnode.clinical import Clinical, parse_values
    from dicomnode.cohort.clinical_table import ClinicalTable
    from dicomnode.cohort.one_case import RunOptions
    from dicomnode.cohort.subject import check_b_value, find_subject
    from dicomnode.imaging.files import SeveralStudiesError
    from dicomnode.pipeline import load_pipeline
    from dicomnode.processing.processor import ProcessingRequest
    from dicomnode.settings.model import load_settings

    typed_values = _typed_values(clinical or [], psa)
    if typed_values and clinical_table:
        raise UsageError("give clinical values either one by one or in a table, not both")
    check_b_value(b_value)
    settings = load_settings(config, models=models, device=device)
    pipeline = load_pipeline(settings.pipeline, settings.analysis)
    request = ProcessingRequest(
        outputs=_output_names(pipeline, outputs) if outputs else None,
        clinical=Clinical(values=parse_values(pipeline.clinical_fields, typed_values)),
        corrected=_read_outlines(pipeline, seg, out) if seg else None,
        b_value=b_value,
    )
    table = ClinicalTable(clinical_table, pipeline.clinical_fields) if clinical_table else None
    job = RunJob(study, out, settings, pipeline, RunOptions(request, masks), table)

    try:
        found = find_subject(study, pipeline, leave_out=out)
    except SeveralStudiesError as error:
        if seg:
            raise UsageError(f"{error}, but --seg is for one") from error
        if typed_values:
            raise UsageError(f"{error}, but --psa and --clinical are for one; use --clinical-table") from error
        found = None
    if found:
        all_analysed = run_study(job, found)
    else:
        from dicomnode.cli.run_cohort import run_cohort

        all_analysed = run_cohort(job, jobs)
    if not all_analysed:
        raise typer.Exit(Exit.NOT_ANALYSED)


def _typed_values(pairs: list[str], psa: str | None) -> dict[str, str]:
    values = {"psa_ng_ml": psa} if psa else {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        key = key.strip()
        if not equals:
            raise UsageError(f"--clinical: write '{pair}' as KEY=VALUE")
        if key in values:
            raise UsageError(f"the clinical value '{key}' is given twice")
        values[key] = value
    return values


def _output_names(pipeline: "Pipeline[Any]", typed: str) -> list[str]:
    from dicomnode.outputs import selected

    groups: dict[str, list[str]] = {"all": list(pipeline.outputs), "none": []}
    words = typed.lower().replace(",", " ").split()
    return selected(pipeline.outputs, [name for word in words for name in groups.get(word, [word])], "--outputs")


def _read_outlines(pipeline: "Pipeline[Any]", path: Path, out: Path) -> "Segmentation":
    from dicomnode.cohort.one_case import result_folder
    from dicomnode.imaging.segments import read_segmentation

    if not pipeline.takes_outlines:
        raise UsageError("--seg: this pipeline takes no corrected outlines")
    if path.resolve().parent == out.resolve() and path.name in result_folder(out, pipeline).own_files():
        raise UsageError(f"{path} would be overwritten; choose another --out")
    return read_segmentation(path)
