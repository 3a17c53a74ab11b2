"""What an imported model is used for. Every start of the command line imports this, so it imports nothing."""

from enum import StrEnum


class Role(StrEnum):
    """The networks whose place an imported model takes."""

    GLAND = "gland"
    LESIONS = "lesions"
