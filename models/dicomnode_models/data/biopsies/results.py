"""What a biopsy found, and the labels that follow from it."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from dicomnode_models.data.biopsies.places import Place
from dicomnode_models.data.labelled import Target
from dicomnode_prostate.anatomy.sextants import Sextant
from dicomnode_prostate.plan import SIGNIFICANT_GRADE


@dataclass(frozen=True)
class Core:
    """The result for one place."""

    place: Place
    grade: int
    has_position: bool = False


@dataclass
class Results:
    """Everything that one or more rows of the table say."""

    cores: list[Core] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)
    """Those with a position. Their grades are among the cores too."""
    pirads: list[int] = field(default_factory=list)
    extension: list[tuple[Sextant, bool]] = field(default_factory=list)

    @classmethod
    def merged(cls, parts: Iterable["Results"]) -> "Results":
        whole = cls()
        for part in parts:
            whole.cores += part.cores
            whole.targets += part.targets
            whole.pirads += part.pirads
            whole.extension += part.extension
        return whole

    @property
    def grade(self) -> int | None:
        """The highest grade group, wherever it was found."""
        return max((core.grade for core in self.cores), default=None)

    @property
    def sextant_grades(self) -> dict[Sextant, int]:
        """The highest grade of each sextant that has one. A sextant that may hold an unplaced cancer has none."""
        grades: dict[Sextant, int] = {}
        for core in self.cores:
            for sextant in _sextants_shown_by(core):
                grades[sextant] = max(core.grade, grades.get(sextant, 0))
        in_doubt: set[Sextant] = set()
        for core in self.cores:
            is_explained = any(grades.get(sextant, 0) >= SIGNIFICANT_GRADE for sextant in core.place.sextants)
            if core.grade >= SIGNIFICANT_GRADE and not core.has_position and not is_explained:
                in_doubt.update(core.place.sextants)
        return {sextant: grade for sextant, grade in grades.items() if sextant not in in_doubt}

    @property
    def sextant_extension(self) -> dict[Sextant, bool]:
        extending = {sextant for sextant, extends in self.extension if extends}
        return {sextant: sextant in extending for sextant, _ in self.extension}


def _sextants_shown_by(core: Core) -> tuple[Sextant, ...]:
    """A benign target or zone does not clear the tissue around it, but a benign side clears its three sextants."""
    place = core.place
    if place.sextant and (core.grade or not place.targeted):
        return (place.sextant,)
    return place.sextants if place.is_whole_side and core.grade == 0 else ()
