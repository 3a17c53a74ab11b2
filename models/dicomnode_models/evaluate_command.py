"""`dicomnode evaluate`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dicomnode.errors import UsageError
from dicomnode.system.console import say, warn
from dicomnode.system.options import AsJson, Config, Device, Exit, Models
from dicomnode_models.options import BIOPSY_WITHIN_DAYS, Biopsies, BiopsyWithinDays, BValue, Data

if TYPE_CHECKING:
    from dicomnode.settings.model import Settings
    from dicomnode_prostate.settings import AnalysisSettings


def evaluate(
    data: Data,
    biopsies: Biopsies = None,
    out: Annotated[
        Path | None,
        typer.Option(help="Write a report here, with cases.csv and a picture of each mistake.", file_okay=False),
    ] = None,
    as_json: AsJson = False,
    out_of_fold: Annotated[
        bool,
        typer.Option(
            "--out-of-fold",
            help="For the bundle's own training data: judge each patient by members that never saw him.",
        ),
    ] = False,
    plots: Annotated[
        Path | None, typer.Option(help="Draw ROC, FROC and calibration plots into this folder.", file_okay=False)
    ] = None,
    extension_sweep: Annotated[
        bool,
        typer.Option("--extension-sweep", help="Also try EPENet's alpha and contact length over the paper's grid."),
    ] = False,
    biopsy_within: BiopsyWithinDays = BIOPSY_WITHIN_DAYS,
    b_value: BValue = None,
    config: Config = None,
    models: Models = None,
    device: Device = None,
) -> None:
    """Measure a bundle on labelled data, through the node's own code, with counts and 95% intervals."""
    from dicomnode.settings.model import load_settings
    from dicomnode_models.data.labelled import ReadOptions
    from dicomnode_models.data.layouts import open_data
    from dicomnode_models.evaluation import text
    from dicomnode_models.evaluation.fold_selector import FoldSelector
    from dicomnode_models.evaluation.measure import measure
    from dicomnode_models.evaluation.mistakes import MistakeIllustrator
    from dicomnode_models.evaluation.plots import NOTHING_TO_PLOT, draw_plots
    from dicomnode_models.evaluation.report import Provenance, check_report_folder, write_report
    from dicomnode_models.evaluation.summary import Summary
    from dicomnode_prostate.pipeline import shipped_bundle

    settings = load_settings(config, models=models, device=device)
    options = ReadOptions(analysis_settings(settings), b_value, biopsy_within)
    if out:
        check_report_folder(out)
    data_set = open_data(data, biopsies, options)
    selector = FoldSelector(settings.models or shipped_bundle(), settings.device, out_of_fold, options.analysis)
    illustrator = MistakeIllustrator(out) if out else None
    if illustrator:
        illustrator.remove_earlier_pictures()
    summary = Summary.of(measure(data_set, selector, extension_sweep, illustrator))
    is_outlined_file = not data_set.exams and any(finding.zones for finding in data_set.findings)
    if is_outlined_file and not summary.outcomes.scores_in_file_order:
        raise UsageError("--out-of-fold needs a member for each fold, to give the detections of every slice")

    if as_json:
        print(json.dumps(summary.as_json(), allow_nan=False))
        warn(*text.omissions(summary.outcomes))
    else:
        say(*text.as_lines(summary))
    if plots and not draw_plots(summary.outcomes, plots):
        warn(NOTHING_TO_PLOT)
    if out:
        bundle = selector.analyser.bundle
        provenance = Provenance(data, data_set.layout, biopsies, bundle.manifest.version, bundle.digest, options)
        page = write_report(summary, provenance, out)
        (warn if as_json else say)(f"The report is {page}, with cases.csv beside it.")
    if summary.outcomes.refused and not (summary.outcomes.scored or summary.outcomes.outlines):
        raise typer.Exit(Exit.NOT_ANALYSED)


def analysis_settings(settings: "Settings") -> "AnalysisSettings":
    """The prostate pipeline's part of a node's settings."""
    from dicomnode.pipeline import load_pipeline
    from dicomnode_prostate.settings import AnalysisSettings

    analysis = load_pipeline(settings.pipeline, settings.analysis).settings
    if not isinstance(analysis, AnalysisSettings):
        raise UsageError(f"evaluate measures the prostate pipeline, but the settings name '{settings.pipeline}'")
    return analysis
