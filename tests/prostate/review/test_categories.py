"""The rules that turn the model's scores and outlines into findings that a radiologist can sign."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dicomnode.clinical import Clinical
from dicomnode.pipeline import Status
from dicomnode_prostate import wording
from dicomnode_prostate.findings import Findings
from dicomnode_prostate.scoring import estimated_category, pi_rads_category, rounded_between
from tests.support.analyses import PIPELINE, RIGHT_APEX, THRESHOLDS, analysis_with, report_of

AT_CAPSULE = (19.0, 12.0, 0.0)


@pytest.mark.parametrize(
    ("radii", "probability", "category"),
    [(5, 0.95, 4), (9, 0.4, 5), ((3, 3, 9), 0.4, 5), (9, 0.3, 3), (9, 0.1, None)],
    ids=["small", "large", "long only across slices", "large but unlikely", "not reported"],
)
def test_probability_decides_up_to_four_and_size_decides_five(radii, probability, category):
    findings = analysis_with(((10, 5, 0), radii, probability))
    assert [lesion.category for lesion in findings.lesions] == ([category] if category else [])
    assert PIPELINE.amend(findings, Clinical(values={"psa_ng_ml": 90})).category == (category or 1)


def test_the_size_is_shown_everywhere_and_the_axial_diameter_stays():
    findings = analysis_with(((10, 5, 0), (3, 3, 9), 0.4))
    (lesion,) = findings.lesions
    assert (lesion.size_mm, lesion.longest_diameter_mm) == (18, pytest.approx(6, abs=0.7))
    assert all("18 mm" in text for text in (wording.impression(findings), wording.lesion_line(lesion, findings)))


def test_a_lesion_just_under_the_limit_never_reads_fifteen():
    assert [wording.whole_mm(size) for size in (14.4, 14.6, 15.0, 15.6)] == [14, 14, 15, 16]


@given(st.floats(0, 1), st.lists(st.floats(0.02, 0.9), min_size=1, max_size=1))
def test_a_rounded_probability_stays_in_its_category(probability, fitted):
    for thresholds in (THRESHOLDS, tuple(fitted)):
        category = estimated_category(probability, thresholds)
        stored = rounded_between(probability, thresholds, 3)
        shown = wording.percent(stored, Findings(status=Status.IGNORED, category_thresholds=thresholds))
        assert abs(stored - probability) <= 0.001
        assert estimated_category(stored, thresholds) == category
        assert estimated_category(int(shown.strip("<>%")) / 100, thresholds) == category


@pytest.mark.parametrize(("probability", "shown"), [(0.1196, "11%"), (0.12, "12%"), (0.358, "35%")])
def test_percentages_beside_a_threshold(probability, shown):
    findings = analysis_with(sextants={"left_mid": probability})
    assert wording.percent(findings.sextants["left_mid"].probability, findings) == shown


@settings(max_examples=20)
@given(st.tuples(st.floats(-20, 20), st.floats(-15, 15), st.floats(-15, 15)), st.floats(3, 11))
def test_a_lesion_anywhere_agrees_with_its_sextants_and_sectors(centre, radius):
    findings = analysis_with((centre, radius, 0.55), sextants={"left_mid": 0.07})
    (lesion,) = findings.lesions
    for name in lesion.sextants:
        assert (findings.sextants[name].probability, findings.sextants[name].category) == (0.55, lesion.category)
    assert ("PZ" in lesion.sectors[0]) == (lesion.zone == "peripheral")
    assert {sector.rpartition("_")[0] for sector in lesion.sectors} == set(lesion.sextants)
    assert abs(centre[0]) < 1 or lesion.sextants[0].side == ("left" if centre[0] > 0 else "right")
    assert lesion.adc_10th_percentile_um2_s is None or lesion.adc_10th_percentile_um2_s <= lesion.mean_adc_um2_s


def test_the_lowest_tenth_and_the_ellipsoid_stand_beside_the_mean_and_the_outline():
    findings = analysis_with(((12, 8, 0), 7, 0.5))
    (lesion,) = findings.lesions
    assert lesion.adc_10th_percentile_um2_s == pytest.approx(720, abs=60)
    assert lesion.mean_adc_um2_s > 900
    assert findings.gland.ellipsoid_volume_ml == pytest.approx(findings.gland.volume_ml, rel=0.07)
    assert "ellipsoid" in wording.gland_line(findings)


@pytest.mark.parametrize("rule", ["depth", "paper"])
def test_extension_marks_every_sextant_that_it_lies_in_and_raises_no_category(rule):
    small = ((-15, 8, -12), 6)
    findings = analysis_with((AT_CAPSULE, 6.5, 0.5), (*small, 0.2), extension=(AT_CAPSULE, (8, 8, 14)), rule=rule)
    assert [(lesion.epe, lesion.category) for lesion in findings.lesions] == [(True, 4), (None, 3)]
    touched = set(np.unique(findings.maps.sextant_index[findings.maps.extension]))
    assert {name.label for name, sextant in findings.sextants.items() if sextant.epe} == touched
    assert len(touched) > 1

    rejected = PIPELINE.amend(findings, report_of(rejected=("lesion_1",)))
    assert not rejected.maps.extension.any()
    assert not any(sextant.epe for sextant in rejected.sextants.values())


@pytest.mark.parametrize("rule", ["depth", "paper"])
def test_extension_never_appears_without_a_lesion_to_reject(rule):
    findings = analysis_with((RIGHT_APEX, 4, 0.5), extension=(AT_CAPSULE, 8), rule=rule)
    assert not findings.maps.extension.any()
    assert {sextant.epe for sextant in findings.sextants.values()} == {False}


def test_a_lesion_a_third_outside_the_gland_never_reads_extension_absent():
    findings = analysis_with(((18, 11.5, 0), 6, 0.5))
    (lesion,) = findings.lesions
    assert 0.25 < lesion.share_outside_gland < 0.5
    assert (lesion.epe, findings.sextants["left_mid"].epe, findings.sextants["right_mid"].epe) == (None, None, False)
    assert "extension undetermined" in wording.lesion_line(lesion, findings)


# The tables of PI-RADS v2.1: T2, DWI and enhancement, and then the category.
@pytest.mark.parametrize(
    ("zone", "rows"),
    [
        ("peripheral", [(5, 1, True, 1), (5, 2, True, 2), (5, 3, False, 3), (1, 3, None, 3), (1, 3, True, 4)]),
        ("peripheral", [(None, 4, False, 4), (1, 5, None, 5), (4, None, True, None)]),
        ("transition", [(1, 5, True, 1), (2, 3, True, 2), (2, 4, None, 3), (3, 4, True, 3), (3, 5, False, 4)]),
        ("transition", [(4, 1, None, 4), (5, None, None, 5), (3, None, True, None), (None, 5, True, None)]),
        ("peripheral", [(2, "X", True, 2), (3, "X", False, 3), (3, "X", True, 4), (None, "X", True, None)]),
        ("transition", [(3, "X", True, 4), (5, "X", None, 5)]),
    ],
)
def test_scores_give_the_category_by_the_rules_of_the_zone(zone, rows):
    assert [pi_rads_category(zone, *scores) for *scores, _ in rows] == [row[-1] for row in rows]
