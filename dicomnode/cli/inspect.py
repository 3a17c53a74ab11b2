"""`dicomnode inspect`."""

import typer

from dicomnode.system.console import say, show_table, warn
from dicomnode.system.options import Config, Exit, StudyPath

_HEADINGS = ("Series", "Images", "Description", "Role", "Chosen", "Why")


def inspect(path: StudyPath, config: Config = None) -> None:
    """List every series of a study, its role, and why it was or was not chosen."""
    from dicomnode.choice import decide
    from dicomnode.imaging.files import read_studies
    from dicomnode.pipeline import load_pipeline
    from dicomnode.settings.model import load_settings

    settings = load_settings(config)
    pipeline = load_pipeline(settings.pipeline, settings.analysis)
    contents = read_studies(path).with_studies()
    warn(*(f"Skipped {line}" for line in contents.unreadable))
    all_analysable = True
    for study in contents.studies:
        choice = decide(pipeline, study)
        rows = [
            (row.number, row.images, row.description, row.role, "yes" if row.chosen else "no", row.reason)
            for row in choice.rows(study)
        ]
        say(f"Study {study.uid}")
        show_table(_HEADINGS, rows)
        say(*choice.warnings, *choice.notes, choice.summary)
        all_analysable = all_analysable and choice.analysable
    if not all_analysable:
        raise typer.Exit(Exit.NOT_ANALYSED)
