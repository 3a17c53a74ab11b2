import csv
import hashlib
import json
import random
from pathlib import Path

import numpy as np
import pytest

from dicomnode.imaging.files import read_studies
from dicomnode.imaging.study import Study
from dicomnode_prostate.selection.exam import read_diffusion
from dicomnode_prostate.selection.roles import Role, role_by_name
from dicomnode_prostate.selection.series import choose
from dicomnode_prostate.settings import AnalysisSettings
from tests.support.studies import ADC, HIGH_B, T2, changed, phantom, repeated, series, study_of, with_pixels, without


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


def test_names_alone_are_read_right_but_for_one_at_most(data):
    """The labels are model-labelled, and the rules were written with these names in view."""
    labels = json.loads((Path(__file__).parent / "series-name-labels.json").read_text())
    with (data / "series-descriptions.csv").open(encoding="utf-8") as file:
        names = {row["SeriesDescription"] for row in csv.DictReader(file)}
    roles = {Role.T2: "t2", Role.ADC: "adc", Role.DIFFUSION: "diffusion"}

    def label(name):
        digest = hashlib.sha256(name.encode()).hexdigest()[:8]
        return next((kind for kind in roles.values() if digest in labels[kind].split()), None)

    assert len(names) == 419
    assert sum(roles.get(role_by_name(name)) != label(name) for name in names) <= 1


def test_a_sites_rules_come_first_and_are_named():
    rules = [{"description": "^KEEP", "role": "t2"}, {"description": "research", "role": "ignore"}]
    datasets = without(phantom(), T2) + changed(series(phantom(), T2), SeriesDescription="keep me", EchoTime=40)
    datasets += repeated(series(phantom(), T2), 8) + repeated(
        series(phantom(), ADC), 9, SeriesDescription="Research ADC"
    )
    assert numbers(choose(study_of(datasets))) == {"t2": 8, "adc": 9, "high_b": HIGH_B}
    choice = choose(study_of(datasets), AnalysisSettings(series_rules=rules))
    assert numbers(choice) == {"t2": T2, "adc": ADC, "high_b": HIGH_B}
    assert "site rule '^KEEP'" in choice.verdicts[datasets[44].SeriesInstanceUID].reason


def at_b(b_value, **attributes):
    """The phantom's diffusion as it would be at another b-value."""
    copies = repeated(series(phantom(), HIGH_B), **attributes)
    for dataset, adc in zip(copies, series(phantom(), ADC), strict=True):
        signal = dataset.pixel_array * np.exp((1400 - b_value) * 1e-6 * adc.pixel_array)
        dataset.PixelData, dataset.DiffusionBValue = signal.clip(0, 4095).round().astype("<u2").tobytes(), b_value
    return copies


def gland_adc(datasets):
    choice = choose(study_of(datasets))
    return numbers(choice), float(np.median(read_diffusion(choice).adc.voxels[9:13, 36:44, 36:44]))


def test_an_adc_is_fitted_from_one_series_for_each_b_value_whatever_philips_scaled_them_by():
    low, middle = at_b(50, number=5), with_pixels(at_b(800, number=6), lambda pixels: 4 * pixels)
    for datasets, scale_slope in ((low, 1.0), (middle, 4.0)):
        for dataset in datasets:
            dataset.Manufacturer = "Philips"
            dataset.private_block(0x2005, "Philips MR Imaging DD 001", create=True).add_new(0x0E, "FL", scale_slope)
    chosen, fitted = gland_adc(series(phantom(), T2) + low + middle)
    assert chosen == {"t2": T2, "fit_50": 5, "fit_800": 6, "extrapolate": 6}
    assert fitted == pytest.approx(gland_adc(phantom())[1], rel=0.02)


def test_a_high_b_image_is_found_among_directions_and_unmarked_b0_images_in_one_series():
    parts = changed(at_b(0, number=5), DiffusionBValue=None) + at_b(1400, number=5) + at_b(1400, number=5)
    choice = choose(study_of(without(phantom(), HIGH_B) + changed(parts, SeriesInstanceUID="1.2.3")))
    assert choice.verdicts["1.2.3"].role == "diffusion b=0/1400"
    expected = read_diffusion(choose(study_of(phantom()))).weighted.voxels
    assert read_diffusion(choice).weighted.voxels == pytest.approx(expected, abs=0.01)


def test_a_thin_3d_t2_is_used_only_when_there_is_no_other():
    thin = repeated(series(phantom(), T2), 9, RepetitionTime=1700)
    for index, dataset in enumerate(thin):
        dataset.ImagePositionPatient = [*dataset.ImagePositionPatient[:2], index]
    assert numbers(choose(study_of(phantom() + thin)))["t2"] == T2
    assert numbers(choose(study_of(without(phantom(), T2) + thin)))["t2"] == 9


def test_a_t2_with_two_different_images_at_each_position_is_refused():
    twice = changed(repeated(series(phantom(), T2), T2), SeriesInstanceUID=phantom()[0].SeriesInstanceUID)
    twice = with_pixels(twice, lambda pixels: pixels + 1)
    assert "several images at one position" in choose(study_of(phantom() + twice)).reason
