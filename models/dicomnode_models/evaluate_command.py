"""`dicomnode evaluate`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from dicomnode.cli.options import AsJson, Device, Models
from dicomnode.system.console import say
from dicomnode_models.options import Biopsies, Data, require


def evaluate(
    data: Data,
    biopsies: Biopsies = None,
    as_json: AsJson = False,
    out_of_fold: Annotated[
        bool,
        typer.Option(
            "--out-of-fold",
            help="For the bundle's own training data: judge each patient by members that never saw him.",
        ),
    ] = False,
    plots: Annotated[Path | None, typer.Option(help="Draw ROC, FROC and calibration plots into this folder.")] = None,
    extension_sweep: Annotated[
        bool,
        typer.Option("--extension-sweep", help="Also try EPENet's alpha and contact length over the paper's grid."),
    ] = False,
    models: Models = None,
    device: Device = None,
) -> None:
    """Measure a bundle on labelled data, through the node's own code, with counts and 95% intervals."""
    from dicomnode_models.data.layouts import open_data
    from dicomnode_models.evaluation.fold_selector import FoldSelector
    from dicomnode_models.evaluation.measure import measure
    from dicomnode_models.evaluation.summary import summarise
    from dicomnode_models.evaluation.text import as_lines
    from dicomnode_prostate.pipeline import shipped_bundle

    if plots:
        require("matplotlib")
    found = open_data(data, biopsies)
    judge = FoldSelector(models or shipped_bundle(), device.value if device else "auto", out_of_fold)
    outcomes = measure(found, judge, extension_sweep)
    figures = summarise(outcomes)
    if plots:
        from dicomnode_models.evaluation.plots import draw_plots

        draw_plots(outcomes, plots)
    if as_json:
        print(json.dumps(figures, allow_nan=False))
    else:
        say(*as_lines(figures))
