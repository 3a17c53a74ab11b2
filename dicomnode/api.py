"""`dicomnode.analyse`: the findings of one study, for use from Python."""

import numbers
from os import PathLike
from pathlib import Path
from typing import Literal

from dicomnode.clinical import Clinical, ClinicalField, ClinicalValue, check_values, parse_values
from dicomnode.cohort.one_case import analyse_subject
from dicomnode.cohort.subject import check_b_value, find_subject
from dicomnode.errors import NodeError, UsageError, describe_file_error
from dicomnode.pipeline import BaseFindings
from dicomnode.processing.processor import ProcessingRequest, Processor
from dicomnode.settings.model import Settings, load_settings

_last_processor: Processor | None = None


def analyse(
    path: str | PathLike[str],
    *,
    b_value: float | None = None,
    config: str | PathLike[str] | None = None,
    models: str | PathLike[str] | None = None,
    device: Literal["auto", "cuda", "cpu"] | None = None,
    **clinical_values: ClinicalValue | str | None,
) -> BaseFindings:
    """Analyse one study or exam, and return findings of the pipeline's own subclass of `BaseFindings`.

    `b_value` is that of the high-b image of an exam in image files. Further keywords are the clinical values that the
    pipeline declares. The models stay loaded for the next call.

    A study that cannot be analysed gives findings whose `status` and `reason` say so. A wrong argument or setting
    raises `dicomnode.errors.UsageError`. Any other fault, such as several studies, raises its base class `NodeError`.
    """
    config_file = Path(config) if config else None
    bundle_folder = Path(models) if models else None
    try:
        processor = _processor_for(load_settings(config_file, models=bundle_folder, device=device))
        clinical = _clinical(processor.pipeline.clinical_fields, clinical_values)
        subject = find_subject(Path(path), processor.pipeline).subject
        check_b_value(b_value, subject)
        request = ProcessingRequest(outputs=(), clinical=clinical, b_value=b_value)
        return analyse_subject(processor, subject, request).findings
    except OSError as error:
        raise NodeError(describe_file_error(error)) from error


def _processor_for(settings: Settings) -> Processor:
    global _last_processor
    if _last_processor is None or _last_processor.settings != settings:
        _last_processor = Processor(settings)
    return _last_processor


def _clinical(fields: tuple[ClinicalField, ...], given: dict[str, ClinicalValue | str | None]) -> Clinical:
    texts = {}
    values: dict[str, ClinicalValue | None] = {}
    for key, value in given.items():
        if isinstance(value, str):
            texts[key] = value
        elif value is None or isinstance(value, bool):
            values[key] = value
        elif isinstance(value, numbers.Real):
            values[key] = float(value)
        else:
            raise UsageError(f"{key}: a value of the type {type(value).__name__} is neither a number nor a flag")
    return Clinical(values=parse_values(fields, texts) | check_values(fields, values))
