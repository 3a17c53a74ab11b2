"""Runs the node's analysis on labelled data."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from dicomnode.errors import NodeError, UnusableImagesError
from dicomnode.imaging.grid import Floats, Mask
from dicomnode.imaging.volume import Volume
from dicomnode.system.console import with_progress
from dicomnode_models.contrast_rule import gland_contrast, log_rule_at
from dicomnode_models.data.labelled import LabelledExam
from dicomnode_models.data.layouts import DataSet
from dicomnode_models.evaluation import statistics
from dicomnode_models.evaluation.fold_selector import FoldSelector, View
from dicomnode_models.evaluation.outcomes import Detection, ExamOutcome, FindingOutcome, Flag, Outcomes, OutlineOutcome
from dicomnode_prostate.analysis.extension import RULES, Surroundings, extending_components
from dicomnode_prostate.analysis.lesions import Candidate, lesion_evidence, run_ucnet, split_into_lesions
from dicomnode_prostate.anatomy.sextants import SEXTANTS, SextantFrame
from dicomnode_prostate.anatomy.zones import PERIPHERAL, TRANSITION, Anatomy
from dicomnode_prostate.findings import REPORTED_FROM_CATEGORY
from dicomnode_prostate.plan import SIGNIFICANT_GRADE
from dicomnode_prostate.selection.exam import Diffusion

FOUND_WITHIN_MM = 10.0
SWEEP_ALPHAS = tuple(round(0.05 * step, 2) for step in range(1, 20))
SWEEP_CONTACTS_MM = tuple(2.5 * step for step in range(1, 9))
_RULE_OUTLINE_CONTRAST = 1.6


def measure(data: DataSet, judge: FoldSelector, extension_sweep: bool = False) -> Outcomes:
    outcomes = Outcomes(judge.out_of_fold, scores_in_file_order=not data.exams and not judge.out_of_fold)
    for finding in with_progress(data.findings, "Scoring findings"):
        if "ucnet" in (view := judge.view_for(finding.patient)).unseen_by:
            scored = score_finding(
                view, finding.patient, finding.diffusion, finding.position_lps_mm, finding.significant
            )
            outcomes.findings.append(scored)

    for record in with_progress(data.exams, "Analysing exams"):
        view = judge.view_for(record.patient)
        try:
            exam = record.read()
        except NodeError as error:
            outcomes.unreadable.append(str(error))
            continue
        for_outline = exam.gland is not None and "gland" in view.unseen_by
        for_lesions = exam.diffusion is not None and "ucnet" in view.unseen_by
        if exam.t2 is None or not (for_outline or for_lesions):
            continue
        try:
            anatomy = view.analyser.outline(exam.t2)
        except UnusableImagesError:
            anatomy = None
        if for_outline:
            outcomes.outlines.append(_outline_outcome(record.patient, exam, anatomy))
        if exam.diffusion and for_lesions:
            outcomes.exams.append(_exam_outcome(view, record.patient, exam, anatomy, extension_sweep))
            outcomes.findings += [
                score_finding(view, record.patient, exam.diffusion, one.position_lps_mm, one.significant, one.pirads)
                for one in exam.targets
                if one.grade is not None and not data.findings
            ]
    if outcomes.unreadable and len(outcomes.unreadable) == len(data.exams):
        raise NodeError(f"no exam can be read; the first fault: {outcomes.unreadable[0]}")
    return outcomes


def score_finding(
    view: View, patient: str, diffusion: Diffusion, point: Floats, significant: bool | None, pirads: int | None = None
) -> FindingOutcome:
    plan = view.analyser.plan
    logit, contrast = lesion_evidence(view.analyser.networks["ucnet"], plan.ucnet, diffusion, point)
    probability, log_rule = plan.ucnet.lesion_calibration.probability(logit, contrast), log_rule_at(diffusion, point)
    return FindingOutcome(
        patient,
        significant,
        pirads,
        logit,
        contrast,
        log_rule,
        probability,
        plan.category(probability),
        view.calibrations.rule.probability(log_rule),
        view.calibrations.prevalence,
    )


def _outline_outcome(patient: str, exam: LabelledExam, anatomy: Anatomy | None) -> OutlineOutcome:
    """A gland that was not found scores 0."""

    def agreement(truth: Volume, *zones: int) -> float:
        if anatomy is None:
            return 0.0
        return statistics.dice(np.isin(anatomy.zones.resampled_labels(truth.grid).voxels, zones), truth.voxels)

    assert exam.gland is not None
    peripheral, transition = (
        agreement(exam.zones.with_voxels(exam.zones.voxels == zone), zone) if exam.zones else None
        for zone in (PERIPHERAL, TRANSITION)
    )
    return OutlineOutcome(
        patient, exam.gland_drawn_by, agreement(exam.gland, PERIPHERAL, TRANSITION), peripheral, transition
    )


def _exam_outcome(view: View, patient: str, exam: LabelledExam, anatomy: Anatomy | None, sweep: bool) -> ExamOutcome:
    """A refused exam stays in the counts, with its cancers missed."""
    assert exam.t2 is not None
    assert exam.diffusion is not None
    cancers = [one for one in exam.targets if one.significant or (one.outline and one.grade is None)]
    significant = bool(cancers) or (None if exam.grade is None else exam.grade >= SIGNIFICANT_GRADE)
    count = len(cancers) if exam.targets_complete else None
    outcome = ExamOutcome(patient, significant, exam.pirads, count, view.calibrations.prevalence)
    analyser = view.analyser
    try:
        if anatomy is None:
            raise UnusableImagesError
        diffusion = analyser.align(exam.t2, exam.diffusion, anatomy)
        findings = analyser.find(exam.t2, diffusion, anatomy)
    except UnusableImagesError:
        outcome.refused = True
        return outcome

    gland = anatomy.gland
    around, frame = Surroundings(gland), SextantFrame.of(gland)
    candidates = run_ucnet(
        analyser.networks["ucnet"], analyser.plan.ucnet, exam.t2, diffusion, around, frame
    ).candidates
    places = [one.position_lps_mm for one in cancers]
    outcome.category = findings.category
    outcome.detections = _matched(candidates, gland, places, view)
    outcome.rule_detections = _matched(_rule_candidates(diffusion, around, view), gland, places, view)
    if outlines := [one.outline.resampled_labels(gland.grid).voxels for one in cancers if one.outline]:
        assert findings.maps is not None
        reported = np.any([np.zeros_like(gland.voxels), *findings.maps.lesions], axis=0)
        outcome.iou = statistics.iou(reported, np.any(outlines, axis=0))
    assert findings.sextants is not None
    for name, grade in exam.sextant_grades.items():
        if (probability := findings.sextants[name].probability) is not None:
            outcome.sextants.append(Flag(grade >= SIGNIFICANT_GRADE, probability))
    if "epenet" not in view.unseen_by:
        return outcome
    outcome.extension_reported = any(lesion.epe for lesion in findings.lesions or ())
    outcome.extension = [
        Flag(truth, bool(findings.sextants[name].epe)) for name, truth in exam.sextant_extension.items()
    ]
    if sweep and exam.sextant_extension:
        cancer, index = analyser.cancer_map(exam.t2, diffusion, gland), frame.index_map(gland.grid)
        outcome.extension_sweep = sweep_extension(cancer, around, index, exam)
    return outcome


def sweep_extension(
    cancer: Floats, around: Surroundings, sextant_index: np.ndarray, exam: LabelledExam
) -> dict[tuple[float, float], list[Flag]]:
    swept = {}
    components: dict[float, list[tuple[float, set[int]]]] = {}
    for alpha in SWEEP_ALPHAS:
        masks: list[Mask] = extending_components(cancer, around, RULES["paper"]._replace(alpha=alpha, contact_mm=0))
        components[alpha] = [(around.capsule.contact_mm(mask), set(np.unique(sextant_index[mask]))) for mask in masks]
    for contact_mm, alpha in product(SWEEP_CONTACTS_MM, SWEEP_ALPHAS):
        flagged = {
            SEXTANTS[index] for length_mm, indices in components[alpha] if length_mm >= contact_mm for index in indices
        }
        swept[contact_mm, alpha] = [Flag(truth, name in flagged) for name, truth in exam.sextant_extension.items()]
    return swept


def _rule_candidates(diffusion: Diffusion, around: Surroundings, view: View) -> list[Candidate]:
    contrast, candidates = gland_contrast(diffusion, around.gland), []
    bright = contrast.voxels > _RULE_OUTLINE_CONTRAST
    for mask in split_into_lesions(bright, contrast, around, view.analyser.plan.ucnet.min_lesion_ml):
        peak = contrast.grid.to_lps(np.argwhere(mask)[contrast.voxels[mask].argmax()])
        candidates.append(Candidate(mask, peak, view.calibrations.rule.probability(log_rule_at(diffusion, peak))))
    return candidates


def _matched(candidates: Sequence[Candidate], gland: Volume, cancers: Sequence[Floats], view: View) -> list[Detection]:
    """Each cancer is found once, by the most probable lesion near it. Every other lesion is false."""
    left, detections = list(cancers), []
    for candidate in sorted(candidates, key=lambda one: -one.probability):
        centroid = gland.grid.to_lps(np.argwhere(candidate.mask).mean(axis=0))
        distances = [float(np.linalg.norm(centroid - cancer)) for cancer in left]
        if found := min(distances, default=np.inf) <= FOUND_WITHIN_MM:
            left.pop(int(np.argmin(distances)))
        reported = view.analyser.plan.category(candidate.probability) >= REPORTED_FROM_CATEGORY
        detections.append(Detection(candidate.probability, reported, found))
    return detections
