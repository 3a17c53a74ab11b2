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
        """Of objects with one SOP Instance UID, the last is kept. Every one counts towards the patients."""
        instances = list(instances)
        by_series: dict[str, list[Instance]] = defaultdict(list)
        for _, instance in sorted({instance.header.sop_instance_uid: instance for instance in instances}.items()):
            by_series[instance.header.series_uid].append(instance)
        series = sorted((Series(tuple(found)) for found in by_series.values()), key=lambda one: order(one.header))
        return cls(tuple(series), _count_patients(instance.header for instance in instances))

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
