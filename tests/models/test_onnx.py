"""Torch and onnxruntime agree, for the shipped weights and for every other architecture."""

import numpy as np
import pytest
import torch

import dicomnode as package
from dicomnode.bundle import Bundle
from dicomnode.inference import Network
from dicomnode_models.networks.build import build_network
from dicomnode_models.networks.onnx_files import Served, load_weights, to_onnx
from dicomnode_models.networks.unet import SliceMixer
from dicomnode_models.recipes import NAMED, SHIPPED, load_configuration
from dicomnode_models.record import TrainingRecord
from dicomnode_prostate.pipeline import shipped_bundle
from tests.support.processes import dicomnode

BUNDLE = Bundle.open(shipped_bundle())
CHANNELS = {"locator": 1, "gland": 1, "ucnet": 7, "epenet": 2}


def assert_parity(network, model, channels):
    served, session = Served(network).eval(), Network(model)
    for shape in ((1, 32, 32), (7, 64, 48)):
        rng = np.random.default_rng(0)
        inputs = {"images": rng.normal(size=(shape[0], channels, *shape[1:])).astype(np.float32)}
        if "histograms" in served.output_names:
            inputs["regions"] = (rng.random((shape[0] % 6, *shape)) > 0.5).astype(np.float32)
        with torch.no_grad():
            expected = served(**{name: torch.from_numpy(value) for name, value in inputs.items()})
        for ours, theirs in zip(session(**inputs).values(), expected, strict=True):
            np.testing.assert_allclose(ours, theirs.numpy(), atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("member", BUNDLE.manifest.sha256)
def test_a_shipped_file_matches_torch_with_the_same_weights(member):
    name = member.partition("-")[0]
    network = build_network(getattr(TrainingRecord.read(BUNDLE.folder).config, name))
    load_weights(network, BUNDLE.folder / f"{member}.onnx")
    assert_parity(network, BUNDLE.read_network(member), CHANNELS[name])
    assert b"site-packages" not in BUNDLE.read_network(member)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "changes", "channels"),
    [
        ("ucnet", {"plan": {"classes": 6, "normalisation": "paper"}, "scales_mm": ()}, 3),
        ("epenet", {"architecture": "three-branch"}, 2),
        ("epenet", {"architecture": "unet"}, 2),
    ],
)
def test_a_fresh_export_matches_torch(name, changes, channels):
    torch.manual_seed(0)
    network = build_network(getattr(SHIPPED.changed({name: changes}), name))
    assert_parity(network, to_onnx(network, channels), channels)


def test_the_shipped_configuration_is_that_of_the_shipped_bundle():
    assert TrainingRecord.read(BUNDLE.folder).config == SHIPPED


@pytest.mark.parametrize("name", NAMED)
def test_each_named_configuration_builds_networks_that_fit_its_windows(name):
    config = load_configuration(name)
    for recipe, window in ((config.ucnet, config.ucnet.plan.window), (config.epenet, config.epenet.window)):
        with torch.device("meta"):
            assert sum(weight.numel() for weight in build_network(recipe).parameters()) > 3_000
        assert all(
            size % 2 ** (len(recipe.widths) - 1) == 0 for shape in (*window.shapes, recipe.patch) for size in shape[1:]
        )


def test_mixing_vanishes_on_one_slice_and_never_crosses_between_exams():
    mixer, features = SliceMixer(4, 2), torch.randn(6, 4, 3, 3)
    torch.testing.assert_close(mixer(features, exams=6), features)
    torch.testing.assert_close(mixer(features, exams=2)[:3], mixer(features[:3], exams=1))
    assert not torch.allclose(mixer(features, exams=1), features)


@pytest.mark.slow
def test_a_half_precision_copy_is_smaller_and_gives_the_same_findings(processor, phantom_folder, tmp_path):
    dicomnode("halve", "--out", tmp_path)
    assert (tmp_path / "gland-0.onnx").stat().st_size < 0.6 * (shipped_bundle() / "gland-0.onnx").stat().st_size
    halved = package.analyse(phantom_folder, models=tmp_path)
    assert (processor.pipeline.compare(package.analyse(phantom_folder), halved), halved.models[-5:]) == ([], "-fp16")
