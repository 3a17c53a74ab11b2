"""Faults that a user can act on. The command line shows their message without a traceback."""

import traceback
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError

MIXED_PATIENTS = "the images carry more than one patient identity"
INTERNAL_FAULT = "the analysis failed with an internal error"


class NodeError(Exception):
    """Something outside the program is at fault, and the message names it."""


class UsageError(NodeError):
    """An argument or a setting is wrong."""


class UnusableImagesError(NodeError):
    """A study cannot be analysed. The message goes into reports and logs, so it holds no patient identity."""


class DeviceFaultError(NodeError):
    """The GPU failed. The process that saw it cannot use the GPU again, but a new process may."""


def where_it_failed(error: BaseException) -> str:
    """The type and the place of an exception, without its text, which could quote a header."""
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    places = [f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames]
    return f"{type(error).__name__} at {' > '.join(places)}"


def describe_file_error(error: OSError) -> str:
    """The file, and the system's words for what went wrong."""
    cause = error.strerror or str(error)
    return f"{error.filename}: {cause}" if error.filename else cause


def describe_invalid(error: "ValidationError") -> str:
    """Name each bad key with what is wrong with it, on one line."""
    faults = []
    for fault in error.errors():
        key = ".".join(str(part) for part in fault["loc"])
        text = "unknown key" if fault["type"] == "extra_forbidden" else fault["msg"].removeprefix("Value error, ")
        faults.append(f"{key}: {text}" if key else text)
    return "; ".join(faults)
