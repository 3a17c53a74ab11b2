"""A site's DICOM studies or exam folders, matched with its biopsy table."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath

from dicomnode.choice import Cause
from dicomnode.cohort.cases import BrokenCase
from dicomnode.cohort.catalogue import Catalogue, sort_file
from dicomnode.errors import NodeError
from dicomnode.imaging.files import list_files, read_studies
from dicomnode.imaging.header import Header
from dicomnode.imaging.study import Study
from dicomnode_models.data.biopsies.matching import Matches, SiteStudy, match_biopsies
from dicomnode_models.data.biopsies.results import Results
from dicomnode_models.data.biopsies.table import BiopsyTable, read_biopsies
from dicomnode_models.data.images import decide_on, read_dicom_study, scanner_of
from dicomnode_models.data.labelled import ExamRecord, Identity, LabelledExam, ReadOptions, Unmatched
from dicomnode_prostate.plan import SIGNIFICANT_GRADE

_SAMPLED_HEADERS = 5
_UNMATCHED_SHOWN = 5


@dataclass(frozen=True)
class SiteData:
    """The studies that have a biopsy, and everything that was left out."""

    exams: list[ExamRecord]
    unmatched: list[Unmatched]
    notes: list[str]


def read_site(folder: Path, table_file: Path, options: ReadOptions) -> SiteData:
    """Studies may lie anywhere under the folder, also in zips. All the table's faults are reported in one error."""
    table = read_biopsies(table_file)
    catalogue = Catalogue(map(sort_file, list_files(folder)), (folder / "DICOMDIR").is_file())
    headers, broken = _first_headers(catalogue)
    if not headers:
        table.raise_for_faults()
        raise NodeError(f"{folder} holds no DICOM study for the biopsies in {table_file}")
    scanners = {header.study_uid: scanner_of(header) for _, header in headers}
    studies = [
        SiteStudy(place, identity, partial(_is_prostate_mri, catalogue, identity.study_uid, options))
        for place, identity in _identities(headers)
    ]
    matches = _matched(table, studies, folder, options)
    exams = []
    for study, results in matches.results.items():
        identity = study.identity
        read = partial(_read, catalogue, identity.study_uid, results, options)
        patient = identity.patient_id or identity.study_uid
        exams.append(ExamRecord(identity.name, patient, read, scanners[identity.study_uid], identity, results.grade))
    return SiteData(exams, matches.unmatched + broken, table.notes)


def with_biopsies(records: list[ExamRecord], folder: Path, table_file: Path, options: ReadOptions) -> SiteData:
    """Exam folders with the results of a table. One without a biopsy keeps the labels that it has."""
    table = read_biopsies(table_file)
    by_study = {
        SiteStudy(record.name, record.identity or Identity(record.name), lambda: True): record for record in records
    }
    matches = _matched(table, list(by_study), folder, options)
    exams = []
    for study, record in by_study.items():
        results = matches.results.get(study)
        exams.append(replace(record, read=partial(_read_with, record, results)) if results else record)
    names = {record.name for record in records}
    return SiteData(exams, [item for item in matches.unmatched if item.name not in names], table.notes)


def _matched(table: BiopsyTable, studies: list[SiteStudy], folder: Path, options: ReadOptions) -> Matches:
    matches = match_biopsies(table, studies, options.biopsy_within_days)
    table.raise_for_faults()
    if not matches.results:
        causes = [f"{item.name}: {item.reason}" for item in matches.unmatched[:_UNMATCHED_SHOWN]]
        raise NodeError("\n  ".join([f"no row of {table.path} belongs to a study in {folder}:", *causes]))
    return matches


def _first_headers(catalogue: Catalogue) -> tuple[list[tuple[str, Header]], list[Unmatched]]:
    """Each study's subfolder with one of its headers, and the subfolders in which nothing is readable."""
    headers = []
    broken = []
    for case in catalogue:
        if isinstance(case, BrokenCase):
            broken.append(Unmatched(case.source, case.fault, None))
            continue
        # A few files are tried, as any one may be damaged, or may be a workstation's report.
        sample = case.files[:: len(case.files) // _SAMPLED_HEADERS + 1]
        studies = read_studies(Path(case.source), sample).studies
        if studies:
            sampled = [series.header for series in studies[0].series]
            headers.append((case.source, max(sampled, key=lambda header: header.field_strength_t is not None)))
        else:
            broken.append(Unmatched(case.source, "its files are damaged", None))
    return headers, broken


def _identities(headers: list[tuple[str, Header]]) -> list[tuple[str, Identity]]:
    """Each study's top subfolder, and its identity. It is named by the first of its names that no other study has."""
    names = []
    for source, header in headers:
        parts = [part.removesuffix(".zip") for part in PurePosixPath(source).parts] or [""]
        names.append([parts[0], parts[-1], header.accession_number, header.patient.id, header.study_uid])
    counts = Counter(name for candidates in names for name in set(candidates))
    identities = []
    for candidates, (_, header) in zip(names, headers, strict=True):
        name = next((name for name in candidates if name and counts[name] == 1), header.study_uid)
        identity = Identity(name, header.patient.id, header.accession_number, header.study_uid, header.study_day)
        identities.append((candidates[0], identity))
    return identities


def _study(catalogue: Catalogue, uid: str) -> Study:
    case = catalogue.case(uid)
    return read_studies(Path(case.source), case.files).with_studies().studies[0]


def _is_prostate_mri(catalogue: Catalogue, uid: str, options: ReadOptions) -> bool:
    return decide_on(_study(catalogue, uid), options).cause is not Cause.OTHER_ANATOMY


def _read(catalogue: Catalogue, uid: str, results: Results, options: ReadOptions) -> LabelledExam:
    return _labelled(read_dicom_study(_study(catalogue, uid), options), results)


def _read_with(record: ExamRecord, results: Results) -> LabelledExam:
    return _labelled(record.read(), results)


def _labelled(exam: LabelledExam, results: Results) -> LabelledExam:
    """The exam with its biopsy results added. The higher grade counts where it has one already."""
    grade = max((grade for grade in (exam.grade, results.grade) if grade is not None), default=None)
    is_cancer_free = grade is not None and grade < SIGNIFICANT_GRADE
    targets = exam.targets
    if is_cancer_free:
        targets = tuple(replace(target, grade=target.grade or 0) for target in targets)
    return replace(
        exam,
        targets=(*targets, *results.targets),
        targets_complete=is_cancer_free or (exam.targets_complete and grade == exam.grade and not results.targets),
        sextant_grades=results.sextant_grades,
        sextant_extension=results.sextant_extension,
        grade=grade,
        pirads=max(results.pirads, default=exam.pirads),
    )
