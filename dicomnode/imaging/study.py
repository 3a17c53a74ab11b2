"""A study, its series, and the stacks of slices within them."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from dicomnode.imaging.header import Header
from dicomnode.imaging.instance import Instance
from dicomnode.imaging.stack import Stack, split_into_stacks


@dataclass(frozen=True, eq=False)
class Series:
    instances: tuple[Instance, ...]

    @property
    def header(self) -> Header:
        return self.instances[0].header

    @cached_property
    def stacks(self) -> list[Stack]:
        return split_into_stacks(self.instances)


@dataclass(frozen=True, eq=False)
class Study:
    series: tuple[Series, ...]
    """In order of acquisition."""
    patient_count: int

    @classmethod
    def of(cls, instances: Iterable[Instance]) -> "Study":
        """Of objects with one SOP Instance UID, the last is kept."""
        received = list(instances)
        current = {instance.header.sop_instance_uid: instance for instance in received}
        by_series: dict[str, list[Instance]] = defaultdict(list)
        for _, instance in sorted(current.items()):
            by_series[instance.header.series_uid].append(instance)
        series = sorted((Series(tuple(found)) for found in by_series.values()), key=lambda one: order(one.header))
        # A resend may correct a name. Another Patient ID on the same images is never taken for a correction.
        ids = {instance.header.patient.id for instance in received}
        return cls(tuple(series), max(len(ids), _count_patients(instance.header for instance in current.values())))

    def limited_to(self, sop_classes: frozenset[str]) -> "Study":
        """Without the objects that a listener would drop, unless nothing else is there."""
        kept = [instance for instance in self.instances if instance.header.sop_class_uid in sop_classes]
        return Study.of(kept) if 0 < len(kept) < len(self.instances) else self

    @property
    def uid(self) -> str:
        return self.series[0].header.study_uid

    @property
    def instances(self) -> list[Instance]:
        return [instance for series in self.series for instance in series.instances]


def order(header: Header) -> tuple[str, int, str]:
    """Sorts series from first to latest, the same way whatever order they arrived in."""
    return header.series_started, header.series_number, header.series_uid


def _count_patients(headers: Iterable[Header]) -> int:
    ids, names, birth_dates = zip(*{header.patient.key for header in headers}, strict=True)
    # Workstations leave the birth date out of derived series, which contradicts nothing.
    return max(len(set(zip(ids, names, strict=True))), len(set(birth_dates) - {""}))
