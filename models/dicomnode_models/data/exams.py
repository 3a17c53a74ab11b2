"""The project's own layouts: a folder of NIfTI files for each exam, label maps, and the PROMISE12 arrays."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from dicomnode.errors import NodeError
from dicomnode.imaging.files import read_studies
from dicomnode.imaging.grid import Grid
from dicomnode.imaging.image_files import read_image
from dicomnode.imaging.volume import Volume
from dicomnode.system.table_input import Row, read_table
from dicomnode_models.data.biopsies.dates import possible_days
from dicomnode_models.data.images import read_dicom_study, read_image_files
from dicomnode_models.data.labelled import (
    Drawn,
    ExamRecord,
    Identity,
    LabelledExam,
    ReadOptions,
    Target,
    as_gland,
    outlined_target,
    read_labels,
)
from dicomnode_models.data.marksheet import graded_cancers, highest_listed, listed
from dicomnode_models.data.picai import read_marksheet
from dicomnode_models.data.picai_patients import picai_patient
from dicomnode_prostate.plan import SIGNIFICANT_GRADE

INDEX_FILE = "index.csv"
_DRAWN_BY_SOURCE = {"ProstateX": Drawn.AI, "PICAI": Drawn.AI, "Prostate158": Drawn.EXPERT}
_SAME_LESION_MM = 15


def exam_records(folder: Path, options: ReadOptions) -> list[ExamRecord]:
    """`index.csv` in the folder and `findings.csv` beside it add grades and marked findings, where they exist."""
    index = folder / INDEX_FILE
    rows = {row["exam"]: row for row in read_table(index, {"exam": ()})} if index.exists() else {}
    marks = _read_marks(folder.resolve().parent)
    records = []
    for exam in sorted({path.parent for path in folder.glob("*/*.nii.gz")}):
        row = rows.get(exam.name, Row(str(index), 0, {}))
        exam_marks = [mark for mark in marks if mark["proxid"] == exam.name]
        read = partial(_read_exam, exam, row, exam_marks, options)
        patient = row["patient"] or _patient(exam.name)
        records.append(ExamRecord(exam.name, patient, read, row["scanner"], _identity(exam.name, patient, row)))
    return records


def _identity(exam: str, patient: str, row: Row) -> Identity:
    """A date that cannot be read with certainty counts as unknown."""
    days = possible_days(row["studydate"])
    return Identity(exam, patient, row["accessionnumber"], row["studyuid"], days[0] if len(days) == 1 else None)


def cancer_free_studies(collection: Path, known: set[str], options: ReadOptions) -> list[ExamRecord]:
    """The collection's other DICOM studies, where a radiologist marked findings and none was significant."""
    marks = _read_marks(collection)
    records = []
    for study in sorted(collection.glob("studies/*")):
        study_marks = [mark for mark in marks if mark["proxid"] == study.name]
        if study.name not in known and {mark["clinsig"].upper() for mark in study_marks} == {"FALSE"}:
            records.append(ExamRecord(study.name, study.name, partial(_read_cancer_free, study, study_marks, options)))
    return records


def _read_cancer_free(study: Path, marks: list[Row], options: ReadOptions) -> LabelledExam:
    return replace(_read_study(study, options), targets=_other_marks(marks, ()), targets_complete=True, grade=0)


def _read_study(folder: Path, options: ReadOptions) -> LabelledExam:
    return read_dicom_study(read_studies(folder).with_studies().studies[0], options)


def _read_marks(collection: Path) -> list[Row]:
    findings = collection / "findings.csv"
    return read_table(findings, {"proxid": (), "pos": (), "clinsig": ()}) if findings.exists() else []


def _patient(exam: str) -> str:
    return picai_patient(exam.removeprefix("PICAI-")) if exam.startswith("PICAI-") else exam


def _read_exam(folder: Path, row: Row, marks: list[Row], options: ReadOptions) -> LabelledExam:
    files = {path.name.removesuffix(".nii.gz"): path for path in folder.glob("*.nii.gz")}
    study = folder.resolve().parent.parent / "studies" / folder.name
    if "t2" in files:
        exam = read_image_files(files, options)
    elif study.is_dir():
        exam = _read_study(study, options)
    else:
        raise NodeError(f"{folder} has no t2.nii.gz, and there is no DICOM study at {study}")

    cancers = graded_cancers(read_labels(files["lesion"], 5), row) if "lesion" in files else ()
    targets = cancers + (_numbered_targets(files["targets"], row) if "targets" in files else ())
    grades = [highest_listed(row, "caseisup"), *(target.grade for target in targets)]
    grade = max((grade for grade in grades if grade is not None), default=0 if "lesion" in files else None)
    is_cancer_free = grade is not None and grade < SIGNIFICANT_GRADE
    explains_grade = any(target.significant and target.grade == grade for target in targets)
    has_lesion_masks = bool(files.keys() & {"lesion", "targets"})
    all_biopsied = all(target.grade is not None for target in targets)
    drawn_by_source = _DRAWN_BY_SOURCE.get(folder.name.partition("-")[0], Drawn.UNSTATED)
    return replace(
        exam,
        gland=as_gland(read_labels(files["gland"], 255), files["gland"]) if "gland" in files else None,
        gland_drawn_by=_drawn_by(row) or drawn_by_source,
        zones=read_labels(files["zones"], 2) if "zones" in files else None,
        targets=targets + _other_marks(marks, targets),
        targets_complete=bool(cancers) or (is_cancer_free and has_lesion_masks) or (explains_grade and all_biopsied),
        grade=grade,
        pirads=highest_listed(row, "casepirads") or highest_listed(row, "lesionpirads"),
        histology=_read_colours(files["histology"]) if "histology" in files else (),
    )


def _drawn_by(row: Row) -> Drawn | None:
    stated = row["glanddrawnby"].lower()
    if stated and stated not in list(Drawn):
        raise row.error(f"gland_drawn_by is '{stated}'; expected one of {', '.join(Drawn)}")
    return Drawn(stated) if stated else None


def _numbered_targets(path: Path, row: Row) -> tuple[Target, ...]:
    """A reader's lesions, numbered from 1 in the order in which the row lists their categories and grades."""
    labels = read_labels(path, 255)
    count = int(labels.voxels.max())
    categories = listed(row, "lesionpirads") or [None] * count
    grades = listed(row, "lesionisup") or [None] * len(categories)
    if len(grades) != len(categories) or len(categories) < count:
        raise row.error(f"{path} has {count} lesions; list as many in lesion_isup and lesion_pirads, with N/A for none")
    return tuple(
        outlined_target(labels.with_voxels(labels.voxels == number), grades[number - 1], categories[number - 1])
        for number in range(1, count + 1)
        if (labels.voxels == number).any()
    )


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
    """The zones and lesions of PI-CAI cases, without images."""
    marksheet = folder / "marksheet.csv"
    rows = read_marksheet(marksheet) if marksheet.exists() else {}
    cases = sorted(path.parent for path in folder.glob("*/zones.nii.gz"))
    return [
        ExamRecord(f"shapes-{case.name}", picai_patient(case.name), partial(_read_label_map, case, rows.get(case.name)))
        for case in cases
    ]


def _read_label_map(folder: Path, row: Row | None) -> LabelledExam:
    zones = read_labels(folder / "zones.nii.gz", 2)
    targets = graded_cancers(read_labels(folder / "lesion.nii.gz", 5), row)
    gland = as_gland(zones, folder / "zones.nii.gz")
    return LabelledExam(None, gland=gland, zones=zones, targets=targets, targets_complete=True)


def promise12_records(folder: Path) -> list[ExamRecord]:
    """T2 images with an expert's gland, as arrays."""
    names = {f"PROMISE12-{path.stem}": path for path in sorted(folder.glob("case*.npz"))}
    return [ExamRecord(name, name, partial(_read_promise12, path)) for name, path in names.items()]


def _read_promise12(path: Path) -> LabelledExam:
    with np.load(path) as arrays:
        t2 = arrays["t2"]
        gland = arrays["gland"]
    grid = Grid.axial(t2.shape, _assumed_spacing_mm(*t2.shape[:2]))
    return LabelledExam(Volume(t2, grid), gland=Volume(gland, grid), gland_drawn_by=Drawn.EXPERT)


def _assumed_spacing_mm(slices: int, rows: int) -> tuple[float, float, float]:
    """These copies store no spacing. Long stacks are the thin-slice endorectal ones; the rest span about 200 mm."""
    if slices > 28:
        return 2.2 if slices > 36 else 3.0, 150 / rows, 150 / rows
    return 3.3 if rows > 160 else 3.6, 200 / rows, 200 / rows
