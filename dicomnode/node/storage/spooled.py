"""Images in the spool, with the headers that the index keeps to spare reading them again."""

from dataclasses import dataclass

from pydantic import TypeAdapter

from dicomnode.imaging.header import HEADER_FORMAT, Header
from dicomnode.imaging.instance import Instance
from dicomnode.imaging.parsing import DamagedObjectError
from dicomnode.node.storage.spool import SpoolDamagedError, SpoolEntry

_HEADER = TypeAdapter(Header)


@dataclass(frozen=True)
class Spooled:
    """An image as the index lists it."""

    entry: SpoolEntry
    header_json: str
    header_format: str

    @property
    def is_current(self) -> bool:
        """Whether its header was read the way this release reads it."""
        return bool(self.header_json) and self.header_format == HEADER_FORMAT

    def stored_instance(self) -> Instance:
        """Reads nothing from the spool."""
        return Instance(_HEADER.validate_json(self.header_json), self.entry.open)

    def instance(self) -> Instance:
        """An older header serves only where the bytes are gone. Without one, that raises SpoolDamagedError."""
        if self.is_current:
            return self.stored_instance()
        try:
            return Instance.from_opener(self.entry.open)
        except (SpoolDamagedError, DamagedObjectError) as error:
            if not self.header_json:
                raise SpoolDamagedError(str(error)) from error
            return self.stored_instance()


def header_columns(header: Header) -> dict[str, str]:
    """The values of `instances.header` and `instances.read_by`."""
    return {"header": _HEADER.dump_json(header).decode(), "read_by": HEADER_FORMAT}
