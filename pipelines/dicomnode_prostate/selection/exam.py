"""The three volumes that the analysis reads, built from the chosen series or from image files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dicomnode.choice import Choice
from dicomnode.errors import UnusableImagesError
from dicomnode.imaging.image_files import FileVolume
from dicomnode.imaging.stack import Stack
from dicomnode.imaging.volume import Volume
from dicomnode_prostate.selection.b_estimates import b_from_detail, b_from_reference
from dicomnode_prostate.selection.inputs import FIT_PREFIX, HIGH_B, MIN_B_TO_EXTRAPOLATE, TARGET_B

# The 99th percentile of the non-zero pixels of a pelvic ADC map lies here, in um2/s. It is as low as 650 with an
# endorectal coil, where most of the map is noise.
_PLAUSIBLE_ADC = (300.0, 10_000.0)
_ADC_UNITS = (1.0, 1e3, 1e6)
_MAX_ADC = 4000.0
_USUAL_LOWEST_B = 50.0
_PLAUSIBLE_B = (MIN_B_TO_EXTRAPOLATE, 4000.0)
_FILE_WORDS = {"adc": "ADC map", "high_b": "high-b image"}


@dataclass(frozen=True)
class Diffusion:
    """The ADC map, and the weighted image from which the high-b image is taken or computed."""

    adc: Volume
    """In um2/s, which is 1e-6 mm2/s."""
    weighted: Volume
    b_value: float
    """Of `weighted`, in s/mm2."""
    notes: tuple[str, ...] = ()
    """What was derived or assumed on the way."""


def read_t2(choice: Choice) -> Volume:
    """The chosen T2, on its own grid."""
    stack = choice.inputs["t2"]
    return without_blank_ends(stack.read_volume(), f"the T2 image (series {stack.header.series_number})")


def without_blank_ends(t2: Volume, name: str) -> Volume:
    """Blank slices at either end are left off, so that they count as not imaged."""
    imaged = np.flatnonzero(np.ptp(t2.voxels, axis=(1, 2)))
    if imaged.size == 0:
        raise UnusableImagesError(f"{name} is blank")
    if np.ptp(imaged) >= len(imaged):
        raise UnusableImagesError(f"{name} has blank slices within it")
    _, rows, columns = t2.grid.shape
    return t2.cropped((slice(int(imaged[0]), int(imaged[-1]) + 1), slice(0, rows), slice(0, columns)))


def read_diffusion(choice: Choice) -> Diffusion:
    """From the chosen series. What the scanner did not send is derived, and a note says so."""
    inputs = choice.inputs
    notes = []
    if "adc" in inputs:
        adc = in_adc_units(_read(inputs["adc"], "ADC")[0])
    else:
        stacks = [stack for name, stack in inputs.items() if name.startswith(FIT_PREFIX)]
        b_values = [stack.b_value or 0 for stack in stacks]
        _check_comparable(stacks)
        adc = fit_adc([_weighted(stack)[0] for stack in stacks], b_values)
        notes.append(f"The ADC map was fitted from b={', '.join(f'{b_value:.0f}' for b_value in b_values)}.")

    stack = inputs["high_b" if "high_b" in inputs else "extrapolate"]
    weighted = _weighted(stack)[-1]
    if stack.b_value is not None:
        return Diffusion(adc, weighted, stack.b_value, (*notes, *_computed_note(stack.b_value)))
    if stack.header.b_value_is_unreadable:
        raise _unreadable(stack, "b-value")
    if stack.repeats > 1 or "b_reference" in inputs:
        b_value = _b_beside(inputs.get("b_reference", stack), stack, adc)
        notes.append(f"The high-b image states no b-value. Its signal and the ADC give about {b_value:.0f}.")
        return Diffusion(adc, weighted, b_value, tuple(notes))
    return _with_estimated_b(adc, weighted, read_t2(choice) if "t2" in inputs else None, notes)


def diffusion_of_files(volumes: Mapping[str, Volume], b_value: float | None = None) -> Diffusion:
    """From the volumes `adc` and `high_b`. If neither the caller nor the file gives the b-value, it is estimated."""
    missing = [words for name, words in _FILE_WORDS.items() if name not in volumes]
    if missing:
        raise UnusableImagesError(f"no file is named as the {' or the '.join(missing)}")
    adc = in_adc_units(volumes["adc"])
    weighted = volumes["high_b"]
    by_b_value = {b_value: [weighted]} if b_value else _stated_in_file(weighted)
    if not by_b_value:
        return _with_estimated_b(adc, _trace([weighted]), volumes.get("t2"), [])
    lowest, highest = _PLAUSIBLE_B
    usable = [stated for stated in by_b_value if lowest <= stated <= highest]
    if not usable:
        listed = ", ".join(f"{stated:g}" for stated in by_b_value)
        raise UnusableImagesError(
            f"the diffusion image has b={listed}, and {lowest:.0f} to {highest:.0f} s/mm2 is needed"
        )
    b_value = min(usable, key=lambda stated: (stated < HIGH_B, abs(stated - TARGET_B)))
    return Diffusion(adc, _trace(by_b_value[b_value]), b_value, _computed_note(b_value))


def _stated_in_file(weighted: Volume) -> dict[float, list[Volume]]:
    by_b_value = weighted.by_b_value() if isinstance(weighted, FileVolume) else {}
    # Converters write b=0 for a trace image, as it has no gradient direction.
    return {} if by_b_value.keys() == {0} else by_b_value


def _computed_note(b_value: float) -> tuple[str, ...]:
    return (f"The high-b image was computed from b={b_value:.0f} and the ADC.",) if b_value < HIGH_B else ()


def _with_estimated_b(adc: Volume, weighted: Volume, t2: Volume | None, notes: list[str]) -> Diffusion:
    b_value = b_from_detail(weighted, adc, t2)
    if b_value is None:
        how = f"It could not be estimated from the images, so {TARGET_B:.0f} was assumed"
    else:
        how = f"It was estimated from the images as {b_value:.0f}"
    return Diffusion(adc, weighted, b_value or TARGET_B, (*notes, f"The high-b image states no b-value. {how}."))


def _b_beside(reference: Stack, stack: Stack, adc: Volume) -> float:
    _check_comparable([reference, stack])
    reference_b = _USUAL_LOWEST_B if reference.b_value is None else reference.b_value
    b_value = b_from_reference(_weighted(stack)[-1], _weighted(reference)[0], reference_b, adc)
    if b_value is None or not _PLAUSIBLE_B[0] <= b_value <= _PLAUSIBLE_B[1]:
        raise UnusableImagesError("no diffusion image states a high b-value, and none has the signal of one")
    return float(round(b_value, -2))


def _check_comparable(stacks: Sequence[Stack]) -> None:
    """Philips scales each series by itself, so signals of two series can be compared only if their scales are known."""
    if len({stack.header.series_uid for stack in stacks}) == 1:
        return
    for stack in stacks:
        if any(image.header.signal_scale is None for image in stack.instances):
            raise _unreadable(stack, "scale slope")


def _unreadable(stack: Stack, value: str) -> UnusableImagesError:
    return UnusableImagesError(f"series {stack.header.series_number} is unusable: its {value} cannot be read")


def _read(stack: Stack, name: str) -> list[Volume]:
    volumes = stack.read_volumes()
    if not all(np.ptp(volume.voxels, axis=(1, 2)).any() for volume in volumes):
        raise UnusableImagesError(f"the {name} image (series {stack.header.series_number}) is blank")
    return volumes


def _weighted(stack: Stack) -> list[Volume]:
    """One trace image. Where a position has several images of unknown b, all of them, from brightest to darkest."""
    stated = [image.header.signal_scale for image in stack.instances]
    if None in stated and len(set(stated)) > 1:
        raise _unreadable(stack, "scale slope")
    # A scale that the whole series shares changes nothing, as the analysis goes by ratios.
    scales = np.array([1 if scale is None else scale for scale in stated], np.float32)
    volumes = [
        volume.with_voxels(np.maximum(volume.voxels, 0) * scales[repeat :: stack.repeats, None, None])
        for repeat, volume in enumerate(_read(stack, "diffusion"))
    ]
    if stack.b_value is not None:
        return [_trace(volumes)]
    signal = np.stack([volume.voxels for volume in volumes])
    brightest_first = np.argsort(-signal.mean(axis=(2, 3), keepdims=True), axis=0)
    return [volumes[0].with_voxels(voxels) for voxels in np.take_along_axis(signal, brightest_first, axis=0)]


def _trace(directions: Sequence[Volume]) -> Volume:
    """The geometric mean over gradient directions."""
    signal = np.maximum(np.stack([volume.voxels for volume in directions]), 0)
    if len(directions) == 1:
        return directions[0].with_voxels(signal[0])
    floor = max(1e-6 * signal.max(), np.finfo(np.float32).tiny)
    return directions[0].with_voxels(np.exp(np.log(np.maximum(signal, floor)).mean(axis=0)))


def in_adc_units(adc: Volume) -> Volume:
    """Vendors store ADC in units a factor of 1000 apart and seldom declare which, so magnitude decides."""
    positive = adc.voxels[adc.voxels > 0]
    typical = float(np.percentile(positive, 99)) if positive.size else 0.0
    for factor in _ADC_UNITS:
        if _PLAUSIBLE_ADC[0] <= typical * factor <= _PLAUSIBLE_ADC[1]:
            return adc.with_voxels(np.clip(adc.voxels * factor, 0, _MAX_ADC).astype(np.float32))
    raise UnusableImagesError(f"the ADC map's values (99th percentile {typical:.3g}) fit no known unit")


def fit_adc(images: list[Volume], b_values: list[float]) -> Volume:
    """A least-squares line through the log signal. As on a scanner, the map is zero where there is only noise."""
    lowest = images[int(np.argmin(b_values))]
    signal = np.stack([image.resampled(lowest.grid).voxels for image in images])
    tissue = lowest.voxels > 0.1 * np.percentile(lowest.voxels, 99)
    centred = np.subtract(b_values, np.mean(b_values))
    slope = np.tensordot(centred, np.log(np.maximum(signal, 1e-4 * signal.max())), 1) / (centred @ centred)
    return lowest.with_voxels(np.where(tissue, np.clip(-slope * 1e6, 0, _MAX_ADC), 0).astype(np.float32))
