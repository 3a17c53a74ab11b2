"""What the user asks of an import, and what each reader of a model hands back."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from dicomnode.errors import NodeError, describe_invalid
from dicomnode_models.importing.role import Role
from dicomnode_prostate.outside_plan import MAX_NAME_LENGTH, OutsidePlan

MAX_DESCRIPTION_BYTES = 16 << 20

Record = TypeVar("Record", bound=BaseModel)


@dataclass(frozen=True)
class ImportOptions:
    """What the user said about a model, beyond what its own files say."""

    role: Role | None = None
    channels: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    orientation: str = "LPS"
    """Of the training files: where their x, y and z run to."""
    folds: tuple[str, ...] = ()
    checkpoint: str | None = None
    trust_pickles: bool = False


@dataclass(frozen=True)
class OutsideModel:
    """A model that has been read, and can be exported."""

    plan: OutsidePlan
    """Its members are still named as the model's own folds or files."""
    export: Callable[[str], bytes]
    """Gives a member as ONNX."""


def shown_name(*words: str) -> str:
    """A model's name on one line, short enough for DICOM, where a backslash would divide it."""
    return re.sub(r"[\s\\\x00-\x1f]+", " ", " ".join(words)).strip()[:MAX_NAME_LENGTH].strip()


def read_text(path: Path) -> str:
    """A small text file, as editors on Linux or Windows save it."""
    if not path.is_file():
        raise NodeError(f"{path} is missing")
    if path.stat().st_size > MAX_DESCRIPTION_BYTES:
        raise NodeError(f"{path} is larger than {MAX_DESCRIPTION_BYTES >> 20} MiB")
    content = path.read_bytes()
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise NodeError(f"{path} is not UTF-8 text; save it as UTF-8") from error


def read_json(path: Path) -> object:
    """The content of a JSON file."""
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise NodeError(f"{path} is not valid JSON: {error}") from error


def validated(record_type: type[Record], content: object, path: Path) -> Record:
    """A file's content as a typed record."""
    try:
        return record_type.model_validate(content)
    except ValidationError as error:
        raise NodeError(f"{path} cannot be used: {describe_invalid(error)}") from error
