"""What a cohort keeps of each case, so that it can resume and write its tables."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

from dicomnode.pipeline import Status

RECORD_NAME = "study.json"

Rows = dict[str, list[dict[str, bool | int | float | str | None]]]
"""The pipeline's own cells, by the name of the table."""


class CaseIdentity(BaseModel):
    """What names a case. An exam in image files has only a folder and a source."""

    model_config = ConfigDict(frozen=True)

    folder: str
    source: str
    accession_number: str | None = None
    patient_id: str | None = None
    study_date: str | None = None
    study_uid: str | None = None


class CaseOutcome(CaseIdentity):
    """The first columns of a case's row in the table of studies."""

    status: Status
    reason: str | None = None


class CaseRecord(BaseModel):
    """The content of `study.json`."""

    key: str | None
    """A digest of all that shaped the result. A case without a key is tried again by the next run."""
    shared: CaseOutcome
    rows: Rows


def read_record(folder: Path) -> CaseRecord | None:
    """None where the case was never finished."""
    try:
        return CaseRecord.model_validate_json((folder / RECORD_NAME).read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValidationError):
        return None
