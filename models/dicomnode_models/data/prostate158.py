"""Prostate158 as it is distributed, with the masks of its first reader."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from dicomnode.errors import NodeError
from dicomnode_models.data.images import read_image_files
from dicomnode_models.data.labelled import (
    Drawn,
    ExamRecord,
    LabelledExam,
    ReadOptions,
    as_gland,
    outlined_targets,
    read_labels,
)
from dicomnode_prostate.anatomy.zones import PERIPHERAL, TRANSITION

ANATOMY_FILE = "t2_anatomy_reader1.nii.gz"
_IMAGE_FILES = {"t2": "t2.nii.gz", "adc": "adc.nii.gz", "high_b": "dwi.nii.gz"}
_TUMOUR_FILES = ("t2_tumor_reader1.nii.gz", "adc_tumor_reader1.nii.gz")
_ZONE_OF_LABEL = np.array([0, TRANSITION, PERIPHERAL], np.uint8)


def prostate158_records(anatomy_files: list[Path], options: ReadOptions) -> list[ExamRecord]:
    """One exam for each folder that has an anatomy file."""
    folders = {f"Prostate158-{path.parent.name}": path.parent for path in anatomy_files}
    if len(folders) < len(anatomy_files):
        raise NodeError(f"several Prostate158 folders under {anatomy_files[0].parent.parent.parent} have one name")
    return [ExamRecord(name, name, partial(_read, folder, options)) for name, folder in folders.items()]


def _read(folder: Path, options: ReadOptions) -> LabelledExam:
    anatomy = read_labels(folder / ANATOMY_FILE, 2)
    tumours = [folder / name for name in _TUMOUR_FILES if (folder / name).exists()]
    targets = outlined_targets(read_labels(tumours[0], 255), lambda label: None) if tumours else ()
    return replace(
        read_image_files({name: folder / file for name, file in _IMAGE_FILES.items()}, options),
        gland=as_gland(anatomy, folder / ANATOMY_FILE),
        gland_drawn_by=Drawn.EXPERT,
        zones=anatomy.with_voxels(_ZONE_OF_LABEL[anatomy.voxels]),
        targets=tuple(replace(target, is_ungraded_cancer=True) for target in targets),
        targets_complete=True,
        grade=None if targets else 0,
    )
