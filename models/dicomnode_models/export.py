"""Writes a run folder as a bundle, calibrates and measures it out of fold, and compares it with its base."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dicomnode.bundle import Bundle
from dicomnode.errors import NodeError
from dicomnode.system.console import warn, with_progress
from dicomnode_models import cards
from dicomnode_models.bundle_folder import copy_networks, replacing_bundle
from dicomnode_models.calibrate import (
    MIN_OF_EACH_CLASS,
    Case,
    after,
    cases_of,
    fit_calibration,
    threshold_for_false_rate,
    thresholds_around,
)
from dicomnode_models.data.folds import FOLD_COUNT, fold_of
from dicomnode_models.data.layouts import DataSet
from dicomnode_models.evaluation.comparison import Comparison, compare
from dicomnode_models.evaluation.fold_selector import FoldSelector
from dicomnode_models.evaluation.measure import measure
from dicomnode_models.evaluation.outcomes import FindingOutcome, Outcomes
from dicomnode_models.evaluation.statistics import fit_logistic
from dicomnode_models.evaluation.summary import Summary
from dicomnode_models.networks.build import build_network
from dicomnode_models.networks.onnx_files import to_onnx, with_weights
from dicomnode_models.recipes import Configuration, Fold
from dicomnode_models.record import EPENET_PLAN, UNCALIBRATED, Calibrations, RunRecord, TrainingRecord, member_name
from dicomnode_models.training.loop import is_finished, kept_weights, load_checkpoint
from dicomnode_prostate.analysis.lesion_input import CHANNEL_COUNTS
from dicomnode_prostate.plan import NETWORKS, PIPELINE, PUBLISHED_THRESHOLDS, Calibration, EPENetPlan, Plan, logit_of

_NOT_CALIBRATED = (
    "Probabilities were not calibrated for these weights; sextant scores were never checked against biopsies."
)
_MAX_FALSE_A_SLICE = 0.25


@dataclass
class _Draft:
    """A bundle while it is being made."""

    folder: Path
    version: str | None
    plan: Plan
    record: TrainingRecord

    def write(self) -> None:
        Bundle.write(self.folder, PIPELINE, self.plan, self.version)
        self.record.write(self.folder)

    def measured_on(self, data: DataSet) -> Outcomes:
        self.write()
        return measure(data, FoldSelector(self.folder, "auto", out_of_fold=True))


def export_bundle(run_folder: Path, out: Path, version: str | None, base_folder: Path | None) -> Comparison:
    """The networks that the run did not train come from the base bundle."""
    run = RunRecord.read(run_folder)
    base = Bundle.open(base_folder or run.base_bundle(), PIPELINE)
    trained = [name for name in NETWORKS if any(run_folder.glob(f"{name}-*.pt"))]
    if not trained:
        raise NodeError(f"{run_folder} holds no trained network")
    data = run.open_data()
    with replacing_bundle(out) as folder:
        draft = _Draft(
            folder, version, _without_imported_models(base.read_plan(Plan)), TrainingRecord.read(base.folder)
        )
        for name in with_progress(NETWORKS, "Exporting"):
            if name in trained:
                _take_from_run(draft, run_folder, run, name, data.layout)
            else:
                copy_networks(base, draft.plan.members[name], folder)
        if "ucnet" in trained:
            _calibrate(draft, data, run)

        outcomes = draft.measured_on(data)
        sections = Summary.of(outcomes).sections
        # The figures of a network that was taken over stay those of the data that it was trained on.
        for name in trained:
            draft.record.figures |= {key: sections[key] for key in cards.SECTIONS_OF[name] if key in sections}
        comparison = compare(_of_networks_that_serve(outcomes, base, trained), measure(data, _base_selector(base)))
        _keep_imported_models(draft, base, trained)
        draft.write()
        cards.write_cards(folder, draft.plan, draft.record, trained, base.folder)
    return comparison


def member_models(run_folder: Path, config: Configuration, network: str) -> dict[Fold, bytes]:
    """The ONNX file of each member of a network that the run has trained, by its fold."""
    recipe = config.recipe(network)
    channels = {"ucnet": CHANNEL_COUNTS[config.ucnet.plan.normalisation], "epenet": 2}.get(network, 1)
    module = build_network(recipe)
    graph = None
    models = {}
    for fold in recipe.members:
        checkpoint = run_folder / f"{member_name(network, fold)}.pt"
        if not checkpoint.exists():
            continue
        if not is_finished(checkpoint):
            raise NodeError(f"{checkpoint} is not finished; run the same `dicomnode train` again to resume it")
        module.load_state_dict(kept_weights(load_checkpoint(checkpoint)))
        graph = graph or to_onnx(module, channels)
        models[fold] = with_weights(graph, module)
    return models


def _take_from_run(draft: _Draft, run_folder: Path, run: RunRecord, network: str, layout: str) -> None:
    models = member_models(run_folder, run.config, network)
    for fold, model in models.items():
        (draft.folder / f"{member_name(network, fold)}.onnx").write_bytes(model)
    recipe = run.config.recipe(network)
    served = {name: count for name, count in draft.plan.served_members.items() if name != network}
    update: dict[str, object] = {
        "members": draft.plan.members | {network: tuple(member_name(network, fold) for fold in models)},
        "served_members": served | ({network: recipe.served_members} if recipe.served_members else {}),
        "locator": run.config.locator.window if network == "locator" else draft.plan.locator,
        "gland": run.config.gland.window if network == "gland" else draft.plan.gland,
    }
    if network == "epenet":
        update["epenet"] = EPENetPlan.model_validate_json((run_folder / EPENET_PLAN).read_bytes())
    if network == "ucnet":
        update |= {"ucnet": run.config.ucnet.plan, "site_calibration": None, "calibration_note": _NOT_CALIBRATED}
        update["category_thresholds"] = PUBLISHED_THRESHOLDS
    draft.plan = draft.plan.model_copy(update=update)

    record = draft.record
    record.config = record.config.model_copy(update={network: recipe.model_copy(update={"members": tuple(models)})})
    earlier_sources = record.sources[network] if run.fine_tune else []
    record.sources[network] = list(dict.fromkeys([*earlier_sources, layout]))
    for key in cards.SECTIONS_OF[network]:
        record.figures.pop(key, None)


def _calibrate(draft: _Draft, data: DataSet, run: RunRecord) -> None:
    """Each fold also gets a calibration that is fitted without it, for the out-of-fold figures."""
    record = draft.record
    of_base = record.calibrations
    first_guess = draft.plan.ucnet.lesion_calibration
    unfitted = UNCALIBRATED.model_copy(update={"lesion": first_guess})
    record.calibrations = unfitted
    record.fold_calibrations = {}
    has_slices = any(finding.cancers for finding in data.findings)
    outcomes = draft.measured_on(replace(data, exams=[]) if has_slices else data)
    cases = cases_of(outcomes)
    fitted = _fit(cases, outcomes.findings, first_guess, has_slices)
    if fitted is None:
        warn(f"Not calibrated: that needs {MIN_OF_EACH_CLASS} out-of-fold cancers, and as many false candidates.")
        # Fine-tuned weights stay close to the old ones, so the old calibration beats none.
        if run.fine_tune and not of_base.lesion.contrast_slope:
            record.calibrations = of_base
            draft.plan = of_base.applied_to(draft.plan)
        return

    record.calibrations = fitted
    for fold in range(FOLD_COUNT):
        other_cases = [case for case in cases if fold_of(case.patient) != fold]
        other_findings = [finding for finding in outcomes.findings if fold_of(finding.patient) != fold]
        record.fold_calibrations[fold] = _fit(other_cases, other_findings, first_guess, has_slices) or unfitted
    basis = "single slices through radiologist-marked findings" if has_slices else "whole exams with biopsies"
    sextants = "sextant scores were never checked against biopsies"
    draft.plan = fitted.applied_to(draft.plan)
    if draft.plan.ucnet.sextant_calibration:
        # Training shows as many significant lesions as others. This moves RegionNet's odds to the real share.
        to_real_share = Calibration(intercept=round(float(logit_of(fitted.prevalence)), 4))
        ucnet = draft.plan.ucnet.model_copy(update={"sextant_calibration": to_real_share})
        draft.plan = draft.plan.model_copy(update={"ucnet": ucnet})
    if any(exam.sextants for exam in outcomes.exams):
        sextants = "sextant scores were trained on biopsies, but not calibrated on them"
    note = f"Probabilities were calibrated on {basis}; {sextants}."
    draft.plan = draft.plan.model_copy(update={"calibration_note": note})


def _fit(
    cases: Sequence[Case], findings: Sequence[FindingOutcome], first_guess: Calibration, are_slices: bool
) -> Calibrations | None:
    """`cases` were scored under `first_guess`."""
    correction = fit_calibration(cases)
    if correction is None:
        return None
    _, threshold, _ = PUBLISHED_THRESHOLDS
    if are_slices:
        threshold = threshold_for_false_rate(cases, correction, _MAX_FALSE_A_SLICE)
    fitted = UNCALIBRATED.model_copy(
        update={"lesion": after(first_guess, correction), "category_thresholds": thresholds_around(threshold)}
    )
    labelled = [finding for finding in findings if finding.significant is not None]
    labels = np.array([finding.significant for finding in labelled], bool)
    if min(labels.sum(), (~labels).sum()) < MIN_OF_EACH_CLASS:
        return fitted
    slope, intercept = fit_logistic(np.array([finding.log_rule for finding in labelled]), labels).round(4).tolist()
    rule = Calibration(slope=slope, intercept=intercept)
    return fitted.model_copy(update={"rule": rule, "prevalence": round(float(labels.mean()), 4)})


def _of_networks_that_serve(outcomes: Outcomes, base: Bundle, trained: Sequence[str]) -> Outcomes:
    """Where an imported model stays in the new bundle, the figures of the network behind it say nothing."""
    plan = base.read_plan(Plan)
    if plan.outside_lesions and "ucnet" not in trained:
        outcomes = replace(outcomes, exams=[], findings=[])
    if plan.outside_gland and "gland" not in trained:
        outcomes = replace(outcomes, outlines=[])
    return outcomes


def _base_selector(base: Bundle) -> FoldSelector:
    """One member against one member, where the base has folds of its own."""
    plan = base.read_plan(Plan)
    has_folds = not (plan.outside_gland or plan.outside_lesions)
    return FoldSelector(base.folder, "auto", out_of_fold=has_folds)


def _without_imported_models(plan: Plan) -> Plan:
    """The out-of-fold figures are those of the node's own networks."""
    update: dict[str, object] = {"outside_gland": None, "outside_lesions": None}
    if plan.outside_lesions:
        update |= {"site_calibration": None, "category_thresholds": PUBLISHED_THRESHOLDS}
    return plan.model_copy(update=update)


def _keep_imported_models(draft: _Draft, base: Bundle, trained: Sequence[str]) -> None:
    """An imported model stays, unless the run has trained the network whose place it takes."""
    plan = base.read_plan(Plan)
    kept: list[str] = []
    if plan.outside_gland and "gland" not in trained:
        kept += ["outside_gland"]
        copy_networks(base, plan.outside_gland.members, draft.folder)
    if plan.outside_lesions and "ucnet" not in trained:
        kept += ["outside_lesions", "site_calibration", "category_thresholds", "calibration_note"]
        copy_networks(base, plan.outside_lesions.members, draft.folder)
    draft.plan = draft.plan.model_copy(update={name: getattr(plan, name) for name in kept})
    for card in base.folder.glob("outside*.md") if kept else ():
        shutil.copy(card, draft.folder)
