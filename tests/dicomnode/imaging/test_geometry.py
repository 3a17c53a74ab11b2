import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dicomnode.imaging.grid import Grid
from dicomnode.imaging.volume import Volume
from tests.support.studies import T2, changed, phantom, series, study_of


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


@given(grids(), st.floats(-3, 3))
def test_a_window_lies_on_whole_slices(grid, offset):
    window = grid.window(grid.to_lps((offset, 1, 1)), (6, 4, 4), (grid.spacing_mm[0], 1, 1))
    first_slice = grid.to_index(window.origin_lps_mm)[0]
    assert first_slice == pytest.approx(round(first_slice), abs=1e-6)
    assert abs(grid.to_index(window.centre_lps_mm)[0] - offset) < 0.51


@given(grids(), st.randoms())
def test_slices_in_any_order_make_the_true_volume(grid, random):
    template = series(phantom(), T2)[:1] * grid.shape[0]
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
