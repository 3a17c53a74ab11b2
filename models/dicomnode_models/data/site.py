"""A site's DICOM studies, matched with its biopsy table."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from dicomnode.errors import NodeError, UnusableImagesError
from dicomnode.imaging.files import read_studies
from dicomnode_models.data.biopsies import Biopsies, read_biopsies
from dicomnode_models.data.exams import read_dicom_study
from dicomnode_models.data.labelled import ExamRecord, LabelledExam
from dicomnode_prostate.plan import SIGNIFICANT_GRADE


@dataclass(frozen=True)
class _Located:
    """Where a study is. Its headers are not kept, as a cohort's would fill the memory."""

    path: Path
    uid: str
    patient_id: str


def site_records(folder: Path, table: Path) -> list[ExamRecord]:
    """Each subfolder or zip holds one study or several. Studies without a row are left out."""
    key, biopsies = read_biopsies(table)
    studies: dict[str, list[_Located]] = defaultdict(list)
    for path in sorted(path for path in folder.iterdir() if path.is_dir() or path.suffix == ".zip"):
        for study in read_studies(path).studies:
            header = study.series[0].header
            names = {
                "studyuid": [study.uid],
                "accessionnumber": [header.accession_number],
                "study": [path.name.removesuffix(".zip"), header.accession_number, study.uid],
                "patientid": [header.patient.id],
            }
            for name in {_spelling(name) for name in names[key]}:
                studies[name].append(_Located(path, study.uid, header.patient.id))

    records: dict[str, ExamRecord] = {}
    for name, results in biopsies.items():
        found = studies.get(_spelling(name), [])
        if not found:
            raise results.first_row.error(f"no subfolder or zip of {folder} has a study with this {key}")
        if len(found) > 1:
            raise results.first_row.error(f"{len(found)} studies have this {key}; name studies by accession number")
        if found[0].uid in records:
            raise results.first_row.error(f"its {key} is another spelling of an earlier row's; use one")
        read = partial(_read, found[0], results)
        records[found[0].uid] = ExamRecord(f"row {results.first_row.number}", found[0].patient_id or found[0].uid, read)
    return list(records.values())


def _spelling(name: str) -> str:
    """Spreadsheets drop the leading zeros of an ID, and people change its case."""
    return name.casefold().lstrip("0")


def _read(located: _Located, biopsies: Biopsies) -> LabelledExam:
    study = next(study for study in read_studies(located.path).studies if study.uid == located.uid)
    try:
        images = read_dicom_study(study)
    except UnusableImagesError as error:
        raise NodeError(f"{located.path}: {error}") from error
    grade = max(biopsies.grades, default=None)
    return LabelledExam(
        images.t2,
        images.diffusion,
        targets=tuple(biopsies.targets),
        targets_complete=grade is not None and grade < SIGNIFICANT_GRADE,
        sextant_grades=biopsies.sextant_grades,
        sextant_extension=biopsies.sextant_extension,
        grade=grade,
        pirads=max(biopsies.pirads, default=None),
    )
