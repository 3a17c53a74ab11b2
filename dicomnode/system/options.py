"""Options and exit codes that commands share, also the commands of other packages."""

from enum import IntEnum, StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Exit(IntEnum):
    """The exit codes other than success."""

    FAULT = 1
    USAGE = 2
    NOT_ANALYSED = 3


class DeviceName(StrEnum):
    """The values of `--device`."""

    AUTO = "auto"
    CUDA = "cuda"
    CPU = "cpu"


Config = Annotated[Path | None, typer.Option("--config", help="A TOML file of settings.")]
Models = Annotated[Path | None, typer.Option("--models", help="A model bundle to use in place of the shipped one.")]
Device = Annotated[
    DeviceName | None, typer.Option(help="Where networks run. auto, the default, takes CUDA if it loads.")
]
DataDir = Annotated[Path | None, typer.Option(help="The node's data folder.", show_default="dicomnode-data")]
StudyPath = Annotated[Path, typer.Argument(metavar="STUDY", help="A folder or zip of DICOM files.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
