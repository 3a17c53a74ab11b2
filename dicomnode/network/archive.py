"""Finds studies in an archive by C-FIND, and has it send them by C-MOVE, both at the study root (PS3.4 Annex C).

An archive may ignore any key that the standard calls optional, so each match is checked here again.
"""

import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date
from fnmatch import fnmatchcase

from pydicom import Dataset
from pydicom.uid import ExplicitVRLittleEndian

from dicomnode.errors import NodeError, UsageError
from dicomnode.imaging import values
from dicomnode.network import statuses
from dicomnode.network.commands import Command, Service
from dicomnode.network.link import LinkBrokenError
from dicomnode.network.sender import Association, associated
from dicomnode.settings.peers import Peer

FIND = "1.2.840.10008.5.1.4.1.2.2.1"
MOVE = "1.2.840.10008.5.1.4.1.2.2.2"
_MOVE_TIMEOUT_S = 1800
_MODALITY = "MR"
# PS3.4 C.4.2.1.5: refusals that come before any object is sent, or that say that none could be.
_NOTHING_SENT = (0x0122, 0x0124, 0xA701, 0xA702, 0xA801, 0xA900)


class RequestFailedError(NodeError):
    """The archive ended a request with a failure."""


class NothingMovedError(RequestFailedError):
    """It is certain that the archive sends nothing of the study."""


@dataclass(frozen=True)
class FoundStudy:
    """A study that the archive has."""

    study_uid: str
    accession_number: str


@dataclass(frozen=True)
class Moved:
    """How many objects of a study the node took, and how many the archive could not send."""

    count: int
    failed_count: int


@dataclass(frozen=True)
class Archive:
    """A query and retrieve SCP. Its methods raise NodeError."""

    peer: Peer
    own_title: str
    tls: ssl.SSLContext | None

    def by_accession(self, number: str) -> list[FoundStudy]:
        """The studies with exactly this accession number, in any letter case."""
        number = number.strip()
        if not number or re.search(r"[*?\\]", number):
            raise UsageError(f"--accession: '{number}' is empty or holds a wildcard")
        with self._associated(FIND, "C-FIND") as association:
            matches = _find(association, "STUDY", {"StudyInstanceUID": "", "AccessionNumber": number})
        return [study for study in _studies(matches) if study.accession_number.casefold() == number.casefold()]

    def by_days(self, days: list[date], description: str) -> list[FoundStudy]:
        """The MR studies of these days. Each day has its own query, as archives cut long answers short."""
        keys = {
            "StudyInstanceUID": "",
            "AccessionNumber": "",
            "ModalitiesInStudy": _MODALITY,
            "StudyDescription": description,
        }
        found = []
        with self._associated(FIND, "C-FIND") as association:
            for day in days:
                matches = _find(association, "STUDY", keys | {"StudyDate": f"{day:%Y%m%d}"})
                wanted = [match for match in matches if _is_of(match, day) and _is_described_as(match, description)]
                found += _studies([match for match in wanted if _has_mr(association, match)])
        return found

    def move(self, study: FoundStudy) -> Moved:
        """Has the study sent to the node. A warning, such as B000, means that the archive did all that it could."""
        request = Command(Service.C_MOVE, 0, MOVE, move_destination=self.own_title)
        with self._associated(MOVE, "C-MOVE") as association:
            association.connection.settimeout(_MOVE_TIMEOUT_S)
            identifier = _identifier("STUDY", {"StudyInstanceUID": study.study_uid})
            responses = [response for response, _ in association.query(request, identifier)]
        last = responses[-1]
        status = last.status or statuses.SUCCESS
        moved = Moved(max(response.moved_count or 0 for response in responses), last.failed_count)
        if last.moved_count == 0 and last.failed_count:
            cause = "it could send nothing to the node; check the node's log, and its address in the archive"
            raise NothingMovedError(f"the C-MOVE failed: {cause} (status {status:04X})")
        if status == statuses.SUCCESS and last.moved_count == 0 and moved.count == 0:
            raise NothingMovedError("the C-MOVE failed: the archive reports success, but it sent no object")
        if status == statuses.SUCCESS or statuses.is_warning(status):
            return moved
        is_certain = moved.count == 0 and status in _NOTHING_SENT
        kind = NothingMovedError if is_certain else RequestFailedError
        raise kind(f"the C-MOVE failed: {statuses.describe_status(status)}")

    @contextmanager
    def _associated(self, sop_class: str, service: str) -> Iterator[Association]:
        with associated(self.peer, self.own_title, [(sop_class, ExplicitVRLittleEndian)], self.tls) as association:
            if sop_class not in association.accepted_classes:
                raise NothingMovedError(f"it does not offer {service} at the study root")
            try:
                yield association
            except LinkBrokenError as error:
                raise NodeError(f"the {service} broke off: {error}") from error


def _find(association: Association, level: str, keys: dict[str, str]) -> list[Dataset]:
    *pending, (last, _) = association.query(Command(Service.C_FIND, 0, FIND), _identifier(level, keys))
    if last.status and not statuses.is_warning(last.status):
        raise RequestFailedError(f"the C-FIND failed: {statuses.describe_status(last.status)}")
    return [match for _, match in pending]


def _identifier(level: str, keys: dict[str, str]) -> Dataset:
    identifier = Dataset()
    identifier.QueryRetrieveLevel = level
    for keyword, value in keys.items():
        setattr(identifier, keyword, value)
    if not all(value.isascii() for value in keys.values()):
        identifier.SpecificCharacterSet = "ISO_IR 192"
    return identifier


def _studies(matches: list[Dataset]) -> list[FoundStudy]:
    studies = [
        FoundStudy(values.text(match, "StudyInstanceUID"), values.text(match, "AccessionNumber")) for match in matches
    ]
    return [study for study in studies if study.study_uid]


def _is_of(match: Dataset, day: date) -> bool:
    digits = re.sub(r"\D", "", values.text(match, "StudyDate"))
    return digits in ("", f"{day:%Y%m%d}")


def _is_described_as(match: Dataset, pattern: str) -> bool:
    """An archive that returns no description cannot be checked."""
    if not pattern or "StudyDescription" not in match:
        return True
    # In DICOM only * and ? are wildcards.
    wildcards = pattern.strip().casefold().replace("[", "[[]")
    return fnmatchcase(values.text(match, "StudyDescription").casefold(), wildcards)


def _has_mr(association: Association, match: Dataset) -> bool:
    """Every archive must know the modality of a series, but need not know those of a study."""
    keys = {"StudyInstanceUID": values.text(match, "StudyInstanceUID"), "SeriesInstanceUID": "", "Modality": ""}
    modalities: set[str] = set()
    with suppress(RequestFailedError):
        for series in _find(association, "SERIES", keys):
            modalities.update(_codes(series, "Modality"))
    modalities = modalities or _codes(match, "ModalitiesInStudy")
    return not modalities or _MODALITY in modalities


def _codes(match: Dataset, keyword: str) -> set[str]:
    return set(re.findall(r"\w+", values.text(match, keyword).upper()))
