"""A reader adds, redraws and scores targets, and the findings follow."""

import numpy as np
import pytest

from dicomnode.clinical import Clinical
from dicomnode.errors import UsageError
from dicomnode.review import STUDY, Outcome, Outline
from dicomnode_prostate import wording
from dicomnode_prostate.analysis import report
from dicomnode_prostate.findings import ModelsUsed
from dicomnode_prostate.structures import REJECTED_RGB, rgb_of_number
from tests.support.analyses import (
    LEFT,
    PIPELINE,
    RIGHT_FRONT,
    analysis_with,
    ball,
    exam,
    outline,
    report_of,
    two_lesion_analysis,
)
from tests.support.studies import T2, phantom, series

MIRRORED = ((0, 0, -1), (0, 1, 0), (-1, 0, 0))


@pytest.fixture
def analysis():
    return two_lesion_analysis()


def voxel_at(analysis, point):
    return tuple(np.rint(analysis.maps.canvas.to_index(point)).astype(int).tolist())


def added(analysis, **scores):
    return {"outlines": {"added_1": outline(analysis, RIGHT_FRONT, 5)}, "scores": {"added_1": scores}}


@pytest.mark.parametrize("options", [{}, {"axes": MIRRORED}])
def test_the_viewer_has_true_values_and_the_pacs_numbers_however_the_images_are_stored(options):
    analysis = analysis_with((LEFT, 5.5, 0.6), of=exam(**options))
    viewer = PIPELINE.viewer(analysis)
    assert [(image.key, image.series_number) for image in viewer.images] == [("t2", 1), ("adc", 2), ("high_b", 3)]
    heights = {image.InstanceNumber: image.ImagePositionPatient[2] for image in series(phantom(**options), T2)}
    for image in viewer.images:
        grid = image.volume.grid
        assert grid.steps_lps_mm[2, 0] > 0
        assert [heights[number] for number in image.image_numbers] == [grid.to_lps((n, 0, 0))[2] for n in range(22)]
    adc = viewer.images[1].volume
    assert adc.voxels[tuple(np.rint(adc.grid.to_index(LEFT)).astype(int))] == pytest.approx(720, abs=100)
    assert np.linalg.norm(viewer.grid.to_lps(viewer.first_voxel) - LEFT) < 2


@pytest.mark.parametrize("image", ["t2", "adc", "high_b"])
def test_one_click_outlines_the_phantoms_lesion(analysis, image):
    canvas = analysis.maps.canvas
    drawn = PIPELINE.outline_at(analysis, voxel_at(analysis, np.add(LEFT, (2, -1, 1))), image).mask(canvas.shape)
    truth = ball(canvas, LEFT, (7, 5.5, 6))
    assert 2 * (drawn & truth).sum() / (drawn.sum() + truth.sum()) > 0.75


def test_a_click_on_healthy_tissue_or_in_a_corner_gives_a_small_target_there(analysis):
    canvas = analysis.maps.canvas
    for voxel in (voxel_at(analysis, (-15, 11, 1.5)), (0, 0, 0)):
        drawn = PIPELINE.outline_at(analysis, voxel).mask(canvas.shape)
        assert drawn[voxel]
        assert drawn.sum() * canvas.voxel_ml < 1.5
    with pytest.raises(UsageError, match="outside"):
        PIPELINE.outline_at(analysis, (99, 0, 0))


def test_accepting_everything_changes_only_the_reviewer(analysis):
    findings = PIPELINE.amend(analysis, report_of(accepted=("lesion_1", "lesion_2")))
    assert findings.model_dump(exclude={"review"}) == analysis.model_dump(exclude={"review"})


def test_an_added_target_needs_a_score_and_then_leads_the_report(analysis):
    assert PIPELINE.measure(analysis, report_of(**added(analysis))).unfinished == (
        "Lesion 3 needs its T2 score, or a category.",
    )
    measured = PIPELINE.measure(analysis, report_of(**added(analysis, t2="5")))
    findings = measured.findings
    target = findings.lesions[0]
    assert (measured.unfinished, findings.category, [lesion.number for lesion in findings.lesions]) == (
        (),
        5,
        [3, 1, 2],
    )
    assert (target.sectors[0], target.probability, target.estimate.category) == ("right_mid_TZa", 0.05, 2)
    assert target.centroid_lps_mm == pytest.approx(RIGHT_FRONT, abs=0.3)
    assert measured.headline.endswith("right mid TZ, 10 mm, PI-RADS 5 by the reader.")
    # The model's 2% must not stand under the reader's 5.
    assert (findings.sextants["right_mid"].category, findings.sextants["right_mid"].probability) == (5, None)
    assert (findings.estimate.category, analysis.category) == (4, 4)


def test_the_zone_decides_which_score_counts_and_a_direct_category_comes_first(analysis):
    def lesion(**scores):
        findings = PIPELINE.amend(analysis, report_of(scores={"lesion_1": {"t2": "2", "dwi": "4"} | scores}))
        return next(lesion for lesion in findings.lesions if lesion.number == 1)

    assert [lesion().category, lesion(zone="transition").category, lesion(category="5").category] == [4, 3, 5]
    assert all("PZ" not in sector for sector in lesion(zone="transition").sectors)


def test_lowering_a_lesion_lowers_its_sextant_and_keeps_the_models_view(analysis):
    findings = PIPELINE.amend(analysis, report_of(scores={"lesion_1": {"category": "2"}}))
    assert [(lesion.number, lesion.category) for lesion in findings.lesions] == [(2, 3), (1, 2)]
    assert (findings.category, findings.sextants["left_mid"].category, findings.maps.suspicion) == (3, 2, None)
    line = wording.lesion_line(findings.lesions[1], findings)
    assert line.endswith("The model: estimated category 4, probability 60%")


def test_a_redrawn_lesion_is_measured_anew_and_its_size_makes_it_five(analysis):
    findings = PIPELINE.amend(analysis, report_of(outlines={"lesion_1": outline(analysis, LEFT, (9, 5, 5))}))
    lesion = findings.lesions[0]
    assert (lesion.size_mm, lesion.category, lesion.probability) == (pytest.approx(17.5, abs=0.8), 5, 0.6)
    assert (lesion.estimate.category, lesion.estimate.size_mm) == (4, analysis.lesions[0].size_mm)
    assert (findings.corrected, findings.sextants["left_mid"].category) == (True, 5)


def test_an_outline_moved_to_the_other_side_leaves_its_scores_and_sextant_behind(analysis):
    findings = PIPELINE.amend(analysis, report_of(outlines={"lesion_1": outline(analysis, RIGHT_FRONT, 4)}))
    moved = next(lesion for lesion in findings.lesions if lesion.number == 1)
    assert (moved.probability, moved.category, moved.sextants) == (0.05, 2, ("right_mid",))
    assert (findings.sextants["left_mid"].overruled, findings.sextants["left_mid"].category) == (True, 2)


def test_a_redrawn_gland_changes_the_volume_the_density_and_the_contact(analysis):
    wider = outline(analysis, (0, 0, 0), (40, 27, 22))
    findings = PIPELINE.amend(analysis, report_of(values={"psa_ng_ml": 10}, outlines={"gland": wider}))
    assert findings.gland.volume_ml == pytest.approx(4 / 3 * np.pi * 40 * 27 * 22 / 1000, rel=0.02)
    assert findings.psa_density_ng_ml2 == pytest.approx(10 / findings.gland.volume_ml, abs=5e-4)
    assert sum(one.volume_ml for one in findings.sextants.values()) == pytest.approx(findings.gland.volume_ml, abs=0.05)
    assert analysis.lesions[0].capsule_contact_mm > 8 > 0 == findings.lesions[0].capsule_contact_mm
    assert findings.lesions[0].centroid_lps_mm == analysis.lesions[0].centroid_lps_mm
    assert findings.estimate.gland_volume_ml == analysis.gland.volume_ml
    zones = findings.maps.zones
    behind, in_front = (tuple(np.rint(zones.grid.to_index((0, y, 0))).astype(int)) for y in (24, -24))
    assert (zones.voxels[behind], zones.voxels[in_front]) == (1, 2)


def test_a_target_beyond_the_analysed_region_keeps_every_voxel(analysis):
    far = outline(analysis, (20, 36, 28), 5)
    findings = PIPELINE.amend(analysis, report_of(outlines={"added_1": far}, scores={"added_1": {"category": "5"}}))
    assert findings.mask_volumes["lesion_3"].voxels.sum() == sum(far.runs[1::2])
    assert np.array_equal(findings.mask_volumes["lesion_1"].voxels, analysis.mask_volumes["lesion_1"].voxels)
    assert (findings.lesions[0].probability, findings.lesions[0].epe) == (None, None)


def test_the_reader_sets_extension_the_index_lesion_and_the_study_scores(analysis):
    study = {"index_lesion": "lesion_2", "seminal_vesicles": "left", "pi_qual": "2", "precise": "4"}
    findings = PIPELINE.amend(analysis, report_of(scores={"study": study, "lesion_2": {"extension": "present"}}))
    assert [(lesion.number, lesion.epe) for lesion in findings.lesions] == [(2, True), (1, False)]
    assert (findings.category, findings.sextants["right_apex"].epe) == (4, True)
    text = "\n".join(PIPELINE.describe(findings))
    assert all(words in text for words in ("PI-QUAL 2", "PRECISE 4", "invasion by the reader: left", "present by the"))


def test_the_reader_can_take_the_models_extension_away():
    analysis = analysis_with(((19, 12, 0), 6.5, 0.5), extension=((19, 12, 0), 8))
    findings = PIPELINE.amend(analysis, report_of(scores={"lesion_1": {"extension": "absent"}}))
    assert (analysis.lesions[0].epe, findings.lesions[0].epe, findings.lesions[0].estimate.epe) == (True, False, True)
    assert not findings.maps.extension.any()
    assert not any(sextant.epe for sextant in findings.sextants.values())


@pytest.mark.parametrize(("psa", "marked"), [(6.6, False), (6.8, True)])
def test_a_density_is_marked_from_0_15(analysis, psa, marked):
    measured = PIPELINE.measure(analysis, Clinical(values={"psa_ng_ml": psa}))
    assert (measured.findings.psa_density_ng_ml2 >= 0.15) == marked
    assert (measured.measurements[-1].marked, "RAISED" in wording.gland_line(measured.findings)) == (marked, marked)


def test_a_rejected_lesion_stays_on_the_page_but_looks_different(analysis):
    measured = PIPELINE.measure(analysis, report_of(rejected=("lesion_1",)))
    assert [item.outcome for item in measured.items] == [Outcome.REJECTED, Outcome.ACCEPTED]
    layers = [(layer.rejected, layer.colour) for layer in measured.layers[-2:]]
    assert layers == [(True, REJECTED_RGB), (False, rgb_of_number(2))]
    colours = {colour for _, colour in PIPELINE.diagram(measured.findings).getcolors(1 << 16)}
    assert colours & {REJECTED_RGB, rgb_of_number(1), rgb_of_number(2)} == {REJECTED_RGB, rgb_of_number(2)}


def test_the_decisions_have_the_readers_category_beside_the_models(analysis):
    review = added(analysis, category="4")
    review["scores"]["lesion_1"] = {"dwi": "5"}
    rows = PIPELINE.decisions(analysis, report_of(rejected=("lesion_2",), **review))
    assert [(row.item, row.outcome, row.facts["category"], row.facts["reader_category"]) for row in rows] == [
        ("lesion_1", "accepted", 4, 5),
        ("lesion_2", "rejected", 3, None),
        ("added_1", "added", 2, 4),
    ]
    assert {key for row in rows for key in row.facts} == set(PIPELINE.decision_columns)


def test_a_low_target_never_clears_a_sextant_that_was_not_seen():
    analysis = analysis_with(unseen=["right_mid"])
    for category, expected in (("2", None), ("4", 4)):
        findings = PIPELINE.amend(analysis, report_of(**added(analysis, category=category)))
        assert (findings.category, findings.sextants["right_mid"].category) == (expected, expected)
        assert "INCOMPLETE" in wording.impression(findings)


def test_a_harmless_target_does_not_reject_the_raised_sextant_that_it_lies_in():
    analysis = analysis_with(sextants={"right_mid": 0.2})
    findings = PIPELINE.amend(analysis, report_of(**added(analysis, category="1")))
    assert (findings.category, findings.sextants["right_mid"].probability) == (3, 0.2)
    assert wording.impression(findings).endswith("no focal lesion in: right mid.")


def test_a_target_on_a_study_without_a_result_is_reported_and_clears_nothing(analysis):
    t2_only = report.gland_only(exam().t2, exam().anatomy, "no diffusion series", ModelsUsed("drawn"))
    assert PIPELINE.amend(t2_only, report_of()).status == "not_analysed"
    with pytest.raises(UsageError, match="Lesion 1 needs a category"):
        PIPELINE.amend(t2_only, report_of(**added(t2_only)))
    for base, values in ((t2_only, {}), (analysis, {"treated": True})):
        findings = PIPELINE.amend(base, report_of(values=values, **added(base, category="4")))
        assert [(lesion.category, lesion.probability) for lesion in findings.lesions] == [(4, None)]
        assert [sextant.category for sextant in findings.sextants.values()].count(None) == 5
        assert "The model gave no result" in findings.warnings[0]
        assert type(findings).model_validate_json(findings.as_json()).status == "analysed"


@pytest.mark.parametrize(("key", "fault"), [("lesion_1", "Lesion 1 needs an outline"), ("gland", "almost empty")])
def test_an_erased_outline_shows_as_unfinished_and_is_never_released(analysis, key, fault):
    clinical = report_of(outlines={key: Outline()})
    assert fault in PIPELINE.measure(analysis, clinical).unfinished[0]
    with pytest.raises(UsageError, match=fault):
        PIPELINE.amend(analysis, clinical)


@pytest.mark.parametrize(
    "review",
    [
        {"scores": {"lesion_1": {"t2": "6"}}},
        {"scores": {"lesion_1": {"gleason": "7"}}},
        {"scores": {"study": {"pi_qual": "4"}}},
        {"outlines": {"lesion_9": Outline()}},
        {"outlines": {"added_0": Outline()}},
    ],
)
def test_a_report_that_does_not_fit_the_analysis_is_refused(analysis, review):
    with pytest.raises(UsageError):
        PIPELINE.measure(analysis, report_of(**review))


def test_lesions_of_an_earlier_study_are_matched_by_their_place_in_the_gland(analysis):
    """There are no serial exams to test on. The earlier study is the phantom, smaller and elsewhere in the scanner."""
    centre = (-45.0, 20.0, -70.0)
    then = exam(centre_lps_mm=centre, gland_scale=0.8)
    mirror_of_lesion_2 = np.multiply((10, 9, -12), 0.8) + centre
    earlier = analysis_with((np.multiply(LEFT, 0.8) + centre, 3.5, 0.2), (mirror_of_lesion_2, 3, 0.15), of=then)
    earlier = PIPELINE.amend(earlier, Clinical(values={"psa_ng_ml": 4}))
    current = PIPELINE.amend(analysis, report_of(**added(analysis, category="3")))
    comparison = PIPELINE.compare_with_earlier(current, earlier)
    texts = {item.key: item.text for item in comparison.items}
    assert list(texts) == ["lesion_1", "added_1", "lesion_2", None]
    assert "Then: lesion 1, 7 mm, estimated category 3. Change +5 mm" in texts["lesion_1"]
    assert texts["lesion_2"].endswith("No lesion was reported at this place then.")
    assert texts[None].startswith("Then: Lesion 2, left apex")
    assert f"{earlier.gland.volume_ml:.1f} ml (now {analysis.gland.volume_ml:.1f} ml), PSA 4" in comparison.summary


@pytest.mark.parametrize("scores", [{"pi_qual": "1"}, {"seminal_vesicles": "left"}])
def test_a_study_is_never_clear_beside_the_readers_own_doubt(analysis, scores):
    findings = PIPELINE.amend(analysis, report_of(rejected=("lesion_1", "lesion_2"), scores={STUDY: scores}))
    assert findings.category is None
    assert "No lesion" not in wording.impression(findings)
    assert PIPELINE.amend(analysis, report_of(scores={STUDY: scores})).category == analysis.category


def test_a_lesion_that_is_redrawn_elsewhere_needs_a_score_and_the_models_stays_on_record(analysis):
    measured = PIPELINE.measure(analysis, report_of(outlines={"lesion_1": outline(analysis, RIGHT_FRONT, 5)}))
    assert measured.unfinished == ("Lesion 1 needs its T2 score, or a category.",)
    assert measured.findings.review.rejected == (wording.lesion_line(analysis.lesions[0], analysis),)


def test_a_category_that_follows_from_rejections_is_not_called_the_models(analysis):
    findings = PIPELINE.amend(analysis, report_of(rejected=("lesion_1", "lesion_2")))
    assert wording.study_category_line(findings) == "Study category 2 after review"
