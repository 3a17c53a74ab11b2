"""`dicomnode import-model`."""

from pathlib import Path
from typing import Annotated

import typer

from dicomnode.errors import UsageError
from dicomnode.system.console import say
from dicomnode_models.importing.role import Role


def import_model(
    model: Annotated[
        Path,
        typer.Argument(
            metavar="MODEL", help="A trained nnU-Net, a MONAI bundle, or an ONNX file with a description beside it."
        ),
    ],
    out: Annotated[Path, typer.Option(help="The new bundle's folder, for --models.", file_okay=False)],
    role: Annotated[
        Role | None,
        typer.Option("--as", help="What the model is used for.", show_default="what its classes show"),
    ] = None,
    channels: Annotated[
        str | None, typer.Option(help="The model's inputs in order, as in t2,adc,high_b, if their names do not say.")
    ] = None,
    labels: Annotated[
        str | None,
        typer.Option(help="Its classes from 1 on, as in peripheral,transition, if their names do not say."),
    ] = None,
    orientation: Annotated[
        str, typer.Option(help="Where x, y and z of its training files run to. dcm2niix writes LAS.")
    ] = "LPS",
    fold: Annotated[
        list[str] | None, typer.Option(help="Take only this fold of an nnU-Net. Repeatable.", show_default="all")
    ] = None,
    checkpoint: Annotated[
        str | None, typer.Option(help="The name of the weights' file.", show_default="the final one, else the best")
    ] = None,
    no_mirroring: Annotated[
        bool, typer.Option("--no-mirroring", help="Do not average over mirror images: up to 8 times faster.")
    ] = False,
    name: Annotated[str | None, typer.Option(help="The name that reports give the model.")] = None,
    version: Annotated[
        str | None, typer.Option(help="The name that reports give the bundle.", show_default="its digest")
    ] = None,
    models: Annotated[
        Path | None,
        typer.Option(help="The bundle that supplies the other networks.", show_default="the shipped one"),
    ] = None,
    trust_pickles: Annotated[
        bool, typer.Option("--trust-pickles", help="Also unpickle files that hold more than data, and so run code.")
    ] = False,
) -> None:
    """Make a bundle in which an outside model outlines the gland or finds the lesions.

    Importing an nnU-Net or a MONAI bundle unpickles its files, so import only models that you trust.
    Serving never unpickles, and needs only onnxruntime.
    """
    from dicomnode_models.importing import bundling
    from dicomnode_models.importing.source import ImportOptions
    from dicomnode_prostate.outside_plan import check_directions

    try:
        orientation = check_directions(orientation.strip().upper())
    except ValueError as error:
        raise UsageError(f"--orientation: {error}") from error
    options = ImportOptions(
        role=role,
        channels=_items(channels),
        labels=_items(labels),
        orientation=orientation,
        folds=_items(",".join(fold or ())),
        checkpoint=checkpoint,
        trust_pickles=trust_pickles,
    )
    wanted = bundling.BundleOptions(base=models, name=name, version=version, mirroring=not no_mirroring)
    imported = bundling.import_model(model, out, options, wanted)

    purpose = "the gland and zone model" if imported.role is Role.GLAND else "the lesion detector"
    say(f"Imported {imported.plan.name} as {purpose}. Check that this is right:")
    say(*(f"  {line}" for line in bundling.describe(imported.plan)))
    say(f"Use it with --models {out}")
    if imported.role is Role.LESIONS:
        say(f"Its categories stay uncalibrated until you run: dicomnode calibrate DATA --models {out} --out NEW")


def _items(text: str | None) -> tuple[str, ...]:
    return tuple(item.strip() for item in (text or "").split(",") if item.strip())
