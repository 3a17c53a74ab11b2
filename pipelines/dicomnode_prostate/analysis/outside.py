"""Imported models at work: one outlines the gland and its zones, another finds lesions."""

from collections.abc import Mapping
from dataclasses import dataclass

import cc3d
import numpy as np

from dicomnode.errors import UnusableImagesError
from dicomnode.imaging.grid import Box, Floats, Grid, Mask, bounding_box
from dicomnode.imaging.separable import apply_weights
from dicomnode.imaging.volume import Volume
from dicomnode.inference import Ensemble, Network, Signature
from dicomnode_prostate.analysis.outside_input import prepare_input
from dicomnode_prostate.analysis.outside_patches import Prediction
from dicomnode_prostate.anatomy.shapes import filled
from dicomnode_prostate.anatomy.zones import PERIPHERAL, REGION_MARGIN_MM, TRANSITION, Anatomy
from dicomnode_prostate.outside_plan import Label, OutsidePlan
from dicomnode_prostate.selection.exam import Diffusion

_FIRST_MARGIN_MM = 5.0
_MIN_SHARE_OF_GLAND = 0.25
_USUAL_DICE = 0.75
_ZONE_BLUR_MM = 2.0

# As PI-CAI's baseline does it: a lesion reaches down to its peak divided by 2.5, and has over 10 of its voxels.
_PEAK_TO_EDGE = 2.5
_LOWEST_PEAK = 0.01
_MIN_LESION_ML = 0.008
_MAX_WEAK_PEAKS = 32
_MAX_CANDIDATES = 16
_AT_GLAND_MM = 3.0


@dataclass(frozen=True)
class OutsideOutline:
    """An imported model's gland, with what the reader should know about it."""

    anatomy: Anatomy
    notes: tuple[str, ...]


@dataclass(frozen=True)
class OutsideCandidate:
    """A possible lesion."""

    mask: Mask
    peak_lps_mm: Floats
    score: float
    """The model's highest probability in it, from 0 to 1, with no calibration."""


@dataclass(frozen=True)
class OutsideDetection:
    """An imported model's lesions, on the anatomy's grid."""

    probability: Volume
    candidates: tuple[OutsideCandidate, ...]
    """The highest score first. No two overlap."""


def signatures_of(plan: OutsidePlan) -> dict[str, Signature]:
    """What each of the model's files must take and give, for `load_networks`."""
    signature = Signature(
        inputs={plan.input_name: (1, len(plan.channels), *plan.patches.size)},
        outputs={plan.output_name: (1, len(plan.labels), *plan.patches.size)},
    )
    return dict.fromkeys(plan.members, signature)


def predict(plan: OutsidePlan, networks: Mapping[str, Network], t2: Volume, diffusion: Diffusion | None) -> Prediction:
    """Prepares a study for the model. Nothing runs until probabilities are asked for."""
    ensemble = Ensemble([networks[member] for member in plan.members])
    return Prediction(plan, ensemble, prepare_input(plan, t2, diffusion))


def outline_with_outside_model(
    plan: OutsidePlan, networks: Mapping[str, Network], t2: Volume, diffusion: Diffusion | None, built_in: Anatomy
) -> OutsideOutline:
    """The gland and zones by an imported model.

    `built_in` is the outline of the node's own networks. It has shown that there is a prostate, and where. It also
    gives the zones, if the model has none.
    """
    classes = _classes_of_gland(predict(plan, networks, t2, diffusion), built_in.gland)
    upright = t2.grid.upright()
    margin_voxels = np.array([1, *(REGION_MARGIN_MM / upright.spacing_mm[1:])])
    region = upright.cropped(upright.box_around(classes.grid.cropped(bounding_box(classes.voxels > 0)), margin_voxels))
    classes = classes.resampled_labels(region)
    gland = filled(classes.voxels > 0)
    zones = np.where(_peripheral(plan, classes, built_in), PERIPHERAL, TRANSITION) * gland
    anatomy = Anatomy(Volume(zones.astype(np.uint8), region))
    return OutsideOutline(anatomy, _compare_with_built_in(anatomy, built_in))


def _classes_of_gland(prediction: Prediction, expected: Volume) -> Volume:
    """In the connected part that lies most in the expected gland, 1 + each voxel's class. Elsewhere 0."""
    grid = prediction.grid
    margin_mm = _FIRST_MARGIN_MM
    around = expected.grid.cropped(bounding_box(expected.voxels))
    while True:
        box = grid.box_around(around, margin_mm / grid.spacing_mm)
        part = grid.cropped(box)
        classes = prediction.classes(box)
        components = cc3d.connected_components(classes > 0, connectivity=26)
        overlaps = np.bincount(components[expected.resampled_labels(part).voxels], minlength=2)
        if overlaps[1:].max() < _MIN_SHARE_OF_GLAND * overlaps.sum():
            raise UnusableImagesError("the imported gland model did not find the prostate")
        gland = components == 1 + overlaps[1:].argmax()
        if not _is_cut_off(gland, box, grid):
            return Volume(classes * gland, part)
        around = part
        margin_mm *= 2


def _is_cut_off(mask: Mask, box: Box, grid: Grid) -> bool:
    """Whether a mask in a box reaches a side of it beyond which the grid goes on."""
    for extent, part, size in zip(bounding_box(mask), box, grid.shape, strict=True):
        if extent.start == 0 and part.start > 0:
            return True
        if part.start + extent.stop == part.stop < size:
            return True
    return False


def _peripheral(plan: OutsidePlan, classes: Volume, built_in: Anatomy) -> Mask:
    def marked(label: Label) -> Mask:
        return np.isin(classes.voxels, [1 + n for n, meaning in enumerate(plan.labels) if meaning is label])

    peripheral = marked(Label.PERIPHERAL)
    transition = marked(Label.TRANSITION)
    if Label.PERIPHERAL not in plan.labels and Label.TRANSITION in plan.labels:
        peripheral = marked(Label.GLAND)
    if Label.TRANSITION not in plan.labels and Label.PERIPHERAL in plan.labels:
        transition = marked(Label.GLAND)
    if not (peripheral | transition).any():
        zones = built_in.zones.resampled_labels(classes.grid).voxels
        peripheral = zones == PERIPHERAL
        transition = zones == TRANSITION
    # A voxel of no stated zone, such as one of a lesion, joins the zone around it.
    votes = classes.with_voxels(peripheral.astype(np.float32) - transition).smoothed(_ZONE_BLUR_MM).voxels
    return np.asarray(peripheral | (~transition & (votes > 0)))


def _compare_with_built_in(anatomy: Anatomy, built_in: Anatomy) -> tuple[str, ...]:
    zones = anatomy.zones.voxels
    expected = built_in.zones.resampled_labels(anatomy.zones.grid).voxels
    shared = (zones > 0) & (expected > 0)
    dice = 2 * shared.sum() / (np.count_nonzero(zones) + np.count_nonzero(built_in.zones.voxels))
    if dice < _USUAL_DICE:
        return (f"The imported model's gland differs much from the node's own (Dice {dice:.2f}). Check the outline.",)
    if np.mean(zones[shared] == expected[shared]) < 0.5:
        return ("The imported model's zones differ much from the node's own, and may be swapped. Check the zones.",)
    return ()


def detect_with_outside_model(
    plan: OutsidePlan, networks: Mapping[str, Network], t2: Volume, diffusion: Diffusion | None, anatomy: Anatomy
) -> OutsideDetection:
    """The probability of cancer by an imported model, and the lesions in or at the gland that it shows."""
    region = anatomy.zones.grid
    prediction = predict(plan, networks, t2, diffusion)
    box = prediction.grid.box_around(region, 0)
    of_lesions = prediction.probabilities(box)[[label is Label.LESION for label in plan.labels]]
    combined = of_lesions.max(axis=0) if plan.readout.overlapping else of_lesions.sum(axis=0)
    probability = Volume(np.clip(combined, 0, 1), prediction.grid.cropped(box)).resampled_labels(region)

    at_gland = _grown(anatomy.gland.voxels, np.round(_AT_GLAND_MM / region.spacing_mm))
    candidates = []
    for mask in split_into_lesions(probability, at_gland, plan.readout.lesion_threshold):
        scores = probability.voxels[mask]
        peak_lps_mm = region.to_lps(np.argwhere(mask)[scores.argmax()])
        candidates.append(OutsideCandidate(mask, peak_lps_mm, float(scores.max())))
    candidates.sort(key=lambda candidate: -candidate.score)
    return OutsideDetection(probability, tuple(candidates[:_MAX_CANDIDATES]))


def split_into_lesions(probability: Volume, at_gland: Mask, threshold: float | None) -> list[Mask]:
    """First the parts above the model's own threshold, then the weaker peaks. Each reaches into `at_gland`."""
    min_voxels = _MIN_LESION_ML / probability.grid.voxel_ml
    lesions = []
    taken = np.zeros(probability.grid.shape, bool)
    if threshold is not None:
        components = cc3d.connected_components(probability.voxels > threshold, connectivity=26)
        sizes = np.bincount(components.ravel())
        for component in np.unique(components[at_gland]):
            if component and sizes[component] >= min_voxels:
                lesions.append(components == component)
                taken |= lesions[-1]

    waiting = np.where(at_gland & ~taken, probability.voxels, 0)
    for _ in range(_MAX_WEAK_PEAKS):
        peak = np.unravel_index(np.argmax(waiting), waiting.shape)
        height = waiting[peak]
        if height < _LOWEST_PEAK:
            break
        components = cc3d.connected_components(probability.voxels >= height / _PEAK_TO_EDGE, connectivity=26)
        mask = components == components[peak]
        waiting[mask] = 0
        is_rim_of_another = probability.voxels[mask].max() > height or taken[mask].any()
        if mask.sum() >= min_voxels and not is_rim_of_another:
            lesions.append(mask)
            taken |= mask
    return lesions


def _grown(mask: Mask, reach_voxels: Floats) -> Mask:
    """Adds every voxel that lies within the reach, along each axis, of one in the mask."""
    bands = []
    for size, reach in zip(mask.shape, reach_voxels, strict=True):
        distances = np.abs(np.arange(size)[:, None] - np.arange(size))
        bands.append((distances <= reach).astype(np.float32))
    return apply_weights(mask, bands) > 0
