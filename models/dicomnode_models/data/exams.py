"""The project's own layouts: a folder of NIfTI files for each exam, label maps, and the PROMISE12 arrays."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from dicomnode.errors import MIXED_PATIENTS, NodeError, UnusableImagesError
from dicomnode.imaging.files import read_studies
from dicomnode.imaging.grid import Grid
from dicomnode.imaging.image_files import read_image, read_volume
from dicomnode.imaging.study import Study
from dicomnode.imaging.volume import Volume
from dicomnode.system.table_input import Row, read_table
from dicomnode_models.data.grades import highest_listed
from dicomnode_models.data.labelled import (
    Drawn,
    ExamRecord,
    LabelledExam,
    Target,
    as_gland,
    outlined_targets,
    read_labels,
)
from dicomnode_prostate.plan import SIGNIFICANT_GRADE
from dicomnode_prostate.selection.exam import Diffusion, diffusion_of_files, read_diffusion, read_t2
from dicomnode_prostate.selection.series import choose

_DRAWN_BY_SOURCE = {"ProstateX": Drawn.AI, "PICAI": Drawn.AI, "Prostate158": Drawn.EXPERT}
_SAME_LESION_MM = 15


def exam_records(folder: Path) -> list[ExamRecord]:
    """`index.csv` in the folder and `findings.csv` beside it add grades and marked findings, where they exist."""
    index, findings = folder / "index.csv", folder.resolve().parent / "findings.csv"
    rows = {row["exam"]: row for row in read_table(index, {"exam": ()})} if index.exists() else {}
    marks = read_table(findings, {"proxid": (), "pos": (), "clinsig": ()}) if findings.exists() else []
    records = []
    for exam in sorted({path.parent for path in folder.glob("*/*.nii.gz")}):
        own_marks = [mark for mark in marks if mark["proxid"] == exam.name]
        records.append(ExamRecord(exam.name, exam.name, partial(_read_exam, exam, rows.get(exam.name), own_marks)))
    return records


def read_dicom_study(study: Study) -> LabelledExam:
    choice = choose(study)
    if study.patient_count > 1 or not choice.analysable:
        raise UnusableImagesError(choice.reason or MIXED_PATIENTS)
    return LabelledExam(read_t2(choice), read_diffusion(choice))


def read_diffusion_files(adc: Path, high_b: Path) -> Diffusion:
    try:
        return diffusion_of_files({"adc": read_volume(adc), "high_b": read_volume(high_b)})
    except UnusableImagesError as error:
        raise NodeError(f"{adc}: {error}") from error


def _read_exam(folder: Path, row: Row | None, marks: list[Row]) -> LabelledExam:
    files = {path.name.removesuffix(".nii.gz"): path for path in folder.glob("*.nii.gz")}
    study = folder.resolve().parent.parent / "studies" / folder.name
    if "t2" in files:
        diffusion = read_diffusion_files(files["adc"], files["high_b"]) if {"adc", "high_b"} <= files.keys() else None
        exam = LabelledExam(read_volume(files["t2"]), diffusion)
    elif study.is_dir():
        exam = read_dicom_study(read_studies(study).with_studies().studies[0])
    else:
        raise NodeError(f"{folder} has no t2.nii.gz, and there is no DICOM study at {study}")

    targets = outlined_targets(read_labels(files["lesion"], 5), significant_grade) if "lesion" in files else ()
    grade = highest_listed(row, "caseisup") if row else None
    if grade is None and "lesion" in files:
        grade = max((target.grade or 0 for target in targets), default=0)
    return replace(
        exam,
        gland=as_gland(read_labels(files["gland"], 255), files["gland"]) if "gland" in files else None,
        gland_drawn_by=_DRAWN_BY_SOURCE.get(folder.name.partition("-")[0], Drawn.UNSTATED),
        zones=read_labels(files["zones"], 2) if "zones" in files else None,
        targets=targets + _other_marks(marks, targets),
        targets_complete="lesion" in files and (bool(targets) or (grade or 0) < SIGNIFICANT_GRADE),
        grade=grade,
        pirads=highest_listed(row, "lesionpirads") if row else None,
        histology=_read_colours(files["histology"]) if "histology" in files else (),
    )


def significant_grade(label: int) -> int:
    """Lesion masks hold the grade group, or 1 for a significant cancer whose grade they do not give."""
    return max(label, SIGNIFICANT_GRADE)


def _other_marks(marks: list[Row], outlined: tuple[Target, ...]) -> tuple[Target, ...]:
    """Findings that were not significant. They look like lesions, so they must not be taught as background."""
    points = (np.array(mark["pos"].split(), float) for mark in marks if mark["clinsig"].upper() == "FALSE")
    return tuple(
        Target(point, 0)
        for point in points
        if all(np.linalg.norm(point - target.position_lps_mm) > _SAME_LESION_MM for target in outlined)
    )


def _read_colours(path: Path) -> tuple[Volume, ...]:
    image = read_image(path)
    if image.GetNumberOfComponentsPerPixel() != 3:
        raise NodeError(f"{path} must hold red, green and blue in each voxel")
    return tuple(Volume.from_sitk(sitk.VectorIndexSelectionCast(image, colour)) for colour in range(3))


def label_map_records(folder: Path) -> list[ExamRecord]:
    folders = sorted(path.parent for path in folder.glob("*/zones.nii.gz"))
    return [
        ExamRecord(f"shapes-{one.name}", f"PICAI-{one.name.partition('_')[0]}", partial(_read_label_map, one))
        for one in folders
    ]


def _read_label_map(folder: Path) -> LabelledExam:
    zones = read_labels(folder / "zones.nii.gz", 2)
    targets = outlined_targets(read_labels(folder / "lesion.nii.gz", 5), significant_grade)
    gland = as_gland(zones, folder / "zones.nii.gz")
    return LabelledExam(None, gland=gland, zones=zones, targets=targets, targets_complete=True)


def promise12_records(folder: Path) -> list[ExamRecord]:
    names = {f"PROMISE12-{path.stem}": path for path in sorted(folder.glob("case*.npz"))}
    return [ExamRecord(name, name, partial(_read_promise12, path)) for name, path in names.items()]


def _read_promise12(path: Path) -> LabelledExam:
    with np.load(path) as arrays:
        t2, gland = arrays["t2"], arrays["gland"]
    grid = Grid.axial(t2.shape, _assumed_spacing_mm(*t2.shape[:2]))
    return LabelledExam(Volume(t2, grid), gland=Volume(gland, grid), gland_drawn_by=Drawn.EXPERT)


def _assumed_spacing_mm(slices: int, rows: int) -> tuple[float, float, float]:
    """These copies store no spacing. Long stacks are the thin-slice endorectal ones; the rest span about 200 mm."""
    if slices > 28:
        return 2.2 if slices > 36 else 3.0, 150 / rows, 150 / rows
    return 3.3 if rows > 160 else 3.6, 200 / rows, 200 / rows
