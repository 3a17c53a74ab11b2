"""Recognises how a data set is laid out."""

from dataclasses import dataclass, field
from pathlib import Path

from dicomnode.errors import UsageError
from dicomnode_models.data import exams
from dicomnode_models.data.finding_slices import FindingSlice, read_collection_slices, read_finding_slices
from dicomnode_models.data.labelled import ExamRecord, ReadOptions, Unmatched
from dicomnode_models.data.lesion_crops import read_lesion_adcs
from dicomnode_models.data.nnunet import nnunet_records
from dicomnode_models.data.picai import picai_records
from dicomnode_models.data.prostate158 import ANATOMY_FILE, prostate158_records
from dicomnode_models.data.site import read_site, with_biopsies
from dicomnode_models.options import require

# The layout of the data that the shipped bundle is trained on.
COLLECTION = "the project's collection"
SITE = "DICOM studies with a biopsy table"
UCSF = "UCSF-ProstateMR"


@dataclass(frozen=True)
class DataSet:
    """Everything that a folder or file holds for training and validation."""

    layout: str
    exams: list[ExamRecord] = field(default_factory=list)
    shapes: list[ExamRecord] = field(default_factory=list)
    """Label maps without images."""
    findings: list[FindingSlice] = field(default_factory=list)
    lesion_adcs: dict[tuple[str, bool], float] = field(default_factory=dict)
    unmatched: list[Unmatched] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    """On the columns, sheets, channels and labels that were not used."""

    @property
    def notes(self) -> list[str]:
        """All that the user should be told about what was left out."""
        return [*self.remarks, *map(str, self.unmatched)]


def open_data(path: Path, biopsies: Path | None = None, options: ReadOptions | None = None) -> DataSet:
    """Lists the exams of a data set, and reads its tables. The images are read later, one exam at a time."""
    if not path.exists():
        raise UsageError(f"{path} does not exist")
    data = _recognise(path, biopsies, options or ReadOptions())
    if not (data.exams or data.findings):
        raise UsageError(
            f"{path} holds no data in a known layout: DICOM studies with --biopsies, PI-CAI, UCSF-ProstateMR, "
            "Prostate158, nnU-Net raw, exam folders or a file of slices. See docs/researcher/data.md"
        )
    return data


def _recognise(path: Path, biopsies: Path | None, options: ReadOptions) -> DataSet:
    tables = [biopsies] if biopsies else [*path.glob("biopsies.csv"), *path.glob("biopsies.xlsx")]
    if tables[1:]:
        raise UsageError(f"{path} holds both biopsies.csv and biopsies.xlsx; name one with --biopsies")
    if tables:
        is_export = (path / exams.INDEX_FILE).exists() and any(path.glob("*/t2.nii.gz"))
        if is_export:
            site = with_biopsies(exams.exam_records(path, options), path, tables[0], options)
        else:
            site = read_site(path, tables[0], options)
        return DataSet(SITE, site.exams, unmatched=site.unmatched, remarks=site.notes)
    hdf5_files = [path] if path.suffix == ".hdf5" else sorted(path.glob("[!.]*.hdf5"))
    if hdf5_files:
        require("h5py")
        from dicomnode_models.data.ucsf import ucsf_records

        return DataSet(UCSF, ucsf_records(hdf5_files, options))
    if path.is_file():
        return DataSet("finding slices", findings=read_finding_slices(path))
    if (path / "exams").is_dir():
        return _collection(path, options)
    if (path / "dataset.json").exists():
        records, remarks = nnunet_records(path / "dataset.json", options)
        return DataSet("nnU-Net raw", records, remarks=remarks)
    marksheet = next(path.rglob("clinical_information/marksheet.csv"), None)
    if marksheet:
        return DataSet("PI-CAI", picai_records(path, marksheet, options))
    anatomy_files = sorted(path.rglob(ANATOMY_FILE))
    if anatomy_files:
        return DataSet("Prostate158", prostate158_records(anatomy_files, options))
    promise12 = exams.promise12_records(path)
    if promise12:
        return DataSet("PROMISE12", promise12)
    return DataSet("exam folders", exams.exam_records(path, options))


def _collection(path: Path, options: ReadOptions) -> DataSet:
    with_masks = exams.exam_records(path / "exams", options)
    without_masks = exams.cancer_free_studies(path, {record.name for record in with_masks}, options)
    return DataSet(
        COLLECTION,
        with_masks + without_masks + exams.promise12_records(path / "promise12"),
        exams.label_map_records(path / "label-maps"),
        read_collection_slices(path),
        read_lesion_adcs(path / "lesion-crops"),
    )
