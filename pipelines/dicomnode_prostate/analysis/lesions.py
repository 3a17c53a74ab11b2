"""Runs UCNet: once over the whole gland to find lesions and score sextants, and once through each lesion."""

from dataclasses import dataclass

import cc3d
import numpy as np
from numpy.typing import ArrayLike

from dicomnode.imaging.grid import Floats, Mask
from dicomnode.imaging.volume import Volume
from dicomnode.inference import Ensemble
from dicomnode_prostate.analysis.extension import Surroundings
from dicomnode_prostate.analysis.lesion_input import Sequences, score_inputs, score_window, sequences_on, ucnet_channels
from dicomnode_prostate.anatomy.sextants import SEXTANTS, SextantFrame
from dicomnode_prostate.plan import UCNetPlan
from dicomnode_prostate.selection.exam import Diffusion

# A tumour can bulge past the gland's outline, but most bright spots out there are rectum, nerves or artefacts.
_MAX_REACH_MM = 5.0
_AT_GLAND_MM = 1.5
_MIN_SHARE_AT_GLAND = 0.4
_MAX_CANDIDATES = 16


@dataclass(frozen=True)
class Candidate:
    mask: Mask
    peak_lps_mm: Floats
    probability: float


@dataclass(frozen=True)
class UCNetResult:
    candidates: list[Candidate]
    sextant_probabilities: list[float]
    suspicion: Volume


def _logit(probability: float) -> float:
    return float(np.log((probability + 1e-6) / (1 - probability + 1e-6)))


def lesion_evidence(
    ucnet: Ensemble, plan: UCNetPlan, diffusion: Diffusion, point_lps_mm: ArrayLike
) -> tuple[float, float]:
    """The logit of the significant share of a small spot's histogram, and the spot's high-b contrast.

    It sees diffusion in one slice only, because that is the form of the findings that it was calibrated on.
    """
    window = score_window(diffusion.adc.grid, point_lps_mm, plan.window.pixel_mm)
    images, spot, contrast = score_inputs(
        sequences_on(window, None, diffusion), plan.window.pixel_mm, plan.normalisation
    )
    views = (slice(None), slice(None, None, -1))  # As it is, and mirrored.
    histogram = np.mean(
        [ucnet(images=images[..., view], regions=spot[None, ..., view])["histograms"][0] for view in views], axis=0
    )
    return _logit(float(histogram[plan.first_significant_class :].sum())), contrast


def run_ucnet(
    ucnet: Ensemble, plan: UCNetPlan, t2: Volume, diffusion: Diffusion, around: Surroundings, frame: SextantFrame
) -> UCNetResult:
    region = around.gland.grid
    window = plan.window.around(around.gland, region)
    sequences: Sequences = sequences_on(window, t2, diffusion)
    gland = around.gland.resampled(window).voxels > 0.5
    sextants = (frame.index_map(window) == np.arange(len(SEXTANTS))[:, None, None, None]) & gland
    outputs = ucnet(images=ucnet_channels(sequences, gland, plan.normalisation), regions=sextants.astype(np.float32))

    significant = slice(plan.first_significant_class, None)
    lesion = Volume(outputs["lesion"], window).resampled(region).voxels
    suspicion = Volume(outputs["lesion"] * outputs["grades"][:, significant].sum(axis=1), window)
    suspicion = suspicion.smoothed((0, 1.5, 1.5)).resampled(region)
    masks = split_into_lesions(lesion > plan.lesion_threshold, suspicion, around, plan.min_lesion_ml)
    candidates = [scored(ucnet, plan, diffusion, suspicion, mask) for mask in masks]
    region_logits = outputs["region_logits"][:, significant].max(axis=1)
    return UCNetResult(candidates, [plan.sextant_calibration.probability(one) for one in region_logits], suspicion)


def scored(ucnet: Ensemble, plan: UCNetPlan, diffusion: Diffusion, suspicion: Volume, mask: Mask) -> Candidate:
    peak = suspicion.grid.to_lps(np.argwhere(mask)[suspicion.voxels[mask].argmax()])
    return Candidate(mask, peak, plan.lesion_calibration.probability(*lesion_evidence(ucnet, plan, diffusion, peak)))


def split_into_lesions(marked: Mask, suspicion: Volume, around: Surroundings, min_ml: float) -> list[Mask]:
    """The connected parts that are large enough and belong to the gland, the most suspicious first."""
    components = cc3d.connected_components(marked & (around.depth_mm <= _MAX_REACH_MM), connectivity=18)
    counts = np.bincount(components.ravel())
    at_gland = np.bincount(components[around.depth_mm <= _AT_GLAND_MM], minlength=len(counts))
    kept = (counts * suspicion.grid.voxel_ml >= min_ml) & (at_gland >= _MIN_SHARE_AT_GLAND * counts)
    masks = [components == label for label in np.flatnonzero(kept) if label]
    return sorted(masks, key=lambda mask: -suspicion.voxels[mask].max())[:_MAX_CANDIDATES]
