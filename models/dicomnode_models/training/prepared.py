"""Reads and checks every exam once, and keeps what training needs of it on disk."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dicomnode.errors import NodeError
from dicomnode.imaging.volume import Volume
from dicomnode.system.console import with_progress
from dicomnode_models.contrast_rule import measure_at
from dicomnode_models.data.finding_slices import FindingSlice
from dicomnode_models.data.labelled import ExamRecord, LabelledExam
from dicomnode_models.data.layouts import DataSet
from dicomnode_models.data.spots import findings_of
from dicomnode_models.recipes import Configuration
from dicomnode_models.training.exams import TrainingExam, make_host
from dicomnode_models.training.gland import GlandSource, make_gland_source
from dicomnode_models.training.simulate import LesionAppearance
from dicomnode_prostate.anatomy.zones import Anatomy

_MAX_FAULTS_SHOWN = 20
_MAX_TARGET_DISTANCE_MM = 25


@dataclass
class Prepared:
    """Each item comes with its patient."""

    gland_sources: dict[str, list[tuple[str, GlandSource]]] = field(default_factory=dict)
    hosts: list[tuple[str, TrainingExam]] = field(default_factory=list)
    findings: list[FindingSlice] = field(default_factory=list)
    looks: list[tuple[str, LesionAppearance]] = field(default_factory=list)


def prepare(
    data: DataSet, config: Configuration, networks: Collection[str], outline: Callable[[Volume], Anatomy], cache: Path
) -> Prepared:
    """`outline` supplies the gland of an exam that has no mask. All faults are reported together."""
    prepared = Prepared({name: [] for name in ("locator", "gland") if name in networks}, findings=list(data.findings))
    pixels_mm = {"ucnet": config.ucnet.plan.window.pixel_mm, "epenet": config.epenet.window.pixel_mm}
    host_pixel_mm = min((min(mm, 1.0) for name, mm in pixels_mm.items() if name in networks), default=None)

    def on_disk(channels: Tensor, name: str) -> Tensor:
        torch.save(channels, cache / name)
        mapped: Tensor = torch.load(cache / name, mmap=True, weights_only=True)
        (cache / name).unlink()  # The mapping keeps the data, and a kill then leaves nothing behind.
        return mapped

    def add(number: int, record: ExamRecord) -> None:
        exam = record.read()
        if exam.t2 and exam.gland:
            if not exam.t2.resampled(exam.gland.grid).voxels[exam.gland.voxels].any():
                raise NodeError(f"{record.name}: the T2 is blank where the gland mask lies")
            for name, sources in prepared.gland_sources.items():
                source = make_gland_source(exam, getattr(config, name))
                sources.append((record.patient, replace(source, channels=on_disk(source.channels, f"{name}-{number}"))))
        if host_pixel_mm and (exam.diffusion or exam.targets_complete):
            if exam.t2 and not exam.gland:
                exam = replace(exam, gland=outline(exam.t2).gland)
            if exam.diffusion:
                _check_targets(record.name, exam)
            host = make_host(exam, host_pixel_mm)
            prepared.hosts.append((record.patient, replace(host, channels=on_disk(host.channels, f"host-{number}"))))
            if not data.findings:
                prepared.findings += findings_of(exam, record.patient)

    faults = []
    records = data.exams + (data.shapes if host_pixel_mm else [])
    for number, record in enumerate(with_progress(records, "Checking the data")):
        try:
            add(number, record)
        except NodeError as error:
            faults.append(str(error) if record.name in str(error) or "/" in str(error) else f"{record.name}: {error}")
    if faults:
        more = f"\n  and {len(faults) - _MAX_FAULTS_SHOWN} more" if len(faults) > _MAX_FAULTS_SHOWN else ""
        raise NodeError(
            f"{len(faults)} of {len(records)} exams have a fault:\n  " + "\n  ".join(faults[:_MAX_FAULTS_SHOWN]) + more
        )
    for one in prepared.findings if host_pixel_mm else ():
        if one.significant is not None:
            contrast, adc = measure_at(one.diffusion, one.position_lps_mm)
            adc = data.lesion_adcs.get((one.patient, one.significant), adc)
            prepared.looks.append((one.patient, LesionAppearance(contrast, adc, one.significant)))
    return prepared


def _check_targets(name: str, exam: LabelledExam) -> None:
    assert exam.gland is not None
    points = exam.gland.grid.to_lps(np.argwhere(exam.gland.voxels)[::5])
    for target in exam.targets:
        distance_mm = np.linalg.norm(points - target.position_lps_mm, axis=1).min()
        if distance_mm > _MAX_TARGET_DISTANCE_MM:
            raise NodeError(
                f"{name}: a target lies {distance_mm:.0f} mm from the gland; positions must be LPS, not RAS"
            )
