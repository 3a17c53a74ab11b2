"""How well one click outlines a reader's lesion: python -m benchmarks.one_click EXAMS

It takes each folder with `t2`, `zones` and `lesion` files, and clicks in the middle of the largest lesion's widest
slice. Only the T2 is used, which is the hardest case. A second click, at the mirrored place, shows how far the
outline runs where there is most likely no lesion.
"""

import sys
from pathlib import Path

import cc3d
import numpy as np

from dicomnode.imaging.image_files import read_volume
from dicomnode.pipeline import Status
from dicomnode_prostate.anatomy.shapes import centre_voxel, voxels_of, widest_slice
from dicomnode_prostate.findings import Findings
from dicomnode_prostate.maps import Maps, ShownImage, upright
from dicomnode_prostate.review.click import outline_at

_FILES = ("t2.nii.gz", "zones.nii.gz", "lesion.nii.gz")


def measure(folder: Path) -> tuple[float, float, float] | None:
    """The Dice, the ratio of the volumes, and the volume of the mirrored click in ml. None without a lesion."""
    t2, zones, lesions = (upright(read_volume(folder / name)) for name in _FILES)
    if not lesions.voxels.any():
        return None
    truth = cc3d.largest_k(lesions.voxels > 0, k=1) > 0
    image = ShownImage(t2.with_voxels(t2.voxels.astype(np.float32)), "T2", (0, 255))
    analysis = Findings(status=Status.NOT_ANALYSED, maps=Maps(zones, t2.grid, images={"t2": image}))
    index = widest_slice(truth)
    in_slice = voxels_of(truth[index])
    row, column = in_slice[np.linalg.norm(in_slice - in_slice.mean(axis=0), axis=1).argmin()].tolist()
    mirrored_column = int(np.clip(2 * centre_voxel(zones.voxels > 0)[2] - column, 0, truth.shape[2] - 1))
    drawn = outline_at(analysis, (index, row, column), "t2").mask(t2.grid.shape)
    mirrored = outline_at(analysis, (index, row, mirrored_column), "t2").mask(t2.grid.shape)
    dice = 2 * (drawn & truth).sum() / (drawn.sum() + truth.sum())
    return dice, drawn.sum() / truth.sum(), mirrored.sum() * t2.grid.voxel_ml


def main(exams: Path) -> None:
    """Prints the quartiles and the extremes of each measure."""
    folders = [folder for folder in sorted(exams.iterdir()) if all((folder / name).exists() for name in _FILES)]
    results = [result for result in map(measure, folders) if result]
    print(f"{len(results)} lesions: least, quartiles, most")
    for name, values in zip(("Dice", "volume ratio", "mirrored click, ml"), zip(*results, strict=True), strict=True):
        print(f"{name:20}", np.percentile(values, (0, 25, 50, 75, 100)).round(2))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
