"""Logging that holds no patient identity."""

import logging
import warnings
from typing import NamedTuple

# These quote header values in their messages and warnings.
_QUOTING_LIBRARIES = ("pydicom", "pynetdicom", "highdicom")


class LogSetup(NamedTuple):
    """The arguments of `configure_logging`."""

    level: int
    timestamps: bool


def logging_in_use() -> LogSetup:
    """What gives a child process the same logging as this one."""
    timestamps = any(handler.formatter and handler.formatter.usesTime() for handler in logging.getLogger().handlers)
    return LogSetup(logging.getLogger("dicomnode").getEffectiveLevel(), timestamps)


def configure_logging(level: int, timestamps: bool = True) -> None:
    """Log to standard error, and silence the libraries that quote headers."""
    layout = "%(asctime)s %(levelname)s %(message)s" if timestamps else "%(message)s"
    logging.basicConfig(level=logging.WARNING, format=layout, force=True)
    logging.getLogger("dicomnode").setLevel(level)
    for library in _QUOTING_LIBRARIES:
        logging.getLogger(library).propagate = False
        logging.getLogger(library).addHandler(logging.NullHandler())
        warnings.filterwarnings("ignore", module=library)
