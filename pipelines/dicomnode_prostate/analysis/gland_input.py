"""What the gland networks are fed. Training calls the same function."""

import numpy as np

from dicomnode.imaging.grid import Floats

_REFERENCE_MM = 60
_CLIP = 4.0


def normalise_t2(window: Floats, pixel_mm: float) -> Floats:
    """A z-score by the middle of the window, where the gland is. Voxels outside the image come in as NaN."""
    half = round(_REFERENCE_MM / pixel_mm / 2)
    rows, columns = (slice(max(size // 2 - half, 0), size // 2 + half) for size in window.shape[1:])
    middle = window[:, rows, columns]
    middle = middle[~np.isnan(middle)]
    if middle.size == 0 or middle.std() == 0:
        return np.zeros_like(window)
    # An endorectal coil makes a few voxels so bright that they would set the scale.
    middle = np.minimum(middle, np.percentile(middle[::7], 98))
    return np.asarray(np.nan_to_num(np.clip((window - middle.mean()) / (middle.std() + 1e-6), -_CLIP, _CLIP)))
