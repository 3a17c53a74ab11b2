"""Writes the reports that readers released on a node as exam folders, to train on."""

import hashlib
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import sqlalchemy as sa

from dicomnode.choice import decide
from dicomnode.errors import NodeError, UnusableImagesError, UsageError
from dicomnode.imaging.image_files import write_volume
from dicomnode.imaging.study import Study
from dicomnode.imaging.volume import Volume
from dicomnode.node.context import NodeContext
from dicomnode.node.reading.case import Case
from dicomnode.node.storage import queries, tables
from dicomnode.node.storage.manifest import digest_of_uids
from dicomnode.node.storage.records import ResultRecord
from dicomnode.node.storage.spool import SpoolDamagedError
from dicomnode.node.storage.spooled import Spooled
from dicomnode.system.console import with_progress
from dicomnode.system.table_input import heading_key, id_key, read_table
from dicomnode.system.tables import write_table
from dicomnode_models.data.exams import INDEX_FILE
from dicomnode_models.data.images import scanner_of
from dicomnode_models.data.labelled import Drawn
from dicomnode_prostate.clinical import TREATED
from dicomnode_prostate.findings import Findings
from dicomnode_prostate.selection.exam import read_diffusion, read_t2

_EXAM_PREFIX = "review-"
_TYPED_COLUMNS = ("case_isup", "lesion_isup")
"""The site fills these in."""
_COLUMNS = (
    *("exam", "patient", "accession_number", "study_date", "study_uid", "scanner", "gland_drawn_by"),
    *("lesion_sextants", "lesion_pirads", *_TYPED_COLUMNS, "result"),
)

IndexRow = dict[str, str]


@dataclass
class ExportTally:
    """What one export did."""

    written: int = 0
    unchanged: int = 0
    notes: list[str] = field(default_factory=list)


def export_reviews(node: NodeContext, out: Path) -> ExportTally:
    """Adds to an earlier export. That keeps its typed grades, and the exams that retention has since deleted."""
    index = _read_index(out)
    tally = ExportTally()
    with node.engine.connect() as connection:
        study_ids = connection.execute(sa.select(tables.studies.c.id).order_by(tables.studies.c.id)).scalars().all()
    for study_id in with_progress(study_ids, "Exporting reviews"):
        with node.engine.connect() as connection:
            case = Case.read(connection, study_id)
        if not case.study.replay and any(result.clinical.review for result in case.history):
            _export_case(node, case, out, index, tally)
    return tally


def _read_index(out: Path) -> dict[str, IndexRow]:
    """By exam."""
    if not (out / INDEX_FILE).exists():
        if out.exists() and any(not path.name.startswith(_EXAM_PREFIX) for path in out.iterdir()):
            raise UsageError(f"{out} is not empty, and is not an earlier export; choose another --out")
        return {}
    rows = read_table(out / INDEX_FILE, {"exam": (), "result": ()})
    added = {key for row in rows for key in row.cells} - {*map(heading_key, _COLUMNS), ""}
    if added:
        raise UsageError(
            f"{out / INDEX_FILE} has a column '{min(added)}', which an export would lose; move it elsewhere"
        )
    return {row["exam"]: {column: row[heading_key(column)] for column in _COLUMNS} for row in rows}


def _export_case(node: NodeContext, case: Case, out: Path, index: dict[str, IndexRow], tally: ExportTally) -> None:
    study = case.study
    name = f"{_EXAM_PREFIX}{hashlib.sha256(study.uid.encode()).hexdigest()[:12]}"
    folder = out / name
    result = case.shown
    current = queries.current_of(case.history)
    is_outdated = current is not None and name in index and index[name]["result"] != current.key
    if (study.is_withdrawn or is_outdated) and folder.exists():
        shutil.rmtree(folder)
    if folder.exists() and name in index:
        tally.unchanged += 1
    elif study.is_withdrawn:
        tally.notes.append(f"Left out study {study.id}: it was withdrawn.")
    elif not study.kept:
        tally.notes.append(f"Left out study {study.id}: retention has deleted its images.")
    elif result is None or result.clinical.review is None:
        tally.notes.append(f"Left out study {study.id}: it has changed since it was released.")
    else:
        try:
            row = _write_exam(node, result, folder)
        except (NodeError, SpoolDamagedError) as error:
            tally.notes.append(f"Left out study {study.id}: {error}.")
            return
        index[name] = _with_typed_grades(row, index.get(name), tally)
        _write_index(out, index)
        tally.written += 1


def _write_index(out: Path, index: dict[str, IndexRow]) -> None:
    """It is replaced in one step, so that a kill loses no typed grade."""
    unfinished = out / f"{INDEX_FILE}.part"
    write_table(unfinished, _COLUMNS, index.values())
    unfinished.replace(out / INDEX_FILE)


def _with_typed_grades(row: IndexRow, earlier: IndexRow | None, tally: ExportTally) -> IndexRow:
    """Grades that were typed for other lesions, or for another patient, must not pass to these."""
    if earlier is None:
        return row
    kept = dict(row)
    is_same_man = id_key(earlier["patient"]) == id_key(row["patient"])
    for column in filter(earlier.get, _TYPED_COLUMNS):
        if is_same_man and (column == "case_isup" or earlier["lesion_sextants"] == row["lesion_sextants"]):
            kept[column] = earlier[column]
        else:
            tally.notes.append(f"{row['exam']} has changed, so type its {column} again; it was '{earlier[column]}'.")
    return kept


def _write_exam(node: NodeContext, result: ResultRecord, folder: Path) -> IndexRow:
    if result.clinical.flag(TREATED):
        raise UnusableImagesError("its gland is treated")
    study = _analysed_images(node, result)
    choice = decide(node.pipeline, study)
    if not choice.analysable:
        raise UnusableImagesError(choice.reason)
    if digest_of_uids(instance.header.sop_instance_uid for instance in choice.instances) != result.made.inputs:
        raise NodeError("these settings choose other series than were analysed; give the node's own with --config")
    findings: Findings = node.pipeline.amend(node.result_folder(result).analysis(node.pipeline), result.clinical)
    if findings.lesions is None:
        raise UnusableImagesError(findings.reason)

    diffusion = read_diffusion(choice)
    volumes = {"t2": read_t2(choice), "adc": diffusion.adc, "high_b": diffusion.weighted, **_masks(findings)}
    folder.mkdir(parents=True, exist_ok=True)
    for name, volume in volumes.items():
        write_volume(volume, folder / f"{name}.nii.gz")
    (folder / "high_b.bval").write_text(f"{diffusion.b_value:g}\n", encoding="ascii")

    header = choice.identity(study).header
    return {
        "exam": folder.name,
        "patient": header.patient.id,
        "accession_number": header.accession_number,
        "study_date": header.study_day.isoformat() if header.study_day else "",
        "study_uid": header.study_uid,
        "scanner": scanner_of(header),
        "gland_drawn_by": Drawn.EXPERT if findings.reading.gland_outlined else Drawn.AI,
        "lesion_sextants": ", ".join(lesion.sextants[0].words for lesion in findings.lesions),
        # A category that the reader left to the model is no opinion of a radiologist.
        "lesion_pirads": ", ".join(str(lesion.reading.category or "N/A") for lesion in findings.lesions),
        "result": result.key,
    }


def _analysed_images(node: NodeContext, result: ResultRecord) -> Study:
    with node.engine.connect() as connection:
        listed = queries.instances_of(connection, result.study_id)
    wanted = set(result.instance_ids)
    images = [Spooled(node.spool_entry(row), row.header, row.read_by) for row in listed if row.id in wanted]
    if not images:
        raise NodeError("the node no longer has its images")
    return Study.of(image.instance() for image in images)


def _masks(findings: Findings) -> dict[str, Volume]:
    """Lesions are numbered in the order of the report. Where two overlap, the earlier keeps the voxels."""
    masks = findings.mask_volumes
    targets = np.zeros(masks["gland"].grid.shape, np.uint8)
    for number, lesion in enumerate(findings.lesions or (), 1):
        targets[masks[f"lesion_{lesion.number}"].voxels & (targets == 0)] = number
    return {"gland": masks["gland"], "zones": masks["zones"], "targets": masks["gland"].with_voxels(targets)}
