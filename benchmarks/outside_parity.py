"""Trains tiny models with nnU-Net and MONAI, imports them, and compares them with each package's own predictor.

python -m benchmarks.outside_parity DATA [--only NAME] [--studies N]
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measuring import study_folders
from dicomnode.imaging.image_files import read_volume
from dicomnode.imaging.volume import Volume
from dicomnode.inference import Network
from dicomnode_models.importing.formats import find_model, read_model
from dicomnode_models.importing.source import ImportOptions
from dicomnode_prostate.analysis.outside import predict
from tests.support import outside_models as packages
from tests.support.outside_models import Recipe, transform

WANTED_DICE = 0.99
_FLAT = {"patch": (64, 64), "kernels": ((1, 3, 3),) * 3, "strides": ((1, 1, 1), (1, 2, 2), (1, 2, 2))}
_FEW_PATCHES = {"spacing": (3.0, 3.0, 3.0), "patch": (16, 48, 48), "steps": 40}
_FINE_SLICES = {"spacing": (2.0, 2.2, 1.8), "patch": (16, 40, 48)}


def _train_other_monai(data: Path, recipe: Any, folder: Path) -> Any:
    """It changes the spacing before the orientation, weighs its patches, and resamples probabilities."""
    configuration = packages.monai_configuration(recipe)
    configuration["preprocessing"]["transforms"][2:6] = [
        transform("Spacingd", pixdim=[2.2, 1.8, 2.4]),
        transform("Orientationd", axcodes="SRA"),
        transform("ScaleIntensityRangePercentilesd", lower=1, upper=99, b_min=0, b_max=1, clip=True),
        transform("NormalizeIntensityd"),
    ]
    configuration["inferer"] |= {"mode": "gaussian", "overlap": 0.25}
    configuration["postprocessing"]["transforms"] = [
        transform("Activationsd", "pred", softmax=True),
        transform("Invertd", "pred", transform="@preprocessing", orig_keys="image", nearest_interp=False),
        transform("AsDiscreted", "pred", argmax=True),
    ]
    return packages.train_monai(data, recipe, folder, configuration)


_VERSION_2 = (packages.train_nnunet_2, packages.nnunet_2_predictor)
_VERSION_1 = (packages.train_nnunet_1, packages.nnunet_1_predictor)
CASES: dict[str, tuple[Callable[..., Any], Callable[..., Any], Any]] = {
    "v2-zones": (*_VERSION_2, Recipe(folds=2)),
    "v2-lesions": (*_VERSION_2, Recipe(lesions=True, mirroring=True, **_FEW_PATCHES)),
    "v2-residual-regions-las": (
        *_VERSION_2,
        Recipe(residual=True, regions=True, orientation="LAS", steps=0, **_FINE_SLICES),
    ),
    "v2-2d-masked": (*_VERSION_2, Recipe(masked=True, mirroring=True, steps=100, **_FLAT)),
    "v1-zones-masked": (*_VERSION_1, Recipe(masked=True, spacing=(4.0, 3.0, 2.5), patch=(12, 40, 48))),
    "v1-lesions": (*_VERSION_1, Recipe(lesions=True, **_FEW_PATCHES)),
    "monai-zones": (
        packages.train_monai,
        packages.monai_predictor,
        Recipe(steps=150, spacing=(1.5, 1.7, 1.7), patch=(24, 48, 48)),
    ),
    "monai-inverted": (_train_other_monai, packages.monai_predictor, Recipe(steps=150, patch=(48, 48, 12))),
}


def _inside_a_circle(t2: Volume) -> Volume:
    """With zeros around it, nnU-Net crops the image, and normalises it by a mask."""
    rows, columns = np.indices(t2.grid.shape[1:]) / np.reshape(t2.grid.shape[1:], (2, 1, 1))
    return t2.with_voxels(t2.voxels * (np.hypot(rows - 0.52, columns - 0.47) < 0.4))


def compare(name: str, data: Path, studies: list[Path], folder: Path) -> float:
    """Prints the Dice of each class over the whole of each T2, and returns the lowest."""
    train, predictor, recipe = CASES[name]
    model = train(data, recipe, folder)
    options = ImportOptions(orientation=recipe.orientation, labels=() if recipe.regions else recipe.class_names[1:])
    outside = read_model(find_model(model), options)
    networks = {member: Network(outside.export(member)) for member in outside.plan.members}
    own_predictor = predictor(model)
    measured = []
    for study in studies:
        t2, diffusion = packages.read_exam(study)
        t2 = _inside_a_circle(t2) if recipe.masked else t2
        paths = packages.write_images(t2, diffusion, recipe, folder / "study" / "study")
        if predictor is packages.monai_predictor:
            # The rounding of the file's header decides which grid MONAI takes, so both must read the same file.
            t2 = read_volume(Path(paths[0]))
        prediction = predict(outside.plan, networks, t2, diffusion)
        classes = prediction.classes(tuple(map(slice, (0, 0, 0), prediction.grid.shape)))
        ours = classes if recipe.regions else np.maximum(classes, 1) - 1
        labels = own_predictor(paths)
        theirs = Volume.from_sitk(labels).resampled_labels(prediction.grid).voxels
        scores = []
        for value, label in enumerate(recipe.class_names[1:], 1):
            if value not in ours and value not in theirs:
                scores.append(f"{label} is empty in both")
                continue
            dice: float = packages.dice(ours == value, theirs == value)
            scores.append(f"{label} {dice:.4f} ({np.sum(theirs == value) * prediction.grid.voxel_ml:.1f} ml)")
            measured.append(dice)
        print(name, study.name, *scores, flush=True)
    # A model that marks nothing proves nothing.
    return min(measured, default=0.0)


def main() -> None:
    """Exits with 1 if any class of any study is below the wanted Dice."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=CASES, action="append")
    parser.add_argument("--studies", type=int, default=8)
    arguments = parser.parse_args()
    studies = study_folders(arguments.data / "studies")[: arguments.studies]
    lowest = {}
    for name in arguments.only or CASES:
        with tempfile.TemporaryDirectory() as scratch:
            lowest[name] = compare(name, arguments.data, studies, Path(scratch))
    for name, dice in lowest.items():
        print(f"{name}: lowest Dice {dice:.4f}")
    raise SystemExit(min(lowest.values()) < WANTED_DICE)


if __name__ == "__main__":
    main()
