"""`dicomnode.analyse`."""

from pathlib import Path
from typing import Any

from dicomnode.clinical import Clinical
from dicomnode.cohort.cases import NOTHING_READABLE, Case, find_exams, is_image_file
from dicomnode.cohort.one_case import analyse_subject
from dicomnode.imaging.files import SeveralStudiesError, list_files, read_studies
from dicomnode.imaging.study import Study
from dicomnode.pipeline import Pipeline
from dicomnode.processing.processor import ProcessingRequest, Processor
from dicomnode.settings.model import Settings

_loaded: list[Processor] = []


def only_subject(path: Path, pipeline: Pipeline[Any], leave_out: Path | None = None) -> tuple[Study | Case, list[str]]:
    """The one study or exam at a path, and the damaged files beside it. Raises SeveralStudiesError."""
    unreadable = []
    if not is_image_file(path):
        contents = read_studies(path, list_files(path, leave_out), only_one=True)
        if contents.studies:
            return contents.studies[0], contents.unreadable
        unreadable = contents.unreadable
    exams = find_exams(path, pipeline.volume_names, leave_out)
    if len(exams) > 1:
        raise SeveralStudiesError(f"{path} holds several exams")
    named = ", ".join(pipeline.volume_names)
    nothing = f"{NOTHING_READABLE}, and no image file named as one of: {named}" if named else NOTHING_READABLE
    return exams[0] if exams else Case("", "", fault=nothing), unreadable


def analyse_path(path: Path, settings: Settings, clinical: Clinical) -> Any:
    if not _loaded or _loaded[0].settings != settings:
        _loaded[:] = [Processor(settings)]
    processor, order = _loaded[0], ProcessingRequest(outputs=(), clinical=clinical)
    subject, _ = only_subject(path, processor.pipeline)
    return analyse_subject(processor, subject, order)[0]
