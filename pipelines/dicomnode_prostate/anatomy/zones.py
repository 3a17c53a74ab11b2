"""The gland and its zones, as labels."""

from dataclasses import dataclass

from dicomnode.imaging.volume import Volume

PERIPHERAL = 1
TRANSITION = 2
# Room around the gland for lesions and extension.
REGION_MARGIN_MM = 12.0


@dataclass(frozen=True)
class Anatomy:
    zones: Volume
    """0, PERIPHERAL or TRANSITION, on the T2's own voxels around the gland, upright."""

    @property
    def gland(self) -> Volume:
        return self.zones.with_voxels(self.zones.voxels > 0)
