"""`dicomnode inspect`."""

import typer

from dicomnode.cli.options import Config, Exit, Models, StudyPath
from dicomnode.system.console import say, show_table, warn


def inspect(study: StudyPath, config: Config = None, models: Models = None) -> None:
    """List every series of a study, its role, and why it was or was not chosen."""
    from dicomnode.errors import MIXED_PATIENTS
    from dicomnode.imaging.files import read_studies
    from dicomnode.pipeline import load_pipeline
    from dicomnode.settings.model import load_settings

    settings = load_settings(config, models=models)
    pipeline = load_pipeline(settings.pipeline, settings.analysis)
    contents = read_studies(study).with_studies()
    warn(*(f"Skipped {line}" for line in contents.unreadable))
    all_analysable = True
    for one in contents.studies:
        usable = one.limited_to(pipeline.sop_classes)
        choice = pipeline.choose(usable)
        rows = [(row | {"chosen": "yes" if row["chosen"] else "no"}).values() for row in choice.table(one)]
        say(f"Study {one.uid}")
        show_table(("Series", "Images", "Description", "Role", "Chosen", "Why"), [list(row) for row in rows])
        mixed = usable.patient_count > 1
        say(
            f"Refused: {MIXED_PATIENTS}"
            if mixed
            else f"Rated {choice.rating}" + (f": {choice.reason}" if choice.reason else "")
        )
        all_analysable &= choice.analysable and not mixed
    if not all_analysable:
        raise typer.Exit(Exit.NOT_ANALYSED)
