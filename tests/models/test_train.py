import json
import subprocess
from dataclasses import replace
from itertools import count, pairwise

import numpy as np
import pytest
import SimpleITK as sitk
import torch

import dicomnode as package
from dicomnode.errors import UsageError
from dicomnode_models.data.folds import fold_of
from dicomnode_models.data.layouts import open_data
from dicomnode_models.recipes import SHIPPED, load_configuration
from dicomnode_models.training import loop
from dicomnode_models.training.exams import make_training_exam, warp
from dicomnode_models.training.optimiser import Rates
from dicomnode_models.training.prepared import OfPatient
from dicomnode_models.training.run import split
from dicomnode_models.training.samples import SampleSource
from dicomnode_models.training.simulate import Simulator
from dicomnode_models.training.ucnet import sample_supervision
from dicomnode_prostate.pipeline import shipped_bundle
from tests.support import cohorts, in_process, release
from tests.support.processes import COMMAND, until


def fitted(checkpoint, stop_at=None, steps=12, validation_target=None):
    torch.manual_seed(0)
    network, calls = torch.nn.Linear(3, 1), iter(range(steps))

    def make_batch(rng):
        if next(calls) == stop_at:
            raise KeyboardInterrupt
        return torch.tensor(rng.normal(size=(8, 3))).float(), torch.ones(8, 1)

    def make_validation_batch(rng):
        return torch.zeros(1, 3), torch.full((1, 1), validation_target)

    def loss(batch):
        return (network(batch[0]).float() - batch[1]).square().mean()

    task = loop.Task(make_batch, loss, make_validation_batch if validation_target else None)
    loop.fit(network, task, loop.Run(checkpoint, steps, 0, None), Rates(0.1))
    return torch.cat([network.weight[0], network.bias]).detach()


def test_the_checkpoint_that_validates_best_is_kept_also_across_a_kill(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_SAVE_EVERY_S", -1)
    with pytest.raises(KeyboardInterrupt):
        fitted(tmp_path / "best.pt", stop_at=30, steps=40, validation_target=0.4)
    assert fitted(tmp_path / "best.pt", steps=40, validation_target=0.4)[-1] == pytest.approx(0.4, abs=0.1)
    checkpoint = loop.load_checkpoint(tmp_path / "best.pt")
    assert loop.kept_weights(checkpoint)["bias"] == pytest.approx(0.4, abs=0.1)
    assert checkpoint["network"]["bias"] > 0.8


def test_validation_patients_teach_nothing_and_the_left_out_fold_is_in_neither_part():
    items = [OfPatient(f"man {number // 2}", f"man {number // 2}") for number in range(1200)]
    parts = split(items, 3, SHIPPED.ucnet)
    assert 60 < len(parts.validation) < 140
    assert not set(parts.training) & set(parts.validation)
    assert {*parts.training, *parts.validation} == {item.patient for item in items if fold_of(item.patient) != 3}
    assert split(items[:100], 3, SHIPPED.ucnet).validation == []


def test_an_emulated_bfloat16_is_not_used(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation=True: including_emulation)
    assert not loop.has_fast_bfloat16(torch.device("cuda"))


def test_a_resumed_run_ends_exactly_like_an_unbroken_one(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_SAVE_EVERY_S", -1)
    with pytest.raises(KeyboardInterrupt):
        fitted(tmp_path / "broken.pt", stop_at=5)
    assert not loop.is_finished(tmp_path / "broken.pt")
    assert torch.equal(fitted(tmp_path / "broken.pt"), fitted(tmp_path / "whole.pt"))
    with pytest.raises(UsageError, match="was started with"):
        fitted(tmp_path / "whole.pt", steps=13)


def fitted_with_muon(checkpoint, stop_at=None):
    """The loss that is left, where only the middle one of three kernels may learn."""
    torch.manual_seed(0)
    widths = (2, 16, 16, 2)
    network = torch.nn.Sequential(*(torch.nn.Conv2d(*pair, 3, padding=1, bias=False) for pair in pairwise(widths)))
    network[0].requires_grad_(False)
    network[2].requires_grad_(False)
    images = torch.randn(4, 2, 8, 8)
    calls = count()

    def make_batch(rng):
        if next(calls) == stop_at:
            raise KeyboardInterrupt
        return [images]

    def loss(batch):
        return (network(batch[0]).float() - batch[0]).square().mean()

    loop.fit(network, loop.Task(make_batch, loss), loop.Run(checkpoint, 30, 0, None), Rates(0.1, uses_muon=True))
    return loss([images]).item()


def test_muon_teaches_the_inner_kernels_and_resumes_exactly(tmp_path, monkeypatch):
    whole = fitted_with_muon(tmp_path / "whole.pt")
    assert whole < 0.2
    assert len(loop.load_checkpoint(tmp_path / "whole.pt")["muon"]["state"]) == 1
    monkeypatch.setattr(loop, "_SAVE_EVERY_S", -1)
    with pytest.raises(KeyboardInterrupt):
        fitted_with_muon(tmp_path / "broken.pt", stop_at=5)
    assert fitted_with_muon(tmp_path / "broken.pt") == whole


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("widths = [16, 32, 64]", "there are 3 widths, so there must be as many reaches"),
        ("widths = [8, 8, 8, 8, 8]\nreaches = [0, 1, 1, 1, 1]", "to divide by 32"),
        ("patch = [16, 72, 72]", "to divide by 16"),
    ],
)
def test_a_gland_network_that_cannot_be_built_is_refused_with_its_cause(tmp_path, keys, cause):
    (tmp_path / "mine.toml").write_text(f"[gland]\n{keys}")
    with pytest.raises(UsageError, match=cause):
        load_configuration(str(tmp_path / "mine.toml"))


def test_fine_tuning_takes_the_architecture_of_its_base_unless_the_user_chose_one():
    base = SHIPPED.changed({"gland": {"widths": (8, 8, 8, 8), "steps": 1}, "ucnet": {"scales_mm": (1.0, 4.0)}})
    tuned = SHIPPED.for_fine_tuning(base)
    assert (tuned.gland.widths, tuned.ucnet.scales_mm) == ((8, 8, 8, 8), (1.0, 4.0))
    assert tuned.gland.steps == SHIPPED.gland.steps
    chosen = SHIPPED.changed({"gland": {"strided": False}, "ucnet": {"scales_mm": ()}})
    assert chosen.for_fine_tuning(base) == chosen


@pytest.mark.slow
def test_the_gland_networks_of_the_first_release_can_still_be_fine_tuned(tmp_path, phantom_folder):
    cohorts.exam_folders(tmp_path / "exams-here")
    first_bundle = release.source() / "models" / "bundle"
    (tmp_path / "mine.toml").write_text('[gland]\nmembers = ["all"]\nlearning_rate = 1e-6')
    options = ["--config", tmp_path / "mine.toml", "--only", "gland", "--steps", 1, "--models", first_bundle]
    in_process.dicomnode("train", tmp_path / "exams-here", "--out", tmp_path / "run", *options)
    in_process.dicomnode("export", tmp_path / "run", "--out", tmp_path / "bundle")
    before = package.analyse(phantom_folder, models=first_bundle)
    after = package.analyse(phantom_folder, models=tmp_path / "bundle")
    assert after.gland.volume_ml == pytest.approx(before.gland.volume_ml, rel=0.1)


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


@pytest.mark.slow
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
    in_process.dicomnode(*train)
    assert "ucnet-0: skipped" in in_process.dicomnode(*train).stderr
    assert "another seed" in in_process.dicomnode(*train, "--seed", 1, expect=2).stderr

    bundle = tmp_path / "bundle"
    exported = in_process.dicomnode("export", tmp_path / "run", "--out", bundle, "--version", "mine")
    assert "Not calibrated" in exported.stderr
    assert "too few unseen patients" in exported.stdout
    assert (bundle / "gland-0.onnx").read_bytes() == (shipped_bundle() / "gland-0.onnx").read_bytes()
    assert (bundle / "ucnet-all.onnx").read_bytes() != (shipped_bundle() / "ucnet-0.onnx").read_bytes()
    card = (bundle / "ucnet.md").read_text()
    assert all(text in card for text in ("A site's own studies", "PI-CAI", "were not calibrated"))
    in_process.dicomnode("run", phantom_folder, "--out", tmp_path / "out", "--models", bundle)
    findings = json.loads((tmp_path / "out" / "findings.json").read_text())
    assert (findings["models"], findings["lesions"][0]["sextants"][0]) == ("mine", "left_mid")


@pytest.mark.slow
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
    assert "needs exams with a registered histology" in in_process.dicomnode(*train, expect=1).stderr
    t2 = cohorts.volumes(True)["t2"]
    stain = sitk.Compose(
        [t2.with_voxels((t2.voxels * share).clip(1, 255).astype(np.uint8)).to_sitk() for share in (0.3, 0.1, 0.2)]
    )
    sitk.WriteImage(stain, tmp_path / "exams-here" / "a" / "histology.nii.gz")
    in_process.dicomnode(*train)
    finished = {path.stem for path in (tmp_path / "run").glob("*.pt") if loop.is_finished(path)}
    assert finished == {"locator-all", "gland-all", "ucnet-all", "epenet-all", "corrnet-for-epenet-all"}


@pytest.mark.slow
def test_the_check_names_every_file_at_fault_before_training(tmp_path):
    cohorts.picai(tmp_path / "data")
    next((tmp_path / "data").rglob("10000_1000000_adc.mha")).write_bytes(b"junk")
    next((tmp_path / "data").rglob("10001_1000001_hbv.mha")).unlink()
    message = in_process.dicomnode("train", tmp_path / "data", "--out", tmp_path / "run", expect=1).stderr
    assert "10000_1000000_adc.mha is not a readable image" in message
    assert "10001_1000001_hbv.mha is missing" in message
    assert not list((tmp_path / "run").glob("*.pt"))


@pytest.mark.slow
@pytest.mark.parametrize("config", ["ucnet-1111", "large-cohort"])
def test_a_named_experiment_trains_exports_and_serves_from_the_papers_data_layout(tmp_path, phantom_folder, config):
    cohorts.ucsf(tmp_path / "ucsf")
    smaller = 'members = ["all"]\nwidths = [8, 16]\npatch = [16, 48, 48]\nexams_a_step = 2\nsteps = 2'
    (tmp_path / "small.toml").write_text(f'base = "{config}"\n[ucnet]\n{smaller}')
    fresh = ["--fresh"] if config == "ucnet-1111" else []
    options = ["--config", tmp_path / "small.toml", "--only", "ucnet", *fresh]
    in_process.dicomnode("train", tmp_path / "ucsf", "--out", tmp_path / "run", *options)
    in_process.dicomnode("export", tmp_path / "run", "--out", tmp_path / "bundle")
    assert "doi:10.58078/C2MW2X" in (tmp_path / "bundle" / "ucnet.md").read_text()
    findings = package.analyse(phantom_folder, models=tmp_path / "bundle")
    assert None not in [sextant.probability for sextant in findings.sextants.values()]
    # Fine-tuning keeps what the shipped scale space knows, whatever the size of the U-Net.
    assert fresh or findings.lesions[0].sextants[0] == "left_mid"
