"""Reads the UCNet of a 0.1.0 bundle: once over the gland to find lesions, then once through each lesion."""

from functools import partial

import cc3d
import numpy as np

from dicomnode.imaging.grid import Floats, Mask
from dicomnode.imaging.volume import Volume
from dicomnode.inference import Ensemble
from dicomnode_prostate.analysis.detection import MAX_CANDIDATES, Candidate, Detection, SearchedExam
from dicomnode_prostate.analysis.lesion_input import SCORE_RADIUS_MM, image_channels, score_window, sequences_on
from dicomnode_prostate.anatomy.capsule import Surroundings
from dicomnode_prostate.anatomy.sextants import SEXTANTS
from dicomnode_prostate.plan import Calibration, UCNetPlan, logit_of
from dicomnode_prostate.selection.exam import Diffusion

_MAX_REACH_MM = 5.0
_AT_GLAND_MM = 1.5
_MIN_SHARE_AT_GLAND = 0.4
_SPOT_SIGMA_MM = 1.2
_REFERENCE_RADIUS_MM = 24.0
_CONTRAST_CHANNELS = slice(2, 4)


def find_lesions_by_spots(ucnet: Ensemble, plan: UCNetPlan, exam: SearchedExam) -> Detection:
    """The lesion head outlines the lesions. Each is scored at the brightest high-b spot near its peak."""
    anatomy = exam.anatomy
    region = anatomy.zones.grid
    window = plan.window.around(anatomy.gland, region)
    gland = anatomy.gland.resampled(window).voxels > 0.5
    sextants = (anatomy.frame.index_map(window) == np.arange(len(SEXTANTS))[:, None, None, None]) & gland
    images = image_channels(sequences_on(window, exam.t2, exam.diffusion), gland, plan.normalisation)
    outputs = ucnet(images=images, regions=sextants.astype(np.float32))

    significant = slice(plan.first_significant_class, None)
    lesion = Volume(outputs["lesion"], window).resampled(region).voxels
    suspicion = Volume(outputs["lesion"] * outputs["grades"][:, significant].sum(axis=1), window)
    suspicion = suspicion.smoothed((0, 1.5, 1.5)).resampled(region)
    probability_at = partial(_spot_probability, ucnet, plan, exam.diffusion)
    candidates = []
    # The heads are not calibrated, so the map shows each lesion's own probability, and nothing elsewhere.
    probability_map = np.zeros(region.shape, np.float32)
    for mask in split_into_lesions(lesion > plan.lesion_threshold, suspicion, anatomy.surroundings, plan.min_lesion_ml):
        peak_lps_mm = region.to_lps(np.argwhere(mask)[suspicion.voxels[mask].argmax()])
        candidates.append(Candidate(mask, peak_lps_mm, probability_at(peak_lps_mm)))
        probability_map[mask] = candidates[-1].probability
    candidates.sort(key=lambda candidate: -candidate.probability)

    calibration = plan.sextant_calibration or Calibration()
    sextant_logits = outputs["region_logits"][:, significant].max(axis=1)
    return Detection(candidates, list(map(calibration.probability, sextant_logits)), probability_map, probability_at)


def split_into_lesions(marked: Mask, suspicion: Volume, around: Surroundings, min_ml: float) -> list[Mask]:
    """The connected parts that are large enough and belong to the gland, the most suspicious first."""
    components = cc3d.connected_components(marked & (around.depth_mm <= _MAX_REACH_MM), connectivity=18)
    counts = np.bincount(components.ravel())
    at_gland = np.bincount(components[around.depth_mm <= _AT_GLAND_MM], minlength=len(counts))
    kept = (counts * suspicion.grid.voxel_ml >= min_ml) & (at_gland >= _MIN_SHARE_AT_GLAND * counts)
    masks = [components == label for label in np.flatnonzero(kept) if label]
    return sorted(masks, key=lambda mask: -suspicion.voxels[mask].max())[:MAX_CANDIDATES]


def _spot_probability(ucnet: Ensemble, plan: UCNetPlan, diffusion: Diffusion, point_lps_mm: Floats) -> float:
    """From the significant share of a small spot's histogram, and the spot's high-b contrast, in one slice."""
    pixel_mm = plan.window.pixel_mm
    window = score_window(diffusion.adc.grid, point_lps_mm, pixel_mm)
    sequences = sequences_on(window, None, diffusion)
    size = window.shape[-1]
    places_mm = (np.arange(size) - (size - 1) / 2) * pixel_mm
    distance_mm = np.hypot(places_mm[:, None], places_mm)[None]
    bells = np.exp(-0.5 * ((places_mm[:, None] - places_mm) / _SPOT_SIGMA_MM) ** 2)
    bells = np.where(bells > 0.01, bells, 0).astype(np.float32)
    smoothed = np.where(distance_mm <= SCORE_RADIUS_MM, bells @ sequences.high_b @ bells, -np.inf)
    _, row, column = np.unravel_index(smoothed.argmax(), smoothed.shape)
    spot = np.outer(bells[row], bells[column])[None]

    nearby = distance_mm < _REFERENCE_RADIUS_MM
    contrasts = image_channels(sequences, nearby, "physical")[:, _CONTRAST_CHANNELS]
    contrast = float((contrasts.mean(axis=1) * spot).sum() / spot.sum())
    images = image_channels(sequences, nearby, plan.normalisation)
    as_it_is = ucnet(images=images, regions=spot[None])["histograms"][0]
    mirrored = ucnet(images=images[..., ::-1], regions=spot[None, ..., ::-1])["histograms"][0]
    significant_share = float((as_it_is + mirrored)[plan.first_significant_class :].sum()) / 2
    return plan.lesion_calibration.probability(logit_of(significant_share), contrast)
