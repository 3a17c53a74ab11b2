"""Exams with masks: a folder of NIfTI files for each, and the PROMISE12 arrays."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from dicomnode.errors import NodeError
from dicomnode.imaging.files import read_studies
from dicomnode.imaging.grid import Grid
from dicomnode.imaging.volume import Volume
from dicomnode_prostate.choose import TARGET_B, choose
from dicomnode_prostate.exam import Diffusion, in_adc_units, read_exam


@dataclass(frozen=True)
class LabelledExam:
    patient: str
    t2: Volume
    gland: Volume
    zones: Volume | None = None
    """1 peripheral, 2 transition."""
    lesion: Volume | None = None
    """Significant cancer, valued by grade group. None means unknown; all zero means none."""
    diffusion: Diffusion | None = None


def exam_folders(folder: Path) -> list[Path]:
    return sorted(path.parent for path in folder.glob("*/gland.nii.gz"))


def read_labelled_exam(folder: Path) -> LabelledExam:
    """Where the folder holds masks alone, the images are the DICOM study of the same name in `../studies`."""
    found = {name: _read_nifti(folder / f"{name}.nii.gz") for name in ("t2", "adc", "high_b", "zones", "lesion")}
    t2, adc, high_b = found["t2"], found["adc"], found["high_b"]
    diffusion = Diffusion(in_adc_units(adc), high_b, TARGET_B) if adc and high_b else None
    if t2 is None:
        study = folder.resolve().parent.parent / "studies" / folder.name
        if not study.is_dir():
            raise NodeError(f"{folder} has no t2.nii.gz, and there is no study at {study}")
        choice = choose(read_studies(study).studies[0])
        if not choice.analysable:
            raise NodeError(f"{study}: {choice.reason}")
        exam = read_exam(choice)
        t2, diffusion = exam.t2, exam.diffusion
    gland = _read_nifti(folder / "gland.nii.gz")
    if gland is None or not gland.voxels.any():
        raise NodeError(f"{folder / 'gland.nii.gz'} is missing or empty")
    gland = gland.with_voxels(gland.voxels > 0)
    return LabelledExam(folder.name, t2, gland, found["zones"], found["lesion"], diffusion)


def _read_nifti(path: Path) -> Volume | None:
    if not path.exists():
        return None
    try:
        return Volume.from_sitk(sitk.ReadImage(str(path)))
    except (RuntimeError, ValueError) as error:
        raise NodeError(f"{path} is not a readable 3D NIfTI file") from error


def promise12_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("case*.npz"))


def read_promise12(path: Path) -> LabelledExam:
    with np.load(path) as arrays:
        t2, gland = arrays["t2"], arrays["gland"]
    grid = Grid.axial(t2.shape, _assumed_spacing_mm(*t2.shape[:2]))
    return LabelledExam(f"PROMISE12-{path.stem}", Volume(t2, grid), Volume(gland, grid))


def _assumed_spacing_mm(slices: int, rows: int) -> tuple[float, float, float]:
    """These copies store no spacing. Long stacks are the thin-slice endorectal ones; the rest span about 200 mm."""
    if slices > 28:
        return 2.2 if slices > 36 else 3.0, 150 / rows, 150 / rows
    return 3.3 if rows > 160 else 3.6, 200 / rows, 200 / rows


def read_all_exams(data: Path) -> Iterator[LabelledExam]:
    yield from map(read_labelled_exam, exam_folders(data / "exams"))
    yield from map(read_promise12, promise12_files(data / "promise12"))
