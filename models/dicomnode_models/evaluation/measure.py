"""Runs the node's analysis on labelled data, one exam at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from dicomnode.errors import NodeError, UnusableImagesError
from dicomnode.imaging.volume import Volume
from dicomnode.system.console import with_progress
from dicomnode_models.contrast_rule import log_rule_at
from dicomnode_models.data.finding_slices import FindingSlice
from dicomnode_models.data.labelled import ExamRecord, LabelledExam
from dicomnode_models.data.layouts import DataSet
from dicomnode_models.evaluation.exam_scoring import cancers_of, score_exam
from dicomnode_models.evaluation.extension_sweep import sweep_extension
from dicomnode_models.evaluation.fold_selector import FoldSelector, View
from dicomnode_models.evaluation.outcomes import (
    ExamOutcome,
    FindingOutcome,
    Flag,
    LeftOut,
    Omission,
    Outcomes,
    OutlineOutcome,
    Picture,
)
from dicomnode_models.evaluation.positions import without_stray_positions
from dicomnode_models.evaluation.served import Served, serve
from dicomnode_models.evaluation.slices import slice_outcome
from dicomnode_models.evaluation.statistics import dice
from dicomnode_prostate.analysis.analyser import Outline
from dicomnode_prostate.analysis.detection import Detection
from dicomnode_prostate.anatomy.zones import PERIPHERAL, TRANSITION, Anatomy
from dicomnode_prostate.plan import SIGNIFICANT_GRADE

Illustrator = Callable[[ExamOutcome, LabelledExam, Served, Sequence[int | None]], list[Picture]]
"""Draws an exam's mistakes while its images are in memory. It also gets the cancer that each candidate finds."""


def measure(
    data: DataSet, selector: FoldSelector, extension_sweep: bool = False, illustrate: Illustrator | None = None
) -> Outcomes:
    """What a bundle says of each finding and exam of a data set."""
    outcomes = Outcomes(selector.out_of_fold, False, unmatched=data.unmatched, notes=list(data.remarks))
    try:
        for finding in with_progress(data.findings, "Scoring slices"):
            _add_slice(outcomes, finding, selector.view_for(finding.patient))
    except UnusableImagesError as error:
        if not data.exams:
            raise
        outcomes.notes.append(f"The slices were not scored: {error}.")
    outcomes.scores_in_file_order = not data.exams and len(outcomes.findings) == len(data.findings)

    measurer = _ExamMeasurer(outcomes, not data.findings, extension_sweep, illustrate)
    for record in with_progress(data.exams, "Analysing exams"):
        measurer.add(record, selector.view_for(record.patient))
    if data.exams and len(outcomes.unreadable) == len(data.exams):
        raise NodeError(f"no exam can be read; the first fault: {outcomes.unreadable[0].reason}")
    return outcomes


def _add_slice(outcomes: Outcomes, finding: FindingSlice, view: View) -> None:
    if "ucnet" not in view.unseen_by:
        return
    detection = view.analyser.detect(finding.as_exam())
    outcomes.findings.append(score_finding(view, finding, detection))
    if finding.zones:
        outcomes.slices.append(slice_outcome(finding, detection, view.analyser.plan))


def score_finding(view: View, finding: FindingSlice, detection: Detection, pirads: int | None = None) -> FindingOutcome:
    """The scores of a marked place. `pirads` is the radiologist's category for that very lesion."""
    probability = detection.probability_at(finding.position_lps_mm)
    log_rule = log_rule_at(finding.diffusion, finding.position_lps_mm)
    return FindingOutcome(
        finding.patient,
        finding.significant,
        pirads,
        log_rule=log_rule,
        probability=probability,
        category=view.analyser.plan.category(probability),
        rule_probability=view.calibrations.rule.probability(log_rule),
        threshold=view.calibrations.prevalence,
    )


@dataclass(frozen=True)
class _ExamMeasurer:
    outcomes: Outcomes
    targets_are_findings: bool
    """False where the data has slices through the same findings, which would then count twice."""
    extension_sweep: bool
    illustrate: Illustrator | None

    def add(self, record: ExamRecord, view: View) -> None:
        exam = self._read(record)
        if exam is None or exam.t2 is None:
            return
        for_outline = exam.gland is not None and "gland" in view.unseen_by
        for_lesions = exam.diffusion is not None and "ucnet" in view.unseen_by
        if exam.diffusion is None:
            self._leave_out(record, Omission.NO_DIFFUSION, "it lacks an ADC map or a high-b image", exam.grade)
        elif not for_lesions:
            self._leave_out(record, Omission.SEEN_IN_TRAINING, "every member has seen this patient", exam.grade)
        if not (for_outline or for_lesions):
            return

        outline = None
        refusal = None
        try:
            outline = view.analyser.outline(exam.t2, exam.diffusion)
        except UnusableImagesError as error:
            refusal = str(error)
        if for_outline:
            self.outcomes.outlines.append(_outline_outcome(record, exam, outline.anatomy if outline else None))
        if for_lesions:
            self.outcomes.exams.append(self._lesion_outcome(record, view, exam, outline, refusal))

    def _read(self, record: ExamRecord) -> LabelledExam | None:
        try:
            return record.read()
        except UnusableImagesError as error:
            self._leave_out(record, Omission.REFUSED, str(error), record.grade)
        except NodeError as error:
            self._leave_out(record, Omission.UNREADABLE, str(error), record.grade)
        return None

    def _leave_out(self, record: ExamRecord, omission: Omission, reason: str, grade: int | None) -> None:
        self.outcomes.left_out.append(LeftOut(record, omission, reason, grade))

    def _lesion_outcome(
        self, record: ExamRecord, view: View, exam: LabelledExam, outline: Outline | None, refusal: str | None
    ) -> ExamOutcome:
        """An exam whose analysis fails stays among the outcomes, with its cancers missed."""
        assert exam.t2 is not None
        assert exam.diffusion is not None
        t2 = exam.t2
        diffusion = exam.diffusion
        significant = _is_significant(exam)
        if outline:
            exam, problems = without_stray_positions(exam, exam.gland or outline.anatomy.gland)
            self.outcomes.notes += [f"{record.name}: {problem}" for problem in problems]
        outcome = ExamOutcome(
            record,
            grade=exam.grade,
            significant=significant,
            pirads=exam.pirads,
            cancers=len(cancers_of(exam)),
            cancers_complete=exam.targets_complete,
            threshold=view.calibrations.prevalence,
            refusal=refusal,
        )
        if outline is None:
            return outcome
        try:
            served = serve(view.analyser, t2, diffusion, outline)
        except UnusableImagesError as error:
            outcome.refusal = str(error)
            return outcome

        found = score_exam(outcome, view, exam, served)
        self._score_targets(outcome, view, exam, served)
        if self.extension_sweep and outcome.extension:
            cancer_map = view.analyser.cancer_map(t2, served.diffusion, served.gland)
            outcome.extension_sweep = sweep_extension(cancer_map, served.anatomy, exam.sextant_extension)
        if self.illustrate:
            outcome.pictures = self.illustrate(outcome, exam, served, found)
        return outcome

    def _score_targets(self, outcome: ExamOutcome, view: View, exam: LabelledExam, served: Served) -> None:
        for target in exam.targets:
            if target.grade is None:
                continue
            marked = FindingSlice(outcome.patient, served.diffusion, target.position_lps_mm, target.significant)
            finding = score_finding(view, marked, served.analysis.detection, target.pirads)
            outcome.marked.append(Flag(target.significant, finding.probability))
            if self.targets_are_findings:
                self.outcomes.findings.append(finding)


def _is_significant(exam: LabelledExam) -> bool | None:
    """Whether the man has a significant cancer, or None where nothing says."""
    if cancers_of(exam):
        return True
    return None if exam.grade is None else exam.grade >= SIGNIFICANT_GRADE


def _outline_outcome(record: ExamRecord, exam: LabelledExam, anatomy: Anatomy | None) -> OutlineOutcome:
    """A gland that was not found scores 0."""

    def agreement(truth: Volume, *zones: int) -> float:
        if anatomy is None:
            return 0.0
        return dice(np.isin(anatomy.zones.resampled_labels(truth.grid).voxels, zones), truth.voxels)

    def zone_agreement(zone: int) -> float | None:
        return agreement(exam.zones.with_voxels(exam.zones.voxels == zone), zone) if exam.zones else None

    assert exam.gland is not None
    return OutlineOutcome(
        record.name,
        record.patient,
        exam.gland_drawn_by,
        gland=agreement(exam.gland, PERIPHERAL, TRANSITION),
        peripheral=zone_agreement(PERIPHERAL),
        transition=zone_agreement(TRANSITION),
    )
