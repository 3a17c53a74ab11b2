"""From a map of logits to lesions, and the corrections that come before the network."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dicomnode.imaging.grid import Grid
from dicomnode.imaging.volume import Volume
from dicomnode_prostate.analysis.lesion_input import read_window, ucnet_channels
from dicomnode_prostate.analysis.lesions import with_neighbouring_slices
from dicomnode_prostate.analysis.peaks import outline_peaks
from dicomnode_prostate.analysis.scanner_effects import noise_floor
from dicomnode_prostate.plan import Calibration, log_relative_volume
from dicomnode_prostate.selection.exam import Diffusion

GRID = Grid.axial((12, 48, 48), (3, 1.5, 1.5))
POINTS = GRID.to_lps(np.moveaxis(np.indices(GRID.shape), 0, -1))
CENTRE = GRID.to_lps((6, 24, 24))
GLAND = Volume(np.linalg.norm((POINTS - CENTRE) / (24, 20, 17), axis=-1) < 1, GRID)


def bump(offset_mm, height, sigma_mm=(3, 3, 3)):
    return height * np.exp(-0.5 * (((POINTS - CENTRE - offset_mm) / sigma_mm) ** 2).sum(axis=-1))


def peaks_of(logit, region=GRID, has_adc=True):
    gland = GLAND.with_voxels(GLAND.voxels.astype(np.float32))
    peaks = outline_peaks(Volume(logit - 5, GRID), gland, np.full(GRID.shape, has_adc), region, 0.5)
    return [peak for peak in peaks.found if peak.height > -4]


def test_two_lesions_are_two_and_one_with_a_shoulder_is_one():
    apart = peaks_of(bump((-12, 0, 0), 6) + bump((12, 6, 0), 4))
    assert [(peak.lps_mm - CENTRE).tolist() for peak in apart] == [[-12, 0, 0], [12, 6, 0]]
    assert not (apart[0].mask & apart[1].mask).any()
    assert len(peaks_of(bump((-3, 0, 0), 6) + bump((4.5, 0, 0), 5))) == 1


def test_a_bright_spot_far_outside_the_gland_is_no_lesion_but_one_at_its_edge_is():
    assert peaks_of(bump((0, 31.5, 0), 8, (2, 2, 2))) == []
    (at_edge,) = peaks_of(bump((24, 0, 0), 6))
    assert (at_edge.mask & ~GLAND.voxels).any()
    just_outside = bump((25.5, 0, 0), 6, (0.7, 2, 2))
    assert (len(peaks_of(just_outside)), peaks_of(just_outside, has_adc=False)) == (1, [])


@given(st.floats(-1.5, 1.5), st.sampled_from([1.0, 3.0, 4.5]))
def test_a_lesion_in_one_slice_keeps_its_height_and_outline_wherever_the_t2s_slices_lie(shift_mm, slice_mm):
    region = Grid.axial((round(36 / slice_mm), 144, 144), (slice_mm, 0.5, 0.5))
    region = Grid(region.shape, np.array([0, 0, shift_mm]), region.steps_lps_mm)
    (peak,) = peaks_of(bump((15, 9, 0), 6, (3, 3, 0.1)), region)
    assert peak.height == pytest.approx(1)
    assert region.to_lps(np.argwhere(peak.mask).mean(axis=0)) == pytest.approx(CENTRE + np.array([15, 9, 0]), abs=2.3)
    assert peak.mask.any(axis=0).sum() * 0.25 == pytest.approx(np.pi * 2 * np.log(2) * 9, rel=0.25)


def test_neighbouring_slices_add_evidence_and_a_lone_slice_loses_none():
    lone, thick = (with_neighbouring_slices(np.array(column)[:, None, None]) for column in ([-9.0, 1, -9], [1.0, 1, 1]))
    assert lone[1] == pytest.approx(1, abs=1e-3)
    assert 1.1 < thick[1] < 1.3


def test_a_huge_gland_is_not_cleared_by_its_size_alone():
    prior = Calibration(volume_slope=-1.5)
    assert prior.volume_prior(30) > prior.volume_prior(50) == 0 > prior.volume_prior(100)
    assert log_relative_volume(300) == log_relative_volume(130)


def channels(high_b=lambda signal: signal, adc_factor=1.0, b_value=1400):
    adc = (1350 - bump((12, 9, 0), 600) + 200 * np.sin(POINTS[..., 0] / 2)) * GLAND.voxels
    signal = 600 * np.exp(-b_value * 1e-6 * adc) * GLAND.voxels
    diffusion = Diffusion(Volume(adc * adc_factor, GRID), Volume(high_b(signal), GRID), b_value)
    images = read_window(GRID, None, diffusion, GLAND.with_voxels(GLAND.voxels.astype(np.uint8) * 2))
    return ucnet_channels(images, "contrast").swapaxes(0, 1)[:, GLAND.voxels]


@pytest.mark.parametrize(
    ("changes", "tolerance"),
    [
        ({"high_b": lambda signal: 37 * signal}, 1e-3),
        ({"adc_factor": 0.85}, 1e-3),
        ({"b_value": 2000}, 1e-3),
        ({"b_value": 2000, "high_b": lambda signal: np.hypot(signal, 25)}, 0.03),
        ({"high_b": lambda signal: np.hypot(signal, 55)}, 0.03),
        ({"high_b": lambda signal: signal * 2 ** (POINTS[..., 1] / 40)}, 0.25),
        ({"high_b": lambda signal: signal * 2 ** (-POINTS[..., 0] / 40)}, 0.25),
    ],
)
def test_the_network_sees_the_same_gland_from_another_scanner(changes, tolerance):
    assert np.abs(channels(**changes) - channels()).max() < tolerance


def test_the_noise_floor_is_read_around_the_gland():
    noisy = np.hypot(100.0 * GLAND.voxels, 40) + np.random.default_rng(0).normal(0, 5, GRID.shape)
    assert noise_floor(Volume(noisy, GRID), GLAND) == pytest.approx(40, rel=0.1)
