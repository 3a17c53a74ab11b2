"""Finds the one study or exam at a path."""

import math
import numbers
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dicomnode.cohort.cases import NOTHING_READABLE, BrokenCase, ExamCase
from dicomnode.cohort.exams import find_exams, is_image_file
from dicomnode.errors import UsageError
from dicomnode.imaging.files import SeveralStudiesError, list_files, read_studies
from dicomnode.imaging.study import Study
from dicomnode.pipeline import Pipeline

B_VALUE_IS_FOR_FILES = "a b-value can be given only for NIfTI and MHA files, because DICOM images state their own"

Subject = Study | ExamCase | BrokenCase
"""What one analysis is made of."""


@dataclass(frozen=True)
class FoundSubject:
    """A subject, and a line for each damaged file beside it."""

    subject: Subject
    unreadable: list[str]


def find_subject(path: Path, pipeline: Pipeline[Any], leave_out: Path | None = None) -> FoundSubject:
    """DICOM comes before image files. Raises SeveralStudiesError for a cohort."""
    unreadable = []
    if not is_image_file(path):
        contents = read_studies(path, list_files(path, leave_out), only_one=True)
        unreadable = contents.unreadable
        if contents.studies:
            return FoundSubject(contents.studies[0], unreadable)
    exams = find_exams(path, pipeline.volume_names, leave_out)
    if len(exams) > 1:
        raise SeveralStudiesError(f"{path} holds several exams")
    if exams:
        return FoundSubject(exams[0], unreadable)
    fault = NOTHING_READABLE
    if pipeline.volume_names:
        fault += f", and no image file named as one of: {', '.join(pipeline.volume_names)}"
    return FoundSubject(BrokenCase("", "", fault), unreadable)


def check_b_value(b_value: float | None, subject: Subject | None = None) -> None:
    """Refuse a b-value that is not a positive number, or that the subject would ignore."""
    if b_value is None:
        return
    if not isinstance(b_value, numbers.Real) or not 0 < b_value < math.inf:
        raise UsageError("the b-value must be a number of s/mm2 above 0, such as 1400")
    if isinstance(subject, Study):
        raise UsageError(B_VALUE_IS_FOR_FILES)
