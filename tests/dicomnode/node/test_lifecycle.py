"""The pure decisions: a study's next step, and the table of transitions."""

from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dicomnode.choice import Cause
from dicomnode.node.lifecycle import Analyse, Close, Keep, Publish, StudyFacts, Wait, next_step
from dicomnode.node.states import TRANSITIONS, StudyState, TransitionError, Trigger, check_transition
from dicomnode.node.storage.search import searchable

BEHAVIOUR = Path(__file__).parents[3] / "docs" / "administrator" / "behaviour.md"
WORDS = dict.fromkeys(("reason", "refusal", "too_old"), st.sampled_from([None, "why"]))
ANY_FACTS = st.builds(StudyFacts, **dict.fromkeys(StudyFacts.__annotations__, ...) | WORDS)


@settings(max_examples=300)
@given(ANY_FACTS)
def test_whatever_the_facts_no_step_is_early_or_unfounded(facts):
    step = next_step(facts)
    if not facts.is_quiet:
        assert isinstance(step, Wait | Analyse)
    if facts.is_withdrawn or facts.cause is Cause.MIXED_PATIENTS:
        assert isinstance(step, Wait | Close)
    if isinstance(step, Keep):
        assert facts.current is not None
    if isinstance(step, Publish):
        assert facts.candidate is not None
        assert not facts.candidate.fault
        assert not facts.refusal
    if isinstance(step, Close):
        assert not step.state.sends
        check_transition(Trigger.QUIET, StudyState.WAITING, step.state)
    assert not isinstance(next_step(replace(facts, is_quiet=True, is_being_analysed=False)), Wait)


@pytest.mark.parametrize("state", StudyState)
def test_each_state_can_be_reached_and_left_and_is_in_the_manual(state):
    assert any(state in transition.targets for transition in TRANSITIONS.values())
    assert any(state in transition.sources and transition.targets - {state} for transition in TRANSITIONS.values())
    diagram = BEHAVIOUR.read_text().split("```")[1]
    assert (state in diagram, f"| `{state}` |" in BEHAVIOUR.read_text()) == (True, True)


@pytest.mark.parametrize("trigger", Trigger)
def test_a_withdrawn_study_never_goes_straight_to_sending(trigger):
    with pytest.raises(TransitionError):
        check_transition(trigger, StudyState.WITHDRAWN, StudyState.ANALYSED)


@pytest.mark.parametrize(
    ("stored", "typed"),
    [
        ("MÜLLER^José", "muller jose"),
        ("Mu\N{COMBINING DIAERESIS}ller", "Müller"),
        ("O\N{RIGHT SINGLE QUOTATION MARK}Brien", "o'brien"),
        ("O\N{ACUTE ACCENT}Brien", "OBRIEN"),
        ("Weiß^Søren", "WEISS,soren"),
        ("Łukasz^IŞIK", "lukasz \N{LATIN SMALL LETTER DOTLESS I}sik"),
    ],
)
def test_search_ignores_accents_case_and_apostrophes(stored, typed):
    assert searchable(stored) == searchable(typed) != searchable("other")
