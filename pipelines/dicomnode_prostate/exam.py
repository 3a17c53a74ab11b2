"""The three volumes that the analysis reads, built from the chosen series."""

from dataclasses import dataclass

import numpy as np

from dicomnode.choice import Choice
from dicomnode.errors import UnusableImagesError
from dicomnode.imaging.stack import Stack
from dicomnode.imaging.volume import Volume
from dicomnode_prostate.choose import TARGET_B

# The 90th percentile of the non-zero pixels of a pelvic ADC map lies here, in um2/s.
_PLAUSIBLE_ADC = (400.0, 5000.0)
_ADC_UNITS = (1.0, 1e3, 1e6)
_MAX_ADC = 4000.0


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
    return _read(choice.inputs["t2"], "T2")


def read_diffusion(choice: Choice) -> Diffusion:
    inputs, notes = choice.inputs, []
    if "adc" in inputs:
        adc = in_adc_units(_read(inputs["adc"], "ADC"))
    else:
        stacks = [stack for name, stack in inputs.items() if name.startswith("fit_")]
        b_values = [stack.header.b_value or 0 for stack in stacks]
        adc = fit_adc([_read(stack, "diffusion") for stack in stacks], b_values)
        notes.append(f"The ADC map was fitted from b={', '.join(f'{b:.0f}' for b in b_values)}.")
    weighted = inputs["high_b" if "high_b" in inputs else "extrapolate"]
    b_value = weighted.header.b_value
    if b_value is None:
        notes.append(f"The high-b image states no b-value; {TARGET_B:.0f} was assumed.")
    elif "extrapolate" in inputs:
        notes.append(f"The high-b image was computed from b={b_value:.0f} and the ADC.")
    return Diffusion(adc, _read(weighted, "diffusion"), b_value or TARGET_B, tuple(notes))


def _read(stack: Stack, name: str) -> Volume:
    volume = stack.read_volume()
    if not np.ptp(volume.voxels, axis=(1, 2)).any():
        raise UnusableImagesError(f"the {name} image (series {stack.header.series_number}) is blank")
    return volume


def in_adc_units(adc: Volume) -> Volume:
    """Vendors store ADC in units a factor of 1000 apart and seldom declare which, so magnitude decides."""
    positive = adc.voxels[adc.voxels > 0]
    typical = float(np.percentile(positive, 90)) if positive.size else 0.0
    for factor in _ADC_UNITS:
        if _PLAUSIBLE_ADC[0] <= typical * factor <= _PLAUSIBLE_ADC[1]:
            return adc.with_voxels(np.clip(adc.voxels * factor, 0, _MAX_ADC).astype(np.float32))
    raise UnusableImagesError(f"the ADC map's values (90th percentile {typical:.3g}) fit no known unit")


def fit_adc(images: list[Volume], b_values: list[float]) -> Volume:
    """A least-squares line through the log signal. As on a scanner, the map is zero where there is only noise."""
    lowest = images[int(np.argmin(b_values))]
    signal = np.stack([image.resampled(lowest.grid).voxels for image in images])
    tissue = lowest.voxels > 0.1 * np.percentile(lowest.voxels, 99)
    centred = np.subtract(b_values, np.mean(b_values))
    slope = np.tensordot(centred, np.log(np.maximum(signal, 1e-4 * signal.max())), 1) / (centred @ centred)
    return lowest.with_voxels(np.where(tissue, np.clip(-slope * 1e6, 0, _MAX_ADC), 0).astype(np.float32))
