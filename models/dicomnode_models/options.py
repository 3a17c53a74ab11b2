"""The arguments that the commands on labelled data share."""

import importlib.util
from pathlib import Path
from typing import Annotated

import typer

from dicomnode.errors import NodeError

BIOPSY_WITHIN_DAYS = 180

Data = Annotated[
    Path,
    typer.Argument(
        metavar="DATA",
        help="DICOM studies with --biopsies, PI-CAI, UCSF-ProstateMR, Prostate158, nnU-Net raw, exam folders, "
        "or a file of slices.",
    ),
]
Biopsies = Annotated[
    Path | None, typer.Option(help="A CSV or Excel table of biopsy results for the DICOM studies in DATA.")
]
BiopsyWithinDays = Annotated[
    int, typer.Option(min=0, metavar="DAYS", help="A dated biopsy counts for a study up to this long before it.")
]
BValue = Annotated[
    float | None,
    typer.Option(min=500, max=4000, metavar="S/MM2", help="The b-value of high-b image files that do not state it."),
]


def require(*modules: str) -> None:
    """Stops with the way to install a library that only the `train` extra brings."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise NodeError(
                f"this needs {module}; install dicomnode with its `train` extra, as in pip install '.[train]'"
            )
