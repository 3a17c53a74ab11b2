"""Logging that holds no patient identity."""

import logging
import warnings

# These quote header values in their messages and warnings.
_QUOTING_LIBRARIES = ("pydicom", "pynetdicom", "highdicom")


def logging_in_use() -> tuple[int, bool]:
    """The arguments that give a child process the same logging."""
    timestamps = any(handler.formatter and handler.formatter.usesTime() for handler in logging.getLogger().handlers)
    return logging.getLogger("dicomnode").getEffectiveLevel(), timestamps


def configure_logging(level: int, timestamps: bool = True) -> None:
    layout = "%(asctime)s %(levelname)s %(message)s" if timestamps else "%(message)s"
    logging.basicConfig(level=logging.WARNING, format=layout, force=True)
    logging.getLogger("dicomnode").setLevel(level)
    for library in _QUOTING_LIBRARIES:
        logging.getLogger(library).propagate = False
        logging.getLogger(library).addHandler(logging.NullHandler())
        warnings.filterwarnings("ignore", module=library)
