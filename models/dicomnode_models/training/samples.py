"""The stream of warped, completed and varied exams that UCNet and EPENet learn from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from numpy.random import Generator
from torch import Tensor

from dicomnode.imaging.grid import Shape
from dicomnode_models.training import augment
from dicomnode_models.training.exams import Sample, TrainingExam, warp
from dicomnode_models.training.simulate import Simulator, vary_diffusion

# A smaller group would show the same few men in every batch.
_MIN_GROUP = 5


@dataclass(frozen=True)
class SampleSource:
    """Draws exams in turn from each kind, and from each highest grade within the real ones (round robin)."""

    groups: Sequence[Sequence[TrainingExam]]
    simulator: Simulator | None

    @classmethod
    def of(cls, exams: Sequence[TrainingExam], simulator: Simulator | None, simulation: str) -> "SampleSource":
        """`simulation` is the recipe's."""
        real = [exam for exam in exams if exam.has_diffusion]
        groups = [[exam for exam in real if min(exam.grade or 0, 3) == grade] for grade in range(4)]
        if any(0 < len(group) < _MIN_GROUP for group in groups):
            groups = [real] * 3
        if simulation == "full":
            # Simulated diffusion would contradict a cancer that is there but not outlined.
            partial = [exam for exam in exams if not exam.has_diffusion and exam.targets_complete]
            groups += [[exam for exam in partial if exam.has_t2]] * 2 + [[exam for exam in partial if not exam.has_t2]]
        return cls([group for group in groups if group], None if simulation == "none" else simulator)

    def draw(
        self, rng: Generator, count: int, shape: Shape, pixel_mm: float, strength: float, whole_gland: bool = True
    ) -> Iterator[Sample]:
        """`strength` scales the warps. At 0, the intensities stay as they are too."""
        first = int(rng.integers(len(self.groups)))
        for turn in range(first, first + count):
            group = self.groups[turn % len(self.groups)]
            sample = warp(rng, group[int(rng.integers(len(group)))], shape, pixel_mm, strength, whole_gland)
            if self.simulator:
                self.simulator.complete(rng, sample, added_lesions=int(rng.choice([0, 1, 1, 2, 2, 3])))
            if strength:
                sample.t2 = augment.vary_t2(rng, sample.t2)
                sample.adc, sample.high_b = vary_diffusion(rng, sample.adc, sample.high_b, pixel_mm)
            yield sample


def outline_known(sample: Sample, reach_mm: float) -> Tensor:
    """Where the outlines can be trusted: near the gland, and away from lesions that were only pointed at."""

    def grown(mask: Tensor, by_mm: float) -> Tensor:
        return (augment.blurred(mask, by_mm / 2 / sample.pixel_mm) > 0.03).float()

    exam = sample.exam
    known = grown(sample.gland, reach_mm) * float(
        exam.targets_complete or any(target.outlined for target in exam.targets)
    )
    for lesion in sample.lesions:
        if not lesion.outlined:
            known = known * (1 - grown(lesion.mask, 4.5))
    return known
