"""Slides an imported model over its input, as its own predictor does, but only where a result is wanted."""

import math
from itertools import combinations, product

import cc3d
import numpy as np
from numpy.typing import NDArray

from dicomnode.errors import UnusableImagesError
from dicomnode.imaging.grid import Box, Floats
from dicomnode.imaging.separable import Weights
from dicomnode.inference import Ensemble
from dicomnode_prostate.analysis.outside_input import ModelInput
from dicomnode_prostate.analysis.outside_resampling import along_axes, interpolation_matrix
from dicomnode_prostate.outside_plan import Label, OutsidePlan, Patches, Readout

_MONAI_LEAST_WEIGHT = 1e-3
_ROUNDING = 1e-3

Classes = NDArray[np.uint8]


class Prediction:
    """A model's probabilities for one study. Each patch is run once, when a box that it touches is first asked for.

    The patches lie where the model's own predictor puts them, so leaving out the others changes nothing in the box.
    """

    def __init__(self, plan: OutsidePlan, ensemble: Ensemble, prepared: ModelInput) -> None:
        self.grid = prepared.source
        """The T2's own voxels, in the model's order of axes."""
        self._plan = plan
        self._ensemble = ensemble
        self._prepared = prepared

        missing = np.maximum(np.subtract(plan.patches.shape, prepared.shape), 0)
        self._padding = missing // 2
        self._images = np.pad(prepared.images, [(0, 0), *zip(self._padding, missing - self._padding, strict=True)])
        shape = self._images.shape[1:]
        self._waiting = patch_boxes(shape, plan.patches)
        self._patch_weights = patch_weights(plan.patches)
        self._weighted_scores = np.zeros((len(plan.labels), *shape), np.float32)
        self._weights = np.zeros(shape, np.float32)

    def probabilities(self, box: Box) -> Floats:
        """Shape (classes, *box), for a box of `grid`. They are all 0 where the model's crop left the image out."""
        readout = self._plan.readout
        scores, matrices = self._scores_for(box)
        if readout.activate_first:
            probabilities = along_axes(_activate(scores, readout), matrices)
        else:
            probabilities = _activate(along_axes(scores, matrices), readout)
        return probabilities * self._prepared.kept[box]

    def classes(self, box: Box) -> Classes:
        """For each voxel in a box of `grid`, 1 + the number of its class, or 0 for the background."""
        readout = self._plan.readout
        if not readout.choose_first:
            return _winning_classes(self._plan, self.probabilities(box))
        scores, matrices = self._scores_for(box)
        classes = _winning_classes(self._plan, _activate(scores, readout))
        return np.asarray(
            along_axes(classes[None].astype(np.float32), matrices)[0] * self._prepared.kept[box], np.uint8
        )

    def _scores_for(self, box: Box) -> tuple[Floats, list[Weights]]:
        """The scores that a box needs, at the model's spacing, and the matrices that take them to the box."""
        matrices = []
        needed = []
        for axis, part in enumerate(box):
            matrix = self._back_to_source(axis, part)
            used = np.flatnonzero(matrix.any(axis=0))
            matrices.append(matrix[:, used[0] : used[-1] + 1])
            needed.append(slice(used[0] + self._padding[axis], used[-1] + 1 + self._padding[axis]))
        scores = self._scores(tuple(needed))
        # Such outputs would otherwise read as a gland without lesions.
        if not np.isfinite(scores).all():
            raise UnusableImagesError("the imported model gave values that are not numbers")
        if self._plan.readout.activation == "none" and (scores.min() < -_ROUNDING or scores.max() > 1 + _ROUNDING):
            raise UnusableImagesError("the imported model is said to give probabilities, but gave other values")
        return scores, matrices

    def _back_to_source(self, axis: int, part: slice) -> Weights:
        prepared = self._prepared
        readout = self._plan.readout
        order = readout.order_across_slices if axis == prepared.slice_axis else readout.order
        return interpolation_matrix(prepared.positions[axis][part], prepared.shape[axis], order)

    def _scores(self, box: Box) -> Floats:
        for patch in [patch for patch in self._waiting if _meet(patch, box)]:
            self._weighted_scores[:, *patch] += self._run(self._images[:, *patch]) * self._patch_weights
            self._weights[patch] += self._patch_weights
            self._waiting.remove(patch)
        return self._weighted_scores[:, *box] / self._weights[box]

    def _run(self, patch: Floats) -> Floats:
        """The mean over the members and the mirror images."""
        plan = self._plan
        axes = [axis + 1 for axis in plan.patches.mirror_axes]
        flips = [flip for count in range(len(axes) + 1) for flip in combinations(axes, count)]
        total = np.zeros((len(plan.labels), *plan.patches.shape), np.float32)
        for flip in flips:
            images = np.flip(patch, flip).reshape(1, len(plan.channels), *plan.patches.size)
            scores = self._ensemble(**{plan.input_name: images})[plan.output_name]
            total += np.flip(scores.reshape(total.shape), flip)
        return total / len(flips)


def patch_boxes(shape: tuple[int, ...], patches: Patches) -> list[Box]:
    """Every patch of an image that is at least as large as one."""
    along_each_axis = []
    for image_size, size in zip(shape, patches.shape, strict=True):
        along_each_axis.append([slice(start, start + size) for start in _starts(image_size - size, size, patches)])
    return list(product(*along_each_axis))


def _starts(last_start: int, size: int, patches: Patches) -> list[int]:
    step = max(size * (1 - patches.overlap), 1)
    if patches.convention == "monai":
        return [*range(0, last_start, int(step)), last_start]
    steps = math.ceil(last_start / step)
    return [round(last_start / max(steps, 1) * index) for index in range(steps + 1)]


def patch_weights(patches: Patches) -> Floats:
    """How much each voxel of a patch counts where patches overlap."""
    if patches.gaussian_width is None:
        return np.ones(patches.shape, np.float32)
    is_monai = patches.convention == "monai"
    exponent = np.zeros(patches.shape)
    for index, size in zip(np.indices(patches.shape, sparse=True), patches.shape, strict=True):
        centre = (size - 1) / 2 if is_monai else size // 2
        exponent -= ((index - centre) / (patches.gaussian_width * size)) ** 2 / 2
    weights = np.exp(exponent).astype(np.float32)
    return np.maximum(weights, _MONAI_LEAST_WEIGHT) if is_monai else weights


def _meet(first: Box, second: Box) -> bool:
    return all(this.start < that.stop and that.start < this.stop for this, that in zip(first, second, strict=True))


def _activate(scores: Floats, readout: Readout) -> Floats:
    if readout.activation == "sigmoid":
        return 0.5 + 0.5 * np.tanh(scores / 2)
    if readout.activation == "softmax":
        exponentials = np.exp(scores - scores.max(axis=0))
        return np.asarray(exponentials / exponentials.sum(axis=0))
    return scores


def _winning_classes(plan: OutsidePlan, probabilities: Floats) -> Classes:
    codes = [0 if label is Label.BACKGROUND else 1 + number for number, label in enumerate(plan.labels)]
    classes = np.zeros(probabilities.shape[1:], np.uint8)
    if plan.readout.overlapping:
        for code in filter(None, codes):
            classes[probabilities[code - 1] > 0.5] = code
    else:
        classes[:] = np.array(codes, np.uint8)[probabilities.argmax(axis=0)] * probabilities.any(axis=0)
    for number in plan.readout.largest_part_of:
        of_class = classes == 1 + number
        classes[of_class & (cc3d.largest_k(of_class, k=1, connectivity=26) == 0)] = 0
    return classes
