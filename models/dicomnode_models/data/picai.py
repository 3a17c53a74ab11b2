"""PI-CAI as it is distributed: the image archives, with the picai_labels repository beside them."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import SimpleITK as sitk

from dicomnode.errors import NodeError
from dicomnode.system.table_input import Row, read_table
from dicomnode_models.data.images import read_image_files, scanner_name
from dicomnode_models.data.labelled import Drawn, ExamRecord, LabelledExam, ReadOptions, Target, as_gland, read_labels
from dicomnode_models.data.marksheet import graded_cancers, highest_listed
from dicomnode_models.data.picai_patients import picai_patient, read_prostatex_names
from dicomnode_prostate.plan import SIGNIFICANT_GRADE

_LESIONS = ("csPCa_lesion_delineations/human_expert/resampled", "csPCa_lesion_delineations/human_expert/Pooch25")
_GLANDS = ("anatomical_delineations/whole_gland/AI/Bosma22b", "anatomical_delineations/whole_gland/AI/Guerbet23")
_ZONES = ("anatomical_delineations/zonal_pz_tz/AI/HeviAI23", "anatomical_delineations/zonal_pz_tz/AI/Yuan23")
_SUFFIXES = {"t2": "t2w", "adc": "adc", "high_b": "hbv"}
_MANUFACTURER_TAG = "0008|0070"
_MODEL_TAG = "0008|1090"


def read_marksheet(path: Path) -> dict[str, Row]:
    """Its rows by case, which is `<patient>_<study>`."""
    rows = read_table(path, {"patientid": (), "studyid": (), "caseisup": ()})
    return {f"{row['patientid']}_{row['studyid']}": row for row in rows}


def picai_records(folder: Path, marksheet: Path, options: ReadOptions) -> list[ExamRecord]:
    """The image archives may be unpacked anywhere under `folder`."""
    rows = read_marksheet(marksheet)
    labels = marksheet.parent.parent
    prostatex_names = read_prostatex_names(labels)
    records = []
    for t2 in sorted(folder.rglob("[!.]*_t2w.mha"), key=lambda path: path.name):
        case = t2.name.removesuffix("_t2w.mha")
        if case not in rows:
            raise NodeError(f"{marksheet} has no row for {t2}")
        records.append(
            ExamRecord(
                case,
                picai_patient(case, prostatex_names),
                partial(_read, t2.parent, case, labels, rows[case], options),
                scanner=_scanner(t2),
                grade=highest_listed(rows[case], "caseisup"),
            )
        )
    return records


def _scanner(image: Path) -> str:
    """PI-CAI's files keep some DICOM attributes. A damaged file is reported later, when it is read."""
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(image))
    try:
        reader.ReadImageInformation()
    except RuntimeError:
        return ""
    stated = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}
    return scanner_name(stated.get(_MANUFACTURER_TAG, ""), stated.get(_MODEL_TAG, ""))


def _read(images: Path, case: str, labels: Path, row: Row, options: ReadOptions) -> LabelledExam:
    def masks(folders: tuple[str, ...]) -> list[Path]:
        paths = (labels / folder / f"{case}.nii.gz" for folder in folders)
        return [path for path in paths if path.exists()]

    exam = read_image_files({name: images / f"{case}_{suffix}.mha" for name, suffix in _SUFFIXES.items()}, options)
    glands = masks(_GLANDS)
    zones = masks(_ZONES)
    grade = highest_listed(row, "caseisup")
    targets: tuple[Target, ...] = ()
    for path in masks(_LESIONS):
        targets = targets or graded_cancers(read_labels(path, 5), row)
    return replace(
        exam,
        gland=as_gland(read_labels(glands[0], 255), glands[0]) if glands else None,
        gland_drawn_by=Drawn.AI,
        zones=read_labels(zones[0], 2) if zones else None,
        targets=targets,
        targets_complete=bool(targets) or (grade is not None and grade < SIGNIFICANT_GRADE),
        grade=grade,
        pirads=highest_listed(row, "lesionpirads"),
    )
