import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from dicomnode.imaging.grid import Grid
from dicomnode.imaging.volume import Volume
from tests.support.studies import T2, changed, phantom, series, small_phantom, study_of

SLICE = small_phantom()[:1]


@st.composite
def grids(draw):
    """Any rotation or mirroring, with unequal spacing."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape = draw(st.tuples(*[st.integers(3, 9)] * 3))
    directions = np.linalg.qr(rng.normal(size=(3, 3)))[0] * rng.choice([-1, 1], (3, 1))
    return Grid(shape, rng.uniform(-200, 200, 3), directions * rng.uniform(0.3, 5, (3, 1)))


def numbered(grid):
    return Volume(np.arange(np.prod(grid.shape), dtype=np.int32).reshape(grid.shape), grid)


@given(grids())
def test_simpleitk_places_each_voxel_where_the_grid_does(grid):
    image = numbered(grid).to_sitk()
    assert image.TransformIndexToPhysicalPoint((2, 1, 0)) == pytest.approx(grid.to_lps((0, 1, 2)))
    back = Volume.from_sitk(image)
    assert back.grid.to_index(grid.to_lps((2, 0, 1))) == pytest.approx((2, 0, 1), abs=1e-6)


@given(grids())
def test_an_upright_grid_holds_the_same_voxels_and_runs_to_head_back_and_left(grid):
    volume, upright = numbered(grid), grid.upright()
    turned = volume.resampled_labels(upright)
    assert (upright.steps_lps_mm[range(3), (2, 1, 0)] > 0).all()
    assert sorted(turned.voxels.ravel()) == sorted(volume.voxels.ravel())
    assert np.array_equal(turned.resampled_labels(grid).voxels, volume.voxels)


@given(grids(), grids())
def test_resampling_keeps_a_value_at_its_place_in_the_patient(source, other):
    slope = np.array([1.0, -2.0, 0.5])
    points = source.to_lps(np.moveaxis(np.indices(source.shape), 0, -1))
    tiny = Grid((2, 2, 2), source.centre_lps_mm, other.steps_lps_mm / 100)
    expected = tiny.to_lps(np.moveaxis(np.indices(tiny.shape), 0, -1)) @ slope
    assert Volume(points @ slope, source).resampled(tiny).voxels == pytest.approx(expected, abs=1e-3)


@given(grids(), st.permutations(range(3)), st.integers(0, 2**32))
def test_on_parallel_grids_the_result_is_that_of_simpleitk(grid, axes, seed):
    rng = np.random.default_rng(seed)
    volume = Volume(rng.uniform(1, 2, grid.shape).astype(np.float32), grid)
    steps = grid.steps_lps_mm[axes] * rng.choice([-1, 1], (3, 1)) * rng.uniform(0.1, 1.3, (3, 1))
    shape = (5, 40, 37)
    other = Grid(shape, grid.to_lps(rng.uniform(0, 3, 3)) - np.array(shape) / 2 @ steps, steps)
    reference = Volume(np.zeros(shape), other).to_sitk()
    for found, interpolator, outside in (
        (volume.resampled(other, outside=-1), sitk.sitkLinear, -1),
        (volume.resampled_labels(other), sitk.sitkNearestNeighbor, 0),
    ):
        expected = sitk.Resample(volume.to_sitk(), reference, sitk.Transform(), interpolator, outside)
        np.testing.assert_allclose(found.voxels, sitk.GetArrayFromImage(expected), atol=1e-5)


@pytest.mark.parametrize("sigma_mm", [(0, 1, 1), (4, 0.3, 2.5), (0, 0, 0)])
def test_a_blur_is_that_of_simpleitk(sigma_mm):
    grid = Grid.axial((9, 40, 70), (3, 0.5, 0.7))
    volume = Volume(np.random.default_rng(0).uniform(0, 1, grid.shape).astype(np.float32), grid)
    expected = sitk.DiscreteGaussian(volume.to_sitk(), np.square(sigma_mm[::-1], dtype=float).tolist(), 64)
    np.testing.assert_allclose(volume.smoothed(sigma_mm).voxels, sitk.GetArrayFromImage(expected), atol=1e-3)


def test_fine_stripes_do_not_alias_on_a_coarse_grid():
    grid = Grid.axial((2, 8, 200), (3, 0.5, 0.5))
    stripes = Volume(np.broadcast_to(np.arange(200) % 2, grid.shape), grid)
    coarse = stripes.resampled(Grid.axial((2, 2, 50), (3, 2, 2)))
    assert coarse.voxels[..., 2:-2] == pytest.approx(0.5, abs=0.03)


@given(grids(), st.floats(-3, 3))
def test_a_window_lies_on_whole_slices(grid, offset):
    window = grid.window(grid.to_lps((offset, 1, 1)), (6, 4, 4), (grid.spacing_mm[0], 1, 1))
    first_slice = grid.to_index(window.origin_lps_mm)[0]
    assert first_slice == pytest.approx(round(first_slice), abs=1e-6)
    assert abs(grid.to_index(window.centre_lps_mm)[0] - offset) < 0.51


@given(grids(), st.randoms())
def test_slices_in_any_order_make_the_true_volume(grid, random):
    template = SLICE * grid.shape[0]
    directions, datasets = grid.steps_lps_mm / grid.spacing_mm[:, None], []
    for index, (dataset,) in enumerate(changed([one], SliceThickness=9) for one in template):
        dataset.set_pixel_data(numbered(grid).voxels[index].astype("u2"), "MONOCHROME2", 12)
        dataset.ImageOrientationPatient = np.r_[directions[2], directions[1]].round(8).tolist()
        dataset.ImagePositionPatient = grid.to_lps((index, 0, 0)).round(6).tolist()
        dataset.PixelSpacing, dataset.InstanceNumber = grid.spacing_mm[1:].round(8).tolist(), random.randrange(99)
        dataset.RescaleSlope, dataset.RescaleIntercept = 2, index
        datasets.append(dataset)
    random.shuffle(datasets)
    volume = study_of(datasets).series[0].stacks[0].read_volume()
    expected = 2 * numbered(grid).voxels + np.arange(grid.shape[0])[:, None, None]
    assert volume.grid.voxel_ml == pytest.approx(grid.voxel_ml, rel=1e-4)
    assert np.array_equal(volume.resampled_labels(grid).voxels, expected)


def test_a_gap_a_repeat_and_uneven_slices_are_named():
    slices = series(phantom(), T2)

    def fault(datasets):
        return study_of(datasets).series[0].stacks[0].fault

    x, y, z = slices[5].ImagePositionPatient
    assert fault(slices) is None
    assert fault(slices[:5] + slices[7:]) == "2 of its 22 slices are missing"
    assert fault(slices + changed(slices[:1], SOPInstanceUID="1.2.3")) is None
    other = changed(slices[:1], SOPInstanceUID="1.2.3", PixelData=slices[1].PixelData)
    assert fault(slices + other) == "it has several images at one position"
    moved = changed(slices[5:6], ImagePositionPatient=[x + 2, y, z])
    assert fault(slices[:5] + moved + slices[6:]) == "its slices are unevenly spaced"
