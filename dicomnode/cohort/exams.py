"""Finds exams in NIfTI and MHA files by the files' names."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from dicomnode.cohort.cases import BrokenCase, ExamCase, folder_name
from dicomnode.imaging.files import File, list_files

_IMAGE_SUFFIX = r"\.(?:nii|nii\.gz|mha|mhd)"

_FilesByVolume = dict[str, list[File]]


def is_image_file(path: Path) -> bool:
    """Whether the path is a file with the name of a NIfTI or MHA image."""
    return path.is_file() and bool(re.search(f"{_IMAGE_SUFFIX}$", path.name, re.IGNORECASE))


def find_exams(
    path: Path, volume_names: Mapping[str, str], leave_out: Path | None = None
) -> list[ExamCase | BrokenCase]:
    """The exams in a folder, or the exam that one image file belongs to.

    Image files make one exam if they share a folder and the start of their names, as `7_t2w.mha` and `7_adc.mha` do.
    """
    if path.is_dir():
        outside_zips = (file for file in list_files(path, leave_out) if file.member is None)
        groups = _grouped(outside_zips, volume_names)
    else:
        siblings = [File(sibling.name, str(sibling), "") for sibling in sorted(path.parent.iterdir())]
        groups = _grouped(siblings, volume_names)
        groups = {source: group for source, group in groups.items() if _holds(group, path.name)}
    return [_case(source, group, next(iter(volume_names))) for source, group in groups.items()]


def _grouped(files: Iterable[File], volume_names: Mapping[str, str]) -> dict[str, _FilesByVolume]:
    groups: dict[str, _FilesByVolume] = defaultdict(lambda: defaultdict(list))
    for file in files:
        for volume_name, pattern in volume_names.items():
            match = re.fullmatch(rf"(?:(.*)[/_ .-])?(?:{pattern}){_IMAGE_SUFFIX}", file.name, re.IGNORECASE)
            if match:
                groups[match[1] or "exam"][volume_name].append(file)
    return groups


def _holds(group: _FilesByVolume, file_name: str) -> bool:
    return any(file.name == file_name for files in group.values() for file in files)


def _case(source: str, group: _FilesByVolume, first_volume: str) -> ExamCase | BrokenCase:
    name = folder_name(source)
    for volume_name, files in group.items():
        if len(files) > 1:
            listed = " and ".join(file.name for file in files)
            return BrokenCase(name, source, f"{listed} are both named as the {volume_name}")
    if first_volume not in group:
        return BrokenCase(name, source, f"no file is named as the {first_volume}")
    return ExamCase(name, source, {volume_name: files[0] for volume_name, files in group.items()})
