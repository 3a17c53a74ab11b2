"""The objects of the spool as the index lists them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from dicomnode import __version__
from dicomnode.imaging.header import Header
from dicomnode.imaging.instance import Instance
from dicomnode.imaging.parsing import DAMAGE
from dicomnode.node.storage.spool import SpoolEntry
from dicomnode.node.storage.tables import Row

_HEADER = TypeAdapter(Header)


@dataclass(frozen=True)
class Spooled:
    id: int
    entry: SpoolEntry
    digest: str
    header_json: str
    """Empty where another release wrote it."""

    @classmethod
    def of(cls, row: Row, spool: Path) -> "Spooled":
        entry = SpoolEntry(spool / row.spool_file, row.spool_offset, row.size)
        return cls(row.id, entry, row.digest, row.header if row.read_by == __version__ else "")


def header_columns(header: Header) -> dict[str, str]:
    return {"header": _HEADER.dump_json(header).decode(), "read_by": __version__}


def readable(objects: Iterable[Spooled]) -> Iterator[tuple[Spooled, Instance]]:
    """One that is lost from the disk shows as a gap in its series, and a resend repairs it."""
    for one in objects:
        try:
            header = _HEADER.validate_json(one.header_json) if one.header_json else None
            yield one, Instance(header, one.entry.open) if header else Instance.from_opener(one.entry.open)
        except DAMAGE:
            continue
