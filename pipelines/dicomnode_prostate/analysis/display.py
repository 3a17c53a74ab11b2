"""The images that go with the findings, each with a window on the gland such as a reader would set."""

import numpy as np

from dicomnode.imaging.volume import Volume
from dicomnode_prostate.maps import ADC_WINDOW, ShownImage, upright
from dicomnode_prostate.selection.exam import Diffusion

# Added on each side of the analysed region. It takes in the seminal vesicles and the rectal wall.
_MARGIN_MM = 20.0


def shown_images(t2: Volume, diffusion: Diffusion | None, gland: Volume) -> dict[str, ShownImage]:
    """The T2, the ADC and the high-b image around the gland."""
    near_gland = t2.voxels[t2.grid.box_around(gland.grid)][:, ::2, ::2]
    images = {"t2": ShownImage(_around(t2, gland), "T2", (0.0, float(np.percentile(near_gland, 99.5))))}
    if diffusion:
        weighted = _around(diffusion.weighted, gland)
        images["adc"] = ShownImage(_around(diffusion.adc, gland), "ADC", ADC_WINDOW)
        images["high_b"] = ShownImage(weighted, f"High b ({diffusion.b_value:.0f})", _high_b_window(weighted, gland))
    return images


def _around(image: Volume, gland: Volume) -> Volume:
    margin_voxels = _MARGIN_MM / image.grid.spacing_mm
    margin_voxels[0] = image.grid.shape[0]
    return upright(image.cropped(image.grid.box_around(gland.grid, margin_voxels)))


def _high_b_window(weighted: Volume, gland: Volume) -> tuple[float, float]:
    signal = weighted.voxels[gland.resampled_labels(weighted.grid).voxels > 0]
    if not signal.size:
        return 0.0, 1.0
    # Tied to the median, so that the brightest noise of a normal gland is not shown as white.
    return 0.0, max(2.5 * float(np.median(signal)), float(np.percentile(signal, 99.9)))
