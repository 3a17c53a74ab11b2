"""The three volumes that the analysis reads, built from the chosen series."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from dicomnode.choice import Choice
from dicomnode.errors import UnusableImagesError
from dicomnode.imaging.image_files import FileVolume
from dicomnode.imaging.stack import Stack
from dicomnode.imaging.volume import Volume
from dicomnode_prostate.selection.series import TARGET_B

# The 99th percentile of the non-zero pixels of a pelvic ADC map lies here, in um2/s. It is as low as 650 with an
# endorectal coil, where most of the map is noise.
_PLAUSIBLE_ADC = (300.0, 10_000.0)
_ADC_UNITS = (1.0, 1e3, 1e6)
_MAX_ADC = 4000.0
_USUAL_LOWEST_B = 50.0
_PLAUSIBLE_B = (500.0, 4000.0)


@dataclass(frozen=True)
class Diffusion:
    adc: Volume
    """In um2/s, which is 1e-6 mm2/s."""
    weighted: Volume
    b_value: float
    """Of `weighted`, in s/mm2."""
    notes: tuple[str, ...] = ()
    """What was derived or assumed on the way."""


def read_t2(choice: Choice) -> Volume:
    stack = choice.inputs["t2"]
    return without_blank_ends(stack.read_volume(), f"the T2 image (series {stack.header.series_number})")


def without_blank_ends(t2: Volume, name: str) -> Volume:
    """Blank slices at either end are left off, so that they count as not imaged."""
    imaged = np.flatnonzero(np.ptp(t2.voxels, axis=(1, 2)))
    if imaged.size == 0:
        raise UnusableImagesError(f"{name} is blank")
    if np.ptp(imaged) >= len(imaged):
        raise UnusableImagesError(f"{name} has blank slices within it")
    return t2.cropped((slice(int(imaged[0]), int(imaged[-1]) + 1), *(slice(0, size) for size in t2.grid.shape[1:])))


def read_diffusion(choice: Choice) -> Diffusion:
    inputs, notes = choice.inputs, []
    if "adc" in inputs:
        adc = in_adc_units(_read(inputs["adc"], "ADC")[0])
    else:
        stacks = [stack for name, stack in inputs.items() if name.startswith("fit_")]
        b_values = [stack.header.b_value or 0 for stack in stacks]
        adc = fit_adc([_weighted(stack)[0] for stack in stacks], b_values)
        notes.append(f"The ADC map was fitted from b={', '.join(f'{b:.0f}' for b in b_values)}.")

    stack = inputs["high_b" if "high_b" in inputs else "extrapolate"]
    *brighter, weighted = _weighted(stack)
    b_value = stack.header.b_value
    if "extrapolate" in inputs:
        notes.append(f"The high-b image was computed from b={b_value:.0f} and the ADC.")
    elif b_value is None and (brighter or "b_reference" in inputs):
        reference = inputs.get("b_reference", stack)
        b_value = _b_from_signal(weighted, _weighted(reference)[0], reference.header.b_value or _USUAL_LOWEST_B, adc)
        notes.append(f"The high-b image states no b-value. Its signal and the ADC give about {b_value:.0f}.")
    elif b_value is None:
        notes.append(f"The high-b image states no b-value; {TARGET_B:.0f} was assumed.")
    return Diffusion(adc, weighted, b_value or TARGET_B, tuple(notes))


def diffusion_of_files(volumes: Mapping[str, Volume], b_value: float | None = None) -> Diffusion:
    if missing := [words for name, words in (("adc", "ADC map"), ("high_b", "high-b image")) if name not in volumes]:
        raise UnusableImagesError(f"no file is named as the {' or the '.join(missing)}")
    weighted = volumes["high_b"]
    stated = {b_value: [weighted]} if b_value else weighted.by_b_value() if isinstance(weighted, FileVolume) else {}
    if stated:
        b_value = min(stated, key=lambda b: abs(b - TARGET_B))
        return Diffusion(in_adc_units(volumes["adc"]), stated[b_value][0], b_value)
    note = f"Image files state no b-value; {TARGET_B:.0f} was assumed."
    return Diffusion(in_adc_units(volumes["adc"]), volumes["high_b"], TARGET_B, (note,))


def _read(stack: Stack, name: str) -> list[Volume]:
    volumes = stack.read_volumes()
    if not all(np.ptp(volume.voxels, axis=(1, 2)).any() for volume in volumes):
        raise UnusableImagesError(f"the {name} image (series {stack.header.series_number}) is blank")
    return volumes


def _weighted(stack: Stack) -> list[Volume]:
    """One trace image. Where a position has several images of unknown b, all of them, from brightest to darkest."""
    volumes = _read(stack, "diffusion")
    signal = np.maximum(np.stack([volume.voxels for volume in volumes]), 0) * np.float32(stack.header.signal_scale or 1)
    if stack.header.b_value is None:
        signal = np.take_along_axis(signal, np.argsort(-signal.mean(axis=(2, 3), keepdims=True), axis=0), axis=0)
    elif len(signal) > 1:
        signal = np.exp(np.log(np.maximum(signal, 1e-6 * signal.max())).mean(axis=0, keepdims=True))
    return [volumes[0].with_voxels(voxels) for voxels in signal]


def _b_from_signal(image: Volume, reference: Volume, reference_b: float, adc: Volume) -> float:
    """Signal falls by exp(-b ADC). Bright tissue is used, as the noise floor props up the rest."""
    known, rate = reference.resampled(image.grid).voxels, adc.resampled(image.grid).voxels * 1e-6
    tissue = (rate > 7e-4) & (rate < 1.8e-3) & (image.voxels > 0) & (known > 0.25 * np.percentile(known, 99.5))
    b_value = (
        reference_b + float(np.median(np.log(known[tissue] / image.voxels[tissue]) / rate[tissue]))
        if tissue.any()
        else 0
    )
    if not _PLAUSIBLE_B[0] <= b_value <= _PLAUSIBLE_B[1]:
        raise UnusableImagesError("no diffusion image states a high b-value, and none has the signal of one")
    return float(round(b_value, -2))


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
