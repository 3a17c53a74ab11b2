"""A study, its series, and the stacks of slices within them."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

from dicomnode.imaging import likeness
from dicomnode.imaging.header import Header
from dicomnode.imaging.instance import Instance
from dicomnode.imaging.patient import count_patients
from dicomnode.imaging.sorting import split_into_stacks
from dicomnode.imaging.stack import Stack, counted


@dataclass(frozen=True, eq=False)
class Series:
    """The objects with one Series Instance UID."""

    instances: tuple[Instance, ...]

    @property
    def header(self) -> Header:
        """Of one of its objects, for what they all share."""
        return self.instances[0].header

    @cached_property
    def stacks(self) -> list[Stack]:
        """One for each plane and contrast."""
        return split_into_stacks(self.instances)

    def left_out(self, used: Collection[Stack]) -> str:
        """The images that some of its stacks do not use, with the reasons. Empty if there are none."""
        taken = {image for stack in used for image in stack.instances}
        copies = {image for stack in used for image in stack.received} - taken
        reference = next(iter(used)).header
        kinds = Counter(
            likeness.Difference.COPY if image in copies else likeness.difference(image.header, reference)
            for instance in self.instances
            for image in instance.slices
            if image not in taken
        )
        return ", ".join(counted(count, kind) for kind, count in sorted(kinds.items()))


@dataclass(frozen=True, eq=False)
class Study:
    """The objects with one Study Instance UID."""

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
        all_series = [Series(tuple(found)) for found in by_series.values()]
        all_series.sort(key=lambda series: order(series.header))
        # A resend may correct a name. Another Patient ID on the same images is never taken for a correction.
        patient_ids = {instance.header.patient.id for instance in received}
        people = count_patients(instance.header.patient for instance in current.values())
        return cls(tuple(all_series), max(len(patient_ids), people))

    def limited_to(self, sop_classes: frozenset[str]) -> "Study":
        """Without the objects that a listener would drop, unless nothing else is there."""
        instances = self.instances
        kept = [instance for instance in instances if instance.header.sop_class_uid in sop_classes]
        return Study.of(kept) if 0 < len(kept) < len(instances) else self

    @property
    def uid(self) -> str:
        """The Study Instance UID."""
        return self.series[0].header.study_uid

    @property
    def instances(self) -> list[Instance]:
        """The objects of all its series."""
        return [instance for series in self.series for instance in series.instances]


def order(header: Header) -> tuple[str, int, str]:
    """Sorts series from first to latest, the same way whatever order they arrived in."""
    # Whole seconds only: reconstructions of one acquisition differ in their fractions by chance.
    started = re.sub(r"\D", "", header.series_started)[: len("YYYYMMDDHHMMSS")]
    return started, header.series_number, header.series_uid
