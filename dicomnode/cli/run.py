"""`dicomnode run`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dicomnode.cli.options import Config, Device, Exit, Models, StudyPath, say, warn, with_progress

if TYPE_CHECKING:
    from dicomnode.processing import Processor, Result


def run(
    study: StudyPath,
    out: Annotated[Path, typer.Option(help="Where findings.json and the DICOM results go.", file_okay=False)],
    config: Config = None,
    models: Models = None,
    device: Device = None,
) -> None:
    """Analyse a folder or zip, with no network. Several studies give a subfolder each."""
    from dicomnode.imaging.files import read_studies
    from dicomnode.pipeline import Status
    from dicomnode.processing import Processor
    from dicomnode.settings import load_settings

    settings = load_settings(config, models=models, device=device)
    contents = read_studies(study)
    processor = Processor(settings)
    warn(*(f"Skipped {line}" for line in contents.unreadable))
    statuses = []
    for one in with_progress(contents.studies or [None], "Analysing"):
        result = processor.process(one) if one else processor.nothing_readable()
        folder = out / _folder_name(one.uid) if one and len(contents.studies) > 1 else out
        _write(result, folder, processor)
        say(*processor.pipeline.describe(result.findings), f"Written to {folder}")
        statuses.append(result.findings.status)
    if any(status is not Status.ANALYSED for status in statuses):
        raise typer.Exit(Exit.NOT_ANALYSED)


def _folder_name(study_uid: str) -> str:
    """A UID is header text, so only a well-formed one may name a folder."""
    from dicomnode.result_context import derived_uid

    return study_uid if re.fullmatch(r"[0-9][0-9.]{0,63}", study_uid) else derived_uid(study_uid)


def _write(result: "Result", folder: Path, processor: "Processor") -> None:
    folder.mkdir(parents=True, exist_ok=True)
    # An earlier run's SEG must not be left beside this run's refusal.
    for output in processor.pipeline.encoders():
        (folder / f"{output}.dcm").unlink(missing_ok=True)
    for one in result.objects:
        (folder / f"{one.output}.dcm").write_bytes(one.content)
    (folder / "findings.json").write_text(result.findings.as_json(), encoding="utf-8")
