"""`dicomnode train`, `export`, `halve` and `evaluate`."""

import importlib.util
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from dicomnode.errors import NodeError, UsageError
from dicomnode.system.console import say
from dicomnode.system.options import Models

Data = Annotated[
    Path,
    typer.Argument(
        metavar="DATA",
        help="Exam folders, finding slices, PI-CAI, Prostate158, nnU-Net raw, or DICOM studies with --biopsies.",
    ),
]
Biopsies = Annotated[
    Path | None, typer.Option(help="A CSV or Excel table of biopsy results for the DICOM studies in DATA.")
]


class NetworkName(StrEnum):
    LOCATOR = "locator"
    GLAND = "gland"
    UCNET = "ucnet"
    EPENET = "epenet"


def _require(*modules: str) -> None:
    if missing := [module for module in modules if importlib.util.find_spec(module) is None]:
        raise NodeError(
            f"this needs {missing[0]}; install dicomnode with its `train` extra, as in pip install '.[train]'"
        )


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
    models: Models = None,
) -> None:
    """Check a data set, then train the networks on it. Uses a GPU if torch finds one."""
    _require("torch", "onnx")
    from dicomnode_models.data.layouts import open_data
    from dicomnode_models.recipes import load_configuration
    from dicomnode_models.record import RunRecord
    from dicomnode_models.training.run import train as train_run

    configuration = load_configuration(config)
    if steps:
        configuration = configuration.changed({name: {"steps": steps} for name in NetworkName})
    networks = [str(name) for name in only or NetworkName]
    if unknown := set(fold or ()) - {member for name in networks for member in getattr(configuration, name).members}:
        raise UsageError(f"--fold: no member of {', '.join(networks)} leaves out fold {min(unknown)}")
    record = RunRecord(
        config=configuration,
        seed=seed,
        data=data.resolve(),
        biopsies=biopsies and biopsies.resolve(),
        base=models and models.resolve(),
        fine_tune=not fresh,
    )
    train_run(open_data(data, biopsies), out, record, networks, fold)
    say(f"Trained. Make a bundle with: dicomnode export {out} --out BUNDLE")


def export(
    run: Annotated[Path, typer.Argument(help="The --out folder of `dicomnode train`.")],
    out: Annotated[Path, typer.Option(help="The bundle's folder, for --models.", file_okay=False)],
    version: Annotated[
        str | None, typer.Option(help="The name that reports give the bundle.", show_default="its digest")
    ] = None,
    models: Annotated[
        Path | None, typer.Option(help="The bundle that supplies the networks that the run did not train.")
    ] = None,
) -> None:
    """Write a run as a model bundle: ONNX files, calibration, out-of-fold figures and model cards."""
    _require("torch", "onnx", "onnxscript")
    from dicomnode_models.export import export_bundle

    export_bundle(run, out, version, models)
    say(f"Wrote the bundle. Read {out / 'ucnet.md'}, then use it with --models {out}")


def halve(
    out: Annotated[Path, typer.Option(help="The new bundle's folder, for --models.", file_okay=False)],
    models: Models = None,
) -> None:
    """Copy a bundle with its convolutions in fp16, for a GPU. Use it only if `replay` finds no change."""
    _require("onnx")
    from dicomnode_models.half_precision import write_half_precision

    write_half_precision(models, out)
    say(f"Wrote the bundle. Check it with: dicomnode replay CASES --baseline DIR --device cuda --models {out}")
