"""Finds a model in what the user names, and hands it to the reader of its format."""

from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from pydantic import ValidationError

from dicomnode.errors import NodeError, UsageError, describe_invalid
from dicomnode.system.console import warn
from dicomnode_models.importing import described_onnx
from dicomnode_models.importing.source import ImportOptions, OutsideModel
from dicomnode_models.options import require

_MAX_DEPTH = 6
_UNPICKLING = (
    "Importing unpickles the model's files, and a pickle can run code. {} Import only models from a source that you "
    "trust. Serving the bundle never unpickles anything."
)


class Format(Enum):
    """A kind of model that can be imported."""

    NNUNET_2 = "nnU-Net, version 2"
    NNUNET_1 = "nnU-Net, version 1"
    MONAI = "MONAI bundle"
    ONNX = "ONNX with a description"


@dataclass(frozen=True)
class FoundModel:
    """Where a model lies, and its format."""

    format: Format
    folder: Path
    main_file: Path


def find_model(path: Path) -> FoundModel:
    """The model at a path. In a folder, it may lie some levels down, as in `nnUNet_results`."""
    if path.is_file() and path.suffix.lower() == ".onnx":
        return FoundModel(Format.ONNX, path.parent, described_onnx.find_description(path))
    if path.is_file() and path.suffix.lower() in described_onnx.DESCRIPTION_SUFFIXES:
        return FoundModel(Format.ONNX, path.parent, path)
    if not path.exists():
        raise UsageError(f"{path} does not exist")
    folders = [path] if path.is_dir() else []
    for _ in range(_MAX_DEPTH + 1):
        found = [model for folder in folders for model in _models_in(folder)]
        if len(found) > 1:
            places = sorted({str(model.main_file if model.format is Format.ONNX else model.folder) for model in found})
            raise UsageError(f"{path} holds several models; name one of them: {', '.join(places)}")
        if found:
            return found[0]
        folders = [child for folder in folders for child in sorted(folder.iterdir()) if _is_searched(child)]
    raise UsageError(
        f"{path} holds no model. Name the folder of a trained nnU-Net (with plans.json or plans.pkl), a MONAI bundle "
        "(with configs/inference.json), a zip of either, or an ONNX file"
    )


def _is_searched(path: Path) -> bool:
    return path.is_dir() and not path.name.startswith((".", "__"))


def _models_in(folder: Path) -> list[FoundModel]:
    has_folds = any(folder.glob("fold_*"))
    if has_folds and (folder / "plans.json").exists():
        return [FoundModel(Format.NNUNET_2, folder, folder / "plans.json")]
    if has_folds and ((folder / "plans.pkl").exists() or any(folder.glob("fold_*/*.model.pkl"))):
        return [FoundModel(Format.NNUNET_1, folder, folder / "plans.pkl")]
    for suffix in ("json", "yaml", "yml"):
        configuration = folder / "configs" / f"inference.{suffix}"
        if configuration.exists():
            return [FoundModel(Format.MONAI, folder, configuration)]
    descriptions = [
        model.with_suffix(suffix) for model in folder.glob("*.onnx") for suffix in described_onnx.DESCRIPTION_SUFFIXES
    ]
    return [FoundModel(Format.ONNX, folder, description) for description in descriptions if description.exists()]


def read_model(found: FoundModel, options: ImportOptions) -> OutsideModel:
    """Reads a model. Only the libraries that its format needs are imported."""
    try:
        if found.format is Format.ONNX:
            return described_onnx.read_model(found.main_file, options)
        require("torch", "onnx")
        if found.format is Format.MONAI:
            require("monai", "onnxscript")
            warn(_UNPICKLING.format("MONAI also runs the Python expressions in a bundle's configuration."))
            from dicomnode_models.importing import monai_bundle

            return monai_bundle.read_model(found.folder, found.main_file, options)
        from dicomnode_models.importing import nnunet_v1, nnunet_v2

        limit = (
            "With --trust-pickles, nothing prevents that." if options.trust_pickles else "Only plain data is accepted."
        )
        warn(_UNPICKLING.format(limit))
        if found.format is Format.NNUNET_2:
            return nnunet_v2.read_model(found.folder, options)
        return nnunet_v1.read_model(found.folder, options)
    except ValidationError as error:
        raise NodeError(f"{found.main_file} cannot be used: {describe_invalid(error)}") from error
