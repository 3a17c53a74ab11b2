"""Gives each biopsy to the study nearest before it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import date

from dicomnode.system.table_input import id_key
from dicomnode_models.data.biopsies.columns import ID_ROLES, Column, Role
from dicomnode_models.data.biopsies.dates import Days
from dicomnode_models.data.biopsies.results import Results
from dicomnode_models.data.biopsies.table import BiopsyTable, Entry
from dicomnode_models.data.labelled import Identity, Unmatched

# Under these headings stands a row number as often as an ID.
_WEAK_HEADINGS = ("id", "case", "patient", "study", "exam")


@dataclass(frozen=True, eq=False)
class SiteStudy:
    """What matching needs to know of a study."""

    folder: str
    identity: Identity
    is_prostate_mri: Callable[[], bool]
    """It reads the study, so it is asked only where a man has several."""

    def names(self, role: Role) -> set[str]:
        """What a column of this role may call it."""
        identity = self.identity
        by_role = {
            Role.STUDY_UID: [identity.study_uid],
            Role.ACCESSION: [identity.accession_number],
            Role.STUDY: [
                self.folder,
                identity.name,
                identity.accession_number,
                identity.study_uid,
                identity.patient_id,
            ],
            Role.PATIENT: [identity.patient_id],
        }
        return {id_key(name) for name in by_role[role] if name}


@dataclass
class Matches:
    """The results of each study that has some, and what found no partner."""

    results: dict[SiteStudy, Results] = field(default_factory=dict)
    unmatched: list[Unmatched] = field(default_factory=list)


class _NoStudyError(Exception):
    """A biopsy has no study. It is listed and skipped."""


class _AmbiguousError(Exception):
    """A biopsy could belong to several studies, so the table has to say which."""


def match_biopsies(table: BiopsyTable, studies: Sequence[SiteStudy], within_days: int) -> Matches:
    """Adds to the table's faults where a row could belong to several studies, or contradicts the images."""
    matcher = _Matcher(table, studies, within_days)
    biopsies: dict[tuple[Role, str, Days, Days], list[Entry]] = defaultdict(list)
    for entry in table.entries:
        column = matcher.naming_column(entry)
        biopsies[column.role, id_key(entry.names[column]), entry.biopsy_days, entry.study_days].append(entry)

    matches = Matches()
    for entries in biopsies.values():
        first = entries[0]
        results = Results.merged(entry.results for entry in entries)
        try:
            study = matcher.study_of(first)
            for entry in entries:
                matcher.check_patient(entry, study)
        except _AmbiguousError as error:
            table.faults.append(f"{first.where}: {error}")
        except _NoStudyError as error:
            name = f"{first.names[matcher.naming_column(first)]} ({first.where})"
            matches.unmatched.append(Unmatched(name, str(error), results.grade))
        else:
            matches.results[study] = Results.merged([matches.results.get(study, Results()), results])
    matches.unmatched += [
        Unmatched(study.identity.name, "no biopsy in the table belongs to this study", None)
        for study in studies
        if study not in matches.results
    ]
    return matches


class _Matcher:
    def __init__(self, table: BiopsyTable, studies: Sequence[SiteStudy], within_days: int) -> None:
        self._within_days = within_days
        self._named: dict[tuple[Role, str], list[SiteStudy]] = defaultdict(list)
        for study in studies:
            for role in ID_ROLES:
                for name in study.names(role):
                    self._named[role, name].append(study)
        self._useful = {
            column for entry in table.entries for column, name in entry.names.items() if self._studies(column, name)
        }

    def _studies(self, column: Column, name: str) -> list[SiteStudy]:
        return self._named.get((column.role, id_key(name)), [])

    def naming_column(self, entry: Entry) -> Column:
        """The surest of the row's IDs, of those columns that name any study at all."""

        def rank(column: Column) -> tuple[bool, bool, int]:
            is_weak = column.heading.casefold() in _WEAK_HEADINGS and entry.names[column].isdigit()
            return column not in self._useful, is_weak, ID_ROLES.index(column.role)

        return min(entry.names, key=rank)

    def check_patient(self, entry: Entry, study: SiteStudy) -> None:
        """A mistyped accession number must not give one man's biopsy to another."""
        for column, name in entry.names.items():
            is_patient_id = column.role is Role.PATIENT and column.heading.casefold() not in _WEAK_HEADINGS
            if is_patient_id and column in self._useful and study not in self._studies(column, name):
                raise _AmbiguousError(f"its study belongs to another patient than '{name}' in column {column.name}")

    def study_of(self, entry: Entry) -> SiteStudy:
        column = self.naming_column(entry)
        studies = self._studies(column, entry.names[column])
        if not studies:
            raise _NoStudyError(f"there are no images with this {column.name}")
        if len({study.identity.patient_id for study in studies}) > 1:
            raise _AmbiguousError(f"studies of several patients have this {column.name}; name studies by their UID")
        if len(studies) > 1:
            studies = [study for study in studies if study.is_prostate_mri()] or studies
        if entry.study_days and len(studies) > 1:
            studies = [study for study in studies if study.identity.study_day in entry.study_days]
            if not studies:
                raise _NoStudyError("none of his studies has this MRI date")
        if not entry.biopsy_days:
            return _the_only(studies, f"have this {column.name}; add a 'Biopsy date' column, or accession numbers")

        nearest = {self._nearest_before(day, studies, entry) for day in entry.biopsy_days}
        days = " or ".join(map(str, sorted({entry.biopsy_days[0], entry.biopsy_days[-1]})))
        if len(nearest) > 1:
            raise _AmbiguousError(f"its date can mean {days}, and its study depends on which; write it as 2021-03-25")
        study = nearest.pop()
        if study is None:
            dates = ", ".join(str(study.identity.study_day or "undated") for study in studies)
            raise _NoStudyError(
                f"the biopsy of {days} is not within {self._within_days} days after any study of his ({dates})"
            )
        return study

    def _nearest_before(self, day: date, studies: Sequence[SiteStudy], entry: Entry) -> SiteStudy | None:
        gaps = {}
        for study in studies:
            study_day = study.identity.study_day
            # The dates in shared images are often shifted or removed. The table's own MRI date then serves.
            if entry.study_days and study_day not in entry.study_days:
                study_day = min(entry.study_days, key=lambda stated: abs(day - stated))
            if study_day and 0 <= (day - study_day).days <= self._within_days:
                gaps[study] = day - study_day
        nearest = [study for study, gap in gaps.items() if gap == min(gaps.values())]
        return _the_only(nearest, "of his were made on one day; name studies by accession number") if gaps else None


def _the_only(studies: Sequence[SiteStudy], problem: str) -> SiteStudy:
    if len(studies) > 1:
        raise _AmbiguousError(f"{len(studies)} studies {problem}")
    return studies[0]
