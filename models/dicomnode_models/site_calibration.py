"""`dicomnode calibrate`: a copy of a bundle, with probabilities and thresholds fitted to a site's own patients."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dicomnode.bundle import Bundle
from dicomnode.errors import NodeError
from dicomnode_models.bundle_folder import copy_networks, replacing_bundle
from dicomnode_models.calibrate import (
    MIN_OF_EACH_CLASS,
    Case,
    cases_of,
    fit_calibration,
    threshold_for_sensitivity,
    thresholds_around,
)
from dicomnode_models.data.folds import FOLD_COUNT, fold_of
from dicomnode_models.data.layouts import DataSet
from dicomnode_models.evaluation.fold_selector import FoldSelector
from dicomnode_models.evaluation.measure import measure
from dicomnode_models.evaluation.statistics import Figure, proportion
from dicomnode_models.evaluation.text import as_row, omissions
from dicomnode_prostate.plan import PIPELINE, Calibration, logit_of

CARD = "calibration.md"


@dataclass(frozen=True)
class SiteFit:
    """A calibration, and the probability from which a lesion is reported."""

    calibration: Calibration
    threshold: float

    @classmethod
    def of(cls, cases: Sequence[Case], sensitivity: float) -> "SiteFit | None":
        calibration = fit_calibration(cases)
        return cls(calibration, threshold_for_sensitivity(cases, calibration, sensitivity)) if calibration else None

    def flags(self, case: Case) -> bool:
        """Whether the case would get category 3 or more."""
        highest = max(case.false_lesions, default=0.0) if case.highest is None else case.highest
        return highest > 0 and self.calibration.probability(logit_of(highest)) >= self.threshold


def calibrate_bundle(
    data: DataSet, selector: FoldSelector, sensitivity: float, out: Path, version: str | None
) -> list[str]:
    """Writes the bundle, and returns the lines that say what it does on this data."""
    base = selector.analyser.bundle
    # An earlier site's calibration is replaced, and not built upon.
    plan = selector.analyser.plan = selector.analyser.plan.model_copy(update={"site_calibration": None})
    with replacing_bundle(out) as folder:
        outcomes = measure(data, selector)
        cases = cases_of(outcomes)
        fit = SiteFit.of(cases, sensitivity)
        if fit is None:
            raise NodeError("\n".join([_why_not(cases), *omissions(outcomes)]))
        kind = "slices" if outcomes.slices else "studies"
        note = f"Probabilities were calibrated on {len(cases)} local {kind}; sextant scores were not calibrated apart."
        update = {
            "site_calibration": fit.calibration,
            "category_thresholds": thresholds_around(fit.threshold),
            "calibration_note": note,
        }
        copy_networks(base, base.manifest.sha256, folder)
        for file in base.folder.iterdir():
            if file.suffix in (".md", ".json"):
                shutil.copy(file, folder)
        Bundle.write(folder, PIPELINE, plan.model_copy(update=update), version)
        lines = _describe(cases, fit, sensitivity, kind)
        title = (
            f"# Calibration\n\nFor research, not diagnosis. This bundle is {base.manifest.version}, calibrated anew."
        )
        (folder / CARD).write_text("\n\n".join([title, *lines]) + "\n", encoding="utf-8")
    return lines + omissions(outcomes)


def _why_not(cases: Sequence[Case]) -> str:
    cancers = sum(probability > 0 for case in cases for probability in case.cancers)
    false_lesions = sum(len(case.false_lesions) for case in cases)
    if min(cancers, false_lesions) >= MIN_OF_EACH_CLASS:
        return (
            "the model's scores are no higher for the cancers than for the other candidates, so it does not work here"
        )
    return (
        f"calibration needs {MIN_OF_EACH_CLASS} cancers that the model sees, and as many candidates that are not "
        f"cancers; this data has {cancers} and {false_lesions}"
    )


def _describe(cases: Sequence[Case], fit: SiteFit, sensitivity: float, kind: str) -> list[str]:
    fitted = _sensitivity_and_specificity(cases, [fit.flags(case) for case in cases])
    lines = [
        f"Lesions are reported from a probability of {fit.threshold:.1%}, for a sensitivity of {sensitivity:.0%}.",
        f"On the {kind} that it was fitted to: {_in_words(fitted)}.",
    ]
    if "sensitivity" in fitted and fitted["sensitivity"]["value"] < sensitivity - 1e-4:
        lines.append("The wanted sensitivity is out of reach, as the model gives some cancers no candidate at all.")
    others = [[case for case in cases if fold_of(case.patient) != fold] for fold in range(FOLD_COUNT)]
    attempts = [SiteFit.of(of_others, sensitivity) for of_others in others]
    fold_fits = [fold_fit for fold_fit in attempts if fold_fit]
    if len(fold_fits) == FOLD_COUNT:
        flagged = [fold_fits[fold_of(case.patient)].flags(case) for case in cases]
        crossed = _sensitivity_and_specificity(cases, flagged)
        lines.append(f"With each man judged by a fit to other men, which is what to expect: {_in_words(crossed)}.")
    return lines


def _sensitivity_and_specificity(cases: Sequence[Case], flagged: Sequence[bool]) -> dict[str, Figure]:
    pairs = list(zip(cases, flagged, strict=True))
    figures = {
        "sensitivity": proportion([is_flagged for case, is_flagged in pairs if case.highest is not None]),
        "specificity": proportion([not is_flagged for case, is_flagged in pairs if case.highest is None]),
    }
    return {name: figure for name, figure in figures.items() if figure}


def _in_words(figures: dict[str, Figure]) -> str:
    rows = {name: as_row(name, figure) for name, figure in figures.items()}
    return "; ".join(f"{name} {row.value} ({row.counted}, 95% interval {row.interval})" for name, row in rows.items())
