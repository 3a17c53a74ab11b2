"""PI-CAI, Prostate158 and nnU-Net raw folders, as they are distributed."""

import json
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dicomnode.errors import NodeError
from dicomnode.imaging.image_files import read_volume
from dicomnode.imaging.volume import Volume
from dicomnode.system.table_input import Row, read_table
from dicomnode_models.data.exams import read_diffusion_files, significant_grade
from dicomnode_models.data.grades import highest_listed
from dicomnode_models.data.labelled import Drawn, ExamRecord, LabelledExam, as_gland, outlined_targets, read_labels
from dicomnode_prostate.plan import SIGNIFICANT_GRADE

_PICAI_LESIONS = ("csPCa_lesion_delineations/human_expert/resampled", "csPCa_lesion_delineations/human_expert/Pooch25")
_PICAI_GLANDS = ("anatomical_delineations/whole_gland/AI/Bosma22b", "anatomical_delineations/whole_gland/AI/Guerbet23")
_PICAI_ZONES = ("anatomical_delineations/zonal_pz_tz/AI/HeviAI23", "anatomical_delineations/zonal_pz_tz/AI/Yuan23")

# The first pattern that fits a name decides.
_CHANNELS = {"adc": r"adc|apparent", "high_b": r"hbv|dwi|high.?b|diff|^b.?\d{4}", "t2": r"t2|^mri?$"}
_LABELS = {
    "background": r"^(background|bg|ignore)$",
    "lesion": r"lesion|tumou?r|cancer|pca",
    "peripheral": r"^pz$|periph",
    "transition": r"^(tz|cg|cz)$|transition|central",
    "gland": r"prostat|gland|^wg$",
}


def picai_records(folder: Path, marksheet: Path) -> list[ExamRecord]:
    """The image archives unpacked anywhere under `folder`, with the picai_labels repository beside them."""
    table = read_table(marksheet, {"patientid": (), "studyid": (), "caseisup": ()})
    rows = {f"{row['patientid']}_{row['studyid']}": row for row in table}
    records = []
    for t2 in sorted(folder.rglob("*_t2w.mha"), key=lambda path: path.name):
        name = t2.name.removesuffix("_t2w.mha")
        if name not in rows:
            raise NodeError(f"{marksheet} has no row for {t2}")
        read = partial(_read_picai, t2, name, marksheet.parent.parent, rows[name])
        records.append(ExamRecord(name, f"PICAI-{rows[name]['patientid']}", read))
    return records


def _read_picai(t2: Path, name: str, labels: Path, row: Row) -> LabelledExam:
    def first(folders: tuple[str, ...]) -> Path | None:
        return next((path for folder in folders if (path := labels / folder / f"{name}.nii.gz").exists()), None)

    lesion, gland, zones = first(_PICAI_LESIONS), first(_PICAI_GLANDS), first(_PICAI_ZONES)
    grade = highest_listed(row, "caseisup")
    # A binary mask gives no grade, so its lesions get the least that counts as significant.
    targets = outlined_targets(read_labels(lesion, 5), significant_grade) if lesion else ()
    return LabelledExam(
        read_volume(t2),
        read_diffusion_files(t2.with_name(f"{name}_adc.mha"), t2.with_name(f"{name}_hbv.mha")),
        gland=as_gland(read_labels(gland, 255), gland) if gland else None,
        gland_drawn_by=Drawn.AI,
        zones=read_labels(zones, 2) if zones else None,
        targets=targets,
        targets_complete=bool(targets) or (grade is not None and grade < SIGNIFICANT_GRADE),
        grade=grade,
        pirads=highest_listed(row, "lesionpirads"),
    )


def prostate158_records(anatomy_files: list[Path]) -> list[ExamRecord]:
    names = {f"Prostate158-{path.parent.name}": path for path in anatomy_files}
    if len(names) < len(anatomy_files):
        raise NodeError(f"several Prostate158 folders under {anatomy_files[0].parent.parent.parent} have one name")
    return [ExamRecord(name, name, partial(_read_prostate158, path)) for name, path in names.items()]


def _read_prostate158(anatomy_file: Path) -> LabelledExam:
    folder, anatomy = anatomy_file.parent, read_labels(anatomy_file, 2)
    tumour = next(
        (path for image in ("t2", "adc") if (path := folder / f"{image}_tumor_reader1.nii.gz").exists()), None
    )
    # Its cancers were confirmed by histology, but their grades are not published.
    targets = outlined_targets(read_labels(tumour, 255), lambda label: None) if tumour else ()
    return LabelledExam(
        read_volume(folder / "t2.nii.gz"),
        read_diffusion_files(folder / "adc.nii.gz", folder / "dwi.nii.gz"),
        gland=as_gland(anatomy, anatomy_file),
        gland_drawn_by=Drawn.EXPERT,
        # There, 1 is the central gland and 2 the peripheral zone.
        zones=anatomy.with_voxels(np.array([0, 2, 1], np.uint8)[anatomy.voxels]),
        targets=targets,
        targets_complete=True,
        grade=None if targets else 0,
    )


def nnunet_records(description: Path) -> list[ExamRecord]:
    """Channels and labels are recognised by their names in dataset.json, of nnU-Net version 1 or 2."""
    try:
        found: dict[str, Any] = json.loads(description.read_bytes())
        channel_names = {int(key): str(name) for key, name in (found.get("channel_names") or found["modality"]).items()}
        labels = {
            str(value if key.isdigit() else key): np.atleast_1d(int(key) if key.isdigit() else value)
            .astype(int)
            .tolist()
            for key, value in found["labels"].items()
        }
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise NodeError(
            f"{description} needs 'channel_names' and 'labels', as nnU-Net writes them ({error})"
        ) from error
    channels = {kind: index for index, name in channel_names.items() if (kind := _kind(name, _CHANNELS))}
    if "t2" not in channels:
        raise NodeError(f"{description}: no channel is named T2 (found {', '.join(channel_names.values())})")
    values: dict[str, list[int]] = {}
    for name, numbers in labels.items():
        if not (kind := _kind(name, _LABELS)):
            raise NodeError(f"{description}: label '{name}' is none of prostate, PZ, TZ, lesion or background")
        values.setdefault(kind, []).extend(numbers)

    ending, records = found.get("file_ending", ".nii.gz"), []
    for label_file in sorted((description.parent / "labelsTr").glob(f"[!.]*{ending}")):
        name = label_file.name.removesuffix(ending)
        images = {
            kind: description.parent / "imagesTr" / f"{name}_{index:04d}{ending}" for kind, index in channels.items()
        }
        # picai_prep names a case <patient>_<study>.
        patient = f"PICAI-{name.partition('_')[0]}" if re.fullmatch(r"\d{5}_\d{7}", name) else name
        records.append(ExamRecord(name, patient, partial(_read_nnunet, images, label_file, values)))
    return records


def _kind(name: str, patterns: Mapping[str, str]) -> str | None:
    return next((kind for kind, pattern in patterns.items() if re.search(pattern, name.strip().lower())), None)


def _read_nnunet(images: Mapping[str, Path], label_file: Path, values: Mapping[str, list[int]]) -> LabelledExam:
    labels = read_labels(label_file, max(max(numbers) for numbers in values.values()))

    def mask(*kinds: str) -> Volume:
        return labels.with_voxels(np.isin(labels.voxels, [number for kind in kinds for number in values.get(kind, ())]))

    has_gland, has_zones = (
        values.keys() & {"gland", "peripheral", "transition"},
        values.keys() >= {"peripheral", "transition"},
    )
    zones = np.select([mask("peripheral").voxels, mask("transition").voxels], [1, 2]).astype(np.uint8)
    targets = outlined_targets(mask("lesion"), significant_grade)
    return LabelledExam(
        read_volume(images["t2"]),
        read_diffusion_files(images["adc"], images["high_b"]) if images.keys() >= {"adc", "high_b"} else None,
        gland=as_gland(mask("gland", "peripheral", "transition", "lesion"), label_file) if has_gland else None,
        zones=labels.with_voxels(zones) if has_zones else None,
        targets=targets,
        targets_complete="lesion" in values,
        grade=SIGNIFICANT_GRADE * bool(targets) if "lesion" in values else None,
    )
