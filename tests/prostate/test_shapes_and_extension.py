"""Measurements and Algorithm 1, on shapes with known answers."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dicomnode.imaging.files import read_studies
from dicomnode.imaging.grid import Grid, bounding_box
from dicomnode.imaging.image_files import read_volume
from dicomnode.imaging.volume import Volume
from dicomnode.processing.processor import ProcessingRequest
from dicomnode_prostate import phantom
from dicomnode_prostate.analysis.extension import extending_components, extending_regions
from dicomnode_prostate.analysis.extension_input import epenet_channels, learn_landmarks, standardise
from dicomnode_prostate.anatomy.capsule import Surroundings
from dicomnode_prostate.anatomy.sextants import SextantFrame
from dicomnode_prostate.anatomy.shapes import distance_outside_mm, longest_axial_diameter_mm, size_mm
from dicomnode_prostate.maps import adc_on, upright
from dicomnode_prostate.settings import RULES
from tests.support.analyses import ball, sextant_at
from tests.support.studies import objects_of, segment_points, sr_group, sr_items, study_of

GRID = Grid.axial((9, 160, 160), (3, 0.5, 0.5))
X, Y, Z = np.moveaxis(GRID.to_lps(np.moveaxis(np.indices(GRID.shape), 0, -1)) - GRID.centre_lps_mm, -1, 0)
RADIUS = np.hypot(X, Y)
GLAND = Volume(RADIUS < 20, GRID)
AROUND = Surroundings(GLAND)


def wedge(arc_mm, outer_mm, inner_mm=12, angle=0.0):
    """A sector of a ring, whose arc on the capsule has this length."""
    off_axis = np.abs(np.angle(np.exp(1j * (np.arctan2(Y, X) - angle))))
    return (off_axis < arc_mm / 40) & (inner_mm < RADIUS) & (outer_mm > RADIUS) & (np.abs(Z) < 4)


@settings(max_examples=25)
@given(st.floats(5, 40), st.floats(0, 2 * np.pi))
def test_contact_is_the_true_arc_in_any_direction(arc_mm, angle):
    assert AROUND.capsule.contact_mm(wedge(arc_mm, 24, angle=angle)) == pytest.approx(arc_mm, abs=1.3)


def test_contact_is_one_unbroken_stretch_and_zero_away_from_the_capsule():
    assert AROUND.capsule.contact_mm(wedge(8, 24) | wedge(12, 24, angle=2)) == pytest.approx(12, abs=1.3)
    assert AROUND.capsule.contact_mm(wedge(20, 15)) == 0
    assert AROUND.capsule.crossing_mm(wedge(20, 18.5)) == 0


def moved_by(mask, mm):
    """Grown in each slice, or shrunk if `mm` is negative."""
    if mm < 0:
        return mask.with_voxels(~moved_by(mask.with_voxels(~mask.voxels), -mm).voxels)
    return mask.with_voxels(distance_outside_mm(mask, in_plane=True) <= mm + 0.01)


def contacts_with_either_outline_off_by_a_millimetre(gland, lesion):
    pairs = [(moved_by(gland, mm), lesion) for mm in (-1, 1)] + [(gland, moved_by(lesion, mm)) for mm in (-1, 1)]
    return [Surroundings(gland).capsule.contact_mm(lesion.voxels) for gland, lesion in pairs]


@pytest.mark.parametrize("gap_mm", [0, 1])
def test_a_millimetre_on_either_outline_hardly_changes_the_contact(gap_mm):
    lesion = GLAND.with_voxels(wedge(14, 20 - gap_mm))
    assert AROUND.capsule.contact_mm(lesion.voxels) == pytest.approx(14, abs=1.3)
    # A lesion that is drawn 1 mm wider at both ends is 2 mm longer.
    assert contacts_with_either_outline_off_by_a_millimetre(GLAND, lesion) == pytest.approx([14] * 4, abs=3)


def test_a_real_cancer_that_abuts_the_capsule_keeps_its_contact(data):
    folder = data / "exams" / "ProstateX-0000"
    gland, lesion = (upright(read_volume(folder / f"{name}.nii.gz")) for name in ("gland", "lesion"))
    box = bounding_box(gland.voxels > 0, (1, 12, 12))
    gland, lesion = (labels.with_voxels(labels.voxels > 0).cropped(box) for labels in (gland, lesion))
    contact_mm = Surroundings(gland).capsule.contact_mm(lesion.voxels)
    contacts = contacts_with_either_outline_off_by_a_millimetre(gland, lesion)
    assert contact_mm > 7
    assert contacts == pytest.approx([contact_mm] * 4, abs=3)


def test_a_hole_in_the_gland_is_not_capsule():
    capsule = Surroundings(GLAND.with_voxels(GLAND.voxels & (RADIUS > 3))).capsule
    assert capsule.contact_mm(wedge(20, 9, inner_mm=3)) == 0


@given(st.floats(5, 12), st.floats(0, 3))
def test_the_size_of_a_ball_is_its_diameter_within_a_slice(radius_mm, height_mm):
    sphere = GLAND.with_voxels(ball(GRID, np.add(GRID.centre_lps_mm, (0, 0, height_mm)), radius_mm))
    assert -0.6 < size_mm(sphere) - 2 * radius_mm <= 3


@pytest.mark.parametrize("sideways", [X, Y], ids=["coronal", "sagittal"])
def test_the_size_follows_a_lesion_that_runs_aslant_through_the_slices(sideways):
    rod = GLAND.with_voxels((np.hypot(sideways - Z, X + Y - sideways) < 2) & (np.abs(Z) < 7))
    assert (longest_axial_diameter_mm(rod), size_mm(rod)) == pytest.approx((4, np.hypot(12, 16)), abs=0.6)


def test_unmeasured_voxels_do_not_lower_the_adc_beside_them():
    coarse = Grid.axial((9, 40, 40), (3, 2, 2))
    adc = adc_on(Volume(np.where(coarse.along((1, 0, 0)) < 40, np.float32(1000), 0), coarse), GRID)
    assert set(np.unique(adc.round())) == {0, 1000}


@given(st.floats(0, np.pi))
def test_the_longest_diameter_of_an_ellipse_is_its_long_axis(angle):
    along, across = X * np.cos(angle) + Y * np.sin(angle), Y * np.cos(angle) - X * np.sin(angle)
    ellipse = Volume((np.hypot(along / 9, across / 4) < 1) & (Z == 0), GRID)
    assert longest_axial_diameter_mm(ellipse) == pytest.approx(18, abs=0.7)


@pytest.mark.parametrize(
    ("cancer", "probability", "by_paper", "by_depth"),
    [
        (wedge(15, 25), 0.9, True, True),
        (wedge(15, 25), 0.4, True, False),
        (wedge(15, 25), 0.3, False, False),
        (wedge(15, 21), 0.9, True, False),
        (wedge(15, 20), 0.9, False, False),
        (wedge(15, 27, inner_mm=22), 0.9, False, False),
        (wedge(7, 25), 0.9, False, False),
    ],
    ids=["deep", "faint", "at alpha", "shallow", "inside only", "outside only", "short contact"],
)
def test_both_rules(cancer, probability, by_paper, by_depth):
    for rule, expected in (("paper", by_paper), ("depth", by_depth)):
        (region,) = extending_regions(cancer * probability, AROUND, [wedge(15, 23)], RULES[rule])
        assert (region & ~GLAND.voxels).any() == region.any() == expected


def test_a_region_never_passes_the_papers_reach_and_counts_only_at_a_lesion():
    cancer, elsewhere = wedge(15, 39) * 0.9, [wedge(15, 23, angle=3)]
    (component,) = extending_components(cancer, AROUND, RULES["paper"])
    assert RADIUS[component].max() == pytest.approx(29.3, abs=0.4)
    assert not any(extending_regions(cancer, AROUND, elsewhere, rule)[0].any() for rule in RULES.values())


def test_an_outline_that_spills_into_the_fat_hardly_changes_what_epenet_sees(processor):
    inside = RADIUS < 20
    cancer = np.hypot(X - 12, Y) < 5
    adc = np.where(cancer, 700, 1400 + 200 * np.sin(X) * np.cos(Y)) * inside
    plan = processor.analyser.plan.epenet
    exact, spilt = (epenet_channels(300 + X, adc, gland, plan)[:, 1] for gland in (inside, RADIUS < 21))
    assert np.abs(exact - spilt)[inside].max() < 0.1


def test_the_shipped_networks_report_extension_under_the_default_rule(processor, monkeypatch):
    """From DICOM in to the SEG and the SR, for a large lesion that bulges through the front of the phantom's gland."""
    monkeypatch.setattr(phantom, "_LESION_RADII_MM", (12, 10, 9))
    study = study_of(phantom.Phantom(lesion_lps_mm=(0.0, -23.0, 0.0)).datasets())
    result = processor.process(study, ProcessingRequest(["sr"]))
    lesion, objects = result.findings.lesions[0], objects_of(result)
    assert (lesion.epe, lesion.capsule_contact_mm >= 10) == (True, True)
    assert any(result.findings.sextants[name].epe for name in lesion.sextants)
    assert segment_points(objects["seg"], "Extension").mean(axis=0)[1] < -phantom.GLAND_RADII_MM[1]
    (reported,) = sr_items(sr_group(objects["sr"], "Lesion 1"), "Extraprostatic extension")
    assert reported.ConceptCodeSequence[0].CodeMeaning == "Present"


def test_sextants_are_equal_parts_of_a_cylinder_and_reach_past_it():
    frame = SextantFrame.of(GLAND)
    assert np.ptp(np.bincount(frame.index_map(GRID)[GLAND.voxels])) == 0
    assert sextant_at(frame, GRID.centre_lps_mm + np.array([30, 0, -40])) == "left_apex"
    assert sextant_at(frame, GRID.centre_lps_mm + np.array([-1, 9, 5])) == "right_base"


def test_nyul_standardisation_undoes_a_change_of_contrast():
    image = np.random.default_rng(0).gamma(4, 50, 20_000)
    landmarks, everywhere = learn_landmarks([image]), np.ones(len(image), bool)
    standard, other = (standardise(one, everywhere, landmarks) for one in (image, 7 * image**0.6 + 30))
    assert np.percentile(other, (1, 50, 99)) == pytest.approx(np.take(landmarks, (0, 5, 10)), abs=1e-3)
    assert np.abs(standard - other).mean() < 0.005


def test_a_real_cancer_that_lies_partly_outside_the_gland_never_reads_extension_absent(processor, data):
    (study,) = read_studies(data / "studies" / "ProstateX-0002").studies
    findings = processor.process(study, ProcessingRequest([])).findings
    cancer = findings.lesions[0]
    assert cancer.epe is not False
    assert findings.sextants[cancer.sextants[0]].epe is not False
