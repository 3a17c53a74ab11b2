"""What an imported model is fed: the steps of its plan, applied to the study's images."""

from dataclasses import dataclass, replace

import cc3d
import numpy as np
from numpy.typing import NDArray

from dicomnode.errors import UnusableImagesError
from dicomnode.imaging.grid import Floats, Grid, Mask, bounding_box
from dicomnode.imaging.limits import MAX_VOXELS
from dicomnode.imaging.separable import Weights, within
from dicomnode.imaging.volume import Volume
from dicomnode_prostate.analysis.outside_resampling import along_axes, interpolation_matrix
from dicomnode_prostate.outside_plan import (
    Channel,
    Crop,
    IntensityStep,
    OutsidePlan,
    Rescale,
    Resize,
    Respace,
    Stretch,
    ZScore,
)
from dicomnode_prostate.selection.exam import Diffusion

# For each direction, the axis of an upright grid that follows it, and whether that axis runs the other way.
_UPRIGHT_AXES = {"S": (0, False), "I": (0, True), "P": (1, False), "A": (1, True), "L": (2, False), "R": (2, True)}
_NNUNET_ANISOTROPY = 3
_MONAI_SAME_SPACING_MM = 1e-3
_MONAI_SAME_PLACE = 1e-8
_LEAST_SPREAD = 1e-8


@dataclass(frozen=True)
class ModelInput:
    """The images as a model takes them, and where they lie on the T2."""

    images: Floats
    """Shape (channels, *three axes)."""
    foreground: Mask | None
    """None where everything is foreground."""
    source: Grid
    """The T2's own voxels, in the model's order of axes."""
    spacing_mm: Floats
    positions: tuple[Floats, ...]
    """For each axis, where each voxel of `source` lies among the voxels of `images`."""
    kept: Mask
    """The voxels of `source` that no crop left out."""
    slice_axis: int | None = None
    """The axis that was resampled apart from the others."""

    @property
    def shape(self) -> tuple[int, ...]:
        """Without the channels."""
        return self.images.shape[1:]


def prepare_input(plan: OutsidePlan, t2: Volume, diffusion: Diffusion | None) -> ModelInput:
    """Puts each channel on the T2's voxels, and applies the plan's steps."""
    source = oriented(t2.grid, plan.axes)
    t2 = t2.resampled_labels(source)  # The voxels only change places.
    images = np.stack([_channel(channel, t2, diffusion, plan.diffusion_order) for channel in plan.channels])
    # As a NIfTI file holds it. Else the noise in the headers would decide whether 28.5 slices are 28 or 29.
    spacing_mm = np.round(source.spacing_mm, 6).astype(np.float32).astype(float)
    positions = tuple(np.arange(size, dtype=float) for size in source.shape)
    prepared = ModelInput(images, None, source, spacing_mm, positions, np.ones(source.shape, bool))
    for step in plan.steps:
        if isinstance(step, Crop):
            prepared = _crop(prepared, step)
        elif isinstance(step, Resize):
            prepared = _resize(prepared, step)
        elif isinstance(step, Respace):
            prepared = _respace(prepared, step)
        else:
            channels = list(step.channels)
            prepared.images[channels] = _normalise(prepared.images[channels], prepared.foreground, step)
    return prepared


def oriented(grid: Grid, directions: str) -> Grid:
    """The same voxels, ordered so that the array axes run towards the three directions."""
    upright = grid.upright()
    order = [_UPRIGHT_AXES[direction][0] for direction in directions]
    backwards = np.array([_UPRIGHT_AXES[direction][1] for direction in directions])
    steps = upright.steps_lps_mm[order]
    first, second, third = (upright.shape[axis] for axis in order)
    shape = (first, second, third)
    origin = upright.origin_lps_mm + (backwards * (np.array(shape) - 1)) @ steps
    return Grid(shape, origin, np.where(backwards[:, None], -steps, steps))


def _channel(channel: Channel, t2: Volume, diffusion: Diffusion | None, order: int) -> Floats:
    if channel is Channel.T2:
        return t2.voxels.astype(np.float32)
    if diffusion is None:
        raise UnusableImagesError("the imported model needs diffusion images")
    volume = diffusion.adc if channel is Channel.ADC else diffusion.weighted
    if order == 1:
        return volume.resampled(t2.grid).voxels
    import SimpleITK as sitk

    image = sitk.Resample(volume.to_sitk(), t2.to_sitk(), sitk.Transform(), sitk.sitkBSpline, 0, sitk.sitkFloat32)
    return np.asarray(sitk.GetArrayFromImage(image))


def _crop(prepared: ModelInput, step: Crop) -> ModelInput:
    marked = prepared.images > 0 if step.foreground == "positive" else prepared.images != 0
    foreground = np.asarray(marked.any(axis=0))
    if foreground.all() or not foreground.any():
        return prepared
    box = bounding_box(foreground)
    images = np.ascontiguousarray(prepared.images[:, *box])
    positions = tuple(places - axis.start for places, axis in zip(prepared.positions, box, strict=True))
    kept = np.zeros(prepared.source.shape, bool)
    kept[tuple(map(within, images.shape[1:], positions))] = True
    return replace(
        prepared,
        images=images,
        foreground=_without_holes(foreground[box]),
        positions=positions,
        kept=prepared.kept & kept,
    )


def _without_holes(mask: Mask) -> Mask:
    background = cc3d.connected_components(np.pad(~mask, 1, constant_values=True), connectivity=6)
    return np.asarray(background[1:-1, 1:-1, 1:-1] != background[0, 0, 0])


def _target_spacing_mm(prepared: ModelInput, step: Resize | Respace) -> Floats:
    wanted_mm = np.array([wanted or kept for wanted, kept in zip(step.spacing_mm, prepared.spacing_mm, strict=True)])
    if np.prod(prepared.shape * prepared.spacing_mm / wanted_mm) > MAX_VOXELS:
        raise UnusableImagesError(f"at the imported model's spacing, the T2 would have over {MAX_VOXELS:,} voxels")
    return wanted_mm


def _resize(prepared: ModelInput, step: Resize) -> ModelInput:
    target_mm = _target_spacing_mm(prepared, step)
    shape = np.maximum(np.round(prepared.spacing_mm / target_mm * prepared.shape), 1).astype(int)
    positions = [
        _stretched(np.arange(size, dtype=float), old / size) for size, old in zip(shape, prepared.shape, strict=True)
    ]
    slice_axis = _slice_axis(prepared.spacing_mm, target_mm, step.separate_slices)

    def resized(images: Floats, order: int, order_across_slices: int) -> Floats:
        within_slices: list[Weights | None] = [None] * 3
        across_slices: list[Weights | None] = [None] * 3
        for axis in np.flatnonzero(shape != prepared.shape):
            if axis == slice_axis:
                across_slices[axis] = interpolation_matrix(positions[axis], prepared.shape[axis], order_across_slices)
            else:
                within_slices[axis] = interpolation_matrix(positions[axis], prepared.shape[axis], order)
        # A spline overshoots, so nnU-Net clips each slice, or else each volume, to the range that it had.
        together = tuple(axis + 1 for axis in range(3) if axis != slice_axis)
        lowest = images.min(axis=together, keepdims=True)
        highest = images.max(axis=together, keepdims=True)
        return along_axes(np.clip(along_axes(images, within_slices), lowest, highest), across_slices)

    foreground = None
    if prepared.foreground is not None:
        foreground = resized(prepared.foreground[None].astype(np.float32), 1, 0)[0] >= 0.5
    return replace(
        prepared,
        images=resized(prepared.images, step.order, step.order_across_slices),
        foreground=foreground,
        spacing_mm=target_mm,
        positions=tuple(map(_stretched, prepared.positions, shape / prepared.shape)),
        slice_axis=slice_axis,
    )


def _stretched(positions: Floats, factor: float) -> Floats:
    """The arithmetic is nnU-Net's to the last bit, which decides between two slices that are equally near."""
    return factor * (positions + 0.5) - 0.5


def _slice_axis(spacing_mm: Floats, target_mm: Floats, separate: bool | None) -> int | None:
    """The one axis that is much coarser than the others, before resampling or else after it."""
    if separate is False:
        return None
    for spacing in (spacing_mm, target_mm):
        if separate or spacing.max() / spacing.min() > _NNUNET_ANISOTROPY:
            coarsest = np.flatnonzero(spacing == spacing.max())
            return int(coarsest[0]) if len(coarsest) == 1 else None
    return None


def _respace(prepared: ModelInput, step: Respace) -> ModelInput:
    shape, first, scale = _monai_grid(prepared, step)
    matrices = [
        interpolation_matrix(first[axis] + np.arange(shape[axis]) * scale[axis], prepared.shape[axis], step.order)
        for axis in range(3)
    ]
    return replace(
        prepared,
        images=along_axes(prepared.images, matrices),
        foreground=None,
        spacing_mm=prepared.spacing_mm * scale,
        positions=tuple((prepared.positions[axis] - first[axis]) / scale[axis] for axis in range(3)),
    )


def _monai_grid(prepared: ModelInput, step: Respace) -> tuple[NDArray[np.intp], Floats, Floats]:
    """The new shape, and the first new voxel's place and the new voxels' size, both in old voxels.

    MONAI keeps the first voxel in place only if no other corner of the image lies before it along a new axis.
    Otherwise it keeps the centre. On a tilted image, the rounding in the header decides that. Both grids are right,
    but only by following the same rule does a file give the same result here as in MONAI.
    """
    order = list(step.axis_order)
    signs = np.where(step.from_end, -1, 1)[:, None]
    steps_mm = (prepared.source.steps_lps_mm * signs)[order]
    old_mm = np.linalg.norm(steps_mm, axis=1)
    new_mm = _target_spacing_mm(prepared, step)[order]
    new_mm = np.where(np.abs(new_mm - old_mm) <= _MONAI_SAME_SPACING_MM, old_mm, new_mm)
    old_shape = np.array(prepared.shape)[order]
    # Column n is the whole of old axis n, measured in new voxels.
    edges = np.linalg.cholesky(steps_mm @ steps_mm.T).T / new_mm[:, None] * (old_shape - 1)
    shape = np.round(np.abs(edges).sum(axis=1) + 1).astype(np.intp)
    scale = new_mm / old_mm
    keeps_first_voxel = np.minimum(edges, 0).sum(axis=1).min() >= -_MONAI_SAME_PLACE
    first = np.zeros(3) if keeps_first_voxel else (old_shape - shape * scale) / 2
    first = np.where(np.array(step.from_end)[order], old_shape - 1 - first - (shape - 1) * scale, first)
    back = np.argsort(order)
    return shape[back], first[back], scale[back]


def _normalise(images: Floats, foreground: Mask | None, step: IntensityStep) -> Floats:
    match step:
        case ZScore(voxels="nonzero"):
            return _z_score(images, images != 0)
        case ZScore(voxels="foreground") if foreground is not None:
            return _z_score(images, np.broadcast_to(foreground, images.shape))
        case ZScore():
            return np.asarray((images - images.mean()) / max(float(images.std()), _LEAST_SPREAD))
        case Rescale():
            rescaled = (np.clip(images, step.lowest, step.highest) - step.subtract) / step.divide
            return rescaled * foreground if step.foreground_only and foreground is not None else rescaled
        case Stretch():
            return _stretch(images, step)


def _z_score(images: Floats, counted: Mask) -> Floats:
    if not counted.any():
        return images
    values = images[counted]
    return np.where(counted, (images - values.mean()) / max(float(values.std()), _LEAST_SPREAD), 0)


def _stretch(images: Floats, step: Stretch) -> Floats:
    low, high = (float(value) for value in np.percentile(images, step.percentiles))
    start, end = step.to
    stretched = (images - low) * ((end - start) / max(high - low, _LEAST_SPREAD)) + start
    return np.clip(stretched, start, end) if step.clip else stretched
