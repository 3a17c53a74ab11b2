"""Cross-validates ways of training UCNet on the real findings: python benchmarks/lesion_trials.py DATA WORK [TRIAL ...]

Each trial trains five members into WORK, and resumes from there. "With the term" adds the two standardised scores with
equal weight, so that no fitted number favours one trial. The pretrained trial needs huggingface_hub and safetensors.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dicomnode.imaging.grid import Floats
from dicomnode_models.contrast_rule import log_rule_at
from dicomnode_models.data.folds import fold_of
from dicomnode_models.data.layouts import open_data
from dicomnode_models.evaluation.statistics import auc, estimate
from dicomnode_models.networks.build import build_network
from dicomnode_models.recipes import ALL_FOLDS, SHIPPED
from dicomnode_models.record import RunRecord
from dicomnode_models.training.loop import Run, fit, in_full_precision, load_checkpoint
from dicomnode_models.training.prepared import Prepared, prepare
from dicomnode_models.training.run import train_member
from dicomnode_models.training.ucnet import SliceSource
from dicomnode_prostate.analysis.lesion_input import score_inputs, score_window, sequences_on
from dicomnode_prostate.plan import UCNetPlan

_SLICES = {"exams_a_step": 0, "steps": 300}
TRIALS: dict[str, dict[str, Any]] = {
    "slices": _SLICES,
    "slices-no-augmentation": _SLICES | {"augmentation": 0},
    "slices-paper-normalisation": _SLICES | {"plan": {"normalisation": "paper"}},
    "slices-pretrained": _SLICES,
    "simulation": {"slices_a_step": 0, "steps": 300},
    "slices-and-blended": {"simulation": "blended", "exams_a_step": 1},
    "shipped": {},
}


class Pretrained(nn.Module):
    """The stem and first two stages of an ImageNet ResNet-18, frozen, under a learned pixel-wise head."""

    def __init__(self) -> None:
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file

        super().__init__()
        self.frozen = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
        self.head = nn.Sequential(nn.BatchNorm2d(192), nn.Conv2d(192, 1, 1))

    def _layer(self, features: Tensor, convolution: str, norm: str, stride: int = 1) -> Tensor:
        weight = self.frozen[f"{convolution}.weight"]
        statistics: Any = (self.frozen[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias"))
        return functional.batch_norm(
            functional.conv2d(features, weight, None, stride, weight.shape[-1] // 2), *statistics
        )

    def forward(self, images: Tensor, spots: Tensor) -> Tensor:
        features = functional.interpolate(images[:, 0, 1:], scale_factor=2.0, mode="bilinear")
        features, stages = functional.max_pool2d(self._layer(features, "conv1", "bn1", 2).relu(), 3, 2, 1), []
        for name in ("layer1.0", "layer1.1", "layer2.0", "layer2.1"):
            stride = 2 if name == "layer2.0" else 1
            inner = self._layer(features, f"{name}.conv1", f"{name}.bn1", stride).relu()
            if stride > 1:
                features = self._layer(features, f"{name}.downsample.0", f"{name}.downsample.1", stride)
            features = (features + self._layer(inner, f"{name}.conv2", f"{name}.bn2")).relu()
            stages.append(functional.interpolate(features, (16, 16), mode="bilinear"))
        logits = functional.interpolate(
            self.head(torch.cat(stages[1::2], 1)).float(), scale_factor=2.0, mode="bilinear"
        )
        return (logits * spots[:, 0]).sum((1, 2, 3)) / spots.sum((1, 2, 3, 4))


def _train_pretrained(prepared: Prepared, record: RunRecord, folder: Path, fold: int) -> nn.Module:
    torch.manual_seed(fold)
    network, recipe = Pretrained(), record.config.ucnet
    slices = SliceSource([one for one in prepared.findings if fold_of(one.patient) != fold], recipe)

    def loss_at(rng: np.random.Generator, device: torch.device) -> Tensor:
        with in_full_precision():
            images, spots, labels = slices.draw(rng)
        return functional.binary_cross_entropy_with_logits(network(images, spots), labels[:, 0].float())

    fit(network, loss_at, Run(folder / f"ucnet-{fold}.pt", recipe.steps, fold, fold), recipe.learning_rate)
    return network


def _inputs(prepared: Prepared, plan: UCNetPlan) -> tuple[Tensor, Tensor, Floats]:
    pixel_mm, rows = plan.window.pixel_mm, []
    for one in prepared.findings:
        window = score_window(one.diffusion.adc.grid, one.position_lps_mm, pixel_mm)
        rows.append(score_inputs(sequences_on(window, None, one.diffusion), pixel_mm, plan.normalisation))
    images, spots, contrasts = map(np.stack, zip(*rows, strict=True))
    return torch.from_numpy(images), torch.from_numpy(spots)[:, None], contrasts


def out_of_fold_logits(prepared: Prepared, name: str, folder: Path) -> Floats:
    config = SHIPPED.changed({"ucnet": TRIALS[name]})
    record = RunRecord(config=config, seed=0, data=folder, biopsies=None, base=None, fine_tune=False)
    images, spots, _ = _inputs(prepared, config.ucnet.plan)
    logits = np.zeros(len(images))
    for fold in ALL_FOLDS:
        held_out = [fold_of(one.patient) == fold for one in prepared.findings]
        if name == "slices-pretrained":
            scores = _train_pretrained(prepared, record, folder, fold)(images[held_out], spots[held_out])
        else:
            train_member(prepared, folder, record, "ucnet", fold)
            network = build_network(config.ucnet)
            network.load_state_dict(load_checkpoint(folder / f"ucnet-{fold}.pt")["network"])
            scores = network(images[held_out], spots[held_out]).histograms[:, 0, 1].logit(1e-6)
        logits[held_out] = scores.detach().numpy()
    return logits


def _needs_no_outline(_: object) -> NoReturn:
    raise ValueError("each exam needs a gland mask")


def main(data: Path, work: Path, names: list[str]) -> None:
    with tempfile.TemporaryDirectory() as cache:
        prepared = prepare(open_data(data), SHIPPED, ["ucnet"], _needs_no_outline, Path(cache))
        logits = {name: out_of_fold_logits(prepared, name, work / name) for name in names}
    logits = {name: scores / scores.std() for name, scores in logits.items()}
    logits["mean of these trials"] = np.mean(list(logits.values()), axis=0)
    patients, labels = [one.patient for one in prepared.findings], [bool(one.significant) for one in prepared.findings]
    contrast = _inputs(prepared, SHIPPED.ucnet.plan)[2]

    def shown(scores: Any) -> str:
        figure = estimate(auc, patients, labels, scores) or {}
        return "{:.3f} ({:.2f} to {:.2f})".format(figure["value"], *figure["interval"])

    print("| Trial | AUC alone | With the term |\n| --- | --- | --- |")
    print(
        f"| contrast rule | {shown([log_rule_at(one.diffusion, one.position_lps_mm) for one in prepared.findings])} | |"
    )
    print(f"| contrast term | {shown(contrast)} | |")
    for name, scores in logits.items():
        print(f"| {name} | {shown(scores)} | {shown(scores / scores.std() + contrast / contrast.std())} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:] or list(TRIALS))
