"""A model bundle: ONNX files, and a manifest with their checksums and the pipeline's preprocessing plan."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from dicomnode.errors import NodeError, describe_invalid

MANIFEST_NAME = "manifest.json"


class Manifest(BaseModel):
    format_version: Literal[1] = 1
    pipeline: str
    version: str
    sha256: dict[str, str]
    """By network name. A network's file is `<name>.onnx`."""
    plan: dict[str, Any]


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, folder: Path) -> "Bundle":
        path = folder / MANIFEST_NAME
        try:
            return cls(folder, Manifest.model_validate_json(path.read_bytes()))
        except OSError as error:
            raise NodeError(f"{folder} is not a model bundle: {MANIFEST_NAME}: {error.strerror}") from error
        except ValidationError as error:
            raise NodeError(f"{path} is damaged, or from a newer release: {describe_invalid(error)}") from error

    @property
    def digest(self) -> str:
        """Changes with any weight or any value of the plan."""
        return hashlib.sha256(self.manifest.model_dump_json().encode()).hexdigest()

    def read_network(self, name: str) -> bytes:
        path = self.folder / f"{name}.onnx"
        try:
            model = path.read_bytes()
        except OSError as error:
            raise NodeError(f"cannot read the model file {path}: {error.strerror}") from error
        if hashlib.sha256(model).hexdigest() != self.manifest.sha256.get(name):
            raise NodeError(f"the model file {path} is damaged: its checksum is not the one in {MANIFEST_NAME}")
        return model
