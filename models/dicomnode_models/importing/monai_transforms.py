"""Translates a MONAI bundle's transforms and inferer into a plan. What has no exact translation is refused."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from monai import inferers, transforms

from dicomnode.errors import NodeError
from dicomnode_prostate.outside_plan import Activation, Crop, Patches, Readout, Rescale, Respace, Step, Stretch, ZScore

_WITHOUT_EFFECT = (
    transforms.LoadImaged,
    transforms.EnsureChannelFirstd,
    transforms.EnsureTyped,
    transforms.ToTensord,
    transforms.ToNumpyd,
    transforms.ToDeviced,
    transforms.DeleteItemsd,
    transforms.Identityd,
    transforms.SaveImaged,
)
_ORDERS: dict[object, Literal[0, 1]] = {"nearest": 0, "bilinear": 1, "trilinear": 1}
_OPPOSITE = dict(zip("LRPASI", "RLAPIS", strict=True))


@dataclass(frozen=True)
class Preprocessing:
    """The steps before the network."""

    axes: str
    steps: tuple[Step, ...]


def _unsupported(part: object, detail: str = "") -> NodeError:
    return NodeError(
        f"the bundle uses {type(part).__name__}{detail}, which the node cannot repeat exactly. "
        "Export the network to ONNX, and import that with a description"
    )


def translate_preprocessing(chain: Sequence[object], file_axes: str, channels: int) -> Preprocessing:
    """MONAI reads a file as (x, y, z), so without an Orientationd the array has the training files' orientation."""
    orientations = [part for part in chain if isinstance(part, transforms.Orientationd)]
    axes = _axes_after(orientations[-1]) if orientations else file_axes
    current_axes = file_axes
    steps: list[Step] = []
    for part in chain:
        if isinstance(part, transforms.LoadImaged) and len(part.keys) != 1:
            raise _unsupported(part, " on several images")
        if isinstance(part, transforms.Orientationd):
            current_axes = _axes_after(part)
        elif isinstance(part, transforms.Spacingd):
            if any(isinstance(step, Respace) for step in steps):
                raise _unsupported(part, " twice")
            steps.append(_respace(part, current_axes, axes))
        elif isinstance(part, transforms.CropForegroundd):
            steps.append(_crop(part))
        elif not isinstance(part, _WITHOUT_EFFECT):
            steps += _intensity_steps(part, channels)
    return Preprocessing(axes, tuple(steps))


def _axes_after(part: transforms.Orientationd) -> str:
    return "".join(part.ornt_transform.axcodes or "RAS")


def _respace(part: transforms.Spacingd, current_axes: str, final_axes: str) -> Respace:
    """The node orients first. Where the bundle orients later, the spacing moves with its axes."""
    spacing = part.spacing_transform
    has_range = not (np.isnan(spacing.min_pixdim).all() and np.isnan(spacing.max_pixdim).all())
    is_plain = not (spacing.diagonal or has_range or part.scale_extent[0] or part.align_corners[0])
    if not is_plain or part.mode[0] not in _ORDERS or part.padding_mode[0] != "border":
        raise _unsupported(part, " with options other than pixdim and a nearest or linear mode")
    given_mm = [*spacing.pixdim, spacing.pixdim[-1], spacing.pixdim[-1]]
    by_direction = {}
    for direction, size_mm in zip(current_axes, given_mm, strict=False):
        by_direction[direction] = by_direction[_OPPOSITE[direction]] = float(size_mm) if size_mm > 0 else None
    first, second, third = list(final_axes)
    places = [final_axes.replace(_OPPOSITE[direction], direction).index(direction) for direction in current_axes]
    return Respace(
        axis_order=(places[0], places[1], places[2]),
        spacing_mm=(by_direction[first], by_direction[second], by_direction[third]),
        order=_ORDERS[part.mode[0]],
        from_end=(first not in current_axes, second not in current_axes, third not in current_axes),
    )


def _crop(part: transforms.CropForegroundd) -> Crop:
    cropper = part.cropper
    has_options = np.any(cropper.margin) or np.any(np.not_equal(cropper.k_divisible, 1)) or cropper.channel_indices
    if has_options or cropper.select_fn is not transforms.utils.is_positive:
        raise _unsupported(part, " with options")
    return Crop(foreground="positive")


def _intensity_steps(part: object, channels: int) -> list[Step]:
    everything = tuple(range(channels))

    def groups(channel_wise: bool) -> list[tuple[int, ...]]:
        return [(channel,) for channel in everything] if channel_wise else [everything]

    if isinstance(part, transforms.NormalizeIntensityd):
        normaliser = part.normalizer
        if normaliser.subtrahend is None and normaliser.divisor is None:
            voxels: Literal["nonzero", "all"] = "nonzero" if normaliser.nonzero else "all"
            return [ZScore(channels=group, voxels=voxels) for group in groups(normaliser.channel_wise)]
        if normaliser.subtrahend is None or normaliser.divisor is None or normaliser.nonzero:
            raise _unsupported(part, " with these options")
        means = np.broadcast_to(np.ravel(normaliser.subtrahend), channels)
        divisors = np.broadcast_to(np.ravel(normaliser.divisor), channels)
        return [Rescale(channels=(n,), subtract=float(means[n]), divide=float(divisors[n])) for n in everything]
    if isinstance(part, transforms.ScaleIntensityd):
        scaler = part.scaler
        if scaler.minv is None or scaler.maxv is None:
            raise _unsupported(part, " without minv and maxv")
        return [Stretch(channels=group, to=(scaler.minv, scaler.maxv)) for group in groups(scaler.channel_wise)]
    if isinstance(part, transforms.ScaleIntensityRangePercentilesd):
        scaler = part.scaler
        if scaler.b_min is None or scaler.b_max is None or scaler.relative:
            raise _unsupported(part, " with these options")
        percentiles = (scaler.lower, scaler.upper)
        return [
            Stretch(channels=group, percentiles=percentiles, to=(scaler.b_min, scaler.b_max), clip=scaler.clip)
            for group in groups(scaler.channel_wise)
        ]
    if isinstance(part, transforms.ScaleIntensityRanged):
        return [_fixed_range(part, everything)]
    raise _unsupported(part)


def _fixed_range(part: transforms.ScaleIntensityRanged, channels: tuple[int, ...]) -> Rescale:
    scaler = part.scaler
    if scaler.b_min is None or scaler.b_max is None or scaler.b_max <= scaler.b_min:
        raise _unsupported(part, " without a rising b_min and b_max")
    divide = (scaler.a_max - scaler.a_min) / (scaler.b_max - scaler.b_min)
    return Rescale(
        channels=channels,
        lowest=scaler.a_min if scaler.clip else None,
        highest=scaler.a_max if scaler.clip else None,
        subtract=scaler.a_min - scaler.b_min * divide,
        divide=divide,
    )


def translate_inferer(inferer: object) -> Patches:
    """Only sliding windows over three axes are known."""
    if not isinstance(inferer, inferers.SlidingWindowInferer) or isinstance(inferer, inferers.SliceInferer):
        raise _unsupported(inferer)
    size = np.broadcast_to(inferer.roi_size, 3) if np.ndim(inferer.roi_size) == 0 else np.array(inferer.roi_size)
    is_even = np.ptp(inferer.overlap) == 0 and np.ptp(inferer.sigma_scale) == 0
    if len(size) != 3 or size.min() < 1 or not is_even or inferer.padding_mode != "constant" or inferer.cval != 0:
        raise _unsupported(inferer, " with other options than a fixed 3D roi_size, one overlap and a mode")
    return Patches(
        size=size.tolist(),
        overlap=float(np.max(inferer.overlap)),
        convention="monai",
        gaussian_width=float(np.max(inferer.sigma_scale)) if inferer.mode == "gaussian" else None,
    )


def translate_postprocessing(chain: Sequence[object], classes: int) -> Readout:
    """A bundle that chooses the class before it resamples, or that never resamples, is read by nearest neighbour."""
    activation: Activation | None = None
    activate_first = False
    is_discrete = False
    by_largest = False
    order: Literal[0, 1] = 0
    choose_first = True
    largest_part_of: tuple[int, ...] = ()
    for part in chain:
        if isinstance(part, transforms.Activationsd) and not part.other[0]:
            activation = "sigmoid" if part.sigmoid[0] else "softmax"
        elif isinstance(part, transforms.Invertd):
            activate_first = activation is not None
            choose_first = is_discrete
            order = 0 if is_discrete or part.nearest_interp[0] else 1
        elif isinstance(part, transforms.AsDiscreted):
            if part.threshold[0] is not None and (part.threshold[0] != 0.5 or activation is None):
                raise _unsupported(part, " with a threshold other than a probability of 0.5")
            is_discrete = True
            by_largest = by_largest or part.argmax[0]
        elif isinstance(part, transforms.KeepLargestConnectedComponentd) and part.converter.num_components == 1:
            applied = part.converter.applied_labels or range(1, classes)
            largest_part_of = tuple(applied) if part.converter.independent and classes > 1 else ()
        elif not isinstance(part, _WITHOUT_EFFECT):
            raise _unsupported(part)
    activation = activation or ("sigmoid" if classes == 1 else "softmax")
    return Readout(
        activation=activation,
        activate_first=activate_first,
        choose_first=choose_first,
        order=order,
        overlapping=activation == "sigmoid" and not by_largest,
        largest_part_of=largest_part_of,
    )
