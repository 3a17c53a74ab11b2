"""Finding cancers in single outlined slices: what the lesion finder says of each, and the figures on that."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypedDict

import numpy as np

from dicomnode.imaging.grid import Floats, Mask
from dicomnode.imaging.volume import Volume
from dicomnode_models.data.finding_slices import OWN_CANCER, FindingSlice
from dicomnode_models.evaluation.statistics import Figure, dice, estimate, mean, proportion
from dicomnode_prostate.analysis.detection import Candidate, Detection
from dicomnode_prostate.anatomy.shapes import longest_axial_diameter_mm, size_mm
from dicomnode_prostate.anatomy.zones import PERIPHERAL, TRANSITION
from dicomnode_prostate.plan import Plan
from dicomnode_prostate.scoring import REPORTED_FROM_CATEGORY, category_by_size

REACH_MM = 4.0
"""A peak this near to a cancer's outline finds it."""
FALSE_A_SLICE = (0.05, 0.1, 0.2, 0.4)
"""The rates of false lesions over which the mean sensitivity is taken."""


class SliceDetection(TypedDict):
    """One candidate, as `evaluate --json` lists it. Its place is in the pixels of the slice's images."""

    row: float
    column: float
    probability: float
    category: int


class OutlineError(NamedTuple):
    """A reported lesion's outline beside the reader's."""

    dice: float
    log_area_ratio: float
    size_difference_mm: float


@dataclass(frozen=True)
class SliceTruth:
    """How the candidates of a slice compare with its cancers. Each list has an item for each candidate."""

    has_cancer: bool
    """Whether the finding that the slice was cut for is a significant cancer."""
    is_peripheral: bool
    finds_it: list[bool]
    is_false: list[bool]
    """Whether the candidate is near no cancer at all."""
    outline_error: OutlineError | None


@dataclass(frozen=True)
class SliceOutcome:
    """The candidates of one slice, the most probable first."""

    patient: str
    gland_ml: float
    pirads: int | None
    detections: list[SliceDetection]
    truth: SliceTruth | None

    def chosen(self, which: Sequence[bool]) -> list[SliceDetection]:
        return [detection for detection, is_chosen in zip(self.detections, which, strict=True) if is_chosen]

    @property
    def hits(self) -> list[SliceDetection]:
        """The candidates that find the slice's own cancer."""
        return self.chosen(self.truth.finds_it) if self.truth else []

    @property
    def false_lesions(self) -> list[SliceDetection]:
        """The candidates that are near no cancer."""
        return self.chosen(self.truth.is_false) if self.truth else []


def slice_outcome(finding: FindingSlice, detection: Detection, plan: Plan) -> SliceOutcome:
    """`detection` is that of `finding.as_exam()`, and the finding has zones. The labels only judge the result."""
    assert finding.zones is not None
    region = finding.zones.grid.upright()
    # With no gland in the slice, `as_exam` falls back on the mark, which a lesion finder must not know.
    candidates = detection.candidates if finding.zones.voxels.any() else []
    detections = []
    for candidate in candidates:
        _, row, column = finding.diffusion.adc.grid.to_index(candidate.peak_lps_mm).round(2).tolist()
        category = category_by_size(plan.category(candidate.probability), size_mm(Volume(candidate.mask, region)))
        detections.append(SliceDetection(row=row, column=column, probability=candidate.probability, category=category))
    truth = _truth(finding.zones, finding.cancers, finding.is_outlined, candidates, plan) if finding.cancers else None
    return SliceOutcome(finding.patient, finding.gland_ml, finding.pirads, detections, truth)


def _truth(
    zones: Volume, cancers: Volume, is_outlined: bool, candidates: Sequence[Candidate], plan: Plan
) -> SliceTruth:
    def is_near(mask: Mask, candidate: Candidate) -> bool:
        distances_mm = np.linalg.norm(cancers.grid.to_lps(np.argwhere(mask)) - candidate.peak_lps_mm, axis=1)
        return bool((distances_mm <= REACH_MM).any())

    own_cancer = cancers.voxels == OWN_CANCER
    finds_it = [is_near(own_cancer, candidate) for candidate in candidates]
    outline_error = None
    if is_outlined and any(finds_it):
        best = candidates[finds_it.index(True)]
        if plan.category(best.probability) >= REPORTED_FROM_CATEGORY:
            outline = cancers.with_voxels(own_cancer).resampled_labels(cancers.grid.upright())
            outline_error = _outline_error(outline.with_voxels(best.mask), outline)
    in_zones = np.bincount(zones.voxels[own_cancer], minlength=3)
    return SliceTruth(
        has_cancer=bool(own_cancer.any()),
        is_peripheral=bool(in_zones[PERIPHERAL] >= in_zones[TRANSITION]),
        finds_it=finds_it,
        is_false=[not is_near(cancers.voxels > 0, candidate) for candidate in candidates],
        outline_error=outline_error,
    )


def _outline_error(lesion: Volume, outline: Volume) -> OutlineError:
    return OutlineError(
        dice(lesion.voxels, outline.voxels),
        float(np.log(lesion.voxels.sum() / outline.voxels.sum())),
        longest_axial_diameter_mm(lesion) - longest_axial_diameter_mm(outline),
    )


def slice_figures(outcomes: Sequence[SliceOutcome]) -> dict[str, Figure]:
    """The figures of the slices that have labels. One that the data cannot give is left out."""
    slices = [outcome for outcome in outcomes if outcome.truth]
    truths = [outcome.truth for outcome in outcomes if outcome.truth]
    patients = [outcome.patient for outcome in slices]
    has_cancer = np.array([truth.has_cancer for truth in truths], bool)
    peripheral = has_cancer & np.array([truth.is_peripheral for truth in truths], bool)
    found = np.array([_reported(outcome.hits) > 0 for outcome in slices], bool)
    false_counts = [_reported(outcome.false_lesions) for outcome in slices]
    low_pirads = [outcome for outcome in slices if outcome.pirads and outcome.pirads < REPORTED_FROM_CATEGORY]

    best = np.array([max((hit["probability"] for hit in outcome.hits), default=-np.inf) for outcome in slices])
    false = np.full((len(slices), max((len(outcome.detections) for outcome in slices), default=0) + 1), -np.inf)
    for row, outcome in zip(false, slices, strict=True):
        row[: len(outcome.false_lesions)] = [detection["probability"] for detection in outcome.false_lesions]

    figures = {
        "mean_sensitivity": estimate(mean_sensitivity, patients, has_cancer, best, false),
        "mean_sensitivity_peripheral": estimate(mean_sensitivity, patients, peripheral, best, false),
        "cancers_found": proportion(found[has_cancer]),
        "peripheral_cancers_found": proportion(found[peripheral]),
        "false_lesions_a_slice": estimate(mean, patients, false_counts),
        "slices_flagged_of_men_with_pirads_1_or_2": proportion([_reported(low.detections) > 0 for low in low_pirads]),
        **_outline_figures(patients, truths),
    }
    return {name: figure for name, figure in figures.items() if figure}


def _reported(detections: Sequence[SliceDetection]) -> int:
    return sum(detection["category"] >= REPORTED_FROM_CATEGORY for detection in detections)


def mean_sensitivity(has_cancer: Mask, best: Floats, false: Floats) -> float:
    """Each array has a row for each slice: its best hit's probability, and its false lesions', padded with -inf."""
    if not has_cancer.any():
        return np.nan
    ranked = np.sort(false, axis=None)[::-1]
    thresholds = ranked[[int(rate * len(best)) for rate in FALSE_A_SLICE]]
    return float((best[has_cancer, None] > thresholds).mean())


def _outline_figures(patients: Sequence[str], truths: Sequence[SliceTruth]) -> dict[str, Figure | None]:
    measured = [patient for patient, truth in zip(patients, truths, strict=True) if truth.outline_error]
    errors = [truth.outline_error for truth in truths if truth.outline_error]
    over_errors = partial(estimate, mean, measured)
    return {
        "lesion_dice": over_errors([error.dice for error in errors]),
        "lesion_area_over_reader": estimate(_ratio, measured, [error.log_area_ratio for error in errors]),
        "lesion_size_minus_reader_mm": over_errors([error.size_difference_mm for error in errors]),
    }


def _ratio(log_ratios: Floats) -> float:
    return float(np.exp(log_ratios.mean()))
