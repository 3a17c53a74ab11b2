"""Whole studies through the shipped networks."""

import numpy as np
import pytest
from pydicom.uid import RLELossless

from dicomnode.imaging.files import read_studies
from dicomnode_models.data.labelled import read_labels
from dicomnode_prostate.phantom import GLAND_RADII_MM
from tests.support.needs import STUDY_NAMES
from tests.support.studies import ADC, HIGH_B, T2, changed, phantom, read_folder, series, study_of, with_pixels, without


def found(processor, datasets):
    return processor.process(study_of(datasets)).findings


def replaced(number, change, datasets=None):
    datasets = datasets or phantom()
    return without(datasets, number) + change(series(datasets, number))


@pytest.mark.parametrize("name", STUDY_NAMES)
def test_a_real_study_is_analysed_in_full_and_its_findings_agree_with_each_other(processor, data, name):
    findings = processor.process(read_studies(data / "studies" / name).studies[0]).findings
    assert findings.status == "analysed"
    assert None not in [sextant.probability for sextant in findings.sextants.values()]
    assert findings.category == max(sextant.category for sextant in findings.sextants.values())
    assert sum(one.volume_ml for one in findings.sextants.values()) == pytest.approx(findings.gland.volume_ml, abs=0.05)
    for lesion in findings.lesions:
        assert all(findings.sextants[name].category >= lesion.category >= 3 for name in lesion.sextants)
    if name in ("ProstateX-0000", "ProstateX-0002"):
        cancer = read_labels(data / "exams" / name / "lesion.nii.gz", 5)
        centre = cancer.grid.to_lps(np.argwhere(cancer.voxels).mean(axis=0))
        assert min(np.linalg.norm(centre - lesion.centroid_lps_mm) for lesion in findings.lesions) < 10


def test_the_studies_that_must_be_refused_are(processor, data):
    (t2_only,), (abdomen,) = (read_studies(data / "must-refuse" / name).studies for name in ("t2-only", "abdomen"))
    findings = processor.process(t2_only).findings
    assert (findings.status, findings.reason, findings.category) == ("not_analysed", "no diffusion series", None)
    assert 20 < findings.gland.volume_ml < 90
    assert processor.process(abdomen).findings.status == "ignored"


def test_other_anatomy_under_a_prostate_name_gets_no_gland(processor, data):
    findings = found(processor, changed(read_folder(data / "must-refuse" / "abdomen"), BodyPartExamined="PROSTATE"))
    assert (findings.status, findings.gland) == ("not_analysed", None)


@pytest.mark.parametrize("scale", [0.7, 1.0, 1.35])
def test_a_phantom_without_a_lesion_is_negative_and_has_its_true_volume(processor, scale):
    findings = found(processor, phantom(lesion_lps_mm=None, gland_scale=scale))
    assert findings.gland.volume_ml == pytest.approx(4 / 3 * np.pi * np.prod(GLAND_RADII_MM) * scale**3 / 1000, rel=0.2)
    assert findings.lesions == ()
    assert findings.category <= 2


def test_adc_units_and_compression_change_nothing(processor):
    other = replaced(ADC, lambda adc: changed(adc, RescaleSlope=1e-6, RescaleIntercept=0))
    for dataset in other:
        dataset.compress(RLELossless, generate_instance_uid=False)
    assert processor.pipeline.compare(found(processor, phantom()), found(processor, other)) == []


@pytest.mark.parametrize(
    ("number", "change", "reason"),
    [
        (T2, lambda one: with_pixels(one, lambda pixels: 0 * pixels), "T2 image (series 1) is blank"),
        (
            T2,
            lambda one: with_pixels(one, lambda p: np.random.default_rng(int(p.sum())).integers(0, 900, p.shape)),
            "no prostate",
        ),
        (ADC, lambda one: with_pixels(one, lambda pixels: 0 * pixels + 900), "ADC image (series 2) is blank"),
        (T2, lambda one: one[:10] + with_pixels(one[10:11], np.zeros_like) + one[11:], "has blank slices within it"),
        (ADC, lambda one: with_pixels(one, lambda pixels: pixels // 30), "fit no known unit"),
        (HIGH_B, lambda one: with_pixels(one, lambda pixels: 0 * pixels), "diffusion image (series 3) is blank"),
        (HIGH_B, lambda one: changed(one, FrameOfReferenceUID="1.2.3"), "frame of reference"),
        (HIGH_B, lambda one: changed(one, PatientID="OTHER"), "more than one patient"),
        (HIGH_B, lambda one: one[:9] + one[10:], "1 of its 22 slices is missing"),
    ],
)
def test_bad_images_are_never_analysed(processor, number, change, reason):
    findings = found(processor, replaced(number, change))
    assert (findings.status, findings.category, findings.lesions) == ("not_analysed", None, None)
    assert reason in findings.reason


def blank_right_half(pixels):
    pixels[:, : pixels.shape[1] // 2 - 1] = 0
    return pixels


@pytest.mark.parametrize(
    ("number", "change", "unseen"),
    [
        (ADC, lambda one: one[:15], {"left_base", "right_base"}),
        (T2, lambda one: one[8:], {"left_apex", "right_apex"}),
        (T2, lambda one: one[:14] + with_pixels(one[14:], np.zeros_like), {"left_base", "right_base"}),
        (ADC, lambda one: with_pixels(one, blank_right_half), {"right_apex", "right_mid", "right_base"}),
    ],
)
def test_a_part_that_was_not_seen_is_never_cleared(processor, number, change, unseen):
    findings = found(processor, replaced(number, change, phantom(lesion_lps_mm=None)))
    assert {name for name, sextant in findings.sextants.items() if sextant.category is None} == unseen
    assert findings.category not in (1, 2)
    assert "INCOMPLETE" in processor.pipeline.describe(findings)[0]
