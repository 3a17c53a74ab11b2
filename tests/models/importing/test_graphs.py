"""The rebuilt networks, against the ones that nnU-Net builds."""

from pathlib import Path

import numpy as np
import pytest
import torch

from dicomnode.errors import NodeError
from dicomnode.inference import Network
from dicomnode_models.importing.unet_graph import VERSION_2, Architecture, unet_to_onnx
from dicomnode_prostate.outside_plan import OutsidePlan, Patches
from tests.support.outside_models import real_package

STRIDES = [[1, 1, 1], [1, 2, 2], [2, 2, 2]]


def network_of(name="PlainConvUNet", axes=3, norm="InstanceNorm"):
    torch.manual_seed(0)
    network = getattr(real_package("dynamic_network_architectures.architectures.unet"), name)(
        2,
        3,
        [16, 16, 24],
        getattr(torch.nn, f"Conv{axes}d"),
        [kernel[-axes:] for kernel in ([1, 3, 3], [3, 3, 3], [3, 3, 3])],
        [stride[-axes:] for stride in STRIDES],
        2,
        3,
        [2, 1],
        conv_bias=True,
        norm_op=getattr(torch.nn, f"{norm}{axes}d"),
        norm_op_kwargs={"affine": True},
        nonlin=torch.nn.LeakyReLU,
    )
    for name, tensor in network.state_dict().items():
        if ".norm." in name and tensor.is_floating_point():
            tensor.uniform_(0.5, 1.5)
    return network.eval()


def weights_of(network):
    return {name: tensor.numpy() for name, tensor in network.state_dict().items()}


def rebuilt(weights, size, channels=("t2", "adc"), labels=("background", "peripheral", "transition")):
    plan = OutsidePlan(
        name="test",
        members=("fold",),
        channels=channels,
        labels=labels,
        axes="SPL",
        steps=(),
        patches=Patches(size=size),
    )
    strides = [stride[-len(size) :] for stride in STRIDES]
    return unet_to_onnx(weights, Architecture(VERSION_2, strides), plan, Path("fold_0"))


@pytest.mark.parametrize(
    ("name", "size", "norm"),
    [
        ("PlainConvUNet", (10, 32, 40), "InstanceNorm"),
        ("PlainConvUNet", (4, 16, 8), "BatchNorm"),
        ("PlainConvUNet", (16, 24), "InstanceNorm"),
        ("ResidualEncoderUNet", (8, 32, 32), "InstanceNorm"),
    ],
)
def test_a_rebuilt_network_gives_the_values_of_the_real_one(name, size, norm):
    network = network_of(name, len(size), norm)
    images = torch.randn(1, 2, *size) + 1
    with torch.no_grad():
        expected = network(images).numpy()
    scores = Network(rebuilt(weights_of(network), size))(images=images.numpy())["scores"]
    np.testing.assert_allclose(scores, expected, atol=2e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"channels": ("t2",)}, r"must have the shape \(16, 1, 1, 3, 3\), but it has \(16, 2, 1, 3, 3\)"),
        ({"labels": ("background", "gland")}, "must give 2 classes, but it gives 3"),
        ({"size": (5, 16, 16)}, r"must give the shape \(5, 8, 8\), but it gives \(6, 8, 8\)"),
        ({"size": (16, 16)}, r"but it has \(16, 2, 1, 3, 3\)"),
    ],
)
def test_weights_that_do_not_fit_the_plans_are_refused_with_both_shapes(changes, message):
    with pytest.raises(NodeError, match=message):
        rebuilt(weights_of(network_of()), **{"size": (4, 16, 16)} | changes)


def test_a_network_with_a_layer_of_its_own_is_refused():
    weights = weights_of(network_of()) | {"encoder.attention.weight": np.ones(3)}
    with pytest.raises(NodeError, match=r"has the weight encoder\.attention\.weight, so it is not a standard nnU-Net"):
        rebuilt(weights, (4, 16, 16))
