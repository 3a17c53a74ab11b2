"""Recognises how a data set is laid out."""

from dataclasses import dataclass, field
from pathlib import Path

from dicomnode.errors import UsageError
from dicomnode_models.data import exams, public
from dicomnode_models.data.finding_slices import FindingSlice, read_finding_slices
from dicomnode_models.data.labelled import ExamRecord
from dicomnode_models.data.lesion_crops import read_lesion_adcs
from dicomnode_models.data.site import site_records

# The layout of the data that the shipped bundle is trained on.
COLLECTION = "the project's collection"
SITE = "DICOM studies with a biopsy table"


@dataclass(frozen=True)
class DataSet:
    layout: str
    exams: list[ExamRecord] = field(default_factory=list)
    shapes: list[ExamRecord] = field(default_factory=list)
    """Label maps without images."""
    findings: list[FindingSlice] = field(default_factory=list)
    lesion_adcs: dict[tuple[str, bool], float] = field(default_factory=dict)


def open_data(path: Path, biopsies: Path | None = None) -> DataSet:
    if not path.exists():
        raise UsageError(f"{path} does not exist")
    data = _recognise(path, biopsies)
    if not data or not (data.exams or data.findings):
        raise UsageError(
            f"{path} holds no data in a known layout: exam folders, finding slices, PI-CAI, Prostate158, "
            "nnU-Net raw, or DICOM studies with --biopsies. See docs/researcher/training.md"
        )
    return data


def _recognise(path: Path, biopsies: Path | None) -> DataSet | None:
    if path.is_file():
        return DataSet("finding slices", findings=read_finding_slices(path))
    if table := biopsies or next(
        (one for one in (path / "biopsies.csv", path / "biopsies.xlsx") if one.exists()), None
    ):
        return DataSet(SITE, site_records(path, table))
    if (path / "exams").is_dir():
        slices = path / "finding-slices.npz"
        return DataSet(
            COLLECTION,
            exams.exam_records(path / "exams") + exams.promise12_records(path / "promise12"),
            exams.label_map_records(path / "label-maps"),
            read_finding_slices(slices) if slices.exists() else [],
            read_lesion_adcs(path / "lesion-crops"),
        )
    if (path / "dataset.json").exists():
        return DataSet("nnU-Net raw", public.nnunet_records(path / "dataset.json"))
    if marksheet := next(path.rglob("clinical_information/marksheet.csv"), None):
        return DataSet("PI-CAI", public.picai_records(path, marksheet))
    if anatomy_files := sorted(path.rglob("t2_anatomy_reader1.nii.gz")):
        return DataSet("Prostate158", public.prostate158_records(anatomy_files))
    if records := exams.promise12_records(path):
        return DataSet("PROMISE12", records)
    return DataSet("exam folders", exams.exam_records(path))
