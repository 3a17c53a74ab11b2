"""The real studies under other vendors' headers, in other encodings, and with images missing or swapped.

The analysis is a function of the volumes, so most tests compare those. `benchmarks.forms` runs all pairs.
"""

from functools import cache
from itertools import cycle

import numpy as np
import pytest

from dicomnode.choice import decide
from dicomnode.imaging.files import read_studies
from dicomnode.imaging.grid import Grid
from dicomnode_prostate.selection.exam import in_adc_units, read_diffusion, read_t2
from dicomnode_prostate.selection.series import choose
from tests.support import needs
from tests.support.forms import Exam, copied, store_numbers
from tests.support.rewrites import ENCODINGS, HEADERS, lacking
from tests.support.studies import changed, objects_of, read_folder, segment_points, study_of

WITH_CANCER = "ProstateX-0002"


def found(processor, datasets):
    return processor.find(decide(processor.pipeline, study_of(datasets)))


def folder(name):
    return needs.real_data() / "studies" / name


@cache
def plain_choice(name):
    return choose(read_studies(folder(name)).studies[0])


@cache
def plain_findings(processor, name):
    return processor.find(plain_choice(name))


def assert_same_volumes(choice, expected):
    assert {name: stack.header.series_uid for name, stack in expected.inputs.items()}.items() <= {
        name: stack.header.series_uid for name, stack in choice.inputs.items()
    }.items()
    diffusion = read_diffusion(choice)
    expected_diffusion = read_diffusion(expected)
    assert diffusion.b_value == expected_diffusion.b_value
    assert np.array_equal(read_t2(choice).voxels, read_t2(expected).voxels)
    np.testing.assert_allclose(diffusion.adc.voxels, expected_diffusion.adc.voxels, rtol=1e-5)
    # The high-b image has no unit.
    gain = diffusion.weighted.voxels.sum() / expected_diffusion.weighted.voxels.sum()
    np.testing.assert_allclose(diffusion.weighted.voxels, gain * expected_diffusion.weighted.voxels, rtol=1e-4)
    for name, stack in expected.inputs.items():
        assert np.array_equal(choice.inputs[name].grid.to_lps(np.eye(3)), stack.grid.to_lps(np.eye(3)))


@pytest.mark.parametrize(("form", "name"), zip(HEADERS, needs.STUDY_NAMES[::-1], strict=True))
def test_other_headers_give_the_same_volumes(form, name):
    assert_same_volumes(choose(study_of(HEADERS[form](read_folder(folder(name))))), plain_choice(name))


@pytest.mark.parametrize(("form", "name"), zip(ENCODINGS, cycle(needs.STUDY_NAMES), strict=False))
def test_other_encodings_give_the_very_same_volumes(form, name):
    plain = plain_choice(name)
    assert_same_volumes(choose(study_of(ENCODINGS[form](Exam.chosen(plain).all))), plain)


@pytest.mark.parametrize("kind", ["adc", "high_b"])
def test_a_missing_image_is_derived_and_the_report_says_so(processor, kind):
    findings = found(processor, lacking(kind, read_folder(folder(WITH_CANCER))))
    assert (findings.status, getattr(findings.series, kind)) == ("analysed", None)
    assert any(("fitted" if kind == "adc" else "computed") in note for note in findings.notes)
    cancer = plain_findings(processor, WITH_CANCER).lesions[0]
    assert findings.lesions[0].centroid_lps_mm == pytest.approx(cancer.centroid_lps_mm, abs=3)


@pytest.mark.parametrize(
    ("name", "target", "source"), [("ProstateX-0002", "adc", "high_b"), ("ProstateX-0007", "high_b", "adc")]
)
def test_swapped_sequences_are_never_analysed(processor, name, target, source):
    exam = Exam.chosen(plain_choice(name))
    for image, other in zip(getattr(exam, target), getattr(exam, source), strict=True):
        image.PixelData = other.PixelData
    findings = found(processor, exam.all)
    assert (findings.status, findings.gland is None) == ("not_analysed", False)


def test_a_seg_of_enhanced_mr_names_the_frame_at_each_position(processor):
    objects = HEADERS["Enhanced MR"](Exam.chosen(plain_choice(WITH_CANCER)).all)
    t2 = next(dataset for dataset in objects if dataset.SeriesNumber == 4)
    seg = objects_of(processor.process(study_of(objects)))["seg"]
    referenced = seg.ReferencedSeriesSequence[0].ReferencedInstanceSequence
    assert [reference.ReferencedSOPInstanceUID for reference in referenced] == [t2.SOPInstanceUID]
    for frame in seg.PerFrameFunctionalGroupsSequence:
        source = frame.DerivationImageSequence[0].SourceImageSequence[0]
        named = t2.PerFrameFunctionalGroupsSequence[source.ReferencedFrameNumber - 1]
        assert (source.ReferencedSOPClassUID, source.ReferencedSOPInstanceUID) == (t2.SOPClassUID, t2.SOPInstanceUID)
        position = frame.PlanePositionSequence[0].ImagePositionPatient
        assert position == named.PlanePositionSequence[0].ImagePositionPatient
    cancer = plain_findings(processor, WITH_CANCER).lesions[0]
    assert segment_points(seg, "Lesion 1").mean(axis=0) == pytest.approx(cancer.centroid_lps_mm, abs=0.1)


def test_a_real_ge_adc_map_that_only_its_name_gives_away_keeps_its_unit(data):
    (study,) = read_studies(data / "vendor-diffusion" / "ge-prostate-adc" / "ADC").studies
    inputs = choose(study).inputs
    assert list(inputs) == ["adc"]
    volume = inputs["adc"].read_volume()
    assert np.median(in_adc_units(volume).voxels[volume.voxels > 0]) == np.median(volume.voxels[volume.voxels > 0])


def as_3d(exam, t2, axes):
    """The T2 in voxels of 0.9 mm, as slices across the first of the given axes of its grid."""
    extent_mm = np.minimum(t2.grid.shape * t2.grid.spacing_mm, 130)
    fine = t2.grid.window(t2.grid.centre_lps_mm, tuple((extent_mm / 0.9).astype(int)), 0.9)
    grid = Grid(tuple(fine.shape[axis] for axis in axes), fine.origin_lps_mm, fine.steps_lps_mm[list(axes)])
    (template,) = changed(exam.t2[:1], SeriesDescription="t2_space_iso", RepetitionTime=1700, SpacingBetweenSlices=None)
    template.remove_private_tags()
    del template.DeidentificationMethodCodeSequence
    slices = []
    for index, pixels in enumerate(t2.resampled(grid).voxels):
        (image,) = copied([template], str(index), PixelSpacing=[0.9, 0.9])
        image.set_pixel_data(pixels.round().astype("u2"), "MONOCHROME2", 12, generate_instance_uid=False)
        store_numbers(image, "ImageOrientationPatient", grid.steps_lps_mm[[2, 1]] / 0.9)
        store_numbers(image, "ImagePositionPatient", grid.to_lps((index, 0, 0)))
        slices.append(image)
    return slices


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1), (1, 0, 2)], ids=["axial", "sagittal", "coronal"])
def test_a_3d_t2_in_any_plane_gives_the_same_gland_and_cancer(processor, axes):
    plain = plain_findings(processor, WITH_CANCER)
    exam = Exam.chosen(plain_choice(WITH_CANCER))
    exam.t2 = as_3d(exam, read_t2(plain_choice(WITH_CANCER)), axes)
    result = processor.process(study_of(exam.all))
    findings = result.findings
    assert findings.status == "analysed", findings.reason
    assert findings.gland.volume_ml == pytest.approx(plain.gland.volume_ml, rel=0.06)
    assert findings.lesions[0].centroid_lps_mm == pytest.approx(plain.lesions[0].centroid_lps_mm, abs=2)
    assert findings.lesions[0].sextants[0].side == plain.lesions[0].sextants[0].side
    assert any("3D sequence" in note for note in findings.notes)
    outline = segment_points(objects_of(result)["seg"], "Lesion 1")
    assert outline.mean(axis=0) == pytest.approx(findings.lesions[0].centroid_lps_mm, abs=0.5)
