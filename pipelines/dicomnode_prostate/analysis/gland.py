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
from dicomnode_prostate.plan import Plan, probability_of

_NO_PROSTATE = "no prostate was found in the T2 image"
# The networks outline something in most images. On unseen prostates they agree with a Dice of 0.86 or more, and the
# segmenter's mean probability is 0.96 or more. No abdomen or head that was tried met both of these bars.
_MIN_AGREEMENT = 0.65
_MIN_CONFIDENCE = 0.9
_MIN_GLAND_ML = 5.0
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
    gland = filled(_largest(fine_logit).voxels)
    gland_ml = gland.sum() * region.voxel_ml
    shared_ml = (located.resampled_labels(region).voxels & gland).sum() * region.voxel_ml
    agreement = 2 * shared_ml / (located.voxels.sum() * field.voxel_ml + gland_ml)
    confidence = probability_of(fine_logit.voxels[gland]).mean()
    if gland_ml < _MIN_GLAND_ML or agreement < _MIN_AGREEMENT or confidence < _MIN_CONFIDENCE:
        raise UnusableImagesError(_NO_PROSTATE)
    zones = np.where(zone_logit.resampled(region).voxels > 0, PERIPHERAL, TRANSITION) * gland
    return Anatomy(Volume(zones.astype(np.uint8), region))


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
