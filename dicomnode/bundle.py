"""A model bundle: ONNX files, and a manifest with their checksums and the pipeline's preprocessing plan."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import BaseModel, JsonValue, ValidationError

from dicomnode.errors import NodeError, describe_invalid

MANIFEST_NAME = "manifest.json"
_VERSION_DIGITS = 12

PlanType = TypeVar("PlanType", bound=BaseModel)


class Manifest(BaseModel):
    """What a bundle holds, and the pipeline that it belongs to."""

    format_version: Literal[1] = 1
    pipeline: str
    version: str
    sha256: dict[str, str]
    """By network name. A network's file is `<name>.onnx`."""
    plan: dict[str, JsonValue]
    """Only the pipeline knows its keys. `Bundle.read_plan` gives it the pipeline's type."""


@dataclass(frozen=True)
class Bundle:
    """A folder of models, whose files are checked as they are read."""

    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, folder: Path, pipeline: str | None = None) -> "Bundle":
        """Reads the manifest. With `pipeline`, it refuses a bundle that was made for another pipeline."""
        path = folder / MANIFEST_NAME
        try:
            manifest = Manifest.model_validate_json(path.read_bytes())
        except OSError as error:
            raise NodeError(f"{folder} is not a model bundle: {MANIFEST_NAME}: {error.strerror}") from error
        except ValidationError as error:
            raise NodeError(f"{path} is damaged, or from a newer release: {describe_invalid(error)}") from error
        if pipeline is not None and manifest.pipeline != pipeline:
            raise NodeError(f"{folder} is a bundle for the pipeline '{manifest.pipeline}', not for '{pipeline}'")
        return cls(folder, manifest)

    @classmethod
    def write(cls, folder: Path, pipeline: str, plan: BaseModel, version: str | None = None) -> "Bundle":
        """Writes the manifest for the ONNX files in a folder. The version is the bundle's digest, unless given."""
        checksums = {path.stem: _checksum(path.read_bytes()) for path in sorted(folder.glob("*.onnx"))}
        manifest = Manifest(pipeline=pipeline, version="", sha256=checksums, plan=plan.model_dump(mode="json"))
        manifest.version = version or cls(folder, manifest).digest[:_VERSION_DIGITS]
        (folder / MANIFEST_NAME).write_text(manifest.model_dump_json(indent=1) + "\n", encoding="utf-8")
        return cls(folder, manifest)

    @property
    def digest(self) -> str:
        """Changes with any weight or any value of the plan."""
        return _checksum(self.manifest.model_dump_json().encode())

    def read_plan(self, plan_type: type[PlanType]) -> PlanType:
        """The manifest's plan, as the pipeline's own type."""
        try:
            return plan_type.model_validate(self.manifest.plan)
        except ValidationError as error:
            raise NodeError(f"{self.folder / MANIFEST_NAME} has no valid plan: {describe_invalid(error)}") from error

    def network_path(self, name: str) -> Path:
        """Where a network's ONNX file lies."""
        return self.folder / f"{name}.onnx"

    def read_network(self, name: str) -> bytes:
        """The bytes of a network's ONNX file, which must have the manifest's checksum."""
        if name not in self.manifest.sha256:
            raise NodeError(
                f"{self.folder} has no network '{name}'; it is a bundle for the pipeline '{self.manifest.pipeline}'"
            )
        path = self.network_path(name)
        try:
            model = path.read_bytes()
        except OSError as error:
            raise NodeError(f"cannot read the model file {path}: {error.strerror}") from error
        if _checksum(model) != self.manifest.sha256[name]:
            raise NodeError(f"the model file {path} is damaged: its checksum is not the one in {MANIFEST_NAME}")
        return model


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
