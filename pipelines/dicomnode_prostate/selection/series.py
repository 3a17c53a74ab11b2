"""The prostate pipeline's choice: which images it reads, and whether the study is one that its models know."""

from dicomnode.choice import Cause, Choice, Rating, Verdict
from dicomnode.imaging.study import Study
from dicomnode_prostate.findings import SeriesUsed
from dicomnode_prostate.selection import explanations, study_text
from dicomnode_prostate.selection.candidates import Candidates
from dicomnode_prostate.selection.inputs import Inputs
from dicomnode_prostate.selection.psa import psa_offer
from dicomnode_prostate.selection.roles import is_axial
from dicomnode_prostate.selection.technique import technique_notes
from dicomnode_prostate.selection.treatment import Treatment
from dicomnode_prostate.settings import AnalysisSettings

_DEFAULTS = AnalysisSettings()


def choose(study: Study, settings: AnalysisSettings = _DEFAULTS) -> Choice:
    """`Inputs` says how the chosen stacks are named."""
    other_anatomy = study_text.why_not_prostate_mri(study)
    if other_anatomy:
        verdicts = {series.header.series_uid: Verdict("other", False, other_anatomy) for series in study.series}
        return Choice(Rating.NOT_MINE, other_anatomy, verdicts)

    inputs = Inputs(Candidates(study, settings.series_rules))
    missing = explanations.missing(study, inputs)
    notes = technique_notes(inputs.by_name)
    if study_text.has_endorectal_coil(study, settings.endorectal_patterns):
        notes.append("An endorectal coil seems to have been used. The lesion models have never seen one.")
    notes += explanations.notes(study, inputs)

    history = study_text.read_history(study, settings.treated_patterns)
    reason = "; ".join(missing) or None
    cause = Cause.MISSING_IMAGES if missing else None
    if history.treatment:
        reason = study_text.TREATED_REASON.format(history.treatment)
        cause = Cause.ORGAN_REMOVED if history.treatment is Treatment.PROSTATECTOMY else Cause.UNSUITABLE
    psa = psa_offer(study_text.texts(study))
    return Choice(
        rating=Rating.INSUFFICIENT if missing else _rating_of_sufficient(inputs),
        reason=reason,
        verdicts={
            series.header.series_uid: explanations.verdict(series, inputs, settings.series_rules)
            for series in study.series
        },
        inputs=inputs.by_name,
        notes=tuple(notes),
        cause=cause,
        offers={"psa_ng_ml": psa} if psa else {},
        warnings=history.warnings,
    )


def series_used(choice: Choice) -> SeriesUsed:
    """The series that are read as they came. A derived image has none."""
    names = ("t2", "adc", "high_b")
    return SeriesUsed(**{name: choice.inputs[name].header.series_uid for name in names if name in choice.inputs})


def _rating_of_sufficient(inputs: Inputs) -> Rating:
    """A study with only a sagittal or coronal 3D T2 may yet get an axial one, so the node waits longer for it."""
    as_scanned = {"adc", "high_b"} <= inputs.by_name.keys() and is_axial(inputs.by_name["t2"])
    return Rating.COMPLETE if as_scanned else Rating.USABLE
