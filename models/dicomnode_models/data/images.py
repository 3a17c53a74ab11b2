"""Reads an exam's images with the code that serves, from DICOM or from image files."""

from collections.abc import Mapping
from pathlib import Path

from dicomnode.choice import Choice, decide
from dicomnode.errors import NodeError, UnusableImagesError
from dicomnode.imaging.header import Header
from dicomnode.imaging.image_files import read_exam
from dicomnode.imaging.study import Study
from dicomnode.imaging.volume import Volume
from dicomnode_models.data.labelled import LabelledExam, ReadOptions
from dicomnode_prostate.pipeline import ProstatePipeline
from dicomnode_prostate.selection.exam import diffusion_of_files, read_diffusion, read_t2


def decide_on(study: Study, options: ReadOptions) -> Choice:
    """The node's own decision on a study."""
    return decide(ProstatePipeline(options.analysis), study)


def read_dicom_study(study: Study, options: ReadOptions) -> LabelledExam:
    """Raises UnusableImagesError, with the node's reason, for a study that the node would not analyse."""
    choice = decide_on(study, options)
    if not choice.analysable:
        raise UnusableImagesError(choice.reason)
    return LabelledExam(read_t2(choice), read_diffusion(choice))


def read_image_files(paths: Mapping[str, Path], options: ReadOptions) -> LabelledExam:
    """From `t2`, with `adc` and `high_b` where both are given."""
    names = ("t2", "adc", "high_b") if {"adc", "high_b"} <= paths.keys() else ("t2",)
    volumes = read_exam({name: paths[name] for name in names}, b_value=options.b_value)
    return exam_of_volumes(volumes, paths[names[-1]].parent)


def exam_of_volumes(volumes: Mapping[str, Volume], source: Path, b_value: float | None = None) -> LabelledExam:
    """From volumes by the same names. `source` is what an error names."""
    if not {"adc", "high_b"} <= volumes.keys():
        return LabelledExam(volumes["t2"])
    try:
        return LabelledExam(volumes["t2"], diffusion_of_files(volumes, b_value))
    except UnusableImagesError as error:
        raise NodeError(f"{source}: {error}") from error


def scanner_name(manufacturer: str, model: str, field_strength_t: float | None = None) -> str:
    """The name by which results are grouped. It is empty where nothing is stated."""
    maker = manufacturer.strip().partition(" ")[0].upper()
    strength = f"{round(field_strength_t * 2) / 2:g} T" if field_strength_t and field_strength_t > 1 else ""
    return " ".join(part for part in (maker, model.strip(), strength) if part)


def scanner_of(header: Header) -> str:
    """The scanner that made a DICOM image."""
    return scanner_name(header.manufacturer, header.scanner_model, header.field_strength_t)
