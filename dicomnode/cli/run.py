"""`dicomnode run`: its options. `run_files` does the work, and is imported late so that `--help` stays quick."""

from pathlib import Path
from typing import Annotated

import typer

from dicomnode.errors import UsageError
from dicomnode.system.options import Config, Device, Exit, Models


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
    from dicomnode.cli.run_files import FileRun, RunArguments
    from dicomnode.settings.model import load_settings

    pairs = list(clinical or ())
    if psa:
        pairs.append(f"psa_ng_ml={psa}")
    if pairs and clinical_table:
        raise UsageError("give clinical values either one by one or in a table, not both")
    arguments = RunArguments(study, out, outputs, masks, _by_key(pairs), clinical_table, seg, b_value, jobs)
    settings = load_settings(config, models=models, device=device)
    all_analysed = FileRun(arguments, settings).run()
    if not all_analysed:
        raise typer.Exit(Exit.NOT_ANALYSED)


def _by_key(pairs: list[str]) -> dict[str, str]:
    values = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        key = key.strip()
        if not equals:
            raise UsageError(f"--clinical: write '{pair}' as KEY=VALUE")
        if key in values:
            raise UsageError(f"the clinical value '{key}' is given twice")
        values[key] = value
    return values
