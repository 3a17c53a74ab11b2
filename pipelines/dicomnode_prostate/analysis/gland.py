"""Finds the gland in the whole T2, then outlines it and its zones in a window around it."""

import cc3d
import numpy as np

from dicomnode.errors import UnusableImagesError
from dicomnode.imaging.grid import Floats, Grid, Mask, bounding_box
from dicomnode.imaging.volume import Volume
from dicomnode.inference import Ensemble
from dicomnode_prostate.analysis.gland_input import normalise_t2
from dicomnode_prostate.anatomy.shapes import filled
from dicomnode_prostate.anatomy.zones import PERIPHERAL, REGION_MARGIN_MM, TRANSITION, Anatomy
from dicomnode_prostate.plan import USUAL_GLAND_ML, Plan, probability_of

_NO_PROSTATE = "no prostate was found in the T2 image"
# The networks outline something in many images. On 113 unseen prostates, single members agreed with a Dice of 0.65 or
# more, and the segmenter's mean probability was over 0.91. No abdomen or head that was tried met both of these bars.
_MIN_AGREEMENT = 0.65
_MIN_CONFIDENCE = 0.9
_MIN_GLAND_ML = 5.0
_SMALL_GLAND_ML = 15.0
_FAR_OUTSIDE_LOGIT = -20.0


def outline_gland(t2: Volume, locator: Ensemble, segmenter: Ensemble, plan: Plan) -> Anatomy:
    """Raises UnusableImagesError where the two networks find no prostate, or do not agree on one."""
    upright = t2.grid.upright()
    field = plan.locator.holding(upright, upright.centre_lps_mm, upright.shape * upright.spacing_mm)
    rough, _ = _predict(t2, field, locator)
    located = _largest(rough)
    window = plan.gland.around(located, upright)
    gland_logit, zone_logit = _predict(t2, window, segmenter)
    outline = _largest(gland_logit)
    if _touches_edge(outline.voxels):
        window = plan.gland.around(outline, upright)
        gland_logit, zone_logit = _predict(t2, window, segmenter)
        outline = _largest(gland_logit)

    margin_voxels = np.array([1, *(REGION_MARGIN_MM / upright.spacing_mm[1:])])
    region = upright.cropped(upright.box_around(window.cropped(bounding_box(outline.voxels)), margin_voxels))
    fine_logit = gland_logit.resampled(region, outside=_FAR_OUTSIDE_LOGIT)
    gland = Volume(filled(_largest(fine_logit).voxels), region)
    confidence = probability_of(fine_logit.voxels[gland.voxels]).mean()
    if _volume_ml(gland) < _MIN_GLAND_ML or confidence < _MIN_CONFIDENCE:
        raise UnusableImagesError(_NO_PROSTATE)
    if _agreement(located, gland) < _MIN_AGREEMENT and not _agrees_when_magnified(t2, gland, locator, field):
        raise UnusableImagesError(_NO_PROSTATE)
    zones = np.where(zone_logit.resampled(region).voxels > 0, PERIPHERAL, TRANSITION) * gland.voxels
    return Anatomy(Volume(zones.astype(np.uint8), region))


def _volume_ml(mask: Volume) -> float:
    return float(mask.voxels.sum() * mask.grid.voxel_ml)


def _agreement(located: Volume, gland: Volume) -> float:
    """Their Dice, though they lie on different grids."""
    shared = gland.with_voxels(located.resampled_labels(gland.grid).voxels & gland.voxels)
    return 2 * _volume_ml(shared) / (_volume_ml(located) + _volume_ml(gland))


def _agrees_when_magnified(t2: Volume, gland: Volume, locator: Ensemble, field: Grid) -> bool:
    """A very small gland is only a few of the locator's pixels wide, so the locator gets a closer look."""
    if _volume_ml(gland) > _SMALL_GLAND_ML:
        return False
    shrink = (_volume_ml(gland) / USUAL_GLAND_ML) ** (1 / 3)
    closer = t2.grid.upright().window(gland.grid.centre_lps_mm, field.shape, field.spacing_mm * (1, shrink, shrink))
    rough, _ = _predict(t2, closer, locator)
    return _agreement(_largest(rough), gland) >= _MIN_AGREEMENT


def _predict(t2: Volume, window: Grid, network: Ensemble) -> tuple[Volume, Volume]:
    """The logits of gland, and of peripheral zone given gland."""
    image = t2.resampled(window, outside=np.nan).voxels
    logits: Floats = network(images=normalise_t2(image, float(window.spacing_mm[1]))[:, None])["logits"]
    # Beyond the image the network was never taught anything.
    gland = np.where(np.isnan(image), np.minimum(logits[:, 0], -1), logits[:, 0])
    return Volume(gland, window), Volume(logits[:, 1], window)


def _largest(logit: Volume) -> Volume:
    inside = logit.voxels > 0
    if not inside.any():
        raise UnusableImagesError(_NO_PROSTATE)
    return logit.with_voxels(cc3d.largest_k(inside, k=1, connectivity=6) > 0)


def _touches_edge(mask: Mask) -> bool:
    return any(axis.start == 0 or axis.stop == size for axis, size in zip(bounding_box(mask), mask.shape, strict=True))
