"""The questions that a reader answers about a lesion and about the study, and how the answers are read."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from dicomnode.errors import UsageError
from dicomnode.review import Option, Score
from dicomnode_prostate import wording
from dicomnode_prostate.anatomy.zones import Zone
from dicomnode_prostate.findings import LesionReading, StudyReading, VesicleInvasion
from dicomnode_prostate.scoring import DwiScore, pi_rads_category

Value = TypeVar("Value")
Answers = Mapping[str, str]

_ONE_TO_FIVE = {str(number): number for number in range(1, 6)}
_DWI_SCORES: dict[str, DwiScore] = {"1": 1, "2": 2, "3": 3, "4": 4, "5": 5, "X": "X"}
_ENHANCEMENT = {"negative": False, "positive": True}
_PRESENCE = {"absent": False, "present": True}
_ZONES: dict[str, Zone] = {"peripheral": "peripheral", "transition": "transition"}
_VESICLES: dict[str, VesicleInvasion] = {"none": "none", "right": "right", "left": "left", "bilateral": "bilateral"}
_QUALITY = {"1": 1, "2": 2, "3": 3}


def _options(values: Mapping[str, object], labels: Mapping[str, str] | None = None) -> tuple[Option, ...]:
    return tuple(Option(value, labels[value] if labels else value) for value in values)


T2 = Score("t2", "T2", _options(_ONE_TO_FIVE))
DWI = Score("dwi", "DWI", _options(_DWI_SCORES), "X: the diffusion images cannot be read.")
DCE = Score("dce", "Contrast", _options(_ENHANCEMENT), "Leave it open without contrast images.")
CATEGORY = Score("category", "PI-RADS", _options(_ONE_TO_FIVE), "Set it only to overrule the scores.")
ZONE = Score("zone", "Zone", _options(_ZONES, wording.ZONE_INITIALS))
EXTENSION = Score("extension", "Extension", _options(_PRESENCE))
LESION_SCORES = (T2, DWI, DCE, CATEGORY, ZONE, EXTENSION)

INDEX_LESION = "index_lesion"
VESICLES = Score("seminal_vesicles", "Seminal vesicle invasion", _options(_VESICLES, wording.VESICLE_INVASION))
PI_QUAL = Score("pi_qual", "Image quality (PI-QUAL)", _options(_QUALITY), "1 inadequate, 2 acceptable, 3 optimal.")
PRECISE = Score(
    "precise",
    "Change (PRECISE)",
    _options(_ONE_TO_FIVE),
    "1 resolved, 2 smaller, 3 stable, 4 progression, 5 stage progression.",
    needs_earlier_study=True,
)
STUDY_SCORES = (VESICLES, PI_QUAL, PRECISE)


def readers_zone(answers: Answers) -> Zone | None:
    """The zone that the reader chose for a lesion."""
    return _answer(answers, ZONE, _ZONES)


def lesion_reading(answers: Answers, zone: Zone, *, added: bool, outlined: bool) -> LesionReading:
    """A lesion's answers. A category that was set directly comes before the one that the scores give in its zone."""
    _check_questions(answers, [score.key for score in LESION_SCORES])
    t2 = _answer(answers, T2, _ONE_TO_FIVE)
    dwi = _answer(answers, DWI, _DWI_SCORES)
    enhances = _answer(answers, DCE, _ENHANCEMENT)
    return LesionReading(
        added=added,
        outlined=outlined,
        category=_answer(answers, CATEGORY, _ONE_TO_FIVE) or pi_rads_category(zone, t2, dwi, enhances),
        t2_score=t2,
        dwi_score=dwi,
        enhances=enhances,
        zone=readers_zone(answers),
        epe=_answer(answers, EXTENSION, _PRESENCE),
    )


def study_reading(answers: Answers, lesion_numbers: Mapping[str, int], gland_outlined: bool) -> StudyReading:
    """The study's answers. An index lesion that is no longer among the reported ones counts as not chosen."""
    _check_questions(answers, [INDEX_LESION, *(score.key for score in STUDY_SCORES)])
    return StudyReading(
        gland_outlined=gland_outlined,
        index_lesion=lesion_numbers.get(answers.get(INDEX_LESION, "")),
        seminal_vesicle_invasion=_answer(answers, VESICLES, _VESICLES),
        pi_qual=_answer(answers, PI_QUAL, _QUALITY),
        precise=_answer(answers, PRECISE, _ONE_TO_FIVE),
    )


def _check_questions(answers: Answers, known: Sequence[str]) -> None:
    for key in answers:
        if key not in known:
            raise UsageError(f"there is no score '{key}'; there are: {', '.join(known)}")


def _answer(answers: Answers, score: Score, values: Mapping[str, Value]) -> Value | None:
    if score.key not in answers:
        return None
    if answers[score.key] not in values:
        raise UsageError(f"{score.label} must be one of: {', '.join(values)}")
    return values[answers[score.key]]
