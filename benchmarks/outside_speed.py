"""Times an imported nnU-Net beside nnU-Net's own predictor, on the same cores, with the same folds and mirroring.

python -m benchmarks.outside_speed DATA [--size picai|small|tiny] [--folds N] [--mirroring]

`picai` has the layers and the patch of PI-CAI's baseline, with untrained weights. nnU-Net is timed from image files to
labels. The node is timed from the volumes to the lesions, and again for labels over the whole T2.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch

from dicomnode.inference import Compute, Network
from dicomnode.system.cores import usable_cores
from dicomnode_models.importing.formats import find_model, read_model
from dicomnode_models.importing.source import ImportOptions
from dicomnode_prostate.analysis.analyser import ProstateAnalyser
from dicomnode_prostate.analysis.outside import detect_with_outside_model, predict
from dicomnode_prostate.pipeline import shipped_bundle
from tests.support import outside_models as packages
from tests.support.outside_models import Recipe

_IN_PLANE = (1, 2, 2)
_PICAI = Recipe(
    lesions=True,
    spacing=(3.0, 0.5, 0.5),
    patch=(16, 320, 320),
    widths=(32, 64, 128, 256, 320, 320, 320),
    kernels=((1, 3, 3),) * 2 + ((3, 3, 3),) * 5,
    strides=((1, 1, 1), _IN_PLANE, _IN_PLANE, (2, 2, 2), (2, 2, 2), _IN_PLANE, _IN_PLANE),
    steps=0,
)
SIZES = {
    "picai": _PICAI,
    "small": replace(_PICAI, spacing=(3.0, 1.25, 1.25), patch=(20, 192, 192)),
    "tiny": Recipe(lesions=True, steps=0),
}


def _timed(name: str, action: Callable[[], object]) -> float:
    started = time.perf_counter()
    started_cpu = time.process_time()
    action()
    seconds = time.perf_counter() - started
    print(f"{name}: {seconds:.2f} s, {time.process_time() - started_cpu:.2f} s of CPU", flush=True)
    return seconds


def main() -> None:
    """Prints the times, and how many times faster the node is."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--size", choices=SIZES, default="picai")
    parser.add_argument("--folds", type=int, default=1)
    parser.add_argument("--mirroring", action="store_true")
    parser.add_argument("--threads", type=int, default=usable_cores())
    arguments = parser.parse_args()
    recipe = replace(SIZES[arguments.size], folds=arguments.folds, mirroring=arguments.mirroring)
    t2, diffusion = packages.read_exam(arguments.data / "studies" / "ProstateX-0000")
    anatomy = ProstateAnalyser(shipped_bundle(), Compute("cpu")).outline(t2).anatomy

    with tempfile.TemporaryDirectory() as scratch:
        model = packages.train_nnunet_2(arguments.data, recipe, Path(scratch))
        paths = packages.write_images(t2, diffusion, recipe, Path(scratch) / "study" / "study")
        outside = read_model(find_model(model), ImportOptions())
        plan = outside.plan
        networks = {member: Network(outside.export(member), threads=arguments.threads) for member in plan.members}
        own_predictor = packages.nnunet_2_predictor(model)
        torch.set_num_threads(arguments.threads)

        def label_everything() -> None:
            prediction = predict(plan, networks, t2, diffusion)
            prediction.classes(tuple(slice(0, size) for size in prediction.grid.shape))

        theirs = _timed("nnU-Net", lambda: own_predictor(paths))
        served = _timed("The node", lambda: detect_with_outside_model(plan, networks, t2, diffusion, anatomy))
        whole = _timed("The node, over the whole T2", label_everything)
    print(f"The node is {theirs / served:.1f} times as fast, and {theirs / whole:.1f} times over the whole T2.")


if __name__ == "__main__":
    main()
