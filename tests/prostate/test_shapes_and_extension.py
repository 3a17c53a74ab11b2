"""Measurements and Algorithm 1, on shapes with known answers."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dicomnode.imaging.grid import Grid
from dicomnode.imaging.volume import Volume
from dicomnode_prostate.analysis.extension import RULES, Surroundings, find_extension
from dicomnode_prostate.analysis.extension_input import learn_landmarks, standardise
from dicomnode_prostate.anatomy.sextants import SEXTANTS, SextantFrame
from dicomnode_prostate.anatomy.shapes import longest_axial_diameter_mm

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
    assert AROUND.capsule.contact_mm(wedge(20, 17)) == 0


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
        extension = find_extension(cancer * probability, AROUND, [wedge(15, 23)], RULES[rule])
        assert extension.beyond_capsule.any() == (extension.contact_mm_by_lesion[0] is not None) == expected
        assert not (extension.beyond_capsule & GLAND.voxels).any()


def test_only_the_papers_rule_flags_extension_away_from_a_lesion_and_never_past_its_reach():
    cancer, elsewhere = wedge(15, 39) * 0.9, [wedge(15, 23, angle=3)]
    assert not find_extension(cancer, AROUND, elsewhere, RULES["depth"]).flagged.any()
    by_paper = find_extension(cancer, AROUND, elsewhere, RULES["paper"])
    assert RADIUS[by_paper.beyond_capsule].max() == pytest.approx(29.3, abs=0.4)
    assert by_paper.contact_mm_by_lesion == (None,)


def test_sextants_are_equal_parts_of_a_cylinder_and_reach_past_it():
    frame = SextantFrame.of(GLAND)
    assert np.ptp(np.bincount(frame.index_map(GRID)[GLAND.voxels])) == 0
    assert SEXTANTS[frame.index_at(GRID.centre_lps_mm + np.array([30, 0, -40]))] == "left_apex"
    assert SEXTANTS[frame.index_at(GRID.centre_lps_mm + np.array([-1, 9, 5]))] == "right_base"


def test_nyul_standardisation_undoes_a_change_of_contrast():
    image = np.random.default_rng(0).gamma(4, 50, 20_000)
    landmarks, everywhere = learn_landmarks([image]), np.ones(len(image), bool)
    standard, other = (standardise(one, everywhere, landmarks) for one in (image, 7 * image**0.6 + 30))
    assert np.percentile(other, (1, 50, 99)) == pytest.approx(np.take(landmarks, (0, 5, 10)), abs=1e-3)
    assert np.abs(standard - other).mean() < 0.005
