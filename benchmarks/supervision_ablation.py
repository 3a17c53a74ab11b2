"""UCNet's experiments on SIMULATED exams with sextant biopsies: python benchmarks/supervision_ablation.py DATA WORK

Each label map gives one simulated exam. A reader marks two lesions in three, which gets them an outline and a targeted
biopsy. Sextant biopsies report the highest grade of every lesion. Fold 0 is the test set.
"""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dicomnode_models.contrast_rule import measure_at
from dicomnode_models.data.folds import fold_of
from dicomnode_models.data.layouts import open_data
from dicomnode_models.evaluation.statistics import balanced_accuracy, estimate, iou
from dicomnode_models.networks.ucnet import UCNet, highest_class
from dicomnode_models.recipes import EXPERIMENTS, SHIPPED, UCNetRecipe
from dicomnode_models.training.exams import TargetLabel, TrainingExam, make_training_exam, warp
from dicomnode_models.training.loop import Run
from dicomnode_models.training.samples import SampleSource
from dicomnode_models.training.simulate import LesionAppearance, Simulator
from dicomnode_models.training.slice_batches import SliceSource
from dicomnode_models.training.ucnet import Lessons, sample_images, sample_supervision, train_ucnet

_SHAPE = (17, 41, 41)
_PIXEL_MM = 2.0
_MARKED_SHARE = 2 / 3
_CHANGES = {
    "plan": {"window": {"pixel_mm": _PIXEL_MM}, "normalisation": "paper"},
    "widths": (16, 32, 48),
    "scales_mm": (),
    "patch": (16, 32, 32),
    "steps": 600,
    "exams_a_step": 4,
    "slices_a_step": 0,
    "learning_rate": 2e-3,
    "simulation": "none",
    "region_net_on_targets": True,
}


def simulated_exam(rng: np.random.Generator, shape: TrainingExam, simulator: Simulator) -> TrainingExam:
    sample = warp(rng, replace(shape, channels=shape.channels[:5], targets=()), _SHAPE, _PIXEL_MM, strength=0)
    simulator.complete(rng, sample, added_lesions=int(rng.integers(1, 4)))
    sextants = sample.sextant_masks()
    grades = [
        max((lesion.grade or 0 for lesion in sample.lesions if (lesion.mask * mask).sum() >= 4), default=0)
        for mask in sextants
    ]
    marked = [lesion for lesion in sample.lesions if rng.random() < _MARKED_SHARE]
    channels = torch.stack(
        [sample.t2, sample.adc, sample.high_b, sample.gland, sample.peripheral, *(lesion.mask for lesion in marked)]
    )
    # Without warps a sample is at most mirrored, and the exam's sextants are those of the unmirrored gland.
    mirrored = sample.offsets_mm[0, 0, 0, 2] > sample.offsets_mm[0, 0, -1, 2]
    return replace(
        shape,
        channels=channels.flip(-1) if mirrored else channels,
        spacing_mm=np.array([max(shape.spacing_mm[0], shape.gland_size_mm[0] / _SHAPE[0]), _PIXEL_MM, _PIXEL_MM]),
        has_t2=True,
        has_diffusion=True,
        targets=tuple(TargetLabel(lesion.grade, outlined=True) for lesion in marked),
        targets_complete=False,
        sextant_grades=tuple(grades),
        grade=max(grades),
    )


def judged(network: UCNet, recipe: UCNetRecipe, exams: list[TrainingExam]) -> list[str]:
    """As in the paper: RegionNet decides where it was trained, else the larger bin; a gland is its worst lesion."""
    rows: dict[str, list[tuple[str, Any, Any]]] = {"lesion": [], "gland": [], "sextant": []}
    overlaps = []
    for number, exam in enumerate(exams):
        sample = warp(np.random.default_rng(0), exam, (16, 40, 40), _PIXEL_MM, strength=0)
        truth = sample_supervision(sample, recipe.plan)
        with torch.no_grad():
            found = network(sample_images(sample, recipe.plan)[None], truth.regions[None])
        calls = (highest_class(found.region_logits) if recipe.experiment[0] == "1" else found.histograms.argmax(-1))[
            0
        ] > 0
        lesions = truth.is_target & (truth.classes >= 0)
        for kind, chosen in (("lesion", lesions), ("sextant", ~truth.is_target & (truth.classes >= 0))):
            rows[kind] += [
                (str(number), bool(a), bool(b)) for a, b in zip(truth.classes[chosen], calls[chosen], strict=True)
            ]
        if lesions.any():
            rows["gland"].append((str(number), (exam.grade or 0) >= 2, bool(calls[lesions].any())))
            marked = (found.lesion_logit[0].sigmoid() > recipe.plan.lesion_threshold) & (truth.lesion_known > 0)
            overlaps.append(iou(marked.numpy(), truth.lesion.numpy() > 0.5))
    cells = []
    for outcomes in rows.values():
        figure = estimate(balanced_accuracy, *zip(*outcomes, strict=True))
        assert figure is not None
        assert figure["interval"] is not None
        cell = "{:.2f} ({:.2f} to {:.2f}), n={}".format(figure["value"], *figure["interval"], figure["count"])
        cells.append(cell if "1" in recipe.experiment[:3] else "")
    return [*cells, f"{np.mean(overlaps):.2f}" if recipe.experiment[3] == "1" else ""]


def main(data_folder: Path, work: Path) -> None:
    data, rng = open_data(data_folder), np.random.default_rng(0)
    appearances = [
        LesionAppearance(*measure_at(finding.diffusion, finding.position_lps_mm), bool(finding.significant))
        for finding in data.findings
    ]
    shapes = [(fold_of(record.patient) == 0, make_training_exam(record.read(), _PIXEL_MM)) for record in data.shapes]
    cohorts = {}
    for is_test in (False, True):
        of_cohort = [shape for in_test, shape in shapes if in_test == is_test]
        simulator = Simulator(appearances, [shape for shape in of_cohort if shape.targets])
        cohorts[is_test] = [simulated_exam(rng, shape, simulator) for shape in of_cohort * (3 if is_test else 1)]
    print(f"Simulated: {len(cohorts[False])} training and {len(cohorts[True])} test exams. Balanced accuracy:")
    print("| Experiment | Lesion | Gland | Sextant | Lesion IoU |\n| --- | --- | --- | --- | --- |")
    for experiment in EXPERIMENTS:
        recipe = SHIPPED.changed({"ucnet": _CHANGES | {"experiment": experiment}}).ucnet
        torch.manual_seed(0)
        network = UCNet(recipe.plan, recipe.widths)
        samples = SampleSource.of(cohorts[False], Simulator([], []), "none")
        train_ucnet(
            network,
            Lessons(samples, SliceSource([], recipe)),
            None,
            recipe,
            Run(work / f"{experiment}.pt", recipe.steps, 0, 0),
        )
        print(f"| {experiment} | {' | '.join(judged(network, recipe, cohorts[True]))} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
