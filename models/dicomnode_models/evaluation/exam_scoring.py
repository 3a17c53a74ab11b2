"""Compares the node's result for one exam with the exam's labels."""

from collections.abc import Sequence

import numpy as np

from dicomnode.imaging.grid import Floats, Grid, Mask
from dicomnode.imaging.volume import Volume
from dicomnode_models.contrast_rule import gland_contrast, log_rule_at
from dicomnode_models.data.labelled import LabelledExam, Target
from dicomnode_models.evaluation.fold_selector import View
from dicomnode_models.evaluation.lesion_matching import match_by_distance, match_by_overlap
from dicomnode_models.evaluation.outcomes import Detection, ExamOutcome, Flag, SizeError
from dicomnode_models.evaluation.served import Served
from dicomnode_models.evaluation.statistics import iou
from dicomnode_prostate.analysis.spot_lesions import split_into_lesions
from dicomnode_prostate.anatomy.shapes import size_mm
from dicomnode_prostate.plan import SIGNIFICANT_GRADE
from dicomnode_prostate.scoring import REPORTED_FROM_CATEGORY

_RULE_OUTLINE_CONTRAST = 1.6
_RULE_MIN_LESION_ML = 0.05
_NO_CATEGORY = "a part of the gland cannot be assessed, so the study has no category"


def cancers_of(exam: LabelledExam) -> list[Target]:
    """The targets that a lesion finder has to find."""
    return [target for target in exam.targets if target.is_cancer]


def score_exam(outcome: ExamOutcome, view: View, exam: LabelledExam, served: Served) -> list[int | None]:
    """Fills in the outcome. Returns, for each candidate, the place of its cancer in `cancers_of(exam)`."""
    findings = served.analysis.findings
    outcome.category = findings.category
    outcome.refusal = _NO_CATEGORY if findings.category is None else None

    cancers = cancers_of(exam)
    masks = [served.gland.with_voxels(candidate.mask) for candidate in served.candidates]
    probabilities = [candidate.probability for candidate in served.candidates]
    found = match_by_distance(masks, probabilities, cancers)
    outcome.detections = _detections(view, probabilities, found)
    outcome.rule_detections = _rule_detections(view, served, cancers)

    for mask, detection, index in zip(masks, outcome.detections, found, strict=True):
        outline = None if index is None or cancers[index].is_box else cancers[index].outline
        if detection.reported and outline:
            outcome.size_errors.append(_size_error(mask, outline))
    _score_overlap(outcome, cancers, masks, served.gland.grid)
    _score_sextants(outcome, view, exam, served)
    return found


def _detections(view: View, probabilities: Sequence[float], found: Sequence[int | None]) -> list[Detection]:
    return [
        Detection(probability, view.analyser.plan.category(probability) >= REPORTED_FROM_CATEGORY, index is not None)
        for probability, index in zip(probabilities, found, strict=True)
    ]


def _rule_detections(view: View, served: Served, cancers: Sequence[Target]) -> list[Detection]:
    """The baseline: bright spots at high b, scored by the contrast rule."""
    contrast = gland_contrast(served.diffusion, served.gland)
    bright = contrast.voxels > _RULE_OUTLINE_CONTRAST
    masks = split_into_lesions(bright, contrast, served.anatomy.surroundings, _RULE_MIN_LESION_ML)
    probabilities = []
    for mask in masks:
        peak = contrast.grid.to_lps(np.argwhere(mask)[contrast.voxels[mask].argmax()])
        probabilities.append(view.calibrations.rule.probability(log_rule_at(served.diffusion, peak)))
    found = match_by_distance([contrast.with_voxels(mask) for mask in masks], probabilities, cancers)
    return _detections(view, probabilities, found)


def _size_error(lesion: Volume, outline: Volume) -> SizeError:
    def volume_ml(mask: Volume) -> float:
        return float(mask.voxels.sum() * mask.grid.voxel_ml)

    upright_outline = outline.resampled_labels(outline.grid.upright())
    return SizeError(
        volume_ml(lesion) / volume_ml(outline),
        size_mm(lesion) - size_mm(upright_outline),
    )


def _score_overlap(outcome: ExamOutcome, cancers: Sequence[Target], masks: Sequence[Volume], region: Grid) -> None:
    outlines = [cancer.outline for cancer in cancers if cancer.outline]
    grid = _grown_to_hold(region, outlines)

    def union(volumes: Sequence[Volume]) -> Mask:
        whole = np.zeros(grid.shape, bool)
        for volume in volumes:
            whole |= volume.resampled_labels(grid).voxels
        return whole

    if outlines:
        reported = [mask for mask, detection in zip(masks, outcome.detections, strict=True) if detection.reported]
        outcome.iou = iou(union(reported), union(outlines))
    if outcome.cancers_complete and len(outlines) == len(cancers):
        probabilities = [detection.probability for detection in outcome.detections]
        outcome.overlap_results = match_by_overlap([union([mask]) for mask in masks], probabilities, union(outlines))


def _grown_to_hold(region: Grid, outlines: Sequence[Volume]) -> Grid:
    """The grid around the gland, with room for all of each outline. A cancer beyond its edge must not vanish."""
    indices: list[Floats] = [np.array([np.zeros(3), np.subtract(region.shape, 1)])]
    indices += [region.to_index(outline.grid.to_lps(np.argwhere(outline.voxels))) for outline in outlines]
    first = np.floor(np.concatenate(indices).min(axis=0)).astype(int)
    last = np.ceil(np.concatenate(indices).max(axis=0)).astype(int)
    return region.cropped(tuple(map(slice, first.tolist(), (last + 1).tolist())))


def _score_sextants(outcome: ExamOutcome, view: View, exam: LabelledExam, served: Served) -> None:
    findings = served.analysis.findings
    assert findings.sextants is not None
    for name, grade in exam.sextant_grades.items():
        probability = findings.sextants[name].probability
        if probability is not None:
            outcome.sextants.append(Flag(grade >= SIGNIFICANT_GRADE, probability))
    if "epenet" in view.unseen_by:
        outcome.extension_reported = any(lesion.epe for lesion in findings.lesions or ())
        outcome.extension = [
            Flag(truth, bool(findings.sextants[name].epe)) for name, truth in exam.sextant_extension.items()
        ]
