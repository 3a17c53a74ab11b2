"""The gland and its zones, as labels."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from dicomnode.imaging.volume import Volume
from dicomnode_prostate.anatomy.capsule import Surroundings
from dicomnode_prostate.anatomy.sextants import SextantFrame

Zone = Literal["peripheral", "transition"]

PERIPHERAL = 1
TRANSITION = 2
ZONE_LABELS: dict[Zone, int] = {"peripheral": PERIPHERAL, "transition": TRANSITION}
# Room around the gland for lesions and extension.
REGION_MARGIN_MM = 12.0


@dataclass(frozen=True)
class Anatomy:
    """A gland's zones, and all that follows from them. Each part is worked out once, when it is first needed."""

    zones: Volume
    """0, PERIPHERAL or TRANSITION, on the T2's own voxels around the gland, upright."""

    @cached_property
    def gland(self) -> Volume:
        """The mask of both zones."""
        return self.zones.with_voxels(self.zones.voxels > 0)

    @cached_property
    def frame(self) -> SextantFrame:
        """The planes between the sextants."""
        return SextantFrame.of(self.gland)

    @cached_property
    def sextant_index(self) -> NDArray[np.uint8]:
        """The `Sextant.label` of each voxel, also outside the gland."""
        return self.frame.index_map(self.zones.grid)

    @cached_property
    def surroundings(self) -> Surroundings:
        """The capsule, and the distances from it."""
        return Surroundings(self.gland)
