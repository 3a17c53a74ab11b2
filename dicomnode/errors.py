"""Faults that a user can act on. The command line shows their message without a traceback."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class NodeError(Exception):
    """Something outside the program is at fault, and the message names it."""


class UsageError(NodeError):
    """An argument or a setting is wrong."""


class UnusableImagesError(NodeError):
    """A study cannot be analysed. The message goes into reports and logs, so it holds no patient identity."""


def describe_invalid(error: "ValidationError") -> str:
    """Name each bad key with what is wrong with it, on one line."""
    faults = []
    for fault in error.errors():
        key = ".".join(str(part) for part in fault["loc"])
        text = "unknown key" if fault["type"] == "extra_forbidden" else fault["msg"].removeprefix("Value error, ")
        faults.append(f"{key}: {text}" if key else text)
    return "; ".join(faults)
