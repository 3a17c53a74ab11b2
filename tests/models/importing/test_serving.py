"""The steps that serve an imported model, against the libraries whose results they must repeat."""

from itertools import permutations, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dicomnode.errors import UnusableImagesError
from dicomnode.imaging.grid import Grid
from dicomnode.imaging.volume import Volume
from dicomnode.inference import Network
from dicomnode_prostate.analysis.outside import (
    detect_with_outside_model,
    outline_with_outside_model,
    predict,
    split_into_lesions,
)
from dicomnode_prostate.analysis.outside_input import prepare_input
from dicomnode_prostate.analysis.outside_patches import patch_boxes
from dicomnode_prostate.anatomy.zones import PERIPHERAL, TRANSITION, Anatomy
from dicomnode_prostate.outside_plan import Crop, OutsidePlan, Patches, Readout, Resize, Respace, ZScore
from tests.support.outside_models import dice, real_package
from tests.support.outside_onnx import voxelwise

GRID = Grid.axial((12, 80, 90), (3.0, 1.0, 1.0))
SLICES, ROWS, COLUMNS = np.indices(GRID.shape)
GLAND = ((SLICES - 6) / 4) ** 2 + ((ROWS - 40) / 16) ** 2 + ((COLUMNS - 50) / 20) ** 2 < 1
ZONES = (np.where(ROWS > 46, PERIPHERAL, TRANSITION) * GLAND).astype(np.uint8)
BUILT_IN = Anatomy(Volume(ZONES, GRID))
# Images of 0, 1 or 2 give the class of that number.
BY_VALUE = voxelwise([[0], [10], [20]], [0, -5, -20])
ABOVE_HALF = voxelwise([[0], [20]], [0, -10])
AXES = ["".join(code) for pairs in permutations(("LR", "PA", "SI")) for code in product(*pairs)]


def plan_of(labels=("peripheral", "transition"), **changes):
    values = {"name": "test", "members": ("model",), "channels": ("t2",), "labels": ("background", *labels)}
    return OutsidePlan(**values | {"axes": "SPL", "steps": (), "patches": Patches(size=(8, 16, 16))} | changes)


def outline(image, model=BY_VALUE, built_in=BUILT_IN, **changes):
    t2 = Volume(image.astype(np.float32), GRID)
    found = outline_with_outside_model(plan_of(**changes), {"model": Network(model)}, t2, None, built_in)
    return found.anatomy.zones.resampled_labels(GRID).voxels, found.notes


def whole(prediction):
    return prediction.probabilities(tuple(slice(0, size) for size in prediction.grid.shape))


@pytest.mark.parametrize("axes", AXES[::5])
def test_the_model_gets_its_own_axes_and_its_result_returns_to_the_same_side(axes):
    marked = np.zeros(GRID.shape, np.float32)
    marked[9:, 60:, 70:] = 1  # Towards the head, the back and the left.
    t2 = Volume(marked, GRID)
    plan = plan_of(["lesion"], axes=axes, patches=Patches(size=(40, 40, 40), overlap=0, mirror_axes=(1,)))
    corner = tuple(-1 if direction in "SPL" else 0 for direction in axes)
    assert prepare_input(plan, t2, None).images[0][corner] == 1
    prediction = predict(plan, {"model": Network(ABOVE_HALF)}, t2, None)
    found = Volume(whole(prediction)[1] > 0.5, prediction.grid).resampled_labels(GRID)
    assert np.array_equal(found.voxels, marked)


spacings = st.tuples(st.sampled_from([0.75, 1.5, 3.0, 4.5]), *[st.sampled_from([0.5, 0.625, 0.875, 1.25])] * 2)


@settings(max_examples=25)
@given(spacings, spacings, st.sampled_from([0, 1, 3]))
def test_resizing_gives_the_values_of_nnunet(spacing, target, order):
    resampling = real_package("nnunetv2.preprocessing.resampling.default_resampling")
    image = np.random.default_rng(0).normal(size=(7, 19, 23)).astype(np.float32)
    plan = plan_of(steps=(Resize(spacing_mm=target, order=order or 1, order_across_slices=min(order, 1)),))
    ours = prepare_input(plan, Volume(image, Grid.axial(image.shape, spacing)), None).images
    options = {"order": order or 1, "order_z": min(order, 1), "force_separate_z": None}
    theirs = resampling.resample_data_or_seg_to_spacing(image[None], spacing, target, **options)
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize("slices", range(15, 30))
def test_slices_go_there_and_back_as_in_nnunet_also_where_two_are_equally_near(slices):
    resampling = real_package("nnunetv2.preprocessing.resampling.default_resampling")
    image = np.random.default_rng(0).random((slices, 4, 4), np.float32)
    spacing, target = (4.5, 0.5, 0.5), (3.0, 0.5, 0.5)
    there = resampling.resample_data_or_seg_to_spacing(image[None], spacing, target, force_separate_z=None)
    back = resampling.resample_data_or_seg_to_shape(there, image.shape, target, spacing, order=1, force_separate_z=None)
    plan = plan_of(["lesion"], steps=(Resize(spacing_mm=target),), readout=Readout(activation="none"))
    with_noise = Volume(image, Grid.axial(image.shape, (4.50000012, 0.5, 0.5)))
    ours = whole(predict(plan, {"model": Network(voxelwise([[-1], [1]], [1, 0]))}, with_noise, None))
    np.testing.assert_allclose(ours[1], back[0], atol=1e-5)


def test_an_image_with_a_zero_border_is_cropped_and_normalised_by_its_mask_as_in_both_nnunets():
    image = (100 + np.random.default_rng(0).normal(size=GRID.shape).astype(np.float32)) * GLAND
    image[6, 38:42, 48:52] = 0  # A hole, which counts as foreground.
    spacing, target = (3.0, 1.0, 1.0), (4.0, 0.7, 0.8)
    normalise = ZScore(channels=(0,), voxels="foreground")
    cropped, mask, _ = real_package("nnunetv2.preprocessing.cropping.cropping").crop_to_nonzero(image[None].copy())

    def prepared(*steps):
        return prepare_input(plan_of(steps=(Crop(), *steps)), Volume(image, GRID), None).images

    version_1 = real_package("nnunet.preprocessing.preprocessing").GenericPreprocessor(
        {0: "nonCT"}, {0: True}, [0, 1, 2]
    )
    expected, _, _ = version_1.resample_and_normalize(cropped.copy(), target, {"original_spacing": spacing}, mask)
    np.testing.assert_allclose(prepared(Resize(spacing_mm=target), normalise), expected, atol=1e-3)

    schemes = real_package("nnunetv2.preprocessing.normalization.default_normalization_schemes")
    np.testing.assert_allclose(
        prepared(normalise)[0], schemes.ZScoreNormalization(True, {}).run(cropped[0], mask[0]), atol=1e-3
    )


@settings(max_examples=25)
@given(st.integers(2, 40), st.integers(0, 100), st.sampled_from([0, 0.25, 0.5]))
def test_patches_lie_where_nnunet_puts_them(size, more, overlap):
    sliding = real_package("nnunetv2.inference.sliding_window_prediction")
    boxes = patch_boxes((1, 1, size + more), Patches(size=(1, size), overlap=overlap))
    expected = sliding.compute_steps_for_sliding_window((size + more,), (size,), 1 - overlap)[0]
    assert [box[2].start for box in boxes] == expected


@pytest.mark.parametrize(
    "step", [Resize(spacing_mm=(2, 0.7, 1.3)), Respace(spacing_mm=(2, 0.7, 1.3), from_end=(True, False, True))]
)
def test_a_box_holds_the_values_of_the_whole_and_runs_fewer_patches(step):
    image = np.random.default_rng(0).random(GRID.shape, np.float32)
    image[:, :5] = 0
    plan = plan_of(["lesion"], steps=(Crop(), step))
    calls = []
    network = Network(ABOVE_HALF)
    networks = {"model": lambda **inputs: calls.append(1) or network(**inputs)}
    box = (slice(2, 5), slice(0, 20), slice(41, 60))
    part = predict(plan, networks, Volume(image, GRID), None).probabilities(box)
    for_the_box = len(calls)
    np.testing.assert_allclose(part, whole(predict(plan, networks, Volume(image, GRID), None))[:, *box], atol=1e-6)
    assert for_the_box < len(calls) / 5
    assert not part[:, :, :5].any()
    np.testing.assert_allclose(part[:, :, 5:].sum(axis=0), 1, atol=1e-5)


def test_the_outline_is_the_models_own_without_what_lies_apart():
    image = ZONES.copy()
    image[:, :12, :] = 2
    zones, notes = outline(image)
    assert np.array_equal(zones, ZONES)
    assert notes == ()


def test_an_outline_is_followed_beyond_the_built_in_one_and_the_reader_is_told():
    small = Anatomy(Volume(ZONES * (abs(COLUMNS - 50) < 4) * (abs(ROWS - 40) < 4), GRID))
    zones, notes = outline(ZONES, built_in=small)
    assert np.array_equal(zones, ZONES)
    assert "differs much from the node's own" in notes[0]


def test_swapped_zones_are_pointed_out():
    assert "may be swapped" in outline(ZONES, labels=("transition", "peripheral"))[1][0]


def test_a_model_that_misses_the_prostate_gives_no_result():
    with pytest.raises(UnusableImagesError, match="did not find the prostate"):
        outline(np.roll(ZONES, 32, axis=2))


def test_a_model_without_zones_takes_those_of_the_built_in_outline():
    zones, _ = outline(np.roll(GLAND, 1, axis=1), ABOVE_HALF, labels=["gland"])
    assert np.array_equal(zones > 0, np.roll(GLAND, 1, axis=1))
    assert dice(zones == PERIPHERAL, (ROWS > 46) & (zones > 0)) > 0.99


def test_the_rest_of_a_gland_with_one_named_zone_is_the_other_zone():
    assert np.array_equal(outline(ZONES, labels=("gland", "transition"))[0], ZONES)
    assert np.array_equal(outline(ZONES, labels=("peripheral", "gland"))[0], ZONES)


def spot(row, column, peak):
    return peak * np.exp(-((SLICES - 6) ** 2 + ((ROWS - row) ** 2 + (COLUMNS - column) ** 2) / 18))


def detect(probability):
    plan = plan_of(["lesion"], readout=Readout(activation="none"))
    model = Network(voxelwise([[-1], [1]], [1, 0]))
    return detect_with_outside_model(plan, {"model": model}, Volume(probability, GRID), None, BUILT_IN)


def test_lesions_are_the_models_own_then_its_weak_peaks_and_none_far_from_the_gland():
    strong, weak = spot(45, 60, 0.9), spot(35, 40, 0.2)
    first, second = detect(strong + weak + spot(18, 50, 0.45)).candidates
    assert (first.score, second.score) == pytest.approx((0.9, 0.2), abs=1e-4)
    assert np.array_equal(first.mask, strong > 0.5)
    assert np.array_equal(second.mask, weak >= 0.2 / 2.5)
    assert first.peak_lps_mm.tolist() == [60, 45, 18]


def test_without_a_threshold_a_lesion_reaches_down_to_a_share_of_its_peak():
    (mask,) = split_into_lesions(Volume(spot(45, 60, 0.9), GRID), GLAND, None)
    assert np.array_equal(mask, spot(45, 60, 0.9) >= 0.9 / 2.5)


@pytest.mark.parametrize(("value", "message"), [(np.nan, "not numbers"), (7.0, "said to give probabilities")])
def test_outputs_that_are_no_probabilities_never_read_as_a_clear_gland(value, message):
    with pytest.raises(UnusableImagesError, match=message):
        detect(np.where(GLAND, value, 0))
