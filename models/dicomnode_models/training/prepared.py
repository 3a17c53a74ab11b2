"""Reads and checks every exam once, and keeps what training needs of it on disk."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from dicomnode.errors import NodeError, UnusableImagesError
from dicomnode.imaging.volume import Volume
from dicomnode.system.console import warn, with_progress
from dicomnode_models.contrast_rule import measure_at
from dicomnode_models.data.finding_slices import FindingSlice
from dicomnode_models.data.labelled import ExamRecord, LabelledExam
from dicomnode_models.data.layouts import DataSet
from dicomnode_models.data.spots import Spot, spots_of
from dicomnode_models.evaluation.positions import without_stray_positions
from dicomnode_models.recipes import Configuration
from dicomnode_models.training.exams import TrainingExam, make_training_exam
from dicomnode_models.training.gland import GlandSource, make_gland_source
from dicomnode_models.training.simulate import LesionAppearance
from dicomnode_models.training.slice_stacks import SliceStack, stacks_of_exam, stacks_of_slice
from dicomnode_prostate.analysis.detection import SearchedExam
from dicomnode_prostate.analysis.motion import align
from dicomnode_prostate.analysis.quality import assess
from dicomnode_prostate.anatomy.zones import PERIPHERAL, TRANSITION, Anatomy
from dicomnode_prostate.selection.exam import Diffusion

_MAX_FAULTS_SHOWN = 20
_FINEST_EXAM_PIXEL_MM = 1.0

Item = TypeVar("Item")
Outliner = Callable[[Volume], Anatomy]


@dataclass(frozen=True)
class OfPatient(Generic[Item]):
    """Something to learn from, with the man whom it comes from."""

    patient: str
    item: Item


@dataclass
class Prepared:
    """All that the networks of a run learn from. The voxels are mapped from disk."""

    gland_sources: dict[str, list[OfPatient[GlandSource]]] = field(default_factory=dict)
    exams: list[OfPatient[TrainingExam]] = field(default_factory=list)
    stacks: list[OfPatient[SliceStack]] = field(default_factory=list)
    appearances: list[OfPatient[LesionAppearance]] = field(default_factory=list)


class _Needs(NamedTuple):
    stacks: bool
    exam_pixel_mm: float | None
    """None where no network learns from warped whole exams."""


def prepare(
    data: DataSet, config: Configuration, networks: Collection[str], outline: Outliner, cache: Path
) -> Prepared:
    """`outline` supplies the gland of an exam that has no mask. All faults are reported together."""
    preparer = _Preparer(data, config, networks, outline, cache)
    records = data.exams + (data.shapes if preparer.needs.exam_pixel_mm else [])
    faults = []
    for record in with_progress(records, "Checking the data"):
        try:
            preparer.add_exam(record)
        except UnusableImagesError as error:
            warn(f"Skipped {record.name}, which the node would refuse: {error}")
        except NodeError as error:
            faults.append(f"{record.name}: {error}")
    if faults:
        lines = [f"{len(faults)} of {len(records)} exams have a fault:", *faults[:_MAX_FAULTS_SHOWN]]
        if len(faults) > _MAX_FAULTS_SHOWN:
            lines.append(f"and {len(faults) - _MAX_FAULTS_SHOWN} more")
        raise NodeError("\n  ".join(lines))
    preparer.add_remaining_slices()
    return preparer.prepared


def _needs(config: Configuration, networks: Collection[str]) -> _Needs:
    pixels_mm = []
    if "ucnet" in networks and config.ucnet.exams_a_step:
        pixels_mm.append(config.ucnet.plan.window.pixel_mm)
    if "epenet" in networks:
        pixels_mm.append(config.epenet.window.pixel_mm)
    exam_pixel_mm = min(*pixels_mm, _FINEST_EXAM_PIXEL_MM) if pixels_mm else None
    return _Needs("ucnet" in networks and config.ucnet.slices_a_step > 0, exam_pixel_mm)


class _Preparer:
    def __init__(
        self, data: DataSet, config: Configuration, networks: Collection[str], outline: Outliner, cache: Path
    ) -> None:
        self.prepared = Prepared({name: [] for name in ("locator", "gland") if name in networks})
        self.needs = _needs(config, networks)
        self._data = data
        self._config = config
        self._outline = outline
        self._files = (cache / str(number) for number in count())
        self._rng = np.random.default_rng(0)
        self._slices: dict[str, list[FindingSlice]] = defaultdict(list)
        for finding in data.findings:
            self._slices[finding.patient].append(finding)

    def add_exam(self, record: ExamRecord) -> None:
        exam = record.read()
        if exam.t2 and exam.gland:
            self._add_gland_sources(record.patient, exam, exam.t2, exam.gland)
        if exam.t2:
            self._add_slices(record.patient, exam.t2)
        teaches_slices = self.needs.stacks and exam.diffusion
        teaches_volumes = self.needs.exam_pixel_mm and (exam.diffusion or exam.targets_complete)
        if not (teaches_slices or teaches_volumes):
            return

        anatomy = self._anatomy(exam)
        exam = replace(exam, gland=exam.gland or anatomy.gland, zones=exam.zones or anatomy.zones)
        exam, stray_positions = without_stray_positions(exam, anatomy.gland)
        if stray_positions and exam.diffusion:
            raise NodeError(stray_positions[0])
        if teaches_slices and exam.t2 and exam.diffusion:
            aligned = align(exam.t2, exam.diffusion, anatomy.gland).diffusion
            assess(anatomy, exam.t2.grid, aligned)
            searched = SearchedExam.whole(exam.t2, aligned, anatomy)
            stacks = stacks_of_exam(self._rng, replace(exam, diffusion=aligned), searched, self._config.ucnet)
            self._add_stacks(record.patient, stacks)
        if teaches_volumes and self.needs.exam_pixel_mm:
            cut = make_training_exam(exam, self.needs.exam_pixel_mm)
            self.prepared.exams.append(OfPatient(record.patient, replace(cut, channels=self._on_disk(cut.channels))))
            if exam.diffusion and not self._data.findings:
                for spot in spots_of(exam):
                    self._add_appearance(record.patient, exam.diffusion, spot)

    def add_remaining_slices(self) -> None:
        """Those of the men who have no exam, and so no T2."""
        for patient in list(self._slices):
            self._add_slices(patient, None)

    def _anatomy(self, exam: LabelledExam) -> Anatomy:
        """The data's own masks, and the bundle's where they are missing."""
        if exam.zones:
            return Anatomy(exam.zones.resampled_labels(exam.zones.grid.upright()))
        assert exam.t2 is not None
        if exam.gland is None:
            return self._outline(exam.t2)
        gland = exam.gland.resampled_labels(exam.gland.grid.upright())
        try:
            peripheral = self._outline(exam.t2).zones.resampled_labels(gland.grid).voxels == PERIPHERAL
        except UnusableImagesError:
            peripheral = np.zeros(gland.grid.shape, bool)
        return Anatomy(
            gland.with_voxels((np.where(peripheral, PERIPHERAL, TRANSITION) * gland.voxels).astype(np.uint8))
        )

    def _add_gland_sources(self, patient: str, exam: LabelledExam, t2: Volume, gland: Volume) -> None:
        if not t2.resampled(gland.grid).voxels[gland.voxels].any():
            raise NodeError("the T2 is blank where the gland mask lies")
        for name, sources in self.prepared.gland_sources.items():
            source = make_gland_source(exam, getattr(self._config, name))
            sources.append(OfPatient(patient, replace(source, channels=self._on_disk(source.channels))))

    def _add_slices(self, patient: str, t2: Volume | None) -> None:
        for finding in self._slices.pop(patient, ()):
            if self.needs.stacks:
                self._add_stacks(patient, stacks_of_slice(self._rng, finding, t2, self._config.ucnet))
            if self.needs.exam_pixel_mm and finding.significant is not None:
                self._add_appearance(patient, finding.diffusion, Spot(finding.position_lps_mm, finding.significant))

    def _add_stacks(self, patient: str, stacks: list[SliceStack]) -> None:
        for stack in stacks:
            self.prepared.stacks.append(OfPatient(patient, replace(stack, channels=self._on_disk(stack.channels))))

    def _add_appearance(self, patient: str, diffusion: Diffusion, spot: Spot) -> None:
        contrast, adc = measure_at(diffusion, spot.position_lps_mm)
        adc = self._data.lesion_adcs.get((patient, spot.significant), adc)
        self.prepared.appearances.append(OfPatient(patient, LesionAppearance(contrast, adc, spot.significant)))

    def _on_disk(self, channels: Tensor) -> Tensor:
        path = next(self._files)
        torch.save(channels, path)
        mapped: Tensor = torch.load(path, mmap=True, weights_only=True)
        path.unlink()  # The mapping keeps the data, and a kill then leaves nothing behind.
        return mapped
