"""`dicomnode train`, `export`, `calibrate` and `halve`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from dicomnode.errors import UsageError
from dicomnode.system.console import say, warn
from dicomnode.system.options import Config, Device, Models
from dicomnode_models.options import BIOPSY_WITHIN_DAYS, Biopsies, BiopsyWithinDays, BValue, Data, require

BundleOut = Annotated[Path, typer.Option(help="The new bundle's folder, for --models.", file_okay=False)]
Version = Annotated[str | None, typer.Option(help="The name that reports give the bundle.", show_default="its digest")]


class NetworkName(StrEnum):
    """The choices of --only."""

    LOCATOR = "locator"
    GLAND = "gland"
    UCNET = "ucnet"
    EPENET = "epenet"


def train(
    data: Data,
    out: Annotated[
        Path, typer.Option(help="The run folder. The same command resumes it after a kill.", file_okay=False)
    ],
    biopsies: Biopsies = None,
    config: Annotated[
        str, typer.Option(help="A named configuration or a .toml file; see docs/researcher/training.md.")
    ] = "shipped",
    only: Annotated[list[NetworkName] | None, typer.Option(help="Train this network alone. Repeatable.")] = None,
    fold: Annotated[
        list[int] | None, typer.Option(help="Train only the members that leave out this fold. Repeatable.")
    ] = None,
    steps: Annotated[
        int | None, typer.Option(min=1, help="Steps for each member, in place of the configuration's.")
    ] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Start from random weights, not from the bundle's.")] = False,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    biopsy_within: BiopsyWithinDays = BIOPSY_WITHIN_DAYS,
    b_value: BValue = None,
    models: Models = None,
) -> None:
    """Check a data set, then train the networks on it. Uses a GPU if torch finds one."""
    require("torch", "onnx")
    from dicomnode_models.recipes import load_configuration
    from dicomnode_models.record import RunRecord, TrainingRecord
    from dicomnode_models.training.run import train as train_run

    configuration = load_configuration(config)
    if models and not fresh and TrainingRecord.exists_in(models):
        configuration = configuration.for_fine_tuning(TrainingRecord.read(models).config)
    if steps:
        configuration = configuration.changed({name: {"steps": steps} for name in NetworkName})
    networks = [str(name) for name in only or NetworkName]
    unknown = set(fold or ()) - {member for name in networks for member in configuration.recipe(name).members}
    if unknown:
        raise UsageError(f"--fold: no member of {', '.join(networks)} leaves out fold {min(unknown)}")
    record = RunRecord(
        config=configuration,
        seed=seed,
        data=data.resolve(),
        biopsies=biopsies and biopsies.resolve(),
        biopsy_within_days=biopsy_within,
        b_value=b_value,
        base=models and models.resolve(),
        fine_tune=not fresh,
    )
    data_set = record.open_data()
    warn(*data_set.notes)
    train_run(data_set, out, record, networks, fold)
    say(f"Trained. Make a bundle with: dicomnode export {out} --out BUNDLE")


def export(
    run: Annotated[Path, typer.Argument(help="The --out folder of `dicomnode train`.")],
    out: BundleOut,
    version: Version = None,
    models: Annotated[
        Path | None, typer.Option(help="The bundle that supplies the networks that the run did not train.")
    ] = None,
) -> None:
    """Write a run as a model bundle, with its calibration and cards, and say whether it is better than its base."""
    require("torch", "onnx", "onnxscript")
    from dicomnode_models.export import export_bundle

    say(*export_bundle(run, out, version, models).lines())
    say(f"Wrote the bundle. Read {out / 'ucnet.md'}, then use it with --models {out}")


def calibrate(
    data: Data,
    out: BundleOut,
    biopsies: Biopsies = None,
    sensitivity: Annotated[
        float, typer.Option(min=0.5, max=1, help="The share of men with significant cancer who must be flagged.")
    ] = 0.9,
    out_of_fold: Annotated[
        bool, typer.Option("--out-of-fold", help="For the bundle's own training data, as in `evaluate`.")
    ] = False,
    biopsy_within: BiopsyWithinDays = BIOPSY_WITHIN_DAYS,
    b_value: BValue = None,
    version: Version = None,
    config: Config = None,
    models: Models = None,
    device: Device = None,
) -> None:
    """Copy a bundle, with its probabilities and reporting threshold fitted to your patients. Nothing is trained."""
    from dicomnode.settings.model import load_settings
    from dicomnode_models.data.labelled import ReadOptions
    from dicomnode_models.data.layouts import open_data
    from dicomnode_models.evaluate_command import analysis_settings
    from dicomnode_models.evaluation.fold_selector import FoldSelector
    from dicomnode_models.site_calibration import calibrate_bundle
    from dicomnode_prostate.pipeline import shipped_bundle

    settings = load_settings(config, models=models, device=device)
    base = settings.models or shipped_bundle()
    if out.resolve() == base.resolve():
        raise UsageError(f"{out} is the bundle that is being calibrated; choose another --out")
    options = ReadOptions(analysis_settings(settings), b_value, biopsy_within)
    data_set = open_data(data, biopsies, options)
    selector = FoldSelector(base, settings.device, out_of_fold, options.analysis)
    say(*calibrate_bundle(data_set, selector, sensitivity, out, version))
    say(f"Wrote the bundle. Use it with --models {out}")


def halve(out: BundleOut, models: Models = None) -> None:
    """Copy a bundle with its convolutions in fp16, for a GPU. Use it only if `replay` finds no change."""
    require("onnx")
    from dicomnode_models.half_precision import write_half_precision

    write_half_precision(models, out)
    say(f"Wrote the bundle. Check it with: dicomnode replay CASES --baseline DIR --device cuda --models {out}")
