"""Each loss against values worked out by hand from its formula."""

from math import log

import pytest
import torch
from torch import tensor

from dicomnode_models.networks.corrnet import CorrNet, correlation
from dicomnode_models.networks.ucnet import Prediction, RegionNet, highest_class, regional_histograms
from dicomnode_models.training import ucnet_losses as losses
from dicomnode_models.training.epenet import balanced_cross_entropy
from dicomnode_models.training.ucnet_losses import UNKNOWN, Supervision, Weights

# One exam of one slice with four voxels. Region 0 is a sextant over all of them; region 1 a lesion over the last two.
GRADES = tensor([[0.9, 0.05, 0.05], [0.7, 0.2, 0.1], [0.2, 0.5, 0.3], [0.2, 0.25, 0.55]]).T.reshape(1, 1, 3, 1, 4)
REGIONS = tensor([[1.0, 1, 1, 1], [0, 0, 1, 1]]).reshape(1, 2, 1, 1, 4)
HISTOGRAMS = tensor([[[0.5, 0.25, 0.25], [0.2, 0.375, 0.425]]])
CLASSES, IS_TARGET = tensor([[0, 1]]), tensor([[False, True]])
LESION_LOGIT = tensor([0.1, 0.2, 0.3, 0.8]).logit().reshape(1, 1, 1, 4)
LESION = tensor([0.0, 0, 0, 1]).reshape(1, 1, 1, 4)
REGION_LOGITS = tensor([[[0.8, 0.4, 0.1], [0.5, 0.6, 0.3]]]).logit()

SEGMENTATION = 1 - 2 * 0.8 / (1.4 + 1) + (-log(0.8) - log(0.9 * 0.8 * 0.7) / 3) / 2
GRADE_MAP = -log(0.5 * 0.25) / 2
STRONG, HIGH = -log(0.375), -2 * log(0.75)
REGION = -log(0.8 * 0.6 * 0.9)


def near(value):
    return pytest.approx(value, abs=1e-4)


def test_a_histogram_is_the_mean_membership_of_a_region():
    torch.testing.assert_close(regional_histograms(GRADES, REGIONS), HISTOGRAMS)


def test_equations_2_to_4():
    assert losses.segmentation_loss(LESION_LOGIT, LESION, torch.ones_like(LESION)) == near(SEGMENTATION)
    assert losses.segmentation_loss(LESION_LOGIT, LESION, 1 - LESION) == near(-log(0.9 * 0.8 * 0.7) / 3 / 2)


def test_equation_5():
    assert losses.grade_map_loss(GRADES.log(), REGIONS, CLASSES, IS_TARGET) == near(GRADE_MAP)


def test_equation_6():
    assert losses.strong_histogram_loss(HISTOGRAMS, CLASSES, IS_TARGET) == near(STRONG)


@pytest.mark.parametrize(("biopsy", "expected"), [(0, HIGH), (1, -log(0.75)), (2, 0)])
def test_equation_7_penalises_only_the_bins_above_the_biopsy(biopsy, expected):
    assert losses.high_histogram_loss(HISTOGRAMS, tensor([[biopsy, 1]]), IS_TARGET) == near(expected)


def test_equation_8():
    assert losses.region_loss(REGION_LOGITS, CLASSES, ~IS_TARGET) == near(REGION)
    assert losses.region_loss(REGION_LOGITS, CLASSES, IS_TARGET | True) == near((REGION - log(0.6 * 0.7)) / 2)


@pytest.mark.parametrize(
    ("experiment", "classes", "known", "expected"),
    [
        ("1111", CLASSES, 1, REGION + (STRONG + HIGH) / 2 + GRADE_MAP + SEGMENTATION),
        ("0111", CLASSES, 1, (STRONG + HIGH) / 2 + GRADE_MAP + SEGMENTATION),
        ("0011", CLASSES, 1, GRADE_MAP + SEGMENTATION),
        ("0001", CLASSES, 1, SEGMENTATION),
        ("1110", CLASSES, 1, REGION + (STRONG + HIGH) / 2 + GRADE_MAP),
        ("1111", tensor([[UNKNOWN, UNKNOWN]]), 1, SEGMENTATION),
        ("1111", tensor([[0, UNKNOWN]]), 0, REGION + HIGH / 2),
    ],
)
def test_equation_9_takes_the_terms_of_the_experiment_that_the_labels_support(experiment, classes, known, expected):
    prediction = Prediction(LESION_LOGIT, GRADES.log(), HISTOGRAMS, REGION_LOGITS)
    truth = Supervision(LESION, known * torch.ones_like(LESION), REGIONS, classes, IS_TARGET, IS_TARGET)
    assert losses.ucnet_loss(prediction, truth, Weights.of_experiment(experiment), False) == near(expected)


def test_region_net_takes_the_highest_bin_above_its_threshold_not_the_largest():
    net = RegionNet(3)
    net.log_threshold.data = tensor([0.1, 0.2, 0.3]).log()
    torch.testing.assert_close(net(HISTOGRAMS), tensor([[[0.4, 0.05, 0], [0.1, 0.175, 0.125]]]))
    assert highest_class(net(HISTOGRAMS)).tolist() == highest_class(net.logits(HISTOGRAMS)).tolist() == [[1, 2]]


def test_balanced_cross_entropy_weighs_classes_or_voxels():
    shares = tensor([[1.0, 1, 1, 0], [0, 0, 0, 0], [0, 0, 0, 1]]).reshape(1, 1, 3, 1, 4)
    normal, aggressive = -log(0.9 * 0.7 * 0.2), -log(0.55)
    assert balanced_cross_entropy(GRADES.log(), shares, 1) == near((normal / 3 + aggressive) / 2)
    assert balanced_cross_entropy(GRADES.log(), shares, 0) == near((normal + aggressive) / 4)


def test_corrnets_loss_is_three_reconstructions_less_twice_the_correlation():
    assert correlation(tensor([[1.0], [2], [3]]), tensor([[1.0], [3], [2]])).item() == near(0.5)
    net = CorrNet(1).requires_grad_(False)
    for layer in (net.from_mri, net.from_histology):
        layer.weight[:] = 1
    net.decoder.weight[:], net.decoder.bias[:] = 0, 0
    signs = tensor([[1.0], [-1]])
    assert net.loss(signs.expand(2, 24), signs.expand(2, 36)) == near(3 * 1 - 2 * 1)
