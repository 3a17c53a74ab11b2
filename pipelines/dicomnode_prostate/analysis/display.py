"""The images in 8 bits, windowed on the gland as a reader would."""

import numpy as np
from numpy.typing import NDArray

from dicomnode.imaging.grid import Floats
from dicomnode.imaging.volume import Volume
from dicomnode_prostate.selection.exam import Diffusion

_MARGIN_MM = 25.0
_ADC_WINDOW = (300.0, 2200.0)


def in_8_bits(voxels: Floats, window: tuple[float, float]) -> NDArray[np.uint8]:
    low, high = window
    return np.asarray(np.clip((voxels - low) * np.float32(255 / max(high - low, 1e-12)), 0, 255), np.uint8)


def t2_window(t2: Volume, gland: Volume) -> tuple[float, float]:
    near = t2.voxels[t2.grid.box_around(gland.grid)][:, ::2, ::2]
    return 0.0, float(np.percentile(near, 99.5))


def shown_images(t2: Volume, diffusion: Diffusion | None, gland: Volume) -> dict[str, Volume]:
    windowed = {"t2": (t2, t2_window(t2, gland))}
    if diffusion:
        weighted = diffusion.weighted
        signal = weighted.voxels[gland.resampled_labels(weighted.grid).voxels > 0]
        # Tied to the median, so that the brightest noise of a normal gland is not shown as white.
        top = max(2.5 * float(np.median(signal)), float(np.percentile(signal, 99.9))) if signal.size else 1.0
        windowed |= {"adc": (diffusion.adc, _ADC_WINDOW), "high_b": (weighted, (0.0, top))}
    images = {}
    for name, (image, window) in windowed.items():
        near = image.cropped(image.grid.box_around(gland.grid, np.array([1, *_MARGIN_MM / image.grid.spacing_mm[1:]])))
        images[name] = near.with_voxels(in_8_bits(near.voxels, window))
    return images
