"""UCSF-ProstateMR, the data of the UCNet paper: an HDF5 file for each exam, with lesion boxes and sextant biopsies.

Its arrays run across the patient, from back to front, and along him. The first and last may run either way, and the
convention of its affine matrix is not published, so the named sextant masks settle both directions.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from dicomnode.errors import NodeError, UnusableImagesError
from dicomnode.imaging.grid import Floats, Grid
from dicomnode.imaging.limits import MAX_VOXELS
from dicomnode.imaging.volume import Volume
from dicomnode.system.table_input import id_key, read_table
from dicomnode_models.data.biopsies.places import parse_sextant
from dicomnode_models.data.images import exam_of_volumes, scanner_name
from dicomnode_models.data.labelled import (
    Drawn,
    ExamRecord,
    LabelledExam,
    ReadOptions,
    Target,
    as_gland,
    outlined_target,
)
from dicomnode_prostate.anatomy.sextants import SEXTANTS, Sextant, SextantFrame
from dicomnode_prostate.plan import SIGNIFICANT_GRADE

_IMAGES = {"t2": "T2", "adc": "ADC_regis", "high_b": "DWI_regis"}
_GLAND = "SSeg_predicted_wg_proc"
_MAX_LESIONS = 4
_ACROSS = 0
_BACK_TO_FRONT = 1
_ALONG = 2
_SCANNER_COLUMNS = {"accession": ("anonacc", "acc", "accessionnumber", "anonaccession", "anonaccessionnumber")}


@dataclass(frozen=True)
class _ExamFile:
    """One open file. Each array is read only when it is asked for, as a file holds up to 9 GB."""

    path: Path
    file: h5py.File

    def fault(self, problem: str) -> NodeError:
        return NodeError(f"{self.path}: {problem}")

    def conflict(self, problem: str) -> UnusableImagesError:
        """The user cannot mend it, so the exam is listed and skipped, and does not stop a run."""
        return UnusableImagesError(f"{self.path}: {problem}")

    def dataset(self, key: str) -> h5py.Dataset:
        if not isinstance(self.file.get(key), h5py.Dataset):
            raise self.fault(f"it has no array '{key}'")
        return self.file[key]

    def values(self, key: str) -> NDArray[Any]:
        """Of a short array or an attribute, as the published descriptions put some keys in either place."""
        if key in self.file and self.dataset(key).size <= 100:
            return np.ravel(self.file[key][()])
        return np.ravel(self.file.attrs.get(key, []))

    def texts(self, key: str) -> list[str]:
        return [value.decode() if isinstance(value, bytes) else str(value) for value in self.values(key)]

    def scores(self, key: str, count: int) -> list[int | None]:
        """Grade groups or PI-RADS categories, with None where there is none."""
        numbers = self.values(key).astype(float)
        given = numbers[numbers >= 0]
        if len(numbers) > count or not np.isin(given, range(6)).all():
            raise self.fault(f"'{key}' is {numbers.tolist()}; expected up to {count} whole numbers from 0 to 5")
        return [int(number) if number >= 0 else None for number in numbers] + [None] * (count - len(numbers))

    def volume(self, key: str, grid: Grid) -> Volume:
        dataset = self.dataset(key)
        if dataset.shape != grid.shape[::-1]:
            raise self.fault(f"'{key}' has the shape {dataset.shape}, but the T2 has {grid.shape[::-1]}")
        voxels = np.ascontiguousarray(np.asarray(dataset[()], np.float32).T)
        if not np.isfinite(voxels).all():
            raise self.fault(f"'{key}' holds values that are not finite")
        return Volume(voxels, grid)


@contextmanager
def _opened(path: Path) -> Iterator[_ExamFile]:
    try:
        with h5py.File(path, "r") as file:
            yield _ExamFile(path, file)
    except (OSError, ValueError) as error:
        raise NodeError(f"{path} is not a readable exam of UCSF-ProstateMR: {error}") from error


def ucsf_records(files: list[Path], options: ReadOptions) -> list[ExamRecord]:
    """One exam for each file. A man's exams share his `Anon_MRN`, and so his fold."""
    scanners = _scanners(files[0].with_name("scanner_info.csv"))
    records = []
    for path in files:
        patient = path.stem
        scanner = scanners.get(id_key(path.stem), "")
        # A damaged file is reported with all the others, when it is read.
        with suppress(NodeError), _opened(path) as exam:
            patient = id_key("".join(exam.texts("Anon_MRN"))) or patient
            coil = "".join(exam.texts("Coil_Anno"))
            scanner = f"{scanner} (coil: {coil})".strip() if coil else scanner
        records.append(ExamRecord(path.stem, f"UCSF-{patient}", partial(_read, path, options), scanner))
    return records


def _scanners(table: Path) -> dict[str, str]:
    """By accession number. The table's headings are not published, so any cell of a row may be that number."""
    if not table.exists():
        return {}
    scanners = {}
    for row in read_table(table, {"model": ("scannermodel", "manufacturermodelname")}, _SCANNER_COLUMNS):
        for name in [row["accession"]] if row["accession"] else row.cells.values():
            scanners[id_key(name)] = scanner_name(row["manufacturer"] or "GE", row["model"])
    return scanners


def _read(path: Path, options: ReadOptions) -> LabelledExam:
    with _opened(path) as exam:
        sextants = _named_sextants(exam)
        grid = _grid(exam, sextants)
        volumes = {name: exam.volume(key, grid) for name, key in _IMAGES.items()}
        gland = as_gland(exam.volume(_GLAND, grid), path)
        lesion_grades = _lesion_grades(exam)
        lesion_pirads = [pirads or None for pirads in exam.scores("Lesion_PIRADS", _MAX_LESIONS)]
        targets = _boxes(exam, grid, lesion_grades, lesion_pirads)
        sextant_grades = _sextant_grades(exam, sextants)

    grades = [grade for grade in [*lesion_grades, *sextant_grades.values()] if grade is not None]
    labelled = replace(
        exam_of_volumes(volumes, path, options.b_value),
        gland=gland,
        gland_drawn_by=Drawn.AI,
        targets=targets,
        sextant_grades=sextant_grades,
        grade=max(grades, default=None),
        pirads=max(filter(None, lesion_pirads), default=None),
    )
    return replace(labelled, targets_complete=_all_cancers_are_boxed(labelled, lesion_grades))


def _named_sextants(exam: _ExamFile) -> list[Sextant]:
    """In the order of the file's masks and grades."""
    labels = exam.texts("sextant_labels")
    named = [parse_sextant(label.lower().replace("midant", "mid")) for label in labels]
    sextants = [sextant for sextant in named if sextant]
    if sorted(sextants) != sorted(SEXTANTS) or len(labels) != len(SEXTANTS):
        raise exam.fault(f"'sextant_labels' should name the six sextants, but it holds {labels}")
    return sextants


def _grid(exam: _ExamFile, sextants: list[Sextant]) -> Grid:
    shape = exam.dataset("T2").shape
    if len(shape) != 3 or math.prod(shape) > MAX_VOXELS:
        raise exam.fault(f"'T2' has the shape {shape}; expected three axes, and at most {MAX_VOXELS:,} voxels")
    pixel_mm = np.resize(exam.values("T2_pixelspacing").astype(float), 2)
    spacing_mm = np.array([*pixel_mm, *np.resize(np.abs(exam.values("z_spacing").astype(float)), 1)])
    if not ((spacing_mm > 0.05) & (spacing_mm < 10)).all():
        raise exam.fault(f"'T2_pixelspacing' and 'z_spacing' give {spacing_mm.tolist()}, which is no spacing in mm")

    masks = exam.dataset("sextant_masks")
    if masks.shape != (len(SEXTANTS), *shape):
        raise exam.fault(f"'sextant_masks' has the shape {masks.shape}, but the T2 has {shape}")
    centres_mm = {}
    for index, sextant in enumerate(sextants):
        voxels = np.argwhere(masks[index] > 0)
        if len(voxels):
            centres_mm[sextant.side, sextant.level] = voxels.mean(axis=0) * spacing_mm
    to_left, to_head = _directions(exam, centres_mm)

    # Rows of `steps` follow the axes of the transposed arrays. In LPS, y grows towards the back.
    steps = np.diag(spacing_mm * [to_left, -1, to_head])[::-1]
    return Grid(shape[::-1], np.zeros(3), steps)


def _directions(exam: _ExamFile, centres_mm: Mapping[tuple[str, str], Floats]) -> tuple[int, int]:
    """Whether the first axis runs to the patient's left, and the last to his head: 1 if so, and -1 if not."""
    levels = ("apex", "mid", "base")
    leftwards = [
        centres_mm["left", level] - centres_mm["right", level]
        for level in levels
        if {("left", level), ("right", level)} <= centres_mm.keys()
    ]
    upwards = [
        upper - lower
        for side in ("left", "right")
        for lower, upper in pairwise(centres_mm[side, level] for level in levels if (side, level) in centres_mm)
    ]
    if any(abs(step[_ACROSS]) <= abs(step[_BACK_TO_FRONT]) for step in leftwards):
        raise exam.conflict("its sextant masks do not put left and right along the first axis, so its front is unknown")
    sides = {int(np.sign(step[_ACROSS])) for step in leftwards}
    if sides not in ({1}, {-1}):
        raise exam.conflict("its sextant masks conflict on which side is the left, or are empty")
    ends = {int(np.sign(step[_ALONG])) for step in upwards}
    if ends not in ({1}, {-1}):
        raise exam.conflict("its sextant masks conflict on which end is the apex, or are empty")
    return sides.pop(), ends.pop()


def _agreed(exam: _ExamFile, grade: int | None, attribute: str) -> int | None:
    """The file gives each grade twice. If they differ, its arrays are not in the order that their names say."""
    (repeated,) = exam.scores(attribute, 1)
    if None not in (grade, repeated) and grade != repeated:
        raise exam.conflict(f"its grades conflict: '{attribute}' is {repeated}, but the array of grades has {grade}")
    return repeated if grade is None else grade


def _lesion_grades(exam: _ExamFile) -> list[int | None]:
    grades = exam.scores("MRI_ISUP", _MAX_LESIONS)
    return [_agreed(exam, grade, f"MRI{number}_ISUP") for number, grade in enumerate(grades, 1)]


def _boxes(exam: _ExamFile, grid: Grid, grades: list[int | None], pirads: list[int | None]) -> tuple[Target, ...]:
    targets = []
    for index in range(_MAX_LESIONS):
        key = f"Lesion{index + 1}_mask"
        if key in exam.file:
            box = exam.volume(key, grid).voxels > 0
            if box.any():
                targets.append(replace(outlined_target(Volume(box, grid), grades[index], pirads[index]), is_box=True))
    return tuple(targets)


def _sextant_grades(exam: _ExamFile, sextants: list[Sextant]) -> dict[Sextant, int]:
    """The systematic biopsies, raised by any cancer in a target that was seen on ultrasound."""
    systematic = exam.scores("sextant_ISUP", len(SEXTANTS))
    on_ultrasound = exam.scores("US_target_sextant_ISUP", len(SEXTANTS))
    grades = {}
    for sextant, listed, targeted in zip(sextants, systematic, on_ultrasound, strict=True):
        grade = _agreed(exam, listed, f"{sextant.replace('mid', 'midant')}_ISUP")
        if grade is not None or targeted:
            grades[sextant] = max(grade or 0, targeted or 0)
    return grades


def _all_cancers_are_boxed(exam: LabelledExam, lesion_grades: list[int | None]) -> bool:
    """Whether each significant biopsy, of a target or of a sextant, is explained by a box with a cancer."""
    assert exam.gland is not None
    cancers = [target for target in exam.targets if target.significant]
    if exam.grade is None or len(cancers) < sum((grade or 0) >= SIGNIFICANT_GRADE for grade in lesion_grades):
        return False
    frame = SextantFrame.of(exam.gland.resampled_labels(exam.gland.grid.upright()))
    explained = set()
    for box in (target.outline for target in cancers if target.outline):
        explained |= {SEXTANTS[index] for index in np.unique(frame.index_map(box.grid)[box.voxels])}
    return all(sextant in explained for sextant, grade in exam.sextant_grades.items() if grade >= SIGNIFICANT_GRADE)
