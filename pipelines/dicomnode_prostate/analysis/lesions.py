"""Runs UCNet on the diffusion's own slices. Lesions and their probabilities all come from the one map that it gives."""

from functools import partial
from typing import NamedTuple

import numpy as np

from dicomnode.imaging.grid import Floats, Grid, Mask
from dicomnode.imaging.volume import Volume
from dicomnode.inference import Ensemble
from dicomnode_prostate.analysis.detection import (
    Candidate,
    Detection,
    SearchedExam,
    highest_near,
    sextants_by_candidates,
)
from dicomnode_prostate.analysis.lesion_input import VOID_ADC, lesion_window, read_window, ucnet_channels
from dicomnode_prostate.analysis.peaks import outline_peaks
from dicomnode_prostate.anatomy.sextants import SEXTANTS
from dicomnode_prostate.anatomy.zones import Anatomy
from dicomnode_prostate.plan import UCNetPlan, logit_of, probability_of

# A U-Net halves its input up to four times.
_SIZE_MULTIPLE = 16
# A lesion that is as clear in both neighbouring slices gains this times log(3). One in a single slice loses nothing.
_NEIGHBOUR_WEIGHT = 0.2
_NOWHERE_LOGIT = -20.0


class _Outputs(NamedTuple):
    cancer_logit: Floats
    sextant_logits: Floats


def find_lesions(ucnet: Ensemble, plan: UCNetPlan, exam: SearchedExam) -> Detection:
    """Makes the calibrated map of significant cancer, and reads lesions and sextants from it."""
    anatomy = exam.anatomy
    window = lesion_window(plan.window, anatomy.gland, exam.diffusion)
    images = read_window(window, exam.t2, exam.diffusion, anatomy.zones)
    sextants = _sextant_masks(anatomy, window) & (images.gland > 0.5)
    outputs = _run_with_mirror_image(ucnet, plan, ucnet_channels(images, plan.normalisation), sextants)

    calibration = plan.lesion_calibration
    logit = Volume(with_neighbouring_slices(calibration.logit(outputs.cancer_logit)), window)
    has_adc = images.sequences.adc > VOID_ADC
    peaks = outline_peaks(logit, logit.with_voxels(images.gland), has_adc, anatomy.zones.grid, plan.outline_height)
    # The gland's volume changes how probable a lesion is, but not where its edge lies.
    prior = calibration.volume_prior(exam.gland_ml)
    candidates: list[Candidate] = []
    for peak in peaks.found:
        height = peak.height + prior + (calibration.later_lesion if candidates else 0)
        candidates.append(Candidate(peak.mask, peak.lps_mm, float(probability_of(height))))
    probability = logit.with_voxels(probability_of(np.where(peaks.searched, logit.voxels + prior, _NOWHERE_LOGIT)))
    probability_map = probability.resampled(anatomy.zones.grid).voxels

    if plan.sextant_calibration:
        sextant_probabilities = [plan.sextant_calibration.probability(logit) for logit in outputs.sextant_logits]
    else:
        sextant_probabilities = sextants_by_candidates(candidates, probability_map, anatomy)
    return Detection(candidates, sextant_probabilities, probability_map, partial(highest_near, probability))


def _sextant_masks(anatomy: Anatomy, window: Grid) -> Mask:
    labels = np.array([sextant.label for sextant in SEXTANTS])
    return np.asarray(anatomy.frame.index_map(window) == labels[:, None, None, None])


def _run_with_mirror_image(ucnet: Ensemble, plan: UCNetPlan, channels: Floats, sextants: Mask) -> _Outputs:
    """The mean of both, so that the patient's left and right are treated alike."""
    as_it_is = _run(ucnet, plan, channels, sextants)
    mirrored = _run(ucnet, plan, channels[..., ::-1], sextants[..., ::-1])
    return _Outputs(
        (as_it_is.cancer_logit + mirrored.cancer_logit[..., ::-1]) / 2,
        (as_it_is.sextant_logits + mirrored.sextant_logits) / 2,
    )


def _run(ucnet: Ensemble, plan: UCNetPlan, channels: Floats, sextants: Mask) -> _Outputs:
    rows, columns = channels.shape[2:]
    padding = ((0, 0), (0, 0), (0, -rows % _SIZE_MULTIPLE), (0, -columns % _SIZE_MULTIPLE))
    outputs = ucnet(images=np.pad(channels, padding, "edge"), regions=np.pad(sextants, padding).astype(np.float32))
    significant = slice(plan.first_significant_class, None)
    cancer = outputs["lesion"] * outputs["grades"][:, significant].sum(axis=1)
    cancer_logit = logit_of(np.minimum(cancer[:, :rows, :columns], 1))
    return _Outputs(cancer_logit, outputs["region_logits"][:, significant].max(axis=1))


def with_neighbouring_slices(logit: Floats) -> Floats:
    """Raises each voxel by the evidence just above and below it. No neighbour counts for more than the voxel itself."""
    support = np.zeros_like(logit)
    step = np.diff(logit, axis=0)
    support[:-1] += np.exp(np.minimum(step, 0))
    support[1:] += np.exp(np.minimum(-step, 0))
    return np.asarray(logit + _NEIGHBOUR_WEIGHT * np.log1p(support))
