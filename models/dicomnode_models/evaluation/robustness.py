"""What other scanners do to diffusion images, as changes to a real exam. A study's category should outlast them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dicomnode.imaging.volume import Volume
from dicomnode_prostate.selection.exam import Diffusion

Alteration = Callable[[Diffusion, Volume], Diffusion]
"""Takes the diffusion images and the gland's mask."""

_GRADIENT_A_MM = np.log(2) / 40
# The noise of an acquired image, as a share of its floor. Scanners average several images, which leaves this much.
_NOISE_OF_FLOOR = 0.25


def with_noise_floor(diffusion: Diffusion, gland: Volume, share: float = 0.6) -> Diffusion:
    """As an acquired high-b image has it. `share` is the floor over the gland's median signal."""
    weighted = diffusion.weighted
    floor = share * np.median(weighted.resampled(gland.grid).voxels[gland.voxels])
    noise = np.random.default_rng(0).normal(0, _NOISE_OF_FLOOR * floor, weighted.grid.shape)
    voxels = np.abs(np.hypot(weighted.voxels, floor) + noise)
    return replace(diffusion, weighted=weighted.with_voxels(voxels.astype(np.float32)))


def with_coil_gradient(diffusion: Diffusion, gland: Volume, towards_lps: tuple[int, int, int] = (0, 1, 0)) -> Diffusion:
    """The high-b signal doubles over 40 mm. By default it grows towards the back, where an endorectal coil lies."""
    weighted = diffusion.weighted
    from_centre_mm = weighted.grid.along(towards_lps) - gland.grid.centre_lps_mm @ np.array(towards_lps)
    gain = np.exp(_GRADIENT_A_MM * np.clip(from_centre_mm, -80, 80))
    return replace(diffusion, weighted=weighted.with_voxels((weighted.voxels * gain).astype(np.float32)))


def with_adc_scaled(diffusion: Diffusion, factor: float) -> Diffusion:
    """As another choice of b-values, or another vendor's fit, gives it."""
    return replace(diffusion, adc=diffusion.adc.with_voxels(diffusion.adc.voxels * np.float32(factor)))


ALTERATIONS: dict[str, Alteration] = {
    "noise floor": with_noise_floor,
    "coil gradient": with_coil_gradient,
    "ADC times 0.85": lambda diffusion, _: with_adc_scaled(diffusion, 0.85),
    "ADC times 1.15": lambda diffusion, _: with_adc_scaled(diffusion, 1.15),
}
