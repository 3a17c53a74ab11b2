import random

import pytest

from dicomnode.imaging.files import read_studies
from dicomnode.imaging.study import Study
from dicomnode_prostate.choose import choose
from tests.support.studies import ADC, HIGH_B, T2, changed, phantom, repeated, series, study_of, without


def numbers(choice):
    return {name: stack.header.series_number for name, stack in choice.inputs.items()}


@pytest.mark.parametrize(
    ("name", "t2", "adc", "high_b", "b_value"),
    [
        ("0000", 4, 7, 8, 1000),
        ("0001", 10, 8, 9, 1000),
        ("0002", 4, 7, 8, 1000),
        ("0004", 5, 7, 8, 1400),
        ("0006", 4, 7, 8, 1400),
        ("0007", 4, 8, 9, 1400),
        ("0009", 4, 7, 8, 1400),
        ("0218", 5, 9, 10, 1600),
    ],
)
def test_the_right_series_of_a_real_study_are_chosen_in_any_order(data, name, t2, adc, high_b, b_value):
    (study,) = read_studies(data / "studies" / f"ProstateX-{name}").studies
    choice = choose(Study.of(random.Random(0).sample(study.instances, len(study.instances))))
    assert (choice.rating, numbers(choice)) == ("complete", {"t2": t2, "adc": adc, "high_b": high_b})
    assert choice.inputs["high_b"].header.b_value == b_value
    assert len(choice.verdicts) == len(study.series)
    assert sum(verdict.chosen for verdict in choice.verdicts.values()) == 3


@pytest.mark.parametrize(
    ("original", "attributes"),
    [
        (T2, {"SeriesDescription": "t2_localizer"}),
        (T2, {"SeriesDescription": "t2 tra fs"}),
        (T2, {"PixelSpacing": [1.15, 1.15]}),
        (T2, {"EchoTime": 10, "RepetitionTime": 600}),
        (ADC, {"SeriesDescription": "eADC", "ImageType": "DERIVED\\PRIMARY\\EADC"}),
        (ADC, {"FrameOfReferenceUID": "1.2.3"}),
        (HIGH_B, {"DiffusionBValue": 3000}),
    ],
)
def test_a_later_look_alike_is_passed_over(original, attributes):
    choice = choose(study_of(phantom() + repeated(series(phantom(), original), 9, **attributes)))
    assert numbers(choice) == {"t2": T2, "adc": ADC, "high_b": HIGH_B}


@pytest.mark.parametrize(
    ("attributes", "rating"),
    [
        ({"BodyPartExamined": "PELVIS"}, "complete"),
        ({"BodyPartExamined": None}, "complete"),
        ({"BodyPartExamined": "ABDOMEN", "ProtocolName": "Prostata"}, "complete"),
        ({"BodyPartExamined": "ABDOMEN"}, "not mine"),
        ({"BodyPartExamined": "PELVIS", "PatientSex": "F"}, "not mine"),
    ],
)
def test_only_a_clear_sign_makes_it_another_study(attributes, rating):
    assert choose(study_of(changed(phantom(), StudyDescription="MR", **attributes))).rating == rating


@pytest.mark.parametrize(
    ("gone", "reason"),
    [
        ((T2,), "no axial T2 series"),
        ((ADC, HIGH_B), "no diffusion series"),
        ((ADC,), "no ADC map or diffusion series to fit one from"),
        ((HIGH_B,), "no diffusion image with a b-value of 500 or more"),
    ],
)
def test_what_is_missing_is_named(gone, reason):
    choice = choose(study_of(without(phantom(), *gone)))
    assert (choice.rating, choice.reason) == ("insufficient", reason)
