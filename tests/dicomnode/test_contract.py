"""Clinical values, a reader's report, and what a pipeline gets without writing any of it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays
from pydantic import ValidationError

from dicomnode.clinical import Clinical, FlagField, NumberField, check_values, parse_values
from dicomnode.errors import UsageError
from dicomnode.imaging.outlines import inside_rings, rings_of
from dicomnode.pipeline import BaseFindings, NoSettings, Pipeline, Status
from dicomnode.review import Outcome, Outline, Review, ReviewItem

WEIGHT = NumberField("weight_kg", "weight", "kg", maximum=500, example="70")
OPERATED = FlagField("operated", "Operated on", changes_items=True)
FIELDS = (WEIGHT, OPERATED)


def test_what_the_first_release_stored_opens_and_equals_its_new_form():
    stored = {"psa_ng_ml": 0.0, "treated": False, "review": {"reviewer": "A", "rejected": ["lesion_1"]}}
    clinical = Clinical.model_validate(stored)
    assert clinical == Clinical(values={"psa_ng_ml": 0}, review=Review(reviewer="A", rejected=("lesion_1",)))
    assert Clinical.model_validate_json(clinical.model_dump_json()) == clinical
    assert Clinical.model_validate({"psa_ng_ml": None, "treated": False, "review": None}) == Clinical()


def test_typed_values_are_read_by_their_fields():
    assert parse_values(FIELDS, {"weight_kg": "70,5 KG", "operated": "Yes"}) == {"weight_kg": 70.5, "operated": True}
    assert parse_values(FIELDS, {"weight_kg": " ", "operated": "no", "other": ""}) == {}


@pytest.mark.parametrize("typed", [{"weight_kg": "501"}, {"weight_kg": "70 lb"}, {"operated": "maybe"}, {"age": "3"}])
def test_unclear_text_and_unknown_fields_are_refused(typed):
    with pytest.raises(UsageError):
        parse_values(FIELDS, typed)


@pytest.mark.parametrize("values", [{"weight_kg": float("nan")}, {"weight_kg": True}, {"operated": 1.0}])
def test_a_programs_values_are_checked_too(values):
    with pytest.raises(UsageError):
        check_values(FIELDS, values)


def test_only_a_flag_that_changes_the_items_voids_a_review():
    assert Clinical(values={"weight_kg": 70}).has_same_items(Clinical(), FIELDS)
    assert not Clinical(values={"operated": True}).has_same_items(Clinical(), FIELDS)


@given(arrays(bool, (2, 4, 5)))
def test_an_outline_gives_back_its_mask(mask):
    outline = Outline.model_validate_json(Outline.of(mask).model_dump_json())
    assert np.array_equal(outline.mask(mask.shape), mask)


def test_a_malformed_outline_is_refused():
    for runs in ((1,), (-1, 2)):
        with pytest.raises(ValidationError):
            Outline(runs=runs)
    with pytest.raises(UsageError, match="beyond the images"):
        Outline(runs=(39, 2)).mask((2, 4, 5))
    with pytest.raises(UsageError, match="more voxels"):
        Outline(runs=(0, 40, 0, 40)).mask((2, 4, 5))


@given(arrays(bool, (7, 9)))
def test_the_lines_around_a_mask_enclose_exactly_that_mask(plane):
    assert np.array_equal(inside_rings(rings_of(plane, 0.55), plane.shape), plane)


class TwoItems(Pipeline):
    findings_type = BaseFindings
    choose = load = encoders = compare = read_report = None

    def describe(self, findings):
        return ["Two things"]

    def review_items(self, findings):
        return [ReviewItem("a", "A", facts={"place": "here"}), ReviewItem("b", "B")]


def test_a_pipeline_that_only_lists_items_gets_a_draft_and_decisions():
    pipeline = TwoItems(NoSettings())
    analysis = BaseFindings(status=Status.ANALYSED)
    clinical = Clinical(review=Review(rejected=("b",)))
    assert (pipeline.measure(analysis, clinical).headline, pipeline.viewer(analysis)) == ("Two things", None)
    decisions = [(row.item, row.outcome, row.facts) for row in pipeline.decisions(analysis, clinical)]
    assert decisions == [("a", Outcome.ACCEPTED, {"place": "here"}), ("b", Outcome.REJECTED, {})]
