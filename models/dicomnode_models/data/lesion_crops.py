"""2D crops around findings. They alone keep a lesion's ADC in true units, which is all that is taken from them."""

from pathlib import Path

import numpy as np

from dicomnode.errors import NodeError
from dicomnode.system.table_input import read_table

# A crop holds some normal tissue too, and the mark lies near the lesion's darkest part.
_LESION_PERCENTILE = 15


def read_lesion_adcs(folder: Path) -> dict[tuple[str, bool], float]:
    """By patient and significance. A crop's size gives its label away, so no network ever sees one."""
    if not (folder / "index.csv").exists():
        return {}
    found = {}
    for row in read_table(folder / "index.csv", {"id": (), "clinsig": (), "adc": ()}):
        try:
            crop = np.load(folder / row["adc"])
        except (OSError, ValueError) as error:
            raise NodeError(f"cannot read {folder / row['adc']}") from error
        middle = crop[tuple(slice(max(size // 2 - 2, 0), size // 2 + 3) for size in crop.shape)]
        if (middle > 0).any():
            found[row["id"], row["clinsig"].upper() == "TRUE"] = float(
                np.percentile(middle[middle > 0], _LESION_PERCENTILE)
            )
    return found
