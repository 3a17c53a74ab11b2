"""Forms in which hospitals send a study give the same volumes from the same series, or name the cause."""

import io
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import dcmread

from dicomnode.choice import decide
from dicomnode.errors import UnusableImagesError
from dicomnode.imaging.files import read_studies
from dicomnode_prostate.pipeline import ProstatePipeline
from dicomnode_prostate.selection.exam import read_diffusion, read_t2
from dicomnode_prostate.settings import AnalysisSettings
from tests.support import forms, needs
from tests.support.forms import FAULTY, HARMLESS, Exam, copied, store, store_numbers, study_in
from tests.support.studies import encoded

PIPELINE = ProstatePipeline(AnalysisSettings())
# A real image has pixels of no signal, which the drawn one lacks. Inverted values are certain only with those.
SMALL_FORMS = [name for name in HARMLESS if name != "inverted_about_the_full_scale"]


def unchanged(exam):
    return None


def choice_in(form, exam):
    return decide(PIPELINE, study_in(form, exam))


def numbers(choice):
    return {name: stack.header.series_number for name, stack in choice.inputs.items()}


def assert_same_exam(choice, expected):
    assert (choice.reason, choice.rating, numbers(choice)) == (None, "complete", numbers(expected))
    diffusion = read_diffusion(choice)
    expected_diffusion = read_diffusion(expected)
    assert (diffusion.b_value, diffusion.notes) == (expected_diffusion.b_value, ())
    for volume, expected_volume in (
        (read_t2(choice), read_t2(expected)),
        (diffusion.adc, expected_diffusion.adc),
        (diffusion.weighted, expected_diffusion.weighted),
    ):
        np.testing.assert_allclose(volume.voxels, expected_volume.voxels, rtol=1e-4, atol=0.01)
        corners = np.diag(volume.grid.shape)
        np.testing.assert_allclose(volume.grid.to_lps(corners), expected_volume.grid.to_lps(corners), atol=0.02)


@cache
def small_choice():
    return choice_in(unchanged, Exam.small())


@cache
def real_choice():
    return decide(PIPELINE, read_studies(needs.real_data() / "studies" / "ProstateX-0002").studies[0])


@pytest.mark.parametrize("name", SMALL_FORMS)
def test_a_harmless_form_gives_the_same_exam(name):
    assert_same_exam(choice_in(HARMLESS[name], Exam.small()), small_choice())


@pytest.mark.parametrize("name", HARMLESS)
def test_a_real_study_in_a_harmless_form_gives_the_same_exam(name):
    assert_same_exam(choice_in(HARMLESS[name], Exam.chosen(real_choice())), real_choice())


@pytest.mark.parametrize("name", FAULTY)
def test_a_faulty_form_is_refused_with_its_cause(name):
    form, cause = FAULTY[name]
    choice = choice_in(form, Exam.small())
    assert not choice.analysable
    assert cause in choice.reason


def reason_of(choice, name):
    return choice.verdicts[choice.inputs[name].header.series_uid].reason


def test_what_is_left_out_of_a_series_has_a_reason():
    def form(exam):
        forms.planning_image_in_the_series(exam)
        exam.more += copied(exam.t2[2:4], "again")

    choice = choice_in(form, Exam.small())
    assert reason_of(choice, "t2").endswith(
        "not used: 2 images identical to one that is used, 1 image in another plane"
    )
    assert "not used" not in reason_of(choice, "adc")
    assert choice.notes == small_choice().notes


def test_an_end_slice_that_cannot_join_its_volume_is_noted_for_the_reader():
    choice = choice_in(lambda exam: forms.tilt(exam.t2[-1:], 3), Exam.small())
    assert len(choice.inputs["t2"]) == 9
    assert "Series 1 was used in part, without 1 image in another plane." in choice.notes


def test_a_series_that_is_passed_over_for_an_unreadable_value_is_noted_for_the_reader():
    def form(exam):
        exam.more = copied(exam.adc, "later", 9)
        store(exam.more, RescaleSlope="?")

    choice = choice_in(form, Exam.small())
    assert numbers(choice)["adc"] == 2
    assert "Series 9 was not used: its Rescale Slope cannot be read." in choice.notes


def test_an_unreadable_b_value_is_not_taken_for_zero():
    def form(exam):
        exam.more = copied(exam.high_b, "other")
        store(exam.more, "DS", DiffusionBValue="high")

    study = study_in(form, Exam.small())
    assert [stack.b_value for stack in study.series[2].stacks] == [None, 1400]


@pytest.mark.parametrize("value", ["b-value", "scale slope"])
def test_a_diffusion_series_with_an_unreadable_value_is_refused_by_that_name(value):
    choice = small_choice()
    stack = choice.inputs["high_b"]
    if value == "b-value":
        changes = [{"b_value": None, "b_value_is_unreadable": True}] * len(stack.received)
    else:
        changes = [{"signal_scale": None}] + [{}] * (len(stack.received) - 1)
    images = [
        replace(image, header=replace(image.header, **new)) for image, new in zip(stack.received, changes, strict=True)
    ]
    spoiled_stack = replace(stack, received=tuple(images), header=images[0].header)
    spoiled = replace(choice, inputs=choice.inputs | {"high_b": spoiled_stack})
    with pytest.raises(UnusableImagesError, match=f"its {value} cannot be read"):
        read_diffusion(spoiled)


def test_the_losing_twin_is_told_why():
    choice = choice_in(forms.uncorrected_twins_by_name, Exam.small())
    reasons = [verdict.reason for verdict in choice.verdicts.values() if not verdict.chosen]
    assert "series 1 ranks higher as the T2: it is corrected for distortion" in reasons


def test_lossy_input_and_an_assumed_frame_of_reference_are_noted():
    lossy = choice_in(lambda exam: store(exam.adc, LossyImageCompression="01"), Exam.small())
    assert "series 2 went through lossy compression" in lossy.notes[-1]
    assert "share a frame of reference" in choice_in(forms.frame_of_reference_by_series, Exam.small()).notes[-1]


@cache
def rivals():
    """Series that differ only just enough to lose, with the winners on the limits of the rules."""
    exam = Exam.small()
    store(exam.t2, EchoTime="60", RepetitionTime="1000", PixelSpacing="1.2\\1.2")
    for dataset in exam.high_b:
        dataset.DiffusionBValue = 1000
    exam.more = copied(exam.t2, "earlier", 7, SeriesTime="090000") + copied(exam.adc, "earlier", 8, SeriesTime="090000")
    exam.more += copied(exam.high_b, "lower", DiffusionBValue=800)
    store(exam.t2 + exam.adc + exam.high_b, SeriesTime="100000")
    return [encoded(dataset) for dataset in exam.all]


@settings(max_examples=12)
@given(st.integers(0, 2**32), st.sampled_from([1, 0.1, 1e-4]))
def test_noise_within_the_precision_of_headers_never_changes_the_choice(seed, scale):
    random = np.random.default_rng(seed)
    precision = {
        "ImagePositionPatient": 0.05,
        "ImageOrientationPatient": 5e-4,
        "PixelSpacing": 5e-4,
        "EchoTime": 0.5,
        "RepetitionTime": 0.5,
    }

    def noisy(exam):
        for dataset in exam.more:
            for keyword, step in precision.items():
                values = np.ravel(dataset[keyword].value).astype(float)
                store_numbers(dataset, keyword, values + scale * random.uniform(-step, step, values.size))
            if "DiffusionBValue" in dataset:
                dataset.DiffusionBValue += scale * random.uniform(-5, 5)
        random.shuffle(exam.more)

    def chosen(form):
        choice = choice_in(form, Exam([], [], [], [dcmread(io.BytesIO(content)) for content in rivals()]))
        images = {
            name: [image.header.sop_instance_uid for image in stack.received] for name, stack in choice.inputs.items()
        }
        return choice.rating, numbers(choice), choice.inputs["high_b"].b_value, images

    found = chosen(noisy)
    assert found[:3] == ("complete", {"t2": 1, "adc": 2, "high_b": 3}, 1000)
    assert found[3] == {
        name: [dcmread(io.BytesIO(content)).SOPInstanceUID for content in rivals()[start : start + 10]]
        for name, start in (("t2", 0), ("adc", 10), ("high_b", 20))
    }
