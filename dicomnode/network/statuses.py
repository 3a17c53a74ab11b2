"""DIMSE status codes, from PS3.7 Annex C and PS3.4 B.2.3 and C.4."""

from pynetdicom.status import GENERAL_STATUS, STATUS_WARNING, code_to_category

SUCCESS = 0x0000
PROCESSING_FAILURE = 0x0110
DUPLICATE = 0x0111
OUT_OF_RESOURCES = 0xA700
CANNOT_UNDERSTAND = 0xC000
PENDING = (0xFF00, 0xFF01)

_CLASS_NOT_SUPPORTED = 0x0122
_SYNTAX_NOT_SUPPORTED = 0xC122
_DOES_NOT_MATCH_CLASS = 0xA900
_MEANINGS = {
    0x0001: "it does not support some optional attributes",
    PROCESSING_FAILURE: "it failed while processing the request; see its log",
    DUPLICATE: "it has the object already",
    _CLASS_NOT_SUPPORTED: "it does not support this class of object",
    0x0124: "it does not allow this calling title to do that",
    OUT_OF_RESOURCES: "it is out of disk space or memory",
    0xA702: "it could send nothing to the node; check the node's address in its settings, and the node's log",
    0xA801: "it does not know the node's AE title as a destination",
    _DOES_NOT_MATCH_CLASS: "it finds that the content does not match the class",
    0xB000: "it changed some attributes",
    0xB006: "it discarded some attributes",
    0xB007: "it finds that the content does not match the class",
    CANNOT_UNDERSTAND: "it cannot understand or process what was sent",
    _SYNTAX_NOT_SUPPORTED: "it does not support this encoding",
}


def describe_status(status: int) -> str:
    """The meaning of a peer's status, with the code for its vendor's manual."""
    return f"{_meaning(status)} (status {status:04X})"


def _meaning(status: int) -> str:
    if status in _MEANINGS:
        return _MEANINGS[status]
    if status in GENERAL_STATUS:
        return f"it reports '{GENERAL_STATUS[status][1]}'"
    if status & 0xF000 == CANNOT_UNDERSTAND:
        return _MEANINGS[CANNOT_UNDERSTAND]
    if status & 0xFF00 in (OUT_OF_RESOURCES, _DOES_NOT_MATCH_CLASS):
        return _MEANINGS[status & 0xFF00]
    return "it answered with a code of its vendor's own"


def is_warning(status: int) -> bool:
    """The request was carried out, with a remark."""
    return bool(code_to_category(status) == STATUS_WARNING)


def is_final(status: int) -> bool:
    """Sending the same object again would fail in the same way."""
    return status in (_CLASS_NOT_SUPPORTED, _SYNTAX_NOT_SUPPORTED) or status & 0xFF00 == _DOES_NOT_MATCH_CLASS
