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
    """Draws hosts in turn from each kind, and from each highest grade within the real ones (round robin)."""

    groups: Sequence[Sequence[TrainingExam]]
    simulator: Simulator | None

    @classmethod
    def of(cls, hosts: Sequence[TrainingExam], simulator: Simulator, simulation: str) -> "SampleSource":
        real = [host for host in hosts if host.has_diffusion]
        groups = [[host for host in real if min(host.grade or 0, 3) == grade] for grade in range(4)]
        if any(0 < len(group) < _MIN_GROUP for group in groups):
            groups = [real] * 3
        if simulation == "full":
            # Simulated diffusion would contradict a cancer that is there but not outlined.
            partial = [host for host in hosts if not host.has_diffusion and host.targets_complete]
            groups += [[host for host in partial if host.has_t2]] * 2 + [[host for host in partial if not host.has_t2]]
        return cls([group for group in groups if group], None if simulation == "none" else simulator)

    def draw(
        self, rng: Generator, count: int, shape: Shape, pixel_mm: float, strength: float, whole_gland: bool = True
    ) -> Iterator[Sample]:
        first = int(rng.integers(len(self.groups)))
        for turn in range(first, first + count):
            group = self.groups[turn % len(self.groups)]
            scene = warp(rng, group[int(rng.integers(len(group)))], shape, pixel_mm, strength, whole_gland)
            if self.simulator:
                self.simulator.complete(rng, scene, added_lesions=int(rng.choice([0, 1, 1, 2, 2, 3])))
            if strength:
                scene.t2 = augment.vary_t2(rng, scene.t2)
                scene.adc, scene.high_b = vary_diffusion(rng, scene.adc, scene.high_b, pixel_mm)
            yield scene


def outline_known(scene: Sample, reach_mm: float) -> Tensor:
    """Where the outlines can be trusted: near the gland, and away from lesions that were only pointed at."""

    def grown(mask: Tensor, by_mm: float) -> Tensor:
        return (augment.blurred(mask, by_mm / 2 / scene.pixel_mm) > 0.03).float()

    host = scene.host
    known = grown(scene.gland, reach_mm) * float(host.targets_complete or any(drawn for _, drawn in host.targets))
    for lesion in scene.lesions:
        if not lesion.outlined:
            known = known * (1 - grown(lesion.mask, 4.5))
    return known
