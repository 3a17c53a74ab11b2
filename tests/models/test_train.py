import json
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
import torch

from dicomnode.errors import UsageError
from dicomnode_models.data.layouts import open_data
from dicomnode_models.recipes import SHIPPED
from dicomnode_models.training import loop
from dicomnode_models.training.exams import make_training_exam, warp
from dicomnode_models.training.samples import SampleSource
from dicomnode_models.training.simulate import Simulator
from dicomnode_models.training.ucnet import sample_supervision
from dicomnode_prostate.pipeline import shipped_bundle
from tests.support import cohorts
from tests.support.processes import COMMAND, dicomnode, until


def fitted(checkpoint, stop_at=None, steps=12):
    torch.manual_seed(0)
    network, calls = torch.nn.Linear(3, 1), iter(range(steps))

    def loss_at(rng, device):
        if next(calls) == stop_at:
            raise KeyboardInterrupt
        return (network(torch.tensor(rng.normal(size=(8, 3))).float().to(device)).float() - 1).square().mean()

    loop.fit(network, loss_at, loop.Run(checkpoint, steps, 0, None), 0.1)
    return network.weight


def test_a_resumed_run_ends_exactly_like_an_unbroken_one(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_SAVE_EVERY_S", -1)
    with pytest.raises(KeyboardInterrupt):
        fitted(tmp_path / "broken.pt", stop_at=5)
    assert not loop.is_finished(tmp_path / "broken.pt")
    assert torch.equal(fitted(tmp_path / "broken.pt"), fitted(tmp_path / "whole.pt"))
    with pytest.raises(UsageError, match="was started with"):
        fitted(tmp_path / "whole.pt", steps=13)


@pytest.fixture(scope="module")
def exam(tmp_path_factory):
    cohorts.exam_folders(root := tmp_path_factory.mktemp("exams"))
    return make_training_exam(open_data(root).exams[0].read(), 1.0)


@pytest.mark.parametrize("seed", range(6))
def test_a_sextants_label_follows_its_lesion_through_warps_and_mirroring(exam, seed):
    truth = sample_supervision(warp(np.random.default_rng(seed), exam, (16, 48, 48), 1.5, 1), SHIPPED.ucnet.plan)
    assert truth.classes[[1, 3, 4, 5, 6]].tolist() == [1, 0, 0, 0, 1]
    assert (truth.regions[:6] * truth.lesion).sum((1, 2, 3)).argmax() == 1


def test_batches_take_each_highest_grade_in_turn(exam):
    exams = [replace(exam, grade=grade) for grade, count in ((0, 40), (1, 9), (2, 5), (5, 5)) for _ in range(count)]
    samples = SampleSource.of(exams, Simulator([], []), "none").draw(np.random.default_rng(0), 8, (4, 16, 16), 4, 0)
    assert sorted(sample.exam.grade for sample in samples) == [0, 0, 1, 1, 2, 2, 5, 5]


def test_a_site_fine_tunes_survives_a_kill_exports_and_serves_its_bundle(tmp_path, phantom_folder):
    cohorts.site(tmp_path / "site")
    (tmp_path / "mine.toml").write_text('[ucnet]\nmembers = ["all", 0]\nlearning_rate = 1e-5')
    train = [
        "train",
        tmp_path / "site",
        "--out",
        tmp_path / "run",
        "--config",
        tmp_path / "mine.toml",
        "--only",
        "ucnet",
        "--steps",
        8,
    ]
    process = subprocess.Popen([*COMMAND, *map(str, train)], stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    until((tmp_path / "run" / "ucnet-all.pt").exists)
    process.kill()
    process.wait()
    dicomnode(*train)
    assert "another seed" in dicomnode(*train, "--seed", 1, expect=2).stderr

    bundle = tmp_path / "bundle"
    assert "Not calibrated" in dicomnode("export", tmp_path / "run", "--out", bundle, "--version", "mine").stderr
    assert (bundle / "gland-0.onnx").read_bytes() == (shipped_bundle() / "gland-0.onnx").read_bytes()
    assert (bundle / "ucnet-0.onnx").read_bytes() != (shipped_bundle() / "ucnet-0.onnx").read_bytes()
    card = (bundle / "ucnet.md").read_text()
    assert all(text in card for text in ("A site's own studies", "PI-CAI", "were not calibrated"))
    dicomnode("run", phantom_folder, "--out", tmp_path / "out", "--models", bundle)
    findings = json.loads((tmp_path / "out" / "findings.json").read_text())
    assert (findings["models"], findings["lesions"][0]["sextants"][0]) == ("mine", "left_mid")


def test_every_network_trains_afresh_and_the_three_branch_epenet_needs_histology(tmp_path):
    cohorts.exam_folders(tmp_path / "exams-here")
    members = "".join(f'{name}.members = ["all"]\n' for name in ("locator", "gland", "ucnet", "epenet"))
    (tmp_path / "mine.toml").write_text(members + 'epenet.architecture = "three-branch"')
    train = [
        "train",
        tmp_path / "exams-here",
        "--out",
        tmp_path / "run",
        "--config",
        tmp_path / "mine.toml",
        "--steps",
        3,
        "--fresh",
    ]
    assert "needs exams with a registered histology" in dicomnode(*train, expect=1).stderr
    t2 = cohorts.volumes(True)["t2"]
    stain = sitk.Compose(
        [t2.with_voxels((t2.voxels * share).clip(1, 255).astype(np.uint8)).to_sitk() for share in (0.3, 0.1, 0.2)]
    )
    sitk.WriteImage(stain, tmp_path / "exams-here" / "a" / "histology.nii.gz")
    dicomnode(*train)
    finished = {path.stem for path in (tmp_path / "run").glob("*.pt") if loop.is_finished(path)}
    assert finished == {"locator-all", "gland-all", "ucnet-all", "epenet-all", "corrnet-for-epenet-all"}


def test_the_check_names_every_file_at_fault_before_training(tmp_path):
    cohorts.picai(tmp_path / "data")
    next((tmp_path / "data").rglob("10000_1000000_adc.mha")).write_bytes(b"junk")
    next((tmp_path / "data").rglob("10001_1000001_hbv.mha")).unlink()
    message = dicomnode("train", tmp_path / "data", "--out", tmp_path / "run", expect=1).stderr
    assert "10000_1000000_adc.mha is not a readable image" in message
    assert "10001_1000001_hbv.mha is missing" in message
    assert not list((tmp_path / "run").glob("*.pt"))
