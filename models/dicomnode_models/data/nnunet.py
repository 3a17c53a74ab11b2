"""Raw data for nnU-Net, version 1 or 2, and the Medical Segmentation Decathlon's form with 4D files."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from pydantic import AliasChoices, BaseModel, Field, ValidationError

from dicomnode.errors import NodeError, describe_invalid
from dicomnode.imaging.limits import MAX_VOXELS
from dicomnode.imaging.volume import Volume
from dicomnode_models.data.images import exam_of_volumes, read_image_files
from dicomnode_models.data.labelled import ExamRecord, LabelledExam, ReadOptions, as_gland, read_labels
from dicomnode_models.data.marksheet import graded_cancers
from dicomnode_models.data.picai_patients import picai_patient
from dicomnode_prostate.anatomy.zones import PERIPHERAL, TRANSITION


class _Structure(Enum):
    BACKGROUND = auto()
    LESION = auto()
    PERIPHERAL = auto()
    TRANSITION = auto()
    GLAND = auto()
    INNER_PART = auto()
    """It lies within the gland, but belongs to neither zone."""
    UNKNOWN = auto()


# The first pattern that fits a name decides.
_CHANNELS = {"adc": r"adc|apparent", "high_b": r"hbv|dwi|high.?b|diff|^b.?\d{4}", "t2": r"t2|^mri?$"}
_LABELS = {
    _Structure.BACKGROUND: r"^(background|bg|ignore)$",
    _Structure.INNER_PART: r"urethra|^afm?s$|fibromusc|benign|indolent|insignificant|\bnon.?(cs|sig)|(isup|gg).?1$",
    _Structure.LESION: r"lesion|tumou?r|cancer|pca|(isup|gg).?[2-5]",
    _Structure.PERIPHERAL: r"^pz$|periph",
    _Structure.TRANSITION: r"^(tz|cg|cz)$|transition|central",
    _Structure.GLAND: r"(?<!peri)prostat|gland|^wg$",
}
_PICAI_CASE = re.compile(r"\d{5}_\d{7}")
_HIGHEST_GRADE = 5


class _Description(BaseModel):
    """The part of `dataset.json` that is read."""

    channel_names: dict[int, str] = Field(validation_alias=AliasChoices("channel_names", "modality"))
    labels: dict[str, int | list[int] | str]
    """Version 1 gives the name of each value, and version 2 the values of each name."""
    file_ending: str = ".nii.gz"

    def label_values(self) -> dict[str, list[int]]:
        """By the label's name."""
        values = defaultdict(list)
        for key, value in self.labels.items():
            if key.isdigit():
                values[str(value)].append(int(key))
            else:
                values[key] += value if isinstance(value, list) else [int(value)]
        return values


@dataclass(frozen=True)
class _Layout:
    folder: Path
    ending: str
    channels: Mapping[str, int]
    """The index of `t2`, and of `adc` and `high_b` where there are such."""
    labels: Mapping[_Structure, list[int]]


def nnunet_records(description_file: Path, options: ReadOptions) -> tuple[list[ExamRecord], list[str]]:
    """The training cases, and notes on the channels and labels that were not used. Both are known by their names."""
    try:
        description = _Description.model_validate_json(description_file.read_text(encoding="utf-8-sig"))
        label_values = description.label_values()
    except ValueError as error:
        cause = describe_invalid(error) if isinstance(error, ValidationError) else error
        raise NodeError(
            f"{description_file} needs 'channel_names' and 'labels', as nnU-Net writes them ({cause})"
        ) from error

    channels = _channels(description.channel_names)
    if "t2" not in channels:
        found = ", ".join(description.channel_names.values())
        raise NodeError(f"{description_file}: no channel is named T2 (found {found})")
    notes = [
        f"The channel '{name}' was not used: it is none of T2, ADC and HBV."
        for index, name in description.channel_names.items()
        if index not in channels.values()
    ]
    if not {"adc", "high_b"} <= channels.keys():
        notes.append("Lesions need both an ADC and an HBV channel, so this data serves for the gland alone.")
    labels: dict[_Structure, list[int]] = {}
    for name, values in label_values.items():
        structure = _structure(name)
        labels.setdefault(structure, []).extend(values)
        if structure is _Structure.UNKNOWN:
            notes.append(f"The label '{name}' was taken as background: it is none of prostate, PZ, TZ and lesion.")

    layout = _Layout(description_file.parent, description.file_ending, channels, labels)
    records = []
    for label_file in sorted((layout.folder / "labelsTr").glob(f"[!.]*{layout.ending}")):
        case = label_file.name.removesuffix(layout.ending)
        patient = picai_patient(case) if _PICAI_CASE.fullmatch(case) else case
        records.append(ExamRecord(case, patient, partial(_read, layout, case, options)))
    return records, notes


def _channels(names: Mapping[int, str]) -> dict[str, int]:
    channels: dict[str, int] = {}
    for index, name in names.items():
        kinds = [kind for kind, pattern in _CHANNELS.items() if re.search(pattern, name.strip().lower())]
        if kinds:
            channels.setdefault(kinds[0], index)
    # picai_prep calls the ADC "CT", so that nnU-Net normalises it over the whole data set.
    for index, name in names.items():
        if name.strip().upper() == "CT" and "high_b" in channels:
            channels.setdefault("adc", index)
    return channels


def _structure(label: str) -> _Structure:
    fitting = (structure for structure, pattern in _LABELS.items() if re.search(pattern, label.strip().lower()))
    return next(fitting, _Structure.UNKNOWN)


def _read(layout: _Layout, case: str, options: ReadOptions) -> LabelledExam:
    label_file = layout.folder / "labelsTr" / f"{case}{layout.ending}"
    declared = max(value for values in layout.labels.values() for value in [0, *values])
    # PI-CAI's masks hold the grade group, though its description knows only background and lesion.
    may_hold_grades = declared == 1 and _Structure.LESION in layout.labels
    labels = read_labels(label_file, _HIGHEST_GRADE if may_hold_grades else declared)

    def mask(*structures: _Structure) -> Volume:
        values = [value for structure in structures for value in layout.labels.get(structure, ())]
        return labels.with_voxels(np.isin(labels.voxels, values))

    exam = _read_images(layout, case, options, labels)
    gland_parts = {_Structure.GLAND, _Structure.PERIPHERAL, _Structure.TRANSITION}
    has_zones = layout.labels.keys() >= {_Structure.PERIPHERAL, _Structure.TRANSITION}
    if has_zones or _Structure.GLAND in layout.labels:
        exam = replace(exam, gland=as_gland(mask(*gland_parts, _Structure.INNER_PART, _Structure.LESION), label_file))
    if has_zones:
        in_zones = [mask(_Structure.PERIPHERAL).voxels, mask(_Structure.TRANSITION).voxels]
        exam = replace(exam, zones=labels.with_voxels(np.select(in_zones, [PERIPHERAL, TRANSITION]).astype(np.uint8)))
    if _Structure.LESION not in layout.labels:
        return exam
    lesions = labels if may_hold_grades else labels.with_voxels(mask(_Structure.LESION).voxels.astype(np.uint8))
    targets = graded_cancers(lesions)
    grade = max((target.grade or 0 for target in targets), default=0)
    return replace(exam, targets=targets, targets_complete=True, grade=grade)


def _read_images(layout: _Layout, case: str, options: ReadOptions, labels: Volume) -> LabelledExam:
    images = layout.folder / "imagesTr"
    one_file = images / f"{case}{layout.ending}"
    if one_file.exists():
        return exam_of_volumes(_read_channels(one_file, layout.channels, labels), one_file, options.b_value)
    paths = {name: images / f"{case}_{index:04d}{layout.ending}" for name, index in layout.channels.items()}
    return read_image_files(paths, options)


def _read_channels(path: Path, channels: Mapping[str, int], labels: Volume) -> dict[str, Volume]:
    """From a file that holds all channels on the grid of its labels, whose orientation has been checked."""
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
        if math.prod(reader.GetSize()) > MAX_VOXELS:
            raise NodeError(f"{path} has more than {MAX_VOXELS:,} voxels")
        image = reader.Execute()
    except RuntimeError as error:
        raise NodeError(f"{path} is not a readable image") from error
    count = image.GetSize()[3] if image.GetDimension() == 4 else 1
    if count <= max(channels.values()) or image.GetSize()[:3] != labels.grid.shape[::-1]:
        raise NodeError(f"{path} has the size {image.GetSize()}, which does not fit its labels and dataset.json")
    volumes = {}
    for name, index in channels.items():
        channel = image[:, :, :, index] if image.GetDimension() == 4 else image
        volumes[name] = Volume.from_sitk(sitk.Cast(channel, sitk.sitkFloat32))
        if not np.isfinite(volumes[name].voxels).all():
            raise NodeError(f"{path} holds values that are not finite")
    return volumes
